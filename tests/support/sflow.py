"""sFlow datagrams, as tshark decodes them."""

import re
import subprocess
import tempfile
from xml.etree import ElementTree

from scapy.layers.inet import IP, UDP
from scapy.utils import RawPcapWriter

_RAW_IP = 101


def decode(datagrams):
    """Gives the flow samples and the counter samples, each a dictionary of its fields and its datagram's.

    The keys are tshark's names, less their `sflow` prefix.
    """
    with tempfile.NamedTemporaryFile() as file:
        with RawPcapWriter(file.name, linktype=_RAW_IP) as writer:
            for each in datagrams:
                writer.write(
                    bytes(IP(src="192.0.2.1", dst="192.0.2.50") / UDP(sport=50000, dport=6343) / each)
                )
        pdml = subprocess.run(["tshark", "-nr", file.name, "-Tpdml"], capture_output=True, check=True).stdout
    assert b"Malformed Packet: sFlow" not in pdml
    samples = []
    for packet in ElementTree.fromstring(pdml):
        fields = head = {}
        for field in packet.find("proto[@name='sflow']").iter("field"):
            name, shown = re.sub(r"^sflow(_245|_5)?\.", "", field.get("name")), field.get("show", "")
            if name == "sampletype":
                samples.append(fields := {**head})
            fields.setdefault(
                name, int(shown, 0) if re.fullmatch("0|[1-9][0-9]*|0x[0-9a-f]+", shown) else shown
            )
    return [[each for each in samples if each["sampletype"] == kind] for kind in (1, 2)]

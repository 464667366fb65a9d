"""Checks a production configuration in a lab before it is rolled out.

Give it the path of your routelet.toml, or it checks the one below. The file is loaded just as it is
deployed: links stand in for its NICs, and this script stands in for FRR.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from routelet.lab import Lab
from routelet.packet import tcp

SAMPLE = """
version = 1

[dataplane]
cpus = [2, 3]

[interfaces.lan]
port = "pci:0000:03:00.0"
addresses = ["10.0.0.1/24"]

[interfaces.guest]
parent = "lan"
vlan = 20
addresses = ["10.0.20.1/24"]

[interfaces.wan1]
port = "pci:0000:03:00.1"
addresses = ["192.0.2.1/30"]

[interfaces.wan2]
port = "pci:0000:03:00.2"
addresses = ["192.0.2.5/30"]

[[routes]]  # for when BGP gives no default route
dst = "0.0.0.0/0"
via = "192.0.2.6"
metric = 100

[[rules]]
priority = 100
iif = "guest"
dst = "10.0.0.0/24"
type = "prohibit"
"""


def check(config: Path) -> None:
    with Lab() as lab:
        r, switch = lab.router("edge", config=config), lab.switch("switch")
        office, guest, isp1, isp2 = map(lab.host, ["office", "guest", "isp1", "isp2"])
        lab.link(r.at("lan"), switch.at())
        lab.link(switch.at(), office.at("eth0", "10.0.0.2/24"))
        lab.link(switch.at(vlan=20), guest.at("eth0", "10.0.20.2/24"))
        wan1 = lab.link(r.at("wan1"), isp1.at("eth0", "192.0.2.2/30"))
        lab.link(r.at("wan2"), isp2.at("eth0", "192.0.2.6/30"))
        r.routes.add("0.0.0.0/0", via="192.0.2.2", owner="fpm", metric=20, protocol="bgp")

        web = tcp(dst="203.0.113.9", dport=443)
        for host, src in [(office, "10.0.0.2"), (guest, "10.0.20.2")]:
            host.send(web)
            isp1.expect(src=src, dport=443)
        print("ok: the office and guests leave by BGP's default route")

        journey = lab.trace(guest, tcp(dst="10.0.0.2", dport=445))
        assert journey.verdict == "drop", f"guests can reach the office:\n{journey}"
        print(f"ok: guests cannot reach the office ({journey.reason})")

        wan1.down()
        office.send(web)
        isp2.expect(dport=443)
        print("ok: the second uplink takes over from the first")


if len(sys.argv) > 1:
    check(Path(sys.argv[1]))
else:
    with TemporaryDirectory() as folder:
        sample = Path(folder, "routelet.toml")
        sample.write_text(SAMPLE)
        check(sample)

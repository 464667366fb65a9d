"""A DNS hook: answers queries for blocked names itself, and lets the others through.

For a running daemon, give `serve` the hook from `Router.connect().hooks.attach("dns")`.
"""

import struct

from routelet.lab import Lab
from routelet.packet import udp

BLOCKED = ("tracker.example",)
HEADER = struct.Struct("!6H")  # id, flags, and the sizes of four sections (RFC 1035 4.1.1)
RESPONSE, NO_SUCH_NAME = 0x8080, 3


def question(message):
    """The name that is asked for, and where the question ends."""
    labels, at = [], HEADER.size
    while at < len(message) and (size := message[at]):
        labels.append(message[at + 1 : at + 1 + size].decode(errors="replace").lower())
        at += 1 + size
    return ".".join(labels), at + 5


def serve(hook):
    for batch in hook:
        for packet in batch:
            name, end = question(packet.payload)
            if any(name == domain or name.endswith(f".{domain}") for domain in BLOCKED):
                id, flags, *_ = HEADER.unpack_from(packet.payload)
                header = HEADER.pack(id, flags & 0x0100 | RESPONSE | NO_SUCH_NAME, 1, 0, 0, 0)
                packet.reply(header + packet.payload[HEADER.size : end])
                print(f"refused {name} to {packet.src} on {packet.iif}")
        batch.resume()  # the rest


def query(id, name):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    message = HEADER.pack(id, 0x0100, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, 1, 1)
    return udp(dst="192.0.2.2", dport=53, payload=message)


with Lab() as lab:
    r, client, resolver = lab.router("r"), lab.host("client"), lab.host("resolver")
    lab.link(r.at("lan", "10.0.0.1/24"), client.at("eth0", "10.0.0.2/24"))
    lab.link(r.at("wan", "192.0.2.1/30"), resolver.at("eth0", "192.0.2.2/30"))
    r.rules.add(priority=50, iif="lan", ipproto="udp", dport=53, hook="dns", fallback="resume")

    with r.hooks.attach("dns", timeout=1) as hook:
        client.send(query(1, "ads.tracker.example"))
        client.send(query(2, "www.example"))
        serve(hook)

    id, flags, *_ = HEADER.unpack_from(client.expect(src="192.0.2.2", sport=53).payload)
    assert (id, flags & 0xF) == (1, NO_SUCH_NAME)
    assert question(resolver.expect(dport=53).payload)[0] == "www.example"
    resolver.expect_none(dport=53)

    # With no client, the rule's fallback keeps DNS working.
    client.send(query(3, "ads.tracker.example"))
    assert question(resolver.expect(dport=53).payload)[0] == "ads.tracker.example"
    print(r.stats().hooks["dns"])

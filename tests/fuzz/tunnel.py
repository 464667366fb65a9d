"""Frames into and out of each kind of tunnel.

An input is a series of frames as for `pipeline`. Each has only what follows the outer IP header, after a
byte that chooses that header.
"""

import socket
from contextlib import contextmanager

from scapy.layers.inet import IP
from scapy.layers.inet6 import IPv6

from fuzz import pipeline
from support.families import FAMILIES

PROTOCOLS = (socket.IPPROTO_GRE, socket.IPPROTO_UDP, socket.IPPROTO_IPIP, socket.IPPROTO_IPV6, 1, 58, 44, 60)
TUNNELS = {
    4: [
        {"type": "gre"},
        {"type": "gre", "key": 0},
        {"type": "sit"},
        {"type": "vxlan", "id": 0, "dstport": 1},
    ],
    6: [{"type": "ip6gre"}, {"type": "ip6tnl", "mode": "ipip6"}, {"type": "vxlan", "id": 0, "dstport": 1}],
}


class Tunnels(pipeline.Pipeline):
    def __init__(self, rig, twin):
        self._headers = []
        for ip in FAMILIES:
            local, remote = ip.address(2, 1), ip.address(2, 2)
            for number, fields in enumerate(TUNNELS[ip.version], 10 * ip.version):
                addresses = [each.interface(number) for each in FAMILIES]
                rig.router.interfaces.add(
                    f"t{number}", local=local, remote=remote, addresses=addresses, **fields
                )
            self._headers += [
                bytes(
                    IP(proto=n, src=remote, dst=local)
                    if ip.version == 4
                    else IPv6(nh=n, src=remote, dst=local)
                )
                for n in PROTOCOLS
            ]
        for ip in FAMILIES:
            rig.router.routes.add("0.0.0.0/1" if ip.version == 4 else "::/1", dev="t60")
            rig.router.routes.add("128.0.0.0/1" if ip.version == 4 else "8000::/1", dev="t43")
        super().__init__(rig, twin)

    def __call__(self, data):
        wan = self._rig.peers[1]
        for flags, rest in pipeline.frames_of(data, self._macs):
            frame = bytearray(self._frame(1, self._headers[rest[0] % len(self._headers)] + rest[1:]))
            pipeline.mend(frame)
            for _ in range(pipeline.REPEATS if flags & pipeline.REPEATED else 1):
                wan.port.send(bytes(frame))
            self._drain()
        self._reset()
        self._check_buffers()


@contextmanager
def target():
    with pipeline.with_twin() as (rig, twin):
        yield Tunnels(rig, twin)

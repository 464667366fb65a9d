"""FPM messages as zebra writes them, and a site whose interfaces are numbered by the test."""

import socket
import struct
from ipaddress import ip_address, ip_network

from routelet._daemon.fpm.site import Site
from routelet._daemon.kernel.devices import Device
from routelet._engine.fpm_decoder import decode

BGP, KERNEL = 186, 2
BLACKHOLE, UNREACHABLE = 6, 7
RTA_SRC, RTA_PREFSRC, RTA_ENCAP_TYPE, RTA_ENCAP = 2, 7, 21, 22
NHA_ENCAP_TYPE, NHA_ENCAP = 7, 8

_FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}
_ONLINK = 4


class NumberedSite(Site):
    in_kernel = b""  # frames

    def kernel_table(self):
        return decode(self.in_kernel)

    def __init__(self, engine, interfaces):
        super().__init__(engine)
        self.device = lambda index: (
            Device("interface", found) if isinstance(found := interfaces.get(index), str) else found
        )


def attribute(kind, value):
    value = struct.pack("=I", value) if isinstance(value, int) else value
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def message(kind, body, pid=1):
    return struct.pack("=IHHII", 16 + len(body), kind, 0x501, 0, pid) + body


def frame(*messages):
    body = b"".join(messages)
    return struct.pack("!BBH", 1, 1, 4 + len(body)) + body


def frames(*messages):
    return b"".join(map(frame, messages))


def _gateway(via, version):
    if via is None:
        return b""
    address = ip_address(via)
    if address.version == version:
        return attribute(5, address.packed)
    return attribute(18, struct.pack("=H", _FAMILIES[address.version]) + address.packed)


def add(
    dst, *hops, id=0, table=254, protocol=BGP, type=1, onlink=False, extra=b"", src_len=0, pid=1, kind=24
):
    """Each of `hops` is `(gateway, ifindex)` or `(gateway, ifindex, weight)`."""
    prefix = ip_network(dst)
    short_table = table if table < 256 else 0
    header = (_FAMILIES[prefix.version], prefix.prefixlen, src_len, 0, short_table, protocol, 0, type)
    body = struct.pack("=8BI", *header, _ONLINK * onlink) + attribute(1, prefix.network_address.packed)
    body += attribute(6, 20) + (b"" if short_table else attribute(15, table))
    if id:
        body += attribute(30, id)
    elif len(hops) == 1:
        body += _gateway(hops[0][0], prefix.version) + attribute(4, hops[0][1])
    elif hops:
        body += attribute(0x8009, b"".join(_path(prefix.version, *hop) for hop in hops))
    return message(kind, body + extra, pid)


def _path(version, via, ifindex, weight=1):
    gateway = _gateway(via, version)
    return struct.pack("=HBBi", 8 + len(gateway), 0, weight - 1, ifindex) + gateway


def delete(dst, **fields):
    return add(dst, type=0, kind=25, **fields)


def answer(route, installed):
    """The frame that acknowledges an `add`."""
    (flags,) = struct.unpack_from("=I", route, 24)
    return frame(route[:24] + struct.pack("=I", flags | (0x4000 if installed else 0x2000_0000)) + route[28:])


class Models:
    """Quick messages for many IPv4 prefixes: each is its gateway's with another length and address."""

    def __init__(self, ifindex, gateways):
        self._adds = [add("0.0.0.0/0", (via, ifindex)) for via in gateways]
        self._delete = delete("0.0.0.0/0")

    def add(self, address, length, gateway):
        return self._fill(self._adds[gateway], address, length)

    def delete(self, address, length):
        return self._fill(self._delete, address, length)

    @staticmethod
    def _fill(model, address, length):
        return b"%b%c%b%b%b" % (model[:17], length, model[18:32], address[:4], model[36:])


def _nexthop(id, attributes, pid=1, kind=104):
    return message(kind, struct.pack("=4BI", 0, 0, 11, 0, 0) + attribute(1, id) + attributes, pid)


def nexthop(id, via, ifindex, extra=b"", pid=1):
    gateway = attribute(6, ip_address(via).packed) if via else b""
    return _nexthop(id, gateway + attribute(5, ifindex) + extra, pid)


def blackhole(id):
    return _nexthop(id, attribute(4, b""))


def group(id, weights):
    members = b"".join(struct.pack("<IH2x", member, weight - 1) for member, weight in weights.items())
    return _nexthop(id, attribute(2, members))


def delete_nexthop(id):
    return _nexthop(id, b"", kind=105)


def mutated(stream, generator):
    """`stream` with a few bytes changed, and sometimes cut short."""
    data = bytearray(stream)
    for _ in range(generator.randint(1, 20)):
        data[generator.randrange(len(data))] = generator.choice([0, 1, 4, 255, generator.randrange(256)])
    return bytes(data[: generator.randrange(2 * len(data))])

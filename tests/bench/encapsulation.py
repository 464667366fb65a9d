"""The whole table's traffic into 64 GRE tunnels, and out of them, against the plain rate."""

import functools
import random
import struct
from ipaddress import ip_address

from contenders import Routelet
from rates import duel

from routelet import Route
from routelet._cli.bench.frames import frame
from routelet._cli.bench.load import pack
from routelet._cli.bench.rig import NEXTHOPS, gateway, install

LOCAL = ip_address("198.18.0.1")
REMOTES = [ip_address("198.19.0.0") + number for number in range(NEXTHOPS)]


def add_tunnels(router):
    with router.transaction() as tx:
        for number, remote in enumerate(REMOTES):
            tx.routes.add(str(remote), via=gateway(4, number), metric=1)
            tx.interfaces.add(f"gre{number}", type="gre", local=LOCAL, remote=remote)


@functools.cache
def outer(remote):
    header = struct.pack("!HH4xBB", 0x4500, 20 + 4 + 28, 64, 47)
    addresses = remote.packed + LOCAL.packed
    checksum = -int.from_bytes(header + addresses) % 0xFFFF
    return frame(remote.packed)[:14] + header + checksum.to_bytes(2) + addresses + b"\0\0\x08\0"


def inner(dst):
    header = struct.pack("!HH4xBB", 0x4500, 28, 64, 17)
    addresses = bytes([198, 18, 0, 254]) + dst
    checksum = -int.from_bytes(header + addresses) % 0xFFFF
    return header + checksum.to_bytes(2) + addresses + struct.pack("!4H", 49152, 9, 8, 0)


def encapsulation(bed, load):
    def configure(router):
        add_tunnels(router)
        install(router, [Route("0.0.0.0/0", dev=f"gre{number}") for number in range(NEXTHOPS)], load.table)

    yield duel("into 64 GRE tunnels over plain", Routelet(bed, load.block, configure), load.plain(bed), 0.55)


def decapsulation(bed, load):
    def configure(router):
        add_tunnels(router)
        load.install(router)

    remotes = random.Random(0).choices(REMOTES, k=len(load.destinations))
    block = pack([outer(remote) + inner(dst) for remote, dst in zip(remotes, load.destinations, strict=True)])
    yield duel("out of 64 GRE tunnels over plain", Routelet(bed, block, configure), load.plain(bed), 0.55)

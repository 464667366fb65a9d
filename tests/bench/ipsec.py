"""AES-128-GCM into and out of a tunnel, against DPDK's ipsec-secgw; and a thousand tunnels against one.

A size is that of the inner IP packet. Inbound, the same frames come round again, so neither contender
refuses replays; ours still consults its window.
"""

import functools
import os
import random
from ipaddress import ip_address
from unittest import mock

from contenders import BUILD, CPUS, Contender, Routelet, build_example, variables
from rates import duel
from scapy.layers.inet import IP

from routelet._cli.bench.frames import TTL, frame
from routelet._cli.bench.load import Load, pack
from routelet._cli.bench.rig import NEXTHOPS, gateway
from routelet._testbed import wait_until
from support.esp import association, key

SECGW = BUILD / "ipsec-secgw"
LOCAL, HERE = "198.18.0.1", "10.0.0.0/16"
FRAMES, MANY = 1000, 1000
# The load checks that a frame's MAC address ends as its destination does, so these two must agree.
REMOTES = [str(ip_address("198.19.0.0") + number) for number in range(MANY)]
SITES = [f"{ip_address('10.128.0.0') + 256 * number}/24" for number in range(MANY)]


def suite(number):
    return {"aead": "rfc4106(gcm(aes))", "key": key(20, number)}


@functools.cache
def frames(direction, size, tunnels):
    """As many for one tunnel as for a thousand, in a random order."""
    made = []
    for place in random.Random(0).sample(range(FRAMES), FRAMES):
        number, here = place % tunnels, bytes([10, 0, place % 256, 0])
        there = (ip_address(SITES[number][:-3]) + place % 256).packed
        plain = frame(*((there, here) if direction == "out" else (here, there)), size=14 + size)
        if direction == "in":
            writer = association(256 + number, REMOTES[number], LOCAL, suite(number))
            plain = plain[:14] + bytes(writer.encrypt(IP(plain[14:]), seq_num=1 + place // tunnels))
        made.append(plain)
    return made


def offer(bed, direction, size, tunnels):
    """The load's block, and the variables that a contender needs to receive it."""
    made = frames(direction, size, tunnels)
    if direction == "out":
        return pack(made), {}
    path = bed.namespace(f"n{len(bed.namespaces)}").directory / "frames"
    path.write_bytes(b"".join(made))
    return pack(made[:1]), {"BENCH_FRAMES": str(path)}


class Gateway(Routelet):
    """Each tunnel has an interface of its own, unless they are `shared`."""

    def __init__(self, bed, direction, size, tunnels=1, *, shared=False):
        self.ttl = TTL - (direction == "in")
        block, more = offer(bed, direction, size, tunnels)
        with mock.patch.dict(os.environ, more):
            super().__init__(bed, block, functools.partial(self._configure, tunnels, shared))

    @staticmethod
    def _configure(tunnels, shared, router):
        with router.transaction() as tx:
            tx.routes.add(HERE, via=gateway(4, 0))
            for number, (remote, site) in enumerate(zip(REMOTES[:tunnels], SITES, strict=False)):
                if_id = 1 if shared else 1 + number
                if if_id > number:
                    tx.interfaces.add(f"vpn{if_id}", type="xfrm", if_id=if_id)
                tx.routes.add(remote, via=gateway(4, number % NEXTHOPS))
                tx.routes.add(site, dev=f"vpn{if_id}")
                for ways, src, dst, near, far in [
                    (["out"], LOCAL, remote, HERE, site),
                    (["in", "fwd"], remote, LOCAL, site, HERE),
                ]:
                    tx.xfrm.states.add(
                        256 + number, src=src, dst=dst, if_id=if_id, replay_window=0, **suite(number)
                    )
                    for way in ways:
                        tx.xfrm.policies.add(far, src=near, dir=way, if_id=if_id, tmpl_src=src, tmpl_dst=dst)


class Secgw(Contender):
    """`library` has it use librte_ipsec, which leaves the inner TTL alone, in place of its own ESP."""

    def __init__(self, bed, direction, size, driver, library):
        block, more = offer(bed, direction, size, 1)
        box, load = bed.namespace(f"n{len(bed.namespaces)}"), Load(block)
        load.expect(ttl=TTL - (direction == "in" and not library))
        ends, dst = ((LOCAL, REMOTES[0]), SITES[0]) if direction == "out" else ((REMOTES[0], LOCAL), HERE)
        (config := box.directory / "secgw.cfg").write_text(
            f"sp ipv4 {direction} esp protect 256 pri 1 dst {dst} sport 0:65535 dport 0:65535\n"
            f"sa {direction} 256 aead_algo aes-128-gcm aead_key {suite(0)['key'].hex(':')} "
            f"mode ipv4-tunnel src {ends[0]} dst {ends[1]}\n"
            f"rt ipv4 dst {REMOTES[0]}/32 port 0\nrt ipv4 dst {HERE} port 0\n"
        )
        command = (
            f"{SECGW} -l {CPUS[0]} --in-memory --iova-mode=va --no-telemetry --no-pci --vdev=net_null0 "
            f"--vdev={driver} -- -p1 {'-u1' * (direction == 'in')} {'-l' * library} "
            f"--config=(0,0,{CPUS[0]}) -f {config}"
        )
        settings = variables(load) | more | {"BENCH_OFFLOADS": "1"}
        process = box.spawn("env", *map("=".join, settings.items()), *command.split())
        wait_until(
            lambda: process.poll() is not None or load.counts().transmitted, "ipsec-secgw to start", 20
        )
        if process.returncode is not None:
            raise RuntimeError(f"ipsec-secgw ended:\n{process.log()}")
        super().__init__(process, load)


_fastest = {}


def secgw(bed, direction, size):
    """With the fastest of its two drivers and two implementations."""

    def rate(choice):
        contender = Secgw(bed, direction, size, *choice)
        try:
            return max(contender.rate() for _ in range(3))
        finally:
            contender.close()

    if (direction, size) not in _fastest:
        build_example("ipsec-secgw", SECGW)
        choices = [(f"crypto_aesni_{name}", library) for name in ("gcm", "mb") for library in (False, True)]
        _fastest[direction, size] = max(choices, key=rate)
    return Secgw(bed, direction, size, *_fastest[direction, size])


def ipsec(bed, _):
    for direction in ("out", "in"):
        for size, must in ((64, 1.2), (1420, 1.0)):
            name = f"ESP {direction}, {size:,} bytes, over ipsec-secgw"
            yield duel(name, Gateway(bed, direction, size), secgw(bed, direction, size), must)


def ipsec_tunnels(bed, _):
    for direction in ("out", "in"):
        for shared, where in ((False, "an interface each"), (True, "one interface")):
            many, one = Gateway(bed, direction, 64, MANY, shared=shared), Gateway(bed, direction, 64)
            yield duel(f"ESP {direction}, 64 bytes, {MANY:,} tunnels on {where} over one", many, one, 0.7)

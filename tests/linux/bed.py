"""Runs one scenario against routelet and against the kernel, and compares the frames that leave them.

A check also says what should leave, so that two routers that are both wrong do not pass. A change reaches
routelet a little after the command that made it, so a check is repeated until it holds.
"""

import contextlib
import functools
import itertools
import re
import shlex
import time

from scapy.layers.inet import ICMP, IP, UDP
from scapy.layers.inet6 import ICMPv6DestUnreach, ICMPv6ND_NS, ICMPv6PacketTooBig, IPv6
from scapy.layers.l2 import ARP, Ether

from linux.network import V4, V6, Frame
from linux.routers import Linux, Routelet
from routelet._testbed import TestbedError, wait_until
from support.testbed import Testbed

PATIENCE = 15  # seconds
_VXLAN_PORT, _IGMP, _HOP_BY_HOP, _ICMP6, _UNREACHABLE = 4789, 2, 0, 58, 3

_serials = itertools.count()

# How to take back the commands that match.
_UNDO = {
    r"ip link add (\S+) .*": r"ip link delete \1",
    r"ip .*nexthop add (id \d+) .*": r"ip nexthop delete \1",
    r"ip xfrm policy .*": "ip xfrm policy flush",
    r"(ip (?:-\d )?\w+) (?:add|append|replace) (.*)": r"\1 delete \2",
    r"tc qdisc add (dev \S+ (?:root|clsact|ingress)).*": r"tc qdisc delete \1",
    r"nft .*": "nft flush ruleset",
    r"(ip6?tables.*) -A (.*)": r"\1 -D \2",
    r"(ip6?tables.* -P \w+) DROP": r"\1 ACCEPT",
}


def _undoing(command):
    matches = ((re.fullmatch(pattern, command, re.DOTALL), undo) for pattern, undo in _UNDO.items())
    return next((match.expand(undo) for match, undo in matches if match), None)


def _is_chatter(frame):
    """What a router says by its own timers: ARP, ND, IGMP and MLD to a group."""
    packet = frame.packet
    if isinstance(frame.data, Ether) and not bytes(frame.data)[0] & 1:
        return False
    return (
        isinstance(packet, ARP)
        or (isinstance(packet, IP) and packet.proto == _IGMP)
        or (isinstance(packet, IPv6) and packet.nh in (_HOP_BY_HOP, _ICMP6) and packet.dst.startswith("ff"))
    )


def _comparable(frame):
    """The frame's bytes, less what its maker was free to choose."""
    data = frame.data.copy()
    for layer in data.iterpayloads():
        inner = layer.payload
        if isinstance(inner, UDP) and inner.dport == _VXLAN_PORT:
            layer.id = layer.chksum = inner.sport = inner.chksum = 0
        elif isinstance(inner, ICMP):
            layer.id = layer.chksum = 0
            if inner.type == _UNREACHABLE:  # before a forward chain rejects, Linux has counted the hop
                inner.chksum = inner.payload.chksum = inner.payload.ttl = 0
        elif isinstance(inner, ICMPv6ND_NS):  # RFC 4861 7.2.2: from any of the interface's addresses
            layer.src, inner.cksum = "::", 0
        elif isinstance(inner, ICMPv6PacketTooBig | ICMPv6DestUnreach):  # likewise, and for a route's MTU
            inner.cksum = inner.payload.hlim = 0
    return frame.place, bytes(data).hex(" ", -2)


def _attempts():
    deadline, pause = time.monotonic() + PATIENCE, 0.002
    while time.monotonic() < deadline:
        yield
        time.sleep(pause)
        pause = min(1.5 * pause, 0.1)


def _outcome(router, frames, expected, once=False, places=None):
    """Sends the frames until those that leave are the expected ones, and gives these."""
    router.receive()
    seen, quiet = [], 0
    for attempt, _ in enumerate(_attempts()):
        if not (once and attempt):
            seen = []
            for frame in frames:
                router.send(frame)
        for frame in router.receive():
            wanted = any(frame.fits(each) for each in expected)
            if wanted or (not _is_chatter(frame) and (places is None or frame.place in places)):
                seen.append(frame)
        if len(seen) == len(expected) and all(map(Frame.fits, seen, expected)):
            quiet += 1
            if expected or quiet == 3:  # a drop must last
                return seen
        else:
            quiet = 0
    lines = [f"{router.label} was sent", *frames[:4], "and gave", *seen[:6], "in place of", *expected[:6]]
    raise AssertionError("\n".join(map(str, lines)))


class Bed(contextlib.ExitStack):
    def __init__(self, twins=True):
        super().__init__()
        with contextlib.ExitStack() as stack:
            testbed = stack.enter_context(Testbed())
            self.linux = stack.enter_context(Linux(testbed))
            self.routelet = stack.enter_context(Routelet(testbed, twins))
            self.routers = self.linux, self.routelet
            self._start = {router: router.state() for router in self.routers}
            self.push(stack.pop_all())
        self._undo = []

    def run(self, *commands):
        """Runs programs beside each router, as an operator would."""
        for command in commands:
            self._run(command)
            if undo := _undoing(command):
                self._undo.append(functools.partial(self._run, undo, check=False))

    def _run(self, command, check=True):
        for router in self.routers:
            router.box.run(*shlex.split(command), check=check)

    def configure(self, *commands):
        """Gives the same words to `ip` and to `routelet`."""
        for command in commands:
            self._configure(command)
            if undo := _undoing(f"ip {command}"):
                self._undo.append(functools.partial(self._unconfigure, undo.removeprefix("ip ")))

    def _configure(self, command):
        for router in self.routers:
            router.configure(command)

    def _unconfigure(self, command):
        for router in self.routers:
            with contextlib.suppress(TestbedError, AssertionError):  # the scenario may have deleted it
                router.configure(command)

    def sysctl(self, key, value, only=None):
        """`key` is a path under /proc/sys/net."""
        for router in [only] if only else self.routers:
            self._undo.append(functools.partial(router.box.sysctl, key, router.read_sysctl(key)))
            router.box.sysctl(key, value)

    def nft(self, chain, *rules, family="inet"):
        """Adds a base chain with these words after `type`, and waits for the data plane to have it."""
        name = f"chain{next(_serials)}"
        self.run(f"nft 'table {family} bed {{ chain {name} {{ type {'; '.join([chain, *rules])}; }}; }}'")
        wait_until(lambda: f"{name} " in self.routelet.router.firewall.show(), "the chain")

    def check(self, frames, *expected, once=False, places=None):
        """Sends a frame or a list, and expects these frames and no others, in this order at each place.

        With `once` they are not sent again. `places` are the only ones to look at.
        """
        frames = frames if isinstance(frames, list) else [frames]
        expected = sorted(expected, key=lambda frame: frame.place)
        theirs, ours = (_outcome(router, frames, expected, once, places) for router in self.routers)
        assert [*map(_comparable, ours)] == [*map(_comparable, theirs)], f"routelet: {ours}\nlinux: {theirs}"

    def forwards(self, frame, host):
        self.check(frame, host.gets(frame.packet))

    def drops(self, frame):
        self.check(frame)

    def drops_what_linux_passes(self, frame, expected, naming):
        """For what routelet does not do: it must send nothing, and name the setting in its status."""
        _outcome(self.linux, [frame], [expected])
        _outcome(self.routelet, [frame], [])
        self.warns(naming)

    def warns(self, *words):
        """Waits for routelet's status to have a warning with all these words."""
        for _ in _attempts():
            warnings = self.routelet.router.status().warnings
            if any(all(word in warning for word in words) for warning in warnings):
                return
        raise AssertionError(f"no warning has {words}: {warnings}")

    def restore(self):
        """Takes the scenario back, and tells whether the kernel is as it began. Then routelet must be too."""
        while self._undo:
            self._undo.pop()()
        for router in self.routers:
            router.close_added_places()
        if self.linux.state() != self._start[self.linux]:
            return False
        for _ in _attempts():
            if not (left := self.routelet.state() ^ self._start[self.routelet]) and self._is_fast():
                return True
        raise AssertionError(f"routelet is not as it began: {left or 'its data plane does not forward'}")

    def _is_fast(self):
        """Whether the data plane, and not the kernel, forwards the usual probes."""
        router = self.routelet
        before = router.box.forwarded()
        for ip in (V4, V6):
            router.send(ip.probe())
        seen = [frame for frame in router.receive() if not _is_chatter(frame)]
        return [frame.place for frame in seen] == ["wan", "wan"] and router.box.forwarded() == before

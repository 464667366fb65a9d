"""Frames to a bond's members, LACPDUs above all, and frames of any kind from its twin.

An input is a series of frames, each after a byte of flags and a byte of length.
"""

import socket
from contextlib import contextmanager

from fuzz.pipeline import buffers_in_use
from support.lacp import Bonded

SOURCE = 0x03  # a member, or the last of these for the twin
SLOW = 0x04  # give it the slow protocols' EtherType, and their frames' length
FLAP = 0x08
WAIT = 0x30  # this many seconds afterwards

_SLOW_TYPE = b"\x88\x09"


class Target:
    def __init__(self, bond, twin):
        self._bond, self._twin = bond, twin
        self._reset()
        self._buffers = buffers_in_use()

    def _drain(self):
        """Returns the most LACPDUs that any member has sent."""
        self._bond.clock.run_pending()
        self._bond.lan.raw()
        return max(sum(each[12:15] == _SLOW_TYPE + b"\1" for each in m.raw()) for m in self._bond.members)

    def _reset(self):
        for member in self._bond.members:
            member.set_up(False)
        self._bond.advance(4)  # for a neighbour to fail
        self._drain()
        for member in self._bond.members:
            member.set_up(True)
        self._bond.answer()
        assert self._bond.states() == ["active"] * 3, "nothing outlasts a loss of carrier"
        self._drain()

    def _send(self, flags, frame):
        if flags & SOURCE == SOURCE:
            self._twin.send(frame)
            self._drain()
            return
        member = self._bond.members[flags & SOURCE]
        member.send(frame)
        self._bond.advance(seconds := (flags & WAIT) >> 4)
        assert self._drain() <= 3 * (seconds + 1), "at most three LACPDUs go in a second"
        if flags & FLAP:
            member.set_up(False)
            member.set_up(True)
            self._drain()

    def __call__(self, data):
        while len(data) > 2:
            flags, frame, data = data[0], data[2 : 2 + data[1]].ljust(14, b"\0"), data[2 + data[1] :]
            self._send(
                flags, (frame[:12] + _SLOW_TYPE + frame[14:]).ljust(124, b"\0") if flags & SLOW else frame
            )
            active = [each for each in self._bond.router.stats().members.values() if each.state == "active"]
            assert len({(each.partner, each.partner_key) for each in active}) <= 1, "one partner is in use"
            assert self._bond.carrier() == (len(active) >= 2)
        self._reset()
        assert buffers_in_use() <= self._buffers, "every buffer comes back"


@contextmanager
def target():
    twin, routers = socket.socketpair(type=socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
    with twin, routers, Bonded(3, lacp_rate="fast", min_links=2) as bond:
        bond.engine.attach_twin("bond0", routers.fileno())
        yield Target(bond, twin)

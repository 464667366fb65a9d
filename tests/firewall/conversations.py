"""Seeded random conversations, which are held through several routers at once.

    pc, pc2 --- lan [router] wan --- isp, and all the world
        backup --- dmz    tun0 --- a host behind a kernel tunnel

A router is free to choose a translated port, so each packet is made from what that router has delivered.
"""

import struct
from ipaddress import ip_address
from typing import NamedTuple

from firewall import wire
from firewall.rulesets import BEHIND_TUNNEL, PORTS, SPARE
from firewall.wire import ACK, FIN, PSH, RST, SYN
from linux.network import V4, V6

CLIENT, SERVER = 0, 1


class View(NamedTuple):
    """How one end sees the conversation."""

    place: str
    own: bytes
    peer: bytes
    own_port: int
    peer_port: int


def _packed(address):
    return ip_address(str(address)).packed


class Conversation:
    def __init__(self, random, number):
        self.random, self.number = random, number
        ip = random.choice((V4, V6))
        self.version, tunnel = ip.version, BEHIND_TUNNEL[ip.version]
        place, client, servers = random.choice(
            [
                *[("lan", ip.pc, (ip.far, ip.far, ip.elsewhere, ip.backup, ip.isp.router, tunnel))] * 4,
                *[("wan", ip.far, (ip.isp.router, ip.isp.router, SPARE[ip.version], ip.pc, ip.isp, tunnel))]
                * 2,
                ("dmz", ip.backup, (ip.far, ip.pc, ip.pc.router)),
                ("tun0", tunnel, (ip.far, ip.pc)),
            ]
        )
        self.protocol = random.choice((*[wire.TCP] * 5, *[wire.UDP] * 3, wire.ICMP[ip.version]))
        # Each has a port of its own, by which its packets are known if it is not translated.
        self.port = 2000 + number % 50_000
        dport = self.port if self.protocol == wire.ICMP[ip.version] else random.choice(PORTS)
        self._client = View(place, _packed(client), _packed(random.choice(servers)), self.port, dport)
        self.views = {}  # the server's, by router
        self.sent = {}  # the latest that each end has received, by router and end
        self.left = random.randint(2, 14)
        self._seqs = [random.getrandbits(32), random.getrandbits(32)]
        self._opened = [False, False]
        self._script = [(CLIENT, SYN), (SERVER, SYN | ACK), (CLIENT, ACK)] if random.random() < 0.85 else []
        self._tos = random.choice((0, 0, 0xB8, 0x28))

    def heard(self, router, end, place, datagram):
        """`end` has sent something, and this has come out for the other."""
        if datagram.is_icmp and tuple(datagram.body[:2]) == wire.PORT_UNREACHABLE[self.version]:
            self.left = 0  # as a socket is refused
        server = self.views.get(router)
        if end == CLIENT and server and (server.place, server.own) != (place, datagram.dst):
            # An invalid packet has gone untranslated to some other host. If only one of the two is behind the
            # tunnel, their answers would meet different trackers, which is a listed difference.
            if (place == "tun0") != (server.place == "tun0"):
                self.left = 0
            return
        if (
            datagram.protocol == self.protocol
            and not datagram.quoted()
            and (end == SERVER or datagram.dst != self._client.own or place != self._client.place)
        ):
            self.sent[router, 1 - end] = datagram
            if end == CLIENT:
                self.views[router] = View(place, datagram.dst, datagram.src, *datagram.ports[::-1])

    def step(self):
        """The end that speaks next, and a function from a router to its place and packets."""
        random, self.left = self.random, self.left - 1
        end, flags = (
            self._script.pop(0)
            if self._script and random.random() < 0.9
            else (random.choice((CLIENT, SERVER)), None)
        )
        end = end if self.views else CLIENT
        fields = {"ttl": random.choice((1, 2, *[64] * 30)), "tos": self._tos}
        size = random.choice((*[0, 10, 40] * 5, 500, 1400, 3000))
        if random.random() < 0.07 and any(key[1] == end for key in self.sent):
            make = self._error(end)
        elif self.protocol == wire.TCP:
            make = self._segment(end, flags, size, fields)
        elif self.protocol == wire.UDP:
            make = lambda _, v: wire.udp(v.own, v.peer, v.own_port, v.peer_port, bytes(size), **fields)  # noqa: E731
        else:
            type = (wire.ECHO, wire.ECHO_REPLY)[end if random.random() < 0.9 else 1 - end][self.version]
            sequence = self.left & 0xFF

            def make(_, v):
                return wire.icmp(v.own, v.peer, type, 0, v.own_port << 16 | sequence, bytes(size), **fields)

        cut = random.choice((*[0] * 12, 64, 256))
        order, id = random.choice((1, 1, -1)), self.number * 16 + self.left & 0xFFFF
        spoilt, whole = random.random() < 0.1, random.random() < 0.5

        def packets(router):
            view = self.views[router] if end == SERVER else self._client
            datagram = make(router, view)
            piece = 1200 if size > 1400 or (size > 1200 and view.place == "dmz") else cut
            if not piece or len(datagram.body) <= piece or datagram.quoted():
                return view.place, [bytes(datagram._replace(df=whole))]
            pieces = datagram.fragments(piece, id)
            return view.place, (pieces[1:] if spoilt else pieces)[::order]

        return end, packets

    def _error(self, end):
        type = self.random.choice(wire.ERRORS[self.version][::2] if self.version == 6 else wire.ERRORS[4])
        length, by_router = self.random.choice((8, 20, 64)), self.random.random() < 0.5

        def make(router, view):
            quoted = bytes(self.sent[router, end])[: (20 if self.version == 4 else 40) + length]
            return wire.icmp(
                view.own[:-1] + b"\x09" if by_router else view.own, view.peer, type, 1, 0, quoted
            )

        return make

    def _segment(self, end, flags, size, fields):
        random = self.random
        flags = flags or random.choice(
            (*[ACK, PSH | ACK] * 6, FIN | ACK, FIN | ACK, RST, RST | ACK, SYN, SYN | ACK, SYN | FIN, 0)
        )
        slip = [random.choice((*[0] * 25, 1, -1, 5000, 100_000, -100_000, 1 << 30)) for _ in range(2)]
        seq = self._seqs[end] - (self._opened[end] and flags & SYN != 0) + slip[0]
        ack = (self._seqs[1 - end] + slip[1]) * (flags & ACK != 0)
        options = struct.pack("!BBH", 2, 4, 1460) + random.choice(
            (b"", b"\x01\x03\x03\x02", b"\x01\x01\x04\x02")
        )
        data = b"" if flags & (SYN | RST) else bytes(size)
        if not slip[0]:
            self._seqs[end] = seq + len(data) + (flags & (SYN | FIN) != 0)
        self._opened[end] |= flags & SYN != 0
        window = random.choice((8192, 8192, 65535, 0))
        return lambda _, v: wire.tcp(
            v.own,
            v.peer,
            v.own_port,
            v.peer_port,
            flags,
            seq,
            ack,
            window,
            options * (flags & SYN != 0),
            data,
            **fields,
        )

    def comparable(self, datagram):
        """Less what a router is free to choose: a translated port, and so checksums."""
        known = {self.port, *PORTS}

        def transport(each, length=None):
            body = bytearray(each.body[:length])
            places = {wire.TCP: (0, 2), wire.UDP: (0, 2), wire.ICMP[each.version]: (4,)}.get(
                each.protocol, ()
            )
            for at in places:
                body[at : at + 2] = body[at : at + 2] if int.from_bytes(body[at : at + 2]) in known else b"??"
            if at := {wire.TCP: 16, wire.UDP: 6, wire.ICMP[each.version]: 2}.get(each.protocol):
                body[at : at + 2] = bytes(len(body[at : at + 2]))
            return bytes(body)

        if quoted := datagram.quoted():
            # Linux quotes a packet as its chains have left it, and in IPv4 takes its own TOS from that.
            return datagram._replace(
                tos=0,
                body=datagram.body[:2] + datagram.body[4:8] + quoted.src + quoted.dst + transport(quoted, 8),
            )
        return datagram._replace(body=transport(datagram))

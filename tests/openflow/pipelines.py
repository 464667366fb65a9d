"""Seeded random pipelines and frames, drawn from so few values that they often meet.

They keep to what OpenFlow defines: no two flows of a table share a priority, and a select group has at most
one live bucket. No header is malformed, since Open vSwitch would match a field that it had failed to set.
"""

from scapy.layers.inet import ICMP, IP, TCP, UDP, IPOption_NOP
from scapy.layers.inet6 import (
    ICMPv6EchoRequest,
    ICMPv6ND_NA,
    ICMPv6ND_NS,
    ICMPv6NDOptDstLLAddr,
    ICMPv6NDOptSrcLLAddr,
    IPv6,
    IPv6ExtHdrDestOpt,
    IPv6ExtHdrFragment,
    IPv6ExtHdrHopByHop,
)
from scapy.layers.l2 import ARP, Dot1AD, Dot1Q, Ether
from scapy.layers.sctp import SCTP

PORTS = (1, 2, 3, 4)
TABLES = 4
MACS = ("02:00:00:00:00:01", "02:00:00:00:01:02", "01:00:5e:00:00:03")
IP4 = ("10.0.0.1", "10.0.1.2", "192.0.2.3")
IP6 = ("fd00::1", "fd00:0:0:1::2", "2001:db8::3")
NUMBERS = (53, 80, 40000)
VLANS, SMALL = (10, 20, 2058), (0, 1, 3)

_MAC = MACS, ("01:00:00:00:00:00", "ff:ff:ff:ff:ff:00")
_IP4, _IP6, _PORT = (IP4, (8, 24, "255.0.0.1")), (IP6, (16, 64, "ffff::1")), (NUMBERS, ("0xff00", "0x11"))
_ETHER = {"dl_src": _MAC, "dl_dst": _MAC, "tun_id": (SMALL, (1,))}
_IP = {"ip_dscp": (SMALL, ()), "nw_ecn": (SMALL, ())}
_V4, _V6 = (
    _IP | {"nw_src": _IP4, "nw_dst": _IP4},
    _IP | {"ipv6_src": _IP6, "ipv6_dst": _IP6, "ipv6_label": (SMALL, (2,))},
)

# What a match starts with, and the fields that it may then have or set: their values, and their masks.
PROTOCOLS = {
    "": {},
    "ip": _V4,
    "ipv6": _V6,
    "arp": {"arp_op": ((1, 2), ()), "arp_spa": _IP4, "arp_tpa": _IP4, "arp_sha": _MAC, "arp_tha": _MAC},
    "icmp": _V4 | {"icmp_type": ((0, 8), ()), "icmp_code": (SMALL, ())},
    "icmp6": _V6 | {"icmpv6_type": ((128, 129), ())},
    "icmp6,icmp_type=135,icmp_code=0": {"nd_target": _IP6, "nd_sll": _MAC},
    "icmp6,icmp_type=136,icmp_code=0": {"nd_target": _IP6, "nd_tll": _MAC},
    **{
        name + version: fields | {f"{name}_src": _PORT, f"{name}_dst": _PORT}
        for name in ("tcp", "udp", "sctp")
        for version, fields in (("", _V4), ("6", _V6))
    },
}


def frame(random, serial):
    """Its last bytes are its serial number."""
    pick, tail = random.choice, serial.to_bytes(32)
    head = Ether(src=pick(MACS[:2]), dst=pick(MACS))
    if random.random() < 0.4:
        head /= pick((Dot1Q, Dot1Q, Dot1AD))(vlan=pick(VLANS), prio=pick(SMALL))
    ports = {"sport": pick(NUMBERS), "dport": pick(NUMBERS)}
    transports = [TCP(**ports), UDP(**ports), UDP(**ports, chksum=0), SCTP(**ports)]
    dsfield, ttl = pick(SMALL) << 2 | pick(SMALL), pick((64, 64, 64, 2, 1))
    kind = random.random()
    if kind < 0.45:
        odd = pick([{}] * 6 + [{"flags": "MF"}, {"frag": 3}, {"options": [IPOption_NOP()] * 4}])
        ip = IP(src=pick(IP4), dst=pick(IP4), tos=dsfield, ttl=ttl, **odd)
        transports.append(ICMP(type=pick((0, 8)), code=pick(SMALL)))
        # Open vSwitch would rewrite a later fragment's data, as if that were TCP's, UDP's or ICMP's header.
        return bytes(head / ip / (SCTP(**ports) if "frag" in odd else pick(transports)) / tail)
    if kind < 0.85:
        ip = IPv6(src=pick(IP6), dst=pick(IP6), tc=dsfield, hlim=ttl, fl=pick(SMALL))
        extensions = [
            IPv6ExtHdrHopByHop(),
            IPv6ExtHdrDestOpt(),
            IPv6ExtHdrFragment(m=1),
            IPv6ExtHdrFragment(offset=3),
        ]
        if random.random() < 0.25:
            return bytes(head / ip / pick(extensions) / pick(transports) / tail)
        if random.random() < 0.6:
            return bytes(head / ip / pick([*transports, ICMPv6EchoRequest()]) / tail)
        message, option = pick([(ICMPv6ND_NS, ICMPv6NDOptSrcLLAddr), (ICMPv6ND_NA, ICMPv6NDOptDstLLAddr)])
        return bytes(head / ip / message(tgt=pick(IP6)) / option(lladdr=pick(MACS))) + tail
    if kind < 0.95:
        arp = ARP(op=pick((1, 2)), psrc=pick(IP4), pdst=pick(IP4), hwsrc=pick(MACS), hwdst=pick(MACS))
        return bytes(head / arp) + tail
    head.lastlayer().type = 0x88B5
    return bytes(head) + bytes(14) + tail


class Pipeline:
    """`groups` and `flows` are in ovs-ofctl's words."""

    def __init__(self, random):
        self._random = random
        # Open vSwitch sees two tags at most, so only one place on a frame's way pushes one.
        self._pusher = random.choice(("table 0", "action set", "bucket"))
        self._ttl_action = random.choice(("dec_ttl", "dec_ttl", "mod_nw_ttl:20"))
        self.groups = []
        for id in range(1, 6):
            self.groups.append(self._group(id))
        self.flows = [
            self._flow(table, priority)
            for table in range(TABLES)
            for priority in [*random.sample(range(1, 1000), random.randrange(4, 30)), 0]
        ]

    def _some(self, items, most):
        return self._random.sample([*items], min(len(items), self._random.randint(0, most)))

    def _sets(self, fields, most):
        return [
            f"set_field:{self._random.choice(fields[name][0])}->{name}" for name in self._some(fields, most)
        ]

    def _tag(self):
        pick = self._random.choice
        return [f"set_field:{0x1000 | pick(VLANS)}->vlan_vid", f"set_field:{pick(SMALL)}->vlan_pcp"]

    def _push(self, place):
        """Open vSwitch does not copy the tag beneath, so all of the new one is set."""
        if place != self._pusher or self._random.random() < 0.6:
            return []
        return [f"push_vlan:{self._random.choice(('0x8100', '0x88a8'))}", *self._tag()]

    def _output(self):
        groups = (f"group:{id}" for id in range(1, len(self.groups) + 1))
        return self._random.choice(
            [*(f"output:{n}" for n in (*PORTS, *PORTS, 7)), "in_port", "all", "flood", *groups]
        )

    def _group(self, id):
        type = self._random.choice(("all", "all", "indirect", "select", "ff"))
        count = 1 if type == "indirect" else self._random.randint(0, 3)
        live = self._random.randrange(4)
        # Such uneven weights keep Open vSwitch from recirculating, which 3.1 cannot do with an action set.
        buckets = [f",bucket=weight:{n},watch_port:7,actions=drop" for n in (1, 999) if type == "select"]
        for n in range(count):
            output = self._output()
            actions = [*self._sets(_ETHER | _V4 | {"udp_dst": _PORT}, 2), output]
            actions += self._push("bucket") if "group" not in output else []
            self._random.shuffle(actions)
            watches = n == live if type == "select" else self._random.random() < 0.6
            watch = f"watch_port:{self._random.choice(PORTS) if watches else 7}," * (type in ("select", "ff"))
            buckets.append(f",bucket={'weight:999,' * (type == 'select')}{watch}actions={','.join(actions)}")
        return f"group_id={id},type={type}{''.join(buckets)}"

    def _flow(self, table, priority):
        random, pick = self._random, self._random.choice
        protocol = pick([*PROTOCOLS, "", "", "ip", "ipv6"]) if priority else ""
        fields = _ETHER | PROTOCOLS[protocol]
        matchable = fields | {"in_port": (PORTS, ()), "metadata": (SMALL, (1, 2))}
        match = [protocol]
        for name in self._some(matchable, 2 * bool(priority)):
            values, masks = matchable[name]
            match.append(
                f"{name}={pick(values)}" + (f"/{pick(masks)}" if masks and random.random() < 0.5 else "")
            )
        tagged = [
            f"dl_vlan={pick(VLANS)}",
            "vlan_tci=0x1000/0x1000",
            f"dl_vlan_pcp={pick(SMALL)}",
            "vlan_tci=0x100a/0x10ff",
        ]
        match.append(vlan := pick([*tagged, "dl_vlan=0xffff", *[""] * 10]) if priority else "")

        def changes(*, may_expire):
            has_ttl = "nw_ecn" in fields and (may_expire or self._ttl_action != "dec_ttl")
            return self._sets(fields, 2) + self._some([self._ttl_action] * has_ttl, 1)

        # Open vSwitch would still run the action set of a packet whose TTL has run out.
        applied = [*changes(may_expire=not table), *(self._output() for _ in range(pick((0, 0, 1, 2))))]
        applied += self._some(["pop_vlan", *self._tag()], 1) if vlan in tagged else []
        random.shuffle(applied)
        applied += self._push(f"table {table}") + [self._output()] * (random.random() < 0.3)
        applied += ["clear_actions"] * (random.random() < 0.1)
        if random.random() < 0.4:
            written = [
                *changes(may_expire=True),
                *self._push("action set"),
                *(self._output() for _ in range(pick((0, 1, 1, 2)))),
            ]
            applied += [f"write_actions({','.join(written)})"] * bool(written)
        applied += [f"write_metadata:{pick(SMALL)}/3"] * (random.random() < 0.3)
        if table < TABLES - 1 and random.random() < 0.7:
            applied.append(f"goto_table:{random.randint(table + 1, TABLES - 1)}")
        head = ",".join(filter(None, [f"table={table}", f"priority={priority}", *match]))
        return f"{head},actions={','.join(applied) or 'drop'}"

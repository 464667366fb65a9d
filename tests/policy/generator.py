"""Seeded random rules and packets. They draw on the same few values, so that they often meet."""

import random
from ipaddress import ip_address, ip_network

from routelet import Rule
from routelet.model._rule import port_range
from routelet.packet import Packet

SPACES = {4: ip_network("198.18.0.0/15"), 6: ip_network("2001:db8:8000::/33")}
FAMILIES = {4: "inet", 6: "inet6"}
MARKS = {"eth0": 0, "eth1": 0x1, "eth2": 0x8000_0101, "eth3": 0x00FF_0100}
TABLES = (100, 101, 102, 1000, "main", "default")
MISSING_TABLE, MISSING_INTERFACE = 77, "absent"
WITH_PORTS = ("tcp", "udp", "sctp", "dccp", "udplite", "esp", "ah")
PROTOCOLS = (*WITH_PORTS, "udp", "tcp", "icmp", "ipv6-icmp", "gre", "ipencap", "ipv6", 253)
SELECTORS = ("src", "dst", "iif", "oif", "fwmark", "tos", "dscp", "ipproto", "sport", "dport", "flowlabel")

_DSCPS = (0, 1, 4, 9, 12, 46, 48, 52)
_FLOWLABELS = (0, 1, 0x12345, 0x12300, 0xFFFFF)
# Linux takes the type and code of its own ICMP messages for a destination port. These stay clear of them.
_PORT_BANDS = ((1, 255), (4096, 32767), (34000, 65534))


class Generator(random.Random):
    def __init__(self, seed, selectors=SELECTORS):
        super().__init__(seed)
        self.selectors = selectors
        self._anchors = {
            version: [int(space[self.randrange(space.num_addresses)]) for _ in range(12)]
            for version, space in SPACES.items()
        }

    def chance(self, probability):
        return self.random() < probability

    def address(self, version, within=None):
        """Near one of a few anchors, so that prefixes nest. It may miss `within` by one bit."""
        space = SPACES[version]
        free = space.max_prefixlen - space.prefixlen
        base, bits = self.choice(self._anchors[version]), self.randint(0, free)
        if within and within.subnet_of(space):
            base, bits = int(within[0]), min(free, space.max_prefixlen - within.prefixlen + self.chance(0.1))
        return ip_address(base ^ self.getrandbits(bits))

    def prefix(self, version, *, narrow=False):
        space = SPACES[version]
        shortest = space.prefixlen + 8 if narrow else space.prefixlen - 2
        length = self.randint(shortest, space.max_prefixlen)
        if not narrow:
            length = min(length, self.randint(shortest, space.max_prefixlen))
        return ip_network((self.address(version), length), strict=False)

    def rules(self, count):
        """In order of insertion. A long list has narrow rules, so that packets get far in it."""
        priorities = [self.randint(1, 32000) for _ in range(count * 2 // 3 + 1)]
        rules = {}
        while len(rules) < count:
            rules[self._rule(priorities, count)] = None
        return [*rules]

    def _rule(self, priorities, count):
        narrow = count > 40
        version = self.choice((4, 6, None))
        names = self.sample(self.selectors, self.choice((1, 2, 3) if narrow else (0, 1, 1, 1, 2, 2, 3)))
        if narrow:
            names.append(self.choice(("src", "dst") if version else ("sport", "dport")))
        fields = {"priority": self.choice(priorities), "family": FAMILIES.get(version)}
        for name in names:
            fields |= self._selector(name, version, narrow)
        if "dscp" in fields:
            fields.pop("tos", None)
        fields["invert"] = self.chance(min(0.15, 4 / count))
        if fields["invert"] and narrow:
            return Rule(**fields, **self.choice(({"type": "nop"}, {"table": "default"})))
        return Rule(**fields, **self._action(fields["priority"], priorities))

    def _selector(self, name, version, narrow):
        match name:
            case "src" | "dst" if version:
                return {name: self.prefix(version, narrow=narrow)}
            case "iif" | "oif":
                return {name: self.choice((*MARKS, "lo", MISSING_INTERFACE))}
            case "fwmark":
                mask = self.choice((None, None, 0xFF, 0x100, 0x8000_0000, 0xFFFF_FFFF, 0x0F0F_0F0F))
                return {"fwmark": self.choice([*MARKS.values()]), "fwmask": mask}
            case "tos":
                return {"tos": self.choice(_DSCPS) << 2 & (0xFC if version == 6 else 0x1C)}
            case "dscp":
                return {"dscp": self.choice(_DSCPS)}
            case "ipproto":
                return {"ipproto": self.choice(PROTOCOLS)}
            case "sport" | "dport":
                first, last = self.choice(_PORT_BANDS[narrow:])
                low = self.randint(first, last)
                width = self.choice((0, 1, 20) if narrow else (0, 20, 20_000))
                return {name: f"{low}-{min(low + width, last)}"}
            case "flowlabel" if version == 6:
                mask = self.choice((0xFFFFF, 0xFFF00, 0x0000F))
                return {"flowlabel": self.choice(_FLOWLABELS) & mask, "flowlabel_mask": mask}
        return {}

    def _action(self, priority, priorities):
        match self.choices(("table", "suppress", "goto", "type"), (9, 3, 2, 3))[0]:
            case "table":
                return {"table": self.choice((*TABLES, MISSING_TABLE))}
            case "suppress":
                length = self.choice((0, 0, 15, 17, 20, 24, 32, 48, 64))
                return {"table": self.choice(TABLES), "suppress_prefixlength": length}
            case "goto":
                return {"goto": max(self.choice(priorities), priority + 1)}
        return {"type": self.choice(("nop", "blackhole", "unreachable", "prohibit"))}

    def packet(self, rules):
        """An interface and a packet that match one of the rules, or just fail to."""
        rule = self.choice(rules)
        version = {"inet": 4, "inet6": 6}.get(rule.family) or self.choice((4, 6))
        dscp = self._near(rule.tos >> 2 if rule.tos else rule.dscp, _DSCPS)
        packet = Packet(
            src=self.address(version, rule.src),
            dst=self.address(version, rule.dst),
            ipproto=self._near(rule.ipproto, PROTOCOLS),
            sport=self._port(rule.sport),
            dport=self._port(rule.dport),
            tos=dscp << 2 | self.getrandbits(2),
            flowlabel=self._near(rule.flowlabel, _FLOWLABELS) if version == 6 else 0,
            payload=self.randbytes(24),
        )
        return self._near(rule.iif if rule.iif in MARKS else None, [*MARKS]), packet

    def _near(self, wanted, others):
        return self.choice(others) if wanted is None or self.chance(0.1) else wanted

    def _port(self, ports):
        if ports is None:
            return self.getrandbits(16)
        low, high = port_range(ports)
        return self.choice((low - 1, low, low, self.randint(low, high), high, high, high + 1))

"""Seeded random rulesets for the network of conversations.py."""

from linux.network import V4, V6

PORTS = (1100, 1200, 1300, 1400, 1500)  # a translated port is seldom one of them by chance
BEHIND_TUNNEL = {4: "10.9.0.5", 6: "2001:db8:9::5"}
SPARE = {4: "192.0.2.77", 6: "2001:db8:2::77"}  # a public address that no interface has
ADDRESSES = {
    ip.version: [
        *map(str, (ip.pc, ip.backup, ip.isp, ip.isp.router)),
        ip.far,
        ip.elsewhere,
        BEHIND_TUNNEL[ip.version],
    ]
    for ip in (V4, V6)
}
NETWORKS = {
    4: [
        "10.0.0.0/24",
        "10.0.0.0/8",
        "172.16.0.0/12",
        "192.0.2.0/25",
        "203.0.113.0-203.0.113.9",
        "128.0.0.0/1",
    ],
    6: [
        "2001:db8:1::/64",
        "2001:db8:2::/47",
        "2001:db8:e::/47",
        "2001:db8:9::1-2001:db8:9::9",
        "2001:db8::/45",
    ],
}
NAMES = ("lan", "wan", "dmz", "tun0")


class Generator:
    def __init__(self, random):
        self.random = random
        self.family = self.hook = None
        self.definitions, self.targets = [], []

    def pick(self, *choices):
        chosen = self.random.choice(choices)
        return chosen() if callable(chosen) else chosen

    def chance(self, probability):
        return self.random.random() < probability

    def some(self, choices):
        return self.random.sample(choices, self.random.randint(1, min(3, len(choices))))

    def set_of(self, type, members, flags=""):
        written = f"{{ {', '.join(map(str, members))} }}"
        if self.chance(0.5):
            return written
        self.definitions.append(
            f"set s{len(self.definitions)} {{ type {type}; {flags} elements = {written}; }}"
        )
        return f"@s{len(self.definitions) - 1}"

    def negation(self):
        return "!= " * self.chance(0.2)

    def address(self):
        field, hosts = f"{self.ip} {self.pick('saddr', 'daddr')}", ADDRESSES[self.version]
        type = f"ipv{self.version}_addr"
        return self.pick(
            lambda: f"{field} {self.negation()}{self.pick(*hosts, *NETWORKS[self.version])}",
            lambda: f"{field} {self.negation()}{self.pick(*hosts, *NETWORKS[self.version])}",
            lambda: f"{field} {self.negation()}{self.set_of(type, self.some(hosts))}",
            lambda: f"{field} {self.set_of(type, [self.pick(*NETWORKS[self.version])], 'flags interval;')}",
            lambda: (
                f"{field} . {self.transport} dport "
                + self.set_of(
                    f"{type} . inet_service", [f"{host} . {self.pick(*PORTS)}" for host in self.some(hosts)]
                )
            ),
            lambda: (
                f"{field} . {self.transport} dport "
                + self.set_of(
                    f"{type} . inet_service",
                    [f"{self.pick(*NETWORKS[self.version])} . 1150-1350"],
                    "flags interval;",
                )
            ),
        )

    def interface(self):
        side = "iif" if self.hook == "prerouting" or self.chance(0.5) else "oif"
        return self.pick(
            f"{side} {self.negation()}{self.pick(*NAMES)}",
            f'{side}name {self.negation()}"{self.pick(*NAMES, "w*", "l*", "none")}"',
            lambda: f"{side}name {self.set_of('ifname', self.some(NAMES))}",
        )

    def tracked(self):
        states = ", ".join(self.some(["new", "established", "related", "invalid", "untracked"]))
        return self.pick(
            f"ct state {states}",
            f"ct state {self.negation()}{{ {states} }}",
            f"ct status {self.pick('dnat', 'snat', 'seen-reply', 'confirmed', '! dnat')}",
            f"ct direction {self.pick('original', 'reply')}",
            f"ct mark {self.negation()}{self.pick(0, 1, 2)}",
            f"ct {self.pick('original', 'reply')} {self.ip} saddr {self.pick(*ADDRESSES[self.version])}",
        )

    def match(self):
        """There is no `<` or `>=`, since nft misreads some rules that have them, which are refused."""
        icmp = "icmp" if self.version == 4 else "icmpv6"
        flags = self.pick("syn", "syn / syn,ack", "& (fin|rst) != 0", "== ack", "! psh")
        return (
            self.pick(
                self.address,
                self.address,
                self.interface,
                self.tracked,
                lambda: (
                    f"{self.transport} {self.pick('dport', 'dport', 'sport')} "
                    f"{self.negation()}{self.pick(*PORTS, '1-1250')}"
                ),
                lambda: f"{self.transport} dport {self.set_of('inet_service', self.some(PORTS))}",
                f"meta mark {self.pick(0, 1, 2, '& 1 == 1', '> 1')}",
                f"{self.ip} dscp {self.negation()}{self.pick('cs0', 'ef', 'af11')}",
                f"meta length {self.pick('> 100', '<= 80', '60-700', '> 1499')}",
                f"{self.ip} {'ttl' if self.version == 4 else 'hoplimit'} {self.pick('64', '63', '<= 2')}",
                self.pick(
                    "fib daddr type local",
                    "fib saddr type != local",
                    "fib daddr . iif type != { local, broadcast }",
                )
                if self.hook == "prerouting"
                else "fib daddr type unicast",
                f"fib saddr . iif oif {self.pick('missing', 'exists')}"
                if self.hook == "prerouting"
                else self.interface,
                *{
                    "tcp": [f"tcp flags {flags}"],
                    "udp": [f"udp length > {self.pick(20, 600)}"],
                    "th": [f"meta l4proto {self.pick('{ tcp, udp }', '!= tcp', '253')}"],
                }[self.transport],
            )
            if not self.icmp
            else self.pick(
                f"{icmp} type "
                + self.pick("echo-request", "{ echo-reply, destination-unreachable }", "!= time-exceeded"),
                self.interface,
                self.tracked,
            )
        )

    def action(self):
        rejects = ["reject", f"reject with {'icmp' if self.version == 4 else 'icmpv6'} admin-prohibited"]
        rejects += ["reject with tcp reset"] * 2 * (self.transport == "tcp" and not self.icmp)
        jumps = [f"{self.pick('jump', 'jump', 'goto')} {target}" for target in self.targets]
        clamp = (
            f"tcp option maxseg size set {self.pick(1200, 1460, *['rt mtu'] * (self.hook != 'prerouting'))}"
        )
        verdicts = (
            f"{name} : {self.pick('accept', 'drop', 'return', 'continue', *jumps)}"
            for name in self.some(NAMES)
        )
        return self.pick(
            *["accept"] * 3,
            "drop",
            "counter",
            "return",
            *jumps,
            f"iifname vmap {{ {', '.join(verdicts)} }}",
            f"meta mark set {self.pick(1, 2, 'ct mark', 'meta mark | 2', 'meta mark ^ 1')}",
            f"ct mark set {self.pick(1, 2, 'meta mark')}",
            f"{self.ip} dscp set {self.pick('ef', 'af11')}",
            f"tcp flags syn {clamp}" if self.transport == "tcp" and not self.icmp else "counter accept",
            self.pick(*rejects) if self.hook != "postrouting" else "accept",
        )

    def begin_rule(self):
        self.version = {"ip": 4, "ip6": 6}.get(self.family) or self.pick(4, 6)
        self.ip = "ip" if self.version == 4 else "ip6"
        self.transport, self.icmp = self.pick("tcp", "tcp", "udp", "th"), self.chance(0.1)

    def rule(self):
        self.begin_rule()
        return " ".join([*(self.match() for _ in range(self.random.randint(1, 3))), self.action()])

    def translation(self):
        self.begin_rule()
        self.icmp, self.transport = False, self.pick("tcp", "udp")
        version, port = self.version, self.pick(*PORTS)
        ip = V4 if version == 4 else V6
        family = f"{self.ip} " * (self.family == "inet")

        def to(address, ports):
            return f"{address}:{ports}" if version == 4 else f"[{address}]:{ports}"

        if self.hook == "prerouting":
            host = self.pick(ip.backup, ip.pc, BEHIND_TUNNEL[version])
            public, prefix = self.pick(ip.isp.router, SPARE[version]), ip.backup.interface.network
            return self.pick(
                f"{self.ip} daddr {public} {self.transport} dport {port} "
                f"dnat {family}to {to(host, self.pick(*PORTS))}",
                f"{self.ip} daddr {public} dnat {family}to {host}",
                f"dnat {family}to {self.transport} dport map {{ {port} : {host}, 7 : {ip.pc} }}",
                f"dnat {family}to {self.transport} dport map {{ {port} : {host} . 1200 }}",
                f"iifname lan {self.transport} dport {port} redirect to :{self.pick(*PORTS)}",
                f"{self.ip} daddr {ip.isp} dnat {family}prefix to {prefix}",
                lambda: f"{self.match()} accept",
            )
        return self.pick(
            "oifname wan masquerade",
            "oifname { wan, tun0 } masquerade",
            "ct status dnat masquerade",
            f"oifname wan meta l4proto {self.transport} masquerade to :61000-65000",
            lambda: f"{self.match()} masquerade {self.pick('', 'random')}",
            f"oifname wan snat {family}to {SPARE[version]}",
            f"{self.ip} saddr {ip.pc.interface.network} oifname wan "
            f"snat {family}prefix to {ip.either('198.18.7.0/24', '2001:db8:77::/64')}",
            lambda: f"{self.match()} accept",
        )

    def table(self, name, priorities):
        self.family, self.definitions, chains = self.pick("inet", "inet", "ip", "ip6"), [], []
        for self.hook in ("prerouting", "forward", "postrouting"):
            self.targets = []
            for depth in range(self.pick(0, 0, 1, 2)):
                rules = [self.rule() for _ in range(self.pick(1, 4, 25))]
                self.targets = [*self.targets, f"{self.hook}{depth}"]
                chains.append((self.targets[-1], rules))
            if self.chance(0.8 if self.hook == "forward" else 0.4):
                policy = "drop" if self.hook == "forward" and self.chance(0.3) else "accept"
                rules = ["ct state established,related accept"] * self.chance(0.4) + [
                    self.rule() for _ in range(self.pick(1, 3, 6, 14))
                ]
                rules += ["iifname { lan, tun0 } accept"] * (policy == "drop")
                chains.append(
                    (
                        self.hook,
                        [
                            f"type filter hook {self.hook} priority {priorities.pop()}; policy {policy}",
                            *rules,
                        ],
                    )
                )
            if self.hook != "forward" and self.chance(0.7):
                rules = [self.translation() for _ in range(self.random.randint(1, 4))]
                chains.append(
                    (
                        f"nat_{self.hook}",
                        [f"type nat hook {self.hook} priority {abs(priorities.pop())}", *rules],
                    )
                )
        bodies = (
            f"chain {name}_ {{\n" + "".join(f"    {rule}\n" for rule in rules) + "  }"
            for name, rules in chains
        )
        body = "".join(f"  {each}\n" for each in (*self.definitions, *bodies))
        for target in ("prerouting", "forward", "postrouting"):
            for depth in "01":
                body = body.replace(f"chain {target}{depth}_", f"chain {target}{depth}")
        return f"table {self.family} {name} {{\n{body}}}\n"


def ruleset(random, label):
    """No two chains share a priority, since Linux then runs them in the order of their making."""
    priorities = [base + step for base in (-310, -160, -10, 110) for step in range(1, 9)]
    random.shuffle(priorities)
    generator = Generator(random)
    untracked = "udp dport 1500 notrack; udp sport 1500 notrack;" * generator.chance(0.3)
    fixed = f"""
table inet {label} {{
  chain early {{ type filter hook prerouting priority -350; counter; {untracked} }}
  chain in {{ type filter hook input priority 0; ct state invalid drop; }}
}}
"""
    return (
        "flush ruleset\n"
        + "".join(generator.table(f"t{n}", priorities) for n in range(random.randint(1, 3)))
        + fixed
    )

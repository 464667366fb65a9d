"""A provisioned appliance in a small network, which the tests of one boot share.

left (generator) --eth1-- appliance --eth2-- peer (Linux, FRR) ---- right (generator)
"""

import json
from contextlib import contextmanager

from routelet._testbed import wait_until
from routelet.packet import udp
from routelet.traffic import Traffic
from support.appliance import PATIENCE, Guest, Nic
from support.testbed import Testbed

ROUTELET = """\
[interfaces.eth1]
addresses = ["198.18.0.1/24", "2001:2:0:1::1/64"]

[interfaces.eth2]
addresses = ["10.0.0.1/30", "2001:db8::1/64"]
"""
RIGHT = ("198.19.0.2", "2001:2:0:2::2")


def bgp(asn, peer_asn, peers, networks, vrf=""):
    """Each peer has a network of its family."""
    lines = [
        f"router bgp {asn} {vrf and 'vrf'} {vrf}",
        "no bgp ebgp-requires-policy",
        "no bgp default ipv4-unicast",
    ]
    lines += ["no bgp network import-check"]
    for peer, network in zip(peers, networks, strict=True):
        lines += [f"neighbor {peer} remote-as {peer_asn}", f"neighbor {peer} timers connect 3"]
        lines += [f"address-family ipv{6 if ':' in peer else 4} unicast", f"neighbor {peer} activate"]
        lines += [f"network {network}", "exit-address-family"]
    return "".join(f"{line}\n" for line in [*lines, "exit"])


FRR = bgp(65001, 65002, ("10.0.0.2", "2001:db8::2"), ("198.18.0.0/24", "2001:2:0:1::/64"))


def files(contents):
    return [{"path": path, "content": content} for path, content in contents.items()]


class Edge:
    """`more` names a namespace for each further NIC, whose far end is its eth0."""

    def __init__(self, testbed, traffic, model, *, more=(), seed=None, **hardware):
        self.testbed, self.traffic = testbed, traffic
        left, self.peer, right = map(testbed.namespace, ("left", "peer", "right"))
        self.more = {name: testbed.namespace(name) for name in more}
        testbed.link(self.peer.at("eth1", "198.19.0.1/24", "2001:2:0:2::1/64"), right.at("eth0"))
        self.peer.sysctl("ipv4/ip_forward", 1)
        self.peer.sysctl("ipv6/conf/all/forwarding", 1)
        provisioned = {"/etc/routelet/routelet.toml": ROUTELET, "/etc/frr/frr.conf": FRR}
        self.guest = Guest(
            testbed,
            user_data={"hostname": "edge1", "write_files": files(provisioned)},
            seed=seed,
            nics=[
                Nic(left, "eth0", model=model),
                Nic(self.peer, "eth0", "10.0.0.2/30", "2001:db8::2/64", model=model),
                *(Nic(namespace, "eth0", model=model) for namespace in self.more.values()),
            ],
            **hardware,
        )
        self.frr = testbed.frr(
            self.peer, bgp(65002, 65001, ("10.0.0.1", "2001:db8::1"), ("198.19.0.0/24", "2001:2:0:2::/64"))
        )
        self.left = self._host("left", left, "198.18.0.", "2001:2:0:1::")
        self.right = self._host("right", right, "198.19.0.", "2001:2:0:2::")
        self.guest.wait()

    def _host(self, name, namespace, ipv4, ipv6):
        return self.traffic.port(
            *("af_packet:eth0", f"{ipv4}2/24", f"{ipv6}2/64"),
            gateway=[f"{ipv4}1", f"{ipv6}1"],
            name=name,
            netns=namespace.name,
        )

    def run(self, script, **options):
        """The output of a command that the user types."""
        return self.guest.run(script, root=False, **options).stdout

    def succeeds(self, script):
        return not self.guest.run(script, root=False, check=False).returncode

    def json(self, command):
        return json.loads(self.run(f"routelet --json {command}"))

    def await_success(self, script):
        wait_until(lambda: self.succeeds(script), f"`{script}` to succeed", PATIENCE)

    def await_forwarding(self):
        for address in RIGHT:
            wait_until(lambda to=address: self.left.ping(to, count=1, timeout=3).received, address, PATIENCE)

    def carries_jumbo_frames(self):
        """Whether the very first one crosses to the peer and back."""
        self.run("routelet link set eth2 mtu 9000")
        self.peer.ip("link set eth0 mtu 9000")
        self.await_success("routelet ping -c1 10.0.0.2")
        return self.succeeds("routelet ping -c1 -W60 -s8000 10.0.0.2")

    def deliveries(self, sender, dst, **options):
        """Where 1,000 packets arrive. The generator waits for them, so a slow machine loses none."""
        return self.traffic.run(sender, udp(dst=dst), flows=16, count=1000, drain=60, **options).received_by


@contextmanager
def edge_network(model, **options):
    with Testbed() as testbed, Traffic() as traffic:
        edge = Edge(testbed, traffic, model, **options)
        yield edge
        print(edge.guest.console()[-4000:])

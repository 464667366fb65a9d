"""Routers side by side behind BGP ECMP, with BFD to find one that has failed."""

import contextlib
import itertools
import select
import socket

import pytest

from routelet._testbed import wait_until
from routelet.packet import udp

pytestmark = pytest.mark.frr

PREFIX, SERVICE, PORT, FLOWS = "198.51.100.0/24", "198.51.100.1", 7000, 96
# BFD takes three seconds, which a loaded machine can honour. BGP alone would take three minutes.
BGP = """
bfd
 profile steady
  detect-multiplier 10
router bgp {asn}
 bgp router-id {id}
 no bgp ebgp-requires-policy
 no bgp network import-check
"""
PEER = """
 neighbor {0} interface remote-as external
 neighbor {0} timers connect 1
 neighbor {0} bfd profile steady
"""


def edge_config(members):
    return BGP.format(asn=65000, id="10.0.0.1") + "".join(PEER.format(f"to{n}") for n in members)


def member_config(n):
    return BGP.format(asn=65001, id=f"10.1.{n}.2") + PEER.format("wan") + f" network {PREFIX}"


def routelet_toml(**interfaces):
    sections = (
        f'interfaces.{name} = {{ port = "af_packet:{name}-port", addresses = {addresses} }}'
        for name, addresses in interfaces.items()
    )
    return "\n".join(["version = 1", "kernel.twins = true", "fpm = {}", *sections])


@pytest.mark.slow
def test_two_daemons_share_the_load_and_killing_one_moves_its_flows(testbed):
    client, edge = testbed.namespace("client"), testbed.namespace("edge")
    testbed.link(client.at("eth0", "10.0.0.2/24"), edge.at("lan-port"))
    client.ip("route add default via 10.0.0.1")
    daemons, servers = {}, {}
    for n in (1, 2):
        box, servers[n] = testbed.namespace(f"r{n}"), testbed.namespace(f"server{n}")
        testbed.link(edge.at(f"to{n}-port"), box.at("wan-port"))
        testbed.link(box.at("lan-port"), servers[n].at("eth0", f"{SERVICE}/24"))
        testbed.frr(box, member_config(n), fpm=2620)
        daemons[n] = testbed.routelet(box, routelet_toml(wan=[], lan=["198.51.100.254/24"]))
    frr = testbed.frr(edge, edge_config(servers), fpm=2620)
    testbed.routelet(edge, routelet_toml(lan=["10.0.0.1/24"], to1=[], to2=[]))

    with contextlib.ExitStack() as sockets:

        def opened(namespace):
            return sockets.enter_context(namespace.socket(kind=socket.SOCK_DGRAM))

        senders, sinks = [opened(client) for _ in range(FLOWS)], {opened(servers[n]): n for n in servers}
        for sink in sinks:
            sink.bind((SERVICE, PORT))

        def all_arrive_by(*members):
            exits = {}
            for flow, sender in enumerate(senders):
                sender.sendto(bytes([flow]), (SERVICE, PORT))
            while ready := select.select(sinks, [], [], 0.3)[0]:
                exits |= {sink.recv(1): sinks[sink] for sink in ready}
            return len(exits) == FLOWS and {*exits.values()} == {*members} and [*exits.values()]

        def bfd():
            return {peer["interface"]: peer["status"] for peer in frr.json("show bfd peers")}

        shared = wait_until(lambda: all_arrive_by(1, 2), "both routers to carry flows", 60)
        assert min(shared.count(1), shared.count(2)) >= FLOWS // 5
        wait_until(lambda: [*bfd().values()] == ["up", "up"], "BFD", 60)

        daemons[1].process.kill()  # its link keeps carrier, and its FRR has no way to say goodbye
        daemons[1].process.wait()
        wait_until(lambda: all_arrive_by(2), "every flow to take the survivor")

    assert frr.json("show bgp neighbors")["to1"]["bgpState"] != "Established"
    assert bfd().get("to1") != "up"
    assert bfd()["to2"] == "up"


@pytest.mark.slow
def test_when_frr_drops_an_ecmp_member_only_its_flows_move_and_they_return_with_it(lab):
    client, edge = lab.host("client"), lab.router("edge", frr=edge_config((1, 2, 3)))
    lab.link(client.at("eth0", "10.0.0.2/24"), edge.at("lan", "10.0.0.1/24"))
    members, links, servers = {}, {}, {}
    for n in (1, 2, 3):
        members[n], servers[n] = lab.router(f"r{n}", frr=member_config(n)), lab.host(f"server{n}")
        links[n] = lab.link(edge.at(f"to{n}"), members[n].at("wan"))
        lab.link(members[n].at("lan", "198.51.100.254/24"), servers[n].at("eth0", f"{SERVICE}/24"))

    rounds = itertools.count()

    def exits():
        """The member of each flow. What is lost while a neighbour is resolved is sent again."""
        lab.converge()
        found, payload = [None] * FLOWS, bytes([next(rounds)])

        def all_found():
            for n, server in servers.items():
                with contextlib.suppress(AssertionError):
                    while packet := server.expect(payload=payload, timeout=0.05):
                        found[packet.sport - 1024] = n
            for flow in (flow for flow, member in enumerate(found) if not member):
                client.send(udp(dst=SERVICE, sport=1024 + flow, dport=PORT, payload=payload))
            return all(found)

        wait_until(all_found, "every flow")
        return found

    def assert_only_moved(lost):
        after = exits()
        assert len(edge.routes.find(PREFIX).nexthops) == 2
        assert [was != now for was, now in zip(before, after, strict=True)] == [n == lost for n in before]

    before = exits()
    assert {*before} == {1, 2, 3}

    members[1].vtysh("configure", "router bgp", f"no network {PREFIX}")
    assert_only_moved(1)
    members[1].vtysh("configure", "router bgp", f"network {PREFIX}")
    assert exits() == before

    links[2].set(loss=1)  # which only BFD can notice in time
    assert_only_moved(2)

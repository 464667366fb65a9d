"""A real zebra reconnects or restarts, and so does the router."""

import contextlib

import pytest

from routelet._testbed import wait_until
from support.bird import LOCAL_AS, NEEDS_BIRD, frr_peering, peer
from support.twins import becomes, exported_routes
from support.uplinks import FPM_PORT, PREFIXES, SERVICE, VIA_B, VIA_C, Uplinks, steady_traffic

pytestmark = [pytest.mark.frr, NEEDS_BIRD]

STATIC = f"ip route {PREFIXES[0]} {VIA_B[0]}\nipv6 route {PREFIXES[1]} {VIA_B[1]}\n"
DOOMED = [f"ip route 203.0.113.0/24 {VIA_B[0]}", f"ipv6 route 2001:db8:dead::/48 {VIA_B[1]}"]
GRACEFUL = f"router bgp {LOCAL_AS}\n bgp graceful-restart\n bgp graceful-restart preserve-fw-state\nexit\n"
POLICY = f"""
nexthop-group second
 nexthop {VIA_C[0]}
exit
pbr-map steer seq 10
 match dst-ip {PREFIXES[0]}
 set nexthop-group second
exit
interface lan
 pbr-policy steer
exit
"""


def await_routes(network, count, table="main"):
    routes = network.router.routes
    wait_until(lambda: routes.count(owner="fpm", table=table) == count, f"{count} routes in {table}", 60)


def disconnect(network, frr):
    frr.configure("no fpm address")
    wait_until(lambda: not network.connected(), "zebra to disconnect")


def reconnect(frr):
    frr.configure(f"fpm address 127.0.0.1 port {FPM_PORT}")


@contextlib.contextmanager
def losing_nothing(network, addresses=SERVICE):
    """Packets to each address flow to b throughout."""
    network.await_exits("b", addresses=addresses)
    with contextlib.ExitStack() as flows:
        arrivals = [flows.enter_context(steady_traffic(network, address, 0.005)) for address in addresses]
        yield
    assert [arrived.keys() for arrived in arrivals] == [{"b"}] * len(addresses)


def fed(network):
    return {str(route.dst) for route in network.router.routes.list(owner="fpm")}


@pytest.mark.slow
def test_a_reconnect_loses_no_packet_and_sweeps_what_was_deleted_meanwhile(testbed):
    network = Uplinks(testbed, fpm="hold_time = 3600")
    frr = testbed.frr(network.box, STATIC + "\n".join(DOOMED), fpm=FPM_PORT)
    await_routes(network, 4)

    with losing_nothing(network):
        disconnect(network, frr)
        frr.configure(*(f"no {line}" for line in DOOMED))
        assert network.router.routes.count(owner="fpm") == 4
        reconnect(frr)
        await_routes(network, 2)


@pytest.mark.slow
def test_routes_outlive_zebra_and_go_after_the_hold_time_of_the_next(testbed):
    network = Uplinks(testbed, fpm="hold_time = 15")
    frr = testbed.frr(network.box, STATIC, fpm=FPM_PORT)
    frr.configure(*DOOMED)
    await_routes(network, 4)

    with losing_nothing(network):
        frr.stop("zebra", *(frr.processes.keys() - {"zebra"}))
        wait_until(lambda: not network.connected(), "zebra to disconnect")
        assert network.router.routes.count(owner="fpm") == 4
        assert "zebra has gone" in network.router.status().warnings[0]
        frr.start()
        wait_until(lambda: "did not repeat" in network.daemon.log(), "the sweep", 60)
    assert fed(network) == {*PREFIXES}


@pytest.mark.parametrize("zebra_too", [False, True], ids=["bgpd", "zebra and bgpd"])
@pytest.mark.slow
def test_a_graceful_restart_loses_no_packet_and_what_was_withdrawn_meanwhile_goes(testbed, zebra_too):
    network = Uplinks(testbed, fpm="hold_time = 15")
    # One session, since zebra 8.4 would not wait for a second that comes back later than the first.
    frr = testbed.frr(network.box, GRACEFUL + frr_peering(VIA_B[0]), fpm=FPM_PORT)
    bird = peer(network.b, VIA_B[:1], [PREFIXES[0], "203.0.113.0/24"])
    await_routes(network, 2)
    # zebra tells a stale route by its age, in whole seconds.
    wait_until(lambda: "00:00:00" not in frr.ask("zebra", "show ip route bgp"), "the routes to age")

    with losing_nothing(network, SERVICE[:1]):
        frr.processes["bgpd"].kill()
        frr.processes["bgpd"].wait()
        if zebra_too:
            frr.stop("zebra")
        bird.announce(PREFIXES[0])
        assert len(fed(network)) == 2
        frr.start()
        await_routes(network, 1)
    assert fed(network) == {PREFIXES[0]}


@pytest.mark.slow
def test_tables_that_zebra_does_not_replay_survive_a_reconnect(testbed):
    network = Uplinks(testbed)
    numbered = [f"ip route 198.18.{n}.0/24 {VIA_B[0]} table 1001" for n in range(3)]
    config = "\n".join(["no fpm use-next-hop-groups", STATIC, *numbered[:2], POLICY])
    frr = testbed.frr(network.box, config, fpm=FPM_PORT)
    network.await_exits("c", addresses=SERVICE[:1])
    await_routes(network, 2, table=1001)

    disconnect(network, frr)
    frr.configure(f"no {numbered[0]}", numbered[2])
    reconnect(frr)
    wait_until(lambda: "did not repeat" in network.daemon.log(), "the sweep", 60)

    kept = {str(route.dst) for route in network.router.routes.list(table=1001)}
    assert kept == {"198.18.1.0/24", "198.18.2.0/24"}
    network.await_exits("c", addresses=SERVICE[:1])
    network.await_exits("b", addresses=SERVICE[1:])


def test_a_restarted_router_gets_its_routes_back_from_a_running_frr(testbed):
    network = Uplinks(testbed)
    testbed.frr(network.box, STATIC, fpm=FPM_PORT)
    network.await_exits("b")

    assert network.daemon.stop() == 0
    network.start()
    network.await_exits("b")


def test_after_sigkill_a_new_start_clears_what_was_left_and_bgp_converges_again(testbed):
    network = Uplinks(testbed)
    testbed.frr(network.box, frr_peering(*VIA_B), fpm=FPM_PORT)
    peer(network.b, VIA_B, PREFIXES)
    network.await_exits("b")
    network.router.routes.add(PREFIXES[0], type="blackhole")  # which zebra prefers to BGP's
    becomes(lambda: fed(network), {PREFIXES[1]})

    network.daemon.process.kill()
    network.daemon.process.wait()
    assert exported_routes(network.box) == {f"blackhole {PREFIXES[0]}"}
    network.start()

    assert exported_routes(network.box) == set()
    network.await_exits("b")

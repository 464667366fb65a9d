"""The router crashes or hangs under the real systemd, with the unit that we ship."""

import contextlib
import os
import signal

import pytest

from routelet import RouterError
from routelet._testbed import wait_until
from support.bird import NEEDS_BIRD, frr_peering, peer
from support.configured import route
from support.systemd import MANAGER, Service
from support.twins import becomes, link
from support.uplinks import FPM_PORT, PREFIXES, SERVICE, VIA_B, Uplinks, steady_traffic

pytestmark = [
    pytest.mark.frr,
    pytest.mark.skipif(not (os.getenv("CI") or MANAGER.exists()), reason="needs systemd"),
]

# On SIGUSR1 a thread calls C, without giving up the interpreter's lock, and never returns.
STOPPABLE = """
import ctypes, signal, sys, threading
from routelet._cli import main

def stop_the_interpreter():
    signal.sigwait({signal.SIGUSR1})
    ctypes.PyDLL(None).pause()

signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGTERM})
threading.Thread(target=stop_the_interpreter, daemon=True).start()
sys.exit(main())
"""

NEWER = """
import os, sys
from routelet._cli import main
from routelet._daemon import restart

restart.FORMAT = os.getpid()
sys.exit(main())
"""


class Supervised(Uplinks):
    def start(self):
        pass

    @contextlib.contextmanager
    def running(self, **options):
        with Service(self.box, self.config, **options) as self.service:
            self.router = self.service.connect()
            yield self.service

    def await_restart(self, count=1):
        self.service.await_restart(count)
        self.router = self.service.connect()

    def twins(self):
        """Each one's index, and how often its carrier has changed."""
        count = "/sys/class/net/{}/carrier_changes".format
        names = self.router.status().twins
        return {
            name: (link(self.box, name)["ifindex"], self.box.run("cat", count(name)).stdout) for name in names
        }


@pytest.fixture
def network(testbed):
    return Supervised(testbed)


@NEEDS_BIRD
def test_after_sigkill_it_has_the_same_twins_and_frrs_whole_table(testbed, network):
    table = [*PREFIXES, *(f"198.18.{n >> 8}.{n & 255}/32" for n in range(5000))]
    with network.running() as service:
        frr = testbed.frr(network.box, frr_peering(*VIA_B), fpm=FPM_PORT)
        peer(network.b, VIA_B, table)
        becomes(lambda: network.router.routes.count(owner="fpm"), len(table))
        twins = network.twins()

        for crashes in (1, 2):
            service.kill(signal.SIGKILL)
            network.await_restart(crashes)
            becomes(lambda: network.router.routes.count(owner="fpm"), len(table))
            network.await_exits("b")
            assert network.twins() == twins
        assert twins.keys() == {"lan", "wan1", "wan2"}
        assert [peer["connectionsDropped"] for peer in frr.json("show bgp neighbors").values()] == [0, 0]


@NEEDS_BIRD
@pytest.mark.slow
def test_both_kinds_of_restart_keep_the_twins_the_sessions_and_the_routes(testbed, network):
    with network.running() as service:
        frr = testbed.frr(network.box, frr_peering(*VIA_B), fpm=FPM_PORT)
        bird = peer(network.b, VIA_B, [*PREFIXES, "198.18.0.0/24"])
        becomes(lambda: network.router.routes.count(owner="fpm"), 3)
        twins = network.twins()

        for restart in (network.router.restart, lambda: service.systemctl("restart")):
            restart()
            network.router = service.connect()
            assert network.router.routes.count(owner="fpm") == 3
            assert network.twins() == twins
        bird.announce(*PREFIXES, "198.18.1.0/24")  # before zebra is back
        becomes(lambda: [bool(network.router.routes.lookup(f"198.18.{n}.1")) for n in (0, 1)], [False, True])
        network.await_exits("b")
        assert [peer["connectionsDropped"] for peer in frr.json("show bgp neighbors").values()] == [0, 0]
        assert (service.property("NRestarts"), service.property("NFileDescriptorStore")) == ("0", "3")


def test_state_of_another_format_makes_the_start_cold(network, tmp_path):
    (script := tmp_path / "newer.py").write_text(NEWER)
    with network.running(launch=[script]) as service:
        before = network.twins()
        service.systemctl("restart")
        network.router = service.connect()
        assert all(twin[0] != before[name][0] for name, twin in network.twins().items())
        assert "starting cold" in service.log()
        assert network.b.ping("10.0.1.1", "-W30")


def test_only_the_twins_that_are_still_wanted_and_sound_are_taken_over(network):
    with network.running() as service:
        network.router.interfaces.add("guest", parent="lan", vlan=20)
        becomes(lambda: service.property("NFileDescriptorStore"), "4")
        before = network.twins()

        service.kill(signal.SIGSTOP)
        network.box.ip("link set wan1 down", "link set wan1 name other", "link delete wan2")
        service.kill(signal.SIGKILL)
        network.await_restart()

        after = network.twins()
        assert {name: twin == before[name] for name, twin in after.items()} == {
            "lan": True,
            "wan1": False,
            "wan2": False,
        }
        becomes(lambda: link(network.box, "guest") | link(network.box, "other"), {})
        becomes(lambda: service.property("NFileDescriptorStore"), "3")
        assert network.b.ping("10.0.1.1", "-W30")

        service.systemctl("stop")
        assert (service.property("Result"), link(network.box, "lan")) == ("success", {})


@pytest.mark.slow
def test_a_stopped_interpreter_leaves_packets_flowing_and_trips_the_watchdog(network, tmp_path):
    (script := tmp_path / "stoppable.py").write_text(STOPPABLE)
    # The watchdog's signal is one that does nothing, so that the test decides when the flow may end.
    settings = "WatchdogSec=8\nWatchdogSignal=SIGCONT\nTimeoutAbortSec=infinity"
    with network.running(settings=settings, launch=[script]) as service:
        network.router.routes.add(PREFIXES[0], via=VIA_B[0])
        wait_until(lambda: network.router.status().uptime > 9, "more than the watchdog's time")
        assert service.property("SubState") == "running"

        service.kill(signal.SIGUSR1)
        with steady_traffic(network, SERVICE[0], 0.005) as arrived:
            becomes(lambda: service.property("SubState"), "stop-watchdog")
            network.a.ip("neighbour flush all")
            before = arrived["b"]
            wait_until(lambda: arrived["b"] > before + 100 or arrived["lost"], "more packets")
        assert arrived.keys() == {"b"}

        service.kill(signal.SIGABRT)
        network.await_restart()
        assert "stop_the_interpreter" in service.log()


def test_a_reload_applies_the_file_under_traffic_and_a_bad_one_fails_it(network):
    routed = network.config + route(PREFIXES[0], via=VIA_B[0])
    network.config = routed
    with network.running() as service:
        network.await_exits("b", addresses=SERVICE[:1])
        with steady_traffic(network, SERVICE[0], pause=0.005) as arrived:
            service.config.write_text(routed + '[interfaces.guest]\nparent = "lan"\nvlan = 20\n')
            service.systemctl("reload")
            becomes(lambda: "guest" in network.router.status().twins, True)

            service.config.write_text(routed + "[dataplane]\nworkers = 2\n")
            with pytest.raises(RouterError, match=r"Job for routelet\.service failed"):
                service.systemctl("reload")

        assert arrived.keys() == {"b"}
        assert network.router.interfaces.find("guest")
        assert "only a restart can change dataplane.workers" in service.log()

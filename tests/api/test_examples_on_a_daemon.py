"""The scripts in docs/examples that also serve a running daemon."""

import subprocess
import sys
from pathlib import Path

from routelet import Router
from routelet._testbed import wait_until

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def test_the_blocklist_is_applied_from_a_file(daemon, tmp_path):
    (feed := tmp_path / "feed").write_bytes(b"# today\r\n198.51.100.0/24 ; spam\r\n\r\n2001:db8::1\r\n")
    subprocess.run([sys.executable, EXAMPLES / "blocklist.py", feed, daemon.socket], check=True)
    blocked = daemon.routes.list(owner="blocklist", type="blackhole")
    daemon.routes.flush(owner="blocklist")
    assert [str(route.dst) for route in blocked] == ["198.51.100.0/24", "2001:db8::1/128"]


def test_the_default_route_leaves_an_uplink_that_loses_its_probes(daemon, tmp_path_factory):
    directory = tmp_path_factory.mktemp("m")
    (config := directory / "routelet.toml").write_text("version = 1\n")
    with Router.start(config) as internet:
        internet.interfaces.add("service", addresses=["203.0.113.1/32"])
        for n in (1, 2):
            port = f"memif:{directory}/{n}"
            internet.interfaces.add(f"wan{n}", port=port, addresses=[f"10.0.{n}.2/24"])
            daemon.interfaces.add(f"wan{n}", port=f"{port},role=client", addresses=[f"10.0.{n}.1/24"])
        wait_until(lambda: daemon.interfaces.count(carrier=False) == 0, "the uplinks' carriers")
        script = [
            EXAMPLES / "uplink_failover.py",
            daemon.socket,
            "203.0.113.1",
            "10.0.1.2",
            "10.0.2.2",
        ]
        with (
            daemon.events("route", timeout=60) as events,
            subprocess.Popen([sys.executable, *script]) as watcher,
        ):
            try:
                events.wait(owner="failover", dev="wan1")
                internet.routes.add("10.0.1.1", type="blackhole")
                events.wait(owner="failover", dev="wan2")
                assert daemon.ping("203.0.113.1", count=1, timeout=60)
            finally:
                watcher.kill()
                daemon.interfaces.flush()

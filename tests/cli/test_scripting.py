"""`ping`, `monitor` and `shell`."""

import io
import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from routelet import Router
from routelet._engine.engine import Engine
from routelet._protocol import backend
from routelet._testbed import wait_until
from routelet.config import Dataplane
from support.api import serving


def test_ping_prints_each_echo_and_the_sums(cli, router):
    assert cli("ping 10.0.0.2 count 2") == [
        "seq 1: reply from 10.0.0.2, ttl 64, 0.000 ms",
        "seq 2: reply from 10.0.0.2, ttl 64, 0.000 ms",
        "10.0.0.2: 2 sent, 2 received, 0% loss, rtt min/avg/max 0.000/0.000/0.000 ms",
    ]
    result = cli.json("ping -c 4 -i 0.2 -W 1 -s 100 -I eth1 2001:db8:1::2")
    assert (result["sent"], result["received"], result["loss"], len(result["echoes"])) == (4, 4, 0, 4)


def test_a_ping_with_no_reply_fails_and_says_why(cli, router):
    status, out, _ = cli.run("ping 198.51.100.1 count 1")
    assert (status, out.splitlines()[0]) == (1, "seq 1: not sent: no rule led to a route (no_route)")
    status, out, _ = cli.run("ping 198.51.100.1 via 192.0.2.2 -I 10.0.0.1 count 1")
    assert (status, out.splitlines()[0]) == (1, "seq 1: no answer")
    assert cli.fails("ping count 1", 2) == "ping needs a destination address"
    assert cli.fails("ping 10.0.0.2 count many") == "count: 'many' is not a whole number"


def test_status_shows_an_unconfirmed_transaction(cli, router):
    with router.transaction(confirm_within=60) as tx:
        tx.rules.add(priority=5, type="prohibit")
    assert "a transaction of api is reverted in 60 s, unless confirmed" in cli("status")
    assert cli.json("status")["unconfirmed"]["remaining"] == 60


@pytest.mark.parametrize("options", ["", "-j", "-j -p"])
def test_route_show_prints_the_same_whatever_the_page_size(cli, router, monkeypatch, options):
    whole = cli(f"{options} route show table all")
    monkeypatch.setattr(backend, "PAGE_ROUTES", 2)
    assert cli(f"{options} route show table all") == whole


@pytest.fixture
def running():
    """A router in real time, and the command line that reaches it."""
    with Router(engine := Engine(Dataplane())) as router, serving(engine) as path:
        yield router, [sys.executable, "-m", "routelet", "--socket", path]


@contextmanager
def started(command, **streams):
    with subprocess.Popen(command, text=True, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def test_monitor_prints_each_event_at_once_until_it_is_stopped(running):
    r, routelet = running
    with (
        started([*routelet, "monitor"], stdout=subprocess.PIPE) as human,
        started([*routelet, "-6", "--json", "mon", "r"], stdout=subprocess.PIPE) as program,
    ):
        wait_until(lambda: len(r._backend._streams) == 2, "both to listen")
        with r.transaction(confirm_within=600) as tx:
            tx.tables.add("isp", id=7)
            tx.vrfs.add("red", table=8, fallthrough=True)
            tx.interfaces.add("d0", addresses=["10.0.0.1/32"], mtu=1400)
            tx.routes.add("2001:db8::/32", type="blackhole", table="isp")
        assert [human.stdout.readline().split(maxsplit=1)[1].strip() for _ in range(7)] == [
            "table add: isp id 7 engine auto",
            "vrf add: red table 8",
            "interface add: d0 UP mtu 1400",
            "address add: 10.0.0.1/32 dev d0 owner api",
            "rule add: 1000: from all lookup [l3mdev-table]",
            "route add: local 10.0.0.1 dev d0 table local proto kernel src 10.0.0.1 owner system",
            "route add: blackhole 2001:db8::/32 table isp proto static owner api",
        ]
        assert re.search(r"transaction commit: owner api, (600|5\d\d) s left$", human.stdout.readline())
        r.interfaces.set("d0", urpf="strict")
        assert human.stdout.readline().endswith("interface change: d0 UP mtu 1400 urpf strict\n")
        event = json.loads(program.stdout.readline())
        assert (event["kind"], event["action"], event["value"]["dst"]) == ("route", "add", "2001:db8::/32")
        human.send_signal(signal.SIGINT)
        assert human.wait() == 130
        r.close()
        assert program.wait() == 3


def test_the_shell_runs_piped_input_with_the_router_and_the_names(cli, router, monkeypatch):
    script = "r.routes.add(Route('198.18.0.0/15', via='10.0.0.2'))\nprint(r.trace(udp(dst='198.18.0.1')).oif)"
    monkeypatch.setattr(sys, "stdin", io.StringIO(script))
    assert cli("--owner night shell") == ["eth0"]
    assert router.routes.count(owner="night") == 1


def test_what_a_script_printed_outlasts_its_error(running):
    script, buffered = "print('first'); open('/missing')", os.environ | {"PYTHONUNBUFFERED": ""}
    result = subprocess.run(
        [*running[1], "shell"], input=script, capture_output=True, text=True, env=buffered, check=False
    )
    assert (result.returncode, result.stdout) == (1, "first\n")


def test_the_shells_prompt_completes_names_and_shows_tables(running):
    r, routelet = running
    keyboard, terminal = pty.openpty()
    with (
        os.fdopen(keyboard, "r+b", buffering=0) as screen,
        started([*routelet, "shell"], stdin=terminal, stdout=terminal, stderr=terminal) as shell,
    ):
        os.close(terminal)
        shown = b""
        while b">>> " not in shown and b"In [" not in shown:
            shown += screen.read(4096)
        screen.write(b"r.tab\t.add('isp', id=7); r.tables\n")
        while b"default" not in shown:  # one of the rows
            shown += screen.read(4096)
        screen.write(b"exit()\n")
        assert shell.wait() == 0
    assert r.tables.find("isp")


def test_short_options_may_touch_their_values(cli, router):
    assert cli.json("ping -nc4 -n -i0.2 -W1 -s100 -Ieth1 2001:db8:1::2")["received"] == 4
    assert cli.fails("capture -c1 -nni nowhere").startswith("interfaces: there is no interface nowhere")

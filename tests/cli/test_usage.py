"""What the command does with its arguments and its process, whatever the router holds."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from routelet import Router
from routelet._testbed import wait_until

ROUTELET = [sys.executable, "-m", "routelet"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("rote show", "unknown command 'rote'; did you mean route?"),
        ("route ad-d", "unknown verb 'ad-d'; did you mean add?"),
        ("route add 10.0.0.0/8 vai 10.0.0.2", "unknown word 'vai'; did you mean via?"),
        ("--jsno route", "unknown option '--jsno'; did you mean --json?"),
        ("route add 10.0.0.0/8 via", "'via' needs an address after it"),
        ("route add via 10.0.0.2", "a route needs a prefix, or default"),
        ("route add 10.0.0.0/8 dev a dev b", "'dev' contradicts an earlier word"),
        ("addr add 10.0.0.1/24", "an address needs `dev NAME`"),
        ("addr add 10.0.0.1/24 eth1", "unknown word 'eth1'; for an interface, write `dev eth1`"),
        ("route add default 10.0.0.2", "unknown word '10.0.0.2'; for a gateway, write `via 10.0.0.2`"),
        ("addr add 10.0.0.1/24 dev eth1 eth2", "unknown word 'eth2'; see `routelet help`"),
        ("firewall list", "unknown verb 'list'; see `routelet firewall help`"),
        ("conntrack list 10.0.0.2", "unknown selector '10.0.0.2'; see `routelet conntrack help`"),
        ("link set eth0 1400", "unknown word '1400'; see `routelet help`"),
        ("route flush", "route flush needs a selector, such as `table main`"),
        ("rule del", "rule delete needs a priority, a selector or an action"),
        ("status now", "unexpected 'now' after 'status'"),
        ("route show --partial", "--partial does not apply to this command"),
        ("run", "'run' needs a configuration file after it"),
    ],
)
def test_bad_usage_is_explained_without_a_router(cli, command, message):
    assert cli.fails(command, status=2) == message


@pytest.mark.parametrize(
    ("command", "word"),
    [
        ("route add 10.0.0.0/8 via 10.0.0.2 advmss 1400", "advmss"),
        ("route add 10.0.0.0/8 tos 0x10 via 10.0.0.2", "tos"),
        ("route add 10.0.0.0/8 nexthop encap mpls 100 via 10.0.0.2", "encap"),
        ("route add multicast 224.0.0.0/4 dev eth0", "multicast"),
        ("route append 10.0.0.0/8 via 10.0.0.2", "append"),
        ("route add ::/0 via 2001:db8::2 pref high", "pref high"),
        ("rule add uidrange 1-2 table 5", "uidrange"),
        ("rule add tun_id 1 table 5", "tun_id"),
        ("rule add realms 1 table 5", "realms"),
        ("rule add table 5 suppress_ifgroup 1", "suppress_ifgroup"),
        ("link add br0 type bridge", "type bridge"),
        ("link add link eth0 name v type vlan id 5 gvrp on", "gvrp"),
        ("link set eth0 txqueuelen 100", "txqueuelen"),
        ("addr add 10.0.0.1/24 dev eth0 label eth0:1", "label"),
        ("addr add 10.0.0.1/24 brd 10.0.0.7 dev eth0", "broadcast 10.0.0.7"),
        ("neigh add proxy 10.0.0.9 dev eth0", "proxy"),
        ("vrf exec red ping", "exec"),
        ("nexthop add id 1 blackhole", "nexthop"),
        ("-n blue route", "-n"),
    ],
)
def test_a_word_that_ip_has_and_we_lack_is_refused_by_name(cli, command, word):
    assert cli.fails(command, status=2).startswith(f"'{word}' is not supported")


def test_a_missing_router_is_status_3(cli, api_socket):
    assert cli.fails("route", status=3).startswith(f"cannot reach the router at {api_socket}")


@pytest.mark.parametrize("form", ["--socket other.sock status", "status --socket=other.sock"])
def test_the_socket_option_wins_over_the_environment(cli, form):
    assert "at other.sock:" in cli.fails(form, status=3)


def test_an_empty_socket_option_does_not_choose_another_router(cli):
    assert cli.fails("--socket '' --version") == "socket: the path is empty"


@pytest.mark.parametrize(("time", "seconds"), [("5m", "300"), ("90s", "90"), ("500ms", "0.5")])
def test_a_time_with_a_unit_is_refused_with_the_number_to_give(cli, time, seconds):
    message = cli.fails(f"config apply --confirm-within {time}")
    assert message == f"confirm_within: '{time}' has a unit; give the seconds alone, as {seconds}"


def test_help_and_version_need_no_router(cli):
    assert cli("--version")[0].startswith("routelet 0.")
    assert cli("--help") == cli("help")
    assert cli("ru help") == cli("help rule") == cli("rule --help") != cli("help")
    assert cli.run("").status == 2


def test_status_and_stats_report_in_words_and_in_json(cli, router):
    assert cli.json("status")["pid"] == os.getpid()
    assert any(line.split()[:2] == ["main", "inet6"] for line in cli("status"))
    assert cli.json("stats") == router.stats().to_dict()
    assert cli("stats")[0].startswith("forwarded 0,")


def test_a_client_command_loads_no_native_code(cli, router):
    script = "from routelet._cli import main; main(['route']); print(open('/proc/self/maps').read())"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "10.0.0.0/24" in output
    assert "librte" not in output


def test_text_that_the_locale_lacks_is_escaped(cli, router):
    router.interfaces.set("eth0", description="café")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = subprocess.run([*ROUTELET, "link", "show", "eth0"], capture_output=True, env=ascii_only)
    assert (result.returncode, result.stdout.split()[-1]) == (0, rb"caf\xe9")


def test_a_closed_pipe_is_quiet(cli, router):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as closed:
        result = subprocess.run([*ROUTELET, "route"], stdout=closed, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (141, b"")


def test_an_interrupt_is_quiet_and_applies_nothing(cli, router):
    os.mkfifo("commands")
    with subprocess.Popen(
        [*ROUTELET, "batch", "commands"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        with Path("commands").open("w") as commands:  # returns once the command is reading
            print("route add blackhole 198.18.0.0/15", file=commands, flush=True)
            process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, b"")
    assert router.routes.find("198.18.0.0/15") is None


def test_run_serves_its_configuration(cli):
    Path("r.toml").write_text(
        'version = 1\n[interfaces.lan]\nport = "vdev:net_null0,no-rx=1"\naddresses = ["10.0.0.1/24"]\n'
    )
    with Router.start("r.toml") as daemon:
        socket = f"--socket {daemon.socket}"
        cli(f"{socket} link add wan port vdev:net_null1,no-rx=1", f"{socket} addr add 192.0.2.1/24 dev wan")
        wait_until(lambda: daemon.interfaces.find("wan").carrier, "carrier")
        assert cli(f"{socket} -4 -br addr show wan")[0].split() == ["wan", "UP", "192.0.2.1/24"]
        assert daemon.addresses.find("10.0.0.1/24").owner == "config"


def test_run_gives_one_line_for_a_bad_configuration(cli):
    Path("r.toml").write_text('version = 1\n[[routes]]\ndst = "10.0.0.0/8"\nvia = "192.0.2.9"\n')
    result = subprocess.run([*ROUTELET, "run", "r.toml"], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("routelet: r.toml:4: routes[0].via: 192.0.2.9 is on no connected network")
    assert result.stderr.count("\n") == 1

"""`routelet top`: its rates, its screen and its terminal."""

import io
import os
import pty
import select
import signal
import subprocess
import sys
import termios

import pytest
from rich.console import Console

from routelet._cli.top_screen import draw
from routelet._cli.top_view import Sample, view
from routelet._testbed import wait_until
from routelet.packet import udp


def screen(shown, height):
    console = Console(file=io.StringIO(), width=80)
    console.print(draw(shown, height))
    return [" ".join(line.split()) for line in console.file.getvalue().splitlines()]


def test_rates_are_the_counts_between_two_samples_over_the_time(lab):
    r, a, b = lab.router("r"), lab.host("a"), lab.host("b")
    lab.link(r.at("lan", "10.0.0.1/24"), a.at("eth0", "10.0.0.2/24"))
    lab.link(r.at("wan", "192.0.2.1/30"), b.at("eth0", "192.0.2.2/30"))
    r.routes.add("198.18.0.0/15", type="blackhole")
    packets = [udp(dst=dst, payload=bytes(58)) for dst in ("192.0.2.2", "192.0.2.2", "198.18.0.1")]
    for packet in packets:
        a.send(packet)
    before = Sample.take(r)
    for packet in packets * 20:
        a.send(packet)
    r.interfaces.add("new")
    shown = view(before._replace(time=0), Sample.take(r)._replace(time=2))

    assert shown["drops"] == {"blackhole_route": {"packets": 21, "packets_per_second": 10}}
    assert shown["workers"] == [{"packets_per_second": 30}]
    lines = screen(shown, 24)
    assert "20 forwarded, 0 delivered, 10 dropped" in lines[0]
    assert {"lan up 30 24.0k 0 0", "wan up 0 0 20 16.0k", "new up 0 0 0 0"} <= {*lines}
    assert any("blackhole_route 10 21" in line for line in lines)


def test_many_interfaces_are_cut_to_the_screen_and_the_busiest_stay(lab):
    r, a = lab.router("r"), lab.host("a")
    with r.transaction() as tx:
        for number in range(50):
            tx.interfaces.add(f"idle{number}", description="long " * 50)
    lab.link(r.at("zlan", "10.0.0.1/24"), a.at("eth0", "10.0.0.2/24"))
    before = Sample.take(r)
    assert a.ping("10.0.0.1")
    shown = view(before, Sample.take(r))

    lines = screen(shown, 24)
    assert len(lines) <= 24
    assert lines[3].startswith("zlan up")
    assert sum(line.startswith("idle") for line in screen(shown, None)) == 50


def test_what_users_wrote_is_shown_as_it_is(router):
    router.interfaces.set("eth0", description='[/b][red]"x" :cat:')
    sample = Sample.take(router)
    shown = view(sample._replace(time=0), sample) | {"warnings": ["a\nb\x1b[2J [bold]"]}
    lines = screen(shown, 24)
    assert 'eth0 up 0 0 0 0 [/b][red]"x" :cat:' in lines
    assert r"warning: a\nb\x1b[2J [bold]" in lines


def test_without_a_terminal_it_prints_one_sample(cli, router):
    lines = cli("top interval 0.05")
    assert "0 forwarded" in lines[0]
    assert "\x1b" not in "".join(lines)
    sample = cli.json("top interval 0.05")
    assert sample["seconds"] >= 0.05
    assert sample["interfaces"]["eth1"]["rx_packets_per_second"] == 0
    assert sample["tables"][0]["owners"]["system"] > 0


@pytest.mark.parametrize("word", ["0", "nan", "soon", "1e9"])
def test_a_bad_interval_is_refused(cli, word):
    assert "not a number of seconds" in cli.fails(f"top interval {word}")


@pytest.mark.parametrize(("key", "status"), [(b"q", 0), (None, 130)], ids=["q", "SIGINT"])
def test_on_a_terminal_it_runs_until_told_and_leaves_the_terminal_as_it_was(router, key, status):
    ours, theirs = pty.openpty()
    settings, output = termios.tcgetattr(theirs), bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            output.extend(os.read(ours, 65536))
        return text in output

    # A test runner in the background may ignore SIGINT, which its children would inherit.
    command = [
        "env",
        "--default-signal=INT",
        "TERM=xterm",
        sys.executable,
        "-m",
        "routelet",
        "top",
        "i",
        "0.1",
    ]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs) as top:
        try:
            wait_until(lambda: shows(b"eth2"), "the first screen", 60)
            router.interfaces.add("latecomer")
            wait_until(lambda: shows(b"latecomer"), "a later screen", 60)
            os.write(ours, key) if key else top.send_signal(signal.SIGINT)
            wait_until(lambda: shows(b"\x1b[?1049l"), "the ordinary screen", 60)
            assert (top.wait(60), termios.tcgetattr(theirs)) == (status, settings)
        finally:
            top.kill()
            os.close(ours)
            os.close(theirs)

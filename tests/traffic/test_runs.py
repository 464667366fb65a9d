"""Runs in the background, and how they end."""

from pathlib import Path

import attrs
import pytest

from routelet import UnreachableError
from routelet._testbed import wait_until
from routelet.lab import Lab
from routelet.packet import udp
from routelet.traffic import Traffic
from support.families import V4
from support.line import Line, far_packet
from support.processes import leaking_nothing, tasks_named


def test_start_and_stop_let_no_time_pass_and_packets_in_flight_still_count(line):
    line.last.set(delay=0.1)
    began = line.lab.time
    run = line.start(rate=100, arrivals="constant")
    assert line.lab.time == began
    line.lab.advance(0.995)

    run.stop()

    assert (line.lab.time, run.sent, run.received, run.done) == (pytest.approx(began + 0.995), 100, 90, False)
    result = run.wait()
    assert (result.sent, result.lost, result.duration, result.rate) == (100, 0, 1, 100)
    assert run.wait() is result


def test_a_forgotten_run_stops_after_a_minute(line):
    run = line.start(rate=5)
    line.lab.advance(62)
    assert (run.done, run.sent) == (True, 300)


def test_a_duration_cuts_a_count_short(line):
    assert line.run(count=1000, rate=100, duration=2).sent == 200
    line.last.set(delay=0.1)
    assert line.run(count=10**6, duration=0.25).sent < 1000


def test_runs_at_once_are_counted_apart_even_from_two_generators(line):
    line.last.set(sender=line.r, loss=1)
    out = line.start(rate=1000, count=300)
    back = Traffic(line.lab).start(
        line.b, udp(dst=V4.host), rate=500, count=200, lladdr=line.r.interfaces.find("out").mac
    )
    assert (out.wait().lost, back.wait().received_by) == (300, {"a": 200})


@pytest.mark.parametrize("clock", ["virtual", "real"])
def test_hosts_work_during_and_after_a_run_and_never_see_its_packets(clock):
    with Lab(clock=clock) as lab:
        line = Line(lab)
        with line.start(rate=500, drain=30) as run:
            assert line.a.ping(V4.gateway)
        assert run.wait().lost == 0
        assert line.b.ping(V4.host)
        line.b.expect_none(ipproto="udp", timeout=0)


def test_a_gateway_that_does_not_answer_is_named(lab):
    line = Line(lab)
    line.first.set(loss=1)
    with pytest.raises(UnreachableError, match=r"10\.0\.1\.1 does not answer a"):
        line.run(count=1)


def test_a_result_is_frozen_and_reads_well(line):
    line.last.set(delay=0.002)
    line.last.lose(25, sender=line.r, after=10)
    result = line.run(rate=1000, count=2000)

    assert str(result).splitlines() == [
        "sent       2,000 in 2 s, 1,000 a second",
        "received   1,975 (b 1,975)",
        "lost       25 (1.25%)",
        "duplicated 0",
        "reordered  0",
        "latency    min 2 ms, mean 2 ms, p50 2 ms, p90 2 ms, p99 2 ms, p999 2 ms, max 2 ms",
        "outage     25 ms",
    ]
    assert repr(result).startswith("Result(sent=2000, received=1975, lost=25, ")
    assert result.to_dict()["latency"]["p99"] == 0.002
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        result.lost = 0


def test_the_manuals_example_prints_what_the_manual_shows(capsys):
    page = (Path(__file__).parents[2] / "docs/tasks/traffic.md").read_text()
    _, example, _, output, *_ = page.split("```")
    exec(example.removeprefix("python"), {})
    assert capsys.readouterr().out.strip() == output.strip()


def test_closing_a_lab_in_mid_run_leaves_no_thread_or_descriptor():
    def cut_short():
        with Lab(clock="real") as lab:
            line = Line(lab)
            finished, run = line.start(count=10, drain=30), line.start(rate=1000)
            wait_until(lambda: run.received and finished.done, "the first packets")
        return line, finished, run

    cut_short()
    with leaking_nothing():
        line, finished, run = cut_short()

    wait_until(lambda: not tasks_named("rl-traffic"), "the kernel to forget the thread that was joined")
    assert finished.wait().received == 10
    with pytest.raises(UnreachableError, match="closed before this run had ended"):
        run.wait()
    with pytest.raises(UnreachableError, match="closed"):
        line.traffic.run(line.a, far_packet(), count=1)

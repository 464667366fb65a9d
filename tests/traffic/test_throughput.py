"""RFC 2544's search, on links of known capacity."""

import sys

import pytest

from routelet import InvalidError, MachineError, RouterError
from support.families import V6
from support.line import far_packet

QUEUE = 256  # frames that a link holds, and so lets a trial send above its capacity
BURST = 16


def test_the_search_finds_the_capacity_of_the_narrowest_link(line):
    line.last.set(bandwidth=3e6)

    report = line.traffic.throughput(
        line.a, far_packet(), bandwidth=1e7, sizes=[512, 1518], duration=4, burst=BURST
    )

    for row in report.rows:
        capacity = 3e6 / (8 * (row.size + 20))
        assert row.rate == pytest.approx(capacity + (QUEUE - BURST) / 4, rel=0.015)
        assert (row.limit, row.trials[0].rate) == ("loss", pytest.approx(row.line_rate))
        assert all((trial.lost == 0) == (trial.rate <= row.rate * 1.0001) for trial in row.trials)


@pytest.fixture
def report(line):
    return line.traffic.throughput(line.a, far_packet(V6), duration=0.001)


def test_a_router_that_keeps_up_has_the_lines_rate_at_the_rfcs_sizes(report):
    assert [row.size for row in report.rows] == [82, 128, 256, 512, 1024, 1280, 1518]
    assert str(report).splitlines()[:3] == [
        "Throughput of UDP over IPv6 with no loss, on a line of 1,000 Mbit/s, in trials of 0.001 s",
        "Size   Frames/s   Mbit/s  Of line  Latency p50   p99  Limit",
        "  82  1,225,490  1,000.0   100.0%         0 µs  0 µs   line",
    ]


def test_a_narrow_first_link_is_the_senders_limit_and_not_the_routers(line):
    line.first.set(bandwidth=200e6)
    [row] = line.traffic.throughput(line.a, far_packet(), sizes=[1518], duration=0.04).rows
    assert (row.limit, row.bandwidth) == ("sender", pytest.approx(200e6, rel=0.1))


def test_steady_loss_gives_no_throughput_unless_it_is_allowed(line):
    line.last.set(loss=0.05)
    options = {"sizes": [1518], "bandwidth": 1e7, "duration": 1, "flows": 4}
    assert line.traffic.throughput(line.a, far_packet(), **options).rows[0].rate < 100
    assert line.traffic.throughput(line.a, far_packet(), **options, loss=0.1).rows[0].limit == "line"


def test_a_path_that_delivers_nothing_is_an_error_and_not_a_long_search(line):
    line.last.down()
    with pytest.raises(RouterError, match=r"nothing that a sends to 198\.18\.0\.1 arrives"):
        line.traffic.throughput(line.a, far_packet())


def test_the_plot_has_the_measured_and_the_theoretical_rates(report, tmp_path):
    limit, measured = report.plot(tmp_path / "plot.svg").axes[0].lines
    assert [*measured.get_ydata()] == [row.rate for row in report.rows]
    assert [*limit.get_ydata()] == [row.line_rate for row in report.rows]
    assert "<svg" in (tmp_path / "plot.svg").read_text()


def test_without_matplotlib_the_error_says_what_to_install(report, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(MachineError, match="pip install matplotlib"):
        report.plot()


def test_a_misspelt_keyword_is_matched_against_the_searchs_own(lab, traffic):
    with pytest.raises(InvalidError, match="did you mean sizes"):
        traffic.throughput(lab.host("a"), far_packet(V6), size=64)

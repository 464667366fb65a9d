"""The log's lines, and a real daemon's log and metrics."""

import io
import logging
import os
import subprocess
import sys
import threading
from unittest import mock

import pytest

from routelet import _logs
from routelet._testbed import wait_until
from support.twins import Net


def logger(stream, **options):
    log = logging.Logger("test")
    log.addHandler(_logs.Handler(stream, **options))
    return log


def stream_id(file):
    return "{0.st_dev}:{0.st_ino}".format(os.fstat(file.fileno()))


def test_lines_have_priorities_only_if_the_journal_is_what_reads_them(tmp_path, monkeypatch):
    with (tmp_path / "journal").open("w") as journal, (tmp_path / "file").open("w") as file:
        monkeypatch.setenv("JOURNAL_STREAM", stream_id(journal))
        for log in map(logger, (journal, file)):
            for level in ("debug", "info", "warning", "error"):
                getattr(log, level)(level)
    assert (tmp_path / "journal").read_text() == "<7>debug\n<6>info\n<4>warning\n<3>error\n"
    assert (tmp_path / "file").read_text().startswith("routelet: debug\nroutelet: info\n")


def test_why_the_daemon_did_not_start_is_an_error_in_the_journal(tmp_path):
    with (tmp_path / "journal").open("w") as journal:
        command = [
            sys.executable,
            "-m",
            "routelet",
            "--socket",
            tmp_path / "s",
            "run",
            tmp_path / "absent.toml",
        ]
        subprocess.run(command, stderr=journal, env=os.environ | {"JOURNAL_STREAM": stream_id(journal)})
    assert (tmp_path / "journal").read_text().startswith("<3>")


def test_an_event_is_one_line_whatever_it_holds():
    log = logger(stream := io.StringIO())
    log.info("%s", "é 100%s\n<0>forged\x1b[2J\N{LINE SEPARATOR}")
    log.error("a bug", exc_info=ValueError("two\nlines"))
    assert stream.getvalue().splitlines() == [
        r"routelet: é 100%s\n<0>forged\x1b[2J\u2028",
        r"routelet: a bug\nValueError: two\nlines",
    ]


def test_repeats_are_held_back_but_not_the_last_nor_other_subjects():
    log = logger(stream := io.StringIO(), window=3600)
    for number in range(100):
        log.info("%s: %s", "wan", number)
    log.info("%s: %s", "lan", 0)
    log.handlers[0].close()
    assert stream.getvalue().replace("routelet: ", "").splitlines() == [
        *(f"wan: {number}" for number in range(_logs.BURST)),
        "lan: 0",
        "wan: 99 (after 89 more like it)",
    ]


def test_held_lines_come_in_the_order_of_their_events():
    log = logger(stream := io.StringIO(), window=3600)
    for state in ["connected", "disconnected"] * 20 + ["connected"]:
        log.info(state)
    log.handlers[0].close()
    assert stream.getvalue().splitlines()[-1].startswith("routelet: connected")


def test_a_flood_does_not_fail_its_logger_when_no_thread_can_start(monkeypatch):
    log = logger(stream := io.StringIO(), window=3600)
    monkeypatch.setattr(threading.Thread, "start", mock.Mock(side_effect=RuntimeError))
    for number in range(20):
        log.info("%s: %s", "wan", number)
    log.handlers[0].close()
    assert "wan: 19" in stream.getvalue()


def test_the_last_repeat_comes_by_itself_when_the_window_ends():
    log = logger(stream := io.StringIO(), window=0.2)
    for number in range(50):
        log.info("%s: %s", "wan", number)
    assert wait_until(lambda: "wan: 49" in stream.getvalue(), "the last line")


def test_a_flood_of_different_subjects_is_bounded_too():
    log = logger(stream := io.StringIO(), window=3600)
    for number in range(3000):
        log.info("a request failed: %s", number)
    log.handlers[0].close()
    assert stream.getvalue().count("\n") == 1000 + _logs.BURST + 1


@pytest.mark.root
@pytest.mark.slow
def test_a_daemon_logs_carrier_and_serves_metrics_in_the_management_namespace_only(testbed):
    net, management = Net(testbed), testbed.namespace("mgmt")
    router = net.start(f'[fpm]\n[metrics]\nlisten = "127.0.0.1:9820"\nnetns = "{management.name}"')

    def scrape(namespace):
        with namespace.socket() as client:
            client.connect(("127.0.0.1", 9820))
            client.sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
            with client.makefile() as answer:
                return answer.read()

    def logged(line):
        wait_until(lambda: f"routelet: {line}\n" in net.daemon.log(), line)

    logged("metrics at http://127.0.0.1:9820/metrics")
    assert 'routelet_fpm_connected{vrf=""} 0.0' in scrape(management)
    with pytest.raises(ConnectionRefusedError):
        scrape(net.box)

    net.b.ip("link set eth0 down")
    logged("wan: lost carrier")
    wait_until(lambda: 'routelet_interface_carrier{interface="wan"} 0.0' in scrape(management), "the metric")
    net.b.ip("link set eth0 up")
    logged("wan: has carrier")
    router.interfaces.set("lan", up=False)
    logged("lan: set down")
    assert net.daemon.stop() == 0
    assert net.daemon.log().endswith("routelet: stopping on SIGTERM\n")

"""Hooks and captures against a real daemon that is under load."""

import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from routelet._testbed import wait_until
from support.flood import QUERY, flooded_daemon


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with flooded_daemon(tmp_path_factory.mktemp("flood")) as daemon:
        yield daemon


@pytest.fixture
def r(daemon):
    router, flood = daemon
    flood()
    yield router
    router.interfaces.flush(name="lan")
    router.rules.flush()


def command(r, *words):
    return [sys.executable, "-m", "routelet", "--socket", r.socket, *words]


def test_verdicts_cross_the_socket(r):
    r.rules.add(priority=50, ipproto="udp", dport=53, hook="dns", fallback="drop")
    with r.hooks.attach("dns", timeout=60, deadline=60) as hook, r.capture(filter="port 5353") as capture:
        batch = next(hook)
        assert (bytes(batch[0]), batch[0].iif) == (bytes(QUERY), "lan")
        batch[0].rewrite(dport=5353)
        batch.drop()
        frame = next(capture)
        assert (frame.dev, frame.packet.payload) == ("wan", QUERY.payload)
        assert abs(frame.time_ns / 1e9 - time.time()) < 120
        wait_until(lambda: r.stats().hooks["dns"].dropped == len(batch) - 1, "the drops")


def test_a_stuck_client_holds_up_no_traffic_and_its_death_frees_the_hook(r):
    r.rules.add(priority=50, hook="dns", fallback="resume")
    script = (
        f"import routelet, sys; r = routelet.Router.connect({str(r.socket)!r});"
        "hook = r.hooks.attach('dns', deadline=600); print(len(next(hook)), flush=True); sys.stdin.read()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as client:
        assert int(client.stdout.readline())
        wait_until(lambda: r.stats().hooks["dns"].full, "a full queue")
        before = r.stats().forwarded
        wait_until(lambda: r.stats().forwarded > before + 1000, "traffic")
        r.interfaces.set("lan", up=False)
        client.kill()
    matched = r.rules.find(hook="dns").packets
    wait_until(lambda: (hook := r.stats().hooks["dns"]).absent + hook.full == matched, "the fallback")
    r.hooks.attach("dns").close()


def test_packets_that_a_client_holds_too_long_get_the_fallback(r):
    r.rules.add(priority=50, hook="dns", fallback="drop")
    with r.hooks.attach("dns", deadline=0.01):
        wait_until(lambda: r.stats().drops["hook_late"], "the deadline")


def test_another_thread_can_end_a_captures_wait(r):
    with ThreadPoolExecutor() as pool:
        with r.capture("lan", sample=0xFFFF_FFFF) as capture:
            waiting = pool.submit(capture.wait)
            wait_until(lambda: capture.captured, "the one frame")
        waiting.result(timeout=60)
    assert (capture.captured, capture.ended) == (1, True)


def test_the_command_pipes_into_tcpdump(r):
    words = ["capture", "-i", "wan", "-c", "5", "-w", "-", "udp", "port", "53"]
    with subprocess.Popen(command(r, *words), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as capture:
        lines = subprocess.check_output(["tcpdump", "-ntq", "-r", "-"], stdin=capture.stdout).splitlines()
        assert capture.stderr.read() == b"capturing on wan\n5 captured, 0 lost\n"
    assert (capture.returncode, lines) == (0, [b"IP 10.0.0.2.49152 > 203.0.113.9.53: UDP, length 15"] * 5)


def test_an_interrupt_ends_the_command_with_whole_lines_and_a_count(r):
    words = ["capture", "--json", "-Q", "in", "--sample=10000"]
    with subprocess.Popen(command(r, *words), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as capture:
        first = capture.stdout.readline()
        capture.send_signal(signal.SIGINT)
        frames = [*map(json.loads, [first, *capture.stdout])]
        assert capture.stderr.read().decode().endswith(f"\n{len(frames):,} captured, 0 lost\n")
    assert capture.returncode == 0
    assert {(frame["dev"], frame["data"][28:]) for frame in frames} == {("lan", bytes(QUERY).hex())}


SCRIPT = """
from routelet import Route, Router

with Router.connect("/run/routelet/api.sock", owner="blocklist") as r:
    r.routes.sync([Route(dst="198.51.100.0/24", type="blackhole")])  # this owner now has exactly these
    print(r.routes.count(owner="fpm"), r.stats().drops)

    with r.transaction(confirm_within=60) as tx:  # reverts unless confirmed
        tx.rules.add(priority=50, ipproto="udp", dport=53, hook="dns", fallback="resume")
    r.confirm()

    with r.hooks.attach("dns", timeout=5) as hook:  # runs in this process, until 5 s pass with no packet
        for batch in hook:
            for packet in batch:
                packet.drop() if b"tracker" in packet.payload else packet.resume()
"""


def test_a_script_blocks_confirms_and_filters(r):
    script = SCRIPT.replace("/run/routelet/api.sock", r.socket)
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as client:
        try:
            wait_until(lambda: (hook := r.stats().hooks.get("dns")) and hook.dropped, "a verdict", 60)
        finally:
            r.interfaces.delete("lan")
        assert client.stdout.read().startswith(b"0 ")
    assert client.returncode == 0
    assert (r.status().unconfirmed, r.rules.find(hook="dns").owner) == (None, "blocklist")
    assert [str(route.dst) for route in r.routes.list(owner="blocklist")] == ["198.51.100.0/24"]

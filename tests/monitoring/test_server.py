"""The metrics' HTTP server, and clients that are slow or wrong."""

import socket
from contextlib import ExitStack, suppress

import pytest

from routelet import ConfigError, MachineError, config
from routelet._daemon.metrics import server

GET = b"GET /metrics HTTP/1.1\r\nConnection: close\r\n\r\n"


@pytest.fixture
def serve():
    """Starts a server, and gives a function that connects to it and sends these bytes."""
    with ExitStack() as stack:

        def start(collect=lambda: b"up 1\n"):
            listener = stack.enter_context(server.listen("127.0.0.1:0", None))
            stack.enter_context(server.serve(listener, collect))

            def connect(request=b""):
                client = stack.enter_context(socket.create_connection(listener.getsockname(), timeout=60))
                client.sendall(request)
                return client

            return connect

        yield start


def answer(client):
    with suppress(ConnectionResetError), client.makefile("rb") as file:
        return file.read()
    return b""


@pytest.mark.parametrize(
    ("request_", "status", "body"),
    [
        (GET, 200, b"up 1\n"),
        (b"GET /metrics?name[]=up HTTP/1.0\r\n\r\n", 200, b"up 1\n"),
        (b"HEAD /metrics HTTP/1.0\r\n\r\n", 200, b""),
        (b"GET / HTTP/1.0\r\n\r\n", 404, b"the metrics are at /metrics\n"),
        (b"POST /metrics HTTP/1.0\r\n\r\n", 405, b"use GET\n"),
    ],
)
def test_each_request_gets_its_answer(serve, request_, status, body):
    head, _, got = answer(serve()(request_)).partition(b"\r\n\r\n")
    assert (int(head.split()[1]), got) == (status, body)


def test_idle_clients_and_one_that_never_reads_keep_no_scraper_waiting(serve, monkeypatch):
    monkeypatch.setattr(server, "IDLE_SECONDS", 3600)
    body = bytes(16 << 20)  # more than sockets hold
    connect = serve(lambda: body)
    idle = [connect(b"GET /met") for _ in range(server.MOST_CLIENTS)]
    connect(GET)

    assert answer(connect(GET)).endswith(body)
    assert answer(idle[0]) == b""


def test_a_request_that_is_garbled_too_long_or_too_slow_is_cut_off(serve, monkeypatch, caplog):
    monkeypatch.setattr(server, "IDLE_SECONDS", 1)
    connect = serve()
    assert b" 400 " in answer(connect(b"\x16\x03\x01\xff\r\n\r\n"))
    assert b" 431 " in answer(connect(b"GET /".ljust(8192, b"a")))
    assert answer(connect(b"GET /")) == b""
    assert not caplog.text


def test_scrapes_in_quick_succession_share_one_collection(serve, monkeypatch):
    monkeypatch.setattr(server, "FRESH_SECONDS", 3600)
    connect = serve(iter([b"first\n", b"second\n"]).__next__)
    assert all(answer(connect(GET)).endswith(b"first\n") for _ in range(5))


def test_a_failed_collection_is_logged_and_the_server_goes_on(serve, monkeypatch, caplog):
    monkeypatch.setattr(server, "FRESH_SECONDS", 0)
    monkeypatch.setattr(server, "_CPU_SHARE", float("inf"))
    answers = []
    connect = serve(answers.pop)
    assert answer(connect(GET)).startswith(b"HTTP/1.1 500")
    assert "cannot collect" in caplog.text
    answers.append(b"up 1\n")
    assert answer(connect(GET)).endswith(b"up 1\n")


def test_a_taken_port_or_a_missing_namespace_is_named():
    with server.listen("127.0.0.1:0", None) as first:
        address = "{}:{}".format(*first.getsockname())
        with pytest.raises(
            MachineError, match=f"metrics.listen: cannot listen on {address}: Address already"
        ):
            server.listen(address, None)
    with pytest.raises(MachineError, match=r"metrics\.netns: there is no namespace routelet-absent"):
        server.listen("127.0.0.1:0", "routelet-absent")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('listen = ":9820"', 'not an address and a port, such as "127.0.0.1:9820"'),
        ('listen = "::1:9820"', "not an address and a port"),
        ('listen = "127.0.0.1:70000"', "metrics.listen"),
        ("listen = 9820", "metrics.listen"),
        ('netns = "mgmt"', "metrics.listen: is required with a netns"),
    ],
)
def test_a_bad_section_is_refused(tmp_path, line, complaint):
    (path := tmp_path / "routelet.toml").write_text(f"version = 1\n[metrics]\n{line}\n")
    with pytest.raises(ConfigError, match=complaint):
        config.load(path)


def test_the_section_survives_being_written(tmp_path):
    written = config.Config(metrics=config.Metrics(listen="[2001:db8::1]:9820", netns="mgmt"))
    (path := tmp_path / "routelet.toml").write_text(written.to_toml())
    assert config.load(path) == written

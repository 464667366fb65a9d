"""Runs the command line in this process, against a lab's router behind a real API socket."""

import json
import shlex
import tempfile
from contextlib import closing
from typing import NamedTuple

import pytest

from routelet._cli import main
from routelet._daemon.api_server import ApiServer
from routelet._daemon.api_socket import listening


class Result(NamedTuple):
    status: int
    out: str
    err: str


class Cli:
    def __init__(self, capsys):
        self._capsys = capsys

    def run(self, command):
        status = main(shlex.split(command))
        return Result(status, *self._capsys.readouterr())

    def __call__(self, *commands):
        """Runs commands that must succeed, and gives the lines that the last one printed."""
        for command in commands:
            result = self.run(command)
            assert result.status == 0, f"{command}: {result.err}"
        return result.out.splitlines()

    def json(self, command):
        return json.loads("".join(self(f"--json {command}")))

    def fails(self, command, status=1):
        """Runs a command that must fail with one line, and gives that line."""
        result = self.run(command)
        assert (result.status, result.out) == (status, ""), result
        assert result.err.startswith("routelet: ")
        assert result.err.count("\n") == 1
        return result.err.removeprefix("routelet: ").rstrip()


@pytest.fixture
def api_socket(monkeypatch):
    """The path that commands connect to. It is not under tmp_path, which may be too long for a socket."""
    with tempfile.TemporaryDirectory() as directory:
        monkeypatch.setenv("ROUTELET_SOCKET", f"{directory}/api.sock")
        yield f"{directory}/api.sock"


@pytest.fixture
def cli(api_socket, capsys, monkeypatch, tmp_path):
    """The command line, in an empty directory that also stands in for /etc/iproute2."""
    monkeypatch.setenv("ROUTELET_IPROUTE2_DIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return Cli(capsys)


@pytest.fixture
def router(lab, api_socket):
    """The router that `cli` talks to, with a host on each of eth0, eth1 and eth2."""
    router = lab.router("r")
    networks = [
        ("10.0.0.", 24, "2001:db8::"),
        ("192.0.2.", 29, "2001:db8:1::"),
        ("172.16.0.", 24, "fd00::"),
    ]
    for index, (four, length, six) in enumerate(networks):
        lab.link(
            router.at(f"eth{index}", f"{four}1/{length}", f"{six}1/64"),
            lab.host(f"h{index}").at("eth0", f"{four}2/{length}", f"{six}2/64"),
        )
    with (
        listening(api_socket, None) as listener,
        closing(ApiServer(listener, router._backend, router.status)),
    ):
        yield router

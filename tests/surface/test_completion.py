"""Completion: what is offered, that it changes nothing, and that bash's Tab key reaches it."""

import os
import pty
import select
import subprocess
import sys
from pathlib import Path

import pytest

from routelet._cli.completion import expected
from routelet._cli.dispatch import COMMANDS
from support.configured import everything
from surface.listing import grammars


@pytest.fixture
def offered(cli, monkeypatch):
    def complete(line):
        with monkeypatch.context() as patch:
            patch.setenv("_ROUTELET_LINE", f"routelet {line}")
            result = cli.run("completion bash")
        assert result.err == ""
        return result.out.split() + ["FILES"] * bool(result.status)

    return complete


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("nei", "neighbour"),
        ("help ro", "route"),
        ("-6 --json r a default vi", "via"),
        ("route add default nexthop via 10.0.0.2 w", "weight"),
        ("route add default mt", "mtu"),
        ("route add default mtu ", "lock"),
        ("route add default adv", ""),  # which `ip` has, and routelet refuses
        ("route add default via ", ""),
        ("route add default proto os", "ospf"),
        ("rule add from 2001:db8::/32 ipproto ud", "udp udplite"),
        ("link set eth0 urpf ", "off strict loose"),
        ("link add red type v", "vlan vrf vxlan"),
        ("link add red type vrf ta", "table"),
        ("config apply --conf", "--confirm-within"),
        ("config apply --confirm-within 60 ", "FILES"),
        ("config apply 'my fi", "FILES"),
        ("run ", "FILES"),
        ("--socket ", "FILES"),
        ("capture -w ", "FILES"),
        ("status ", ""),
        ("nonsense ", ""),
        ("route add default dev ", ""),
    ],
)
def test_the_next_word_is_offered_without_a_router(offered, line, words):
    assert offered(line) == words.split()


def test_names_come_from_the_running_router(offered, router):
    router.vrfs.add("red", table=10)
    router.tables.add("isp2", id=200)
    assert offered("route add default dev e") == offered("capture -i e") == ["eth0", "eth1", "eth2"]
    assert offered("link set eth0 vrf ") == ["red"]
    assert {"eth1", "red"} <= {*offered("link set eth0 master ")}
    assert offered("link set r") == ["red"]
    assert offered("rule add table i") == ["isp2"]
    assert offered("--socket elsewhere rule add table i") == []


def test_no_command_acts_while_it_is_being_completed(offered, router, capsys):
    before = everything(router)
    for line in ("route flush table main ", "link del eth0 ", "link set eth0 down ", "rule flush "):
        offered(line)
    for path, keywords in grammars():
        for word, *_ in keywords.synonyms:
            expected(COMMANDS, [*path, word])
    assert (everything(router), *capsys.readouterr()) == (before, "", "")


@pytest.fixture
def bash(cli):
    """Types a line into an interactive bash, and gives what Tab made of it."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment |= {"TERM": "dumb", "INPUTRC": os.devnull, "HISTFILE": os.devnull}
    shell = subprocess.Popen(
        ["bash", "--norc", "-i"],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env=environment,
        start_new_session=True,
    )
    os.close(theirs)
    os.write(ours, b'source <(routelet completion bash); show() { echo "$*$((6 * 7))"; }\n')

    def type_line(keys):
        os.write(ours, f"{keys}\x01show \n".encode())  # Ctrl-A goes to the start of the line
        output = b""
        while b"42\r\n" not in output:
            assert select.select([ours], [], [], 120)[0], output
            output += os.read(ours, 4096)
        return output.partition(b"42\r\n")[0].splitlines()[-1].decode()

    yield type_line
    shell.kill()
    shell.wait()
    os.close(ours)


def test_tab_completes_words_and_files_in_bash(bash):
    Path("edge.toml").touch()
    assert bash("routelet route add 2001:db8::/32 bla\t") == "routelet route add 2001:db8::/32 blackhole"
    assert bash("routelet config che\ted\t") == "routelet config check edge.toml"
    assert bash("routelet route add default via ed\t") == "routelet route add default via ed"

"""Whatever is typed or saved, the answer is a result or one line, and never a traceback."""

import random
import shlex
from pathlib import Path

import pytest

COMMANDS = [
    "route add 198.18.0.0/15 via 10.0.0.2 dev eth0 onlink table 7 metric 5 proto bgp src 10.0.0.1",
    "route del default vrf red nexthop via inet6 fe80::2 dev eth0 weight 2 nexthop dev eth1",
    "route show to root 10/8 table all type blackhole scope link owner api",
    "route flush match 2001:db8::/32 via 2001:db8::2",
    "route get 198.18.0.1 from 10.0.0.2 iif eth0 mark 1 tos 10 fibmatch",
    "trace 2001:db8::9 oif eth1 ipproto tcp sport 1 dport 2 flowlabel 3 ttl 4 size 1500 df",
    "rule add not from 10.0.0.0/8 to all fwmark 1/2 dport 1-2 lookup main suppress_prefixlength 0",
    "rule del priority 5 dscp EF goto 6",
    "link add link eth0 name v5 mtu 1400 type vlan id 5",
    "link add red type vrf table 10",
    "link set eth2 up master red address 2:0:0:0:0:1 urpf loose",
    "addr add 10.9.0.1/24 brd + dev eth0 scope global",
    "addr flush dev eth2 to fd00::/8",
    "addr show up to 10.0.0.0/8",
    "neigh replace 10.0.0.9 lladdr 2:0:0:0:0:9 dev eth0",
    "neigh flush 10.0.0.9 nud stale",
]
SAVED = [
    "2: eth0: <BROADCAST,UP> mtu 1500\n    link/ether 02:00:00:00:00:01\n    inet 10.0.0.1/24 scope global",
    "default via 10.0.0.2 dev eth0 table 7 metric 5\n198.18.0.0/15\n\tnexthop dev eth0 weight 1\n::/0 dev lo",
    "0:\tfrom all lookup local\n5:\tnot from 10.0.0.0/8 iif eth0 [detached] lookup 7",
    '[ { "dst" : "default" , "via" : { "family" : "inet6" , "host" : "fe80::1" } , "dev" : "eth0" } ]',
]
ODD = ["", "0", "/", "::", "4294967296", "default", "all", "\N{SNOWMAN}", "\N{SUPERSCRIPT TWO}", "null", "[]"]


def garbled(samples, count):
    """The samples, with words dropped or replaced by other samples' words."""
    chance = random.Random(0)
    vocabulary = " ".join(samples).split(" ") + ODD * 3
    for _ in range(count):
        words = chance.choice(samples).split(" ")
        for _ in range(chance.randint(1, 2)):
            at = chance.randrange(1, len(words))
            words[at : at + chance.choice([0, 1, 1, 2])] = chance.choices(vocabulary, k=chance.randint(0, 1))
        yield words


def assert_answered(result):
    assert result.status in (0, 1, 2), result
    assert result.status == 0 or result.err.count("\n") == 1, result
    assert "could not carry out" not in result.err


@pytest.mark.usefixtures("router")
def test_garbled_commands(cli):
    for words in garbled(COMMANDS, 1500):
        assert_answered(cli.run(shlex.join(words)))


@pytest.mark.usefixtures("router")
@pytest.mark.parametrize(
    "command", ["config import saved", "config import --partial saved", "route load saved"]
)
def test_garbled_files(cli, command):
    for words in garbled(SAVED, 400):
        Path("saved").write_text(" ".join(words), "utf-8")
        assert_answered(cli.run(command))

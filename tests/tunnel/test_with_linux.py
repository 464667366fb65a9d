"""Each type of tunnel to Debian's kernel, across a router whose far link is narrow."""

import hashlib
import random
from typing import NamedTuple

import pytest

from routelet import ConfigError
from routelet._testbed import wait_until
from routelet.config._import import from_linux
from support.guest import Guest
from support.testbed import Testbed
from support.twins import becomes

pytestmark = [pytest.mark.root, pytest.mark.frr, pytest.mark.slow]

OURS, THEIRS = {4: "192.0.2.1", 6: "2001:db8:1::1"}, {4: "198.51.100.7", 6: "2001:db8:7::7"}
DATA = random.Random(0).randbytes(200_000)


class Tunnel(NamedTuple):
    type: str
    version: int
    overhead: int
    fields: dict
    inside: tuple = (4, 6)


TUNNELS = {
    "gre": Tunnel("gre", 4, 28, {"key": 7}),
    "ip6gre": Tunnel("ip6gre", 6, 48, {"key": 7}),
    "ipip": Tunnel("ipip", 4, 20, {}, (4,)),
    "sit": Tunnel("sit", 4, 20, {"mode": "ip6ip"}, (6,)),
    "ip6tnl": Tunnel("ip6tnl", 6, 40, {"mode": "any"}),
    "vxlan4": Tunnel("vxlan", 4, 50, {"id": 4, "dstport": 4789}),
    "vxlan6": Tunnel("vxlan", 6, 70, {"id": 6, "dstport": 4790}),
}
LINKS = [(name, version) for name, tunnel in TUNNELS.items() for version in tunnel.inside]


def inside(name, version, host):
    number = [*TUNNELS].index(name) + 1
    return f"10.255.{number}.{host}" if version == 4 else f"2001:db8:ff:{number}::{host}"


def site(name, version):
    """An address of the guest's that it announces across this tunnel."""
    return inside(name, version, 9).replace("10.255", "10.2").replace(":ff:", ":2:")


def prefix(address):
    return f"{address}/{64 if ':' in address else 24}"


def router_config():
    text = f"""version = 1
        kernel.twins = true
        fpm = {{}}
        routes = [{{ dst = "default", via = "192.0.2.2" }}, {{ dst = "default", via = "2001:db8:1::2" }}]
        interfaces.lan = {{ port = "af_packet:eth0", addresses = ["10.0.0.1/24", "2001:db8::1/64"] }}
        interfaces.wan = {{ port = "af_packet:eth1", addresses = {[*map(prefix, OURS.values())]} }}
    """
    for name, tunnel in TUNNELS.items():
        fields = {"type": tunnel.type, "local": OURS[tunnel.version], "remote": THEIRS[tunnel.version]}
        fields |= {"ttl": 64, "addresses": [prefix(inside(name, version, 1)) for version in tunnel.inside]}
        text += "".join(f"interfaces.{name}.{k} = {v!r}\n" for k, v in (fields | tunnel.fields).items())
    return text


def frr_config():
    lines = ["router bgp 65001", "no bgp ebgp-requires-policy", "no bgp default ipv4-unicast"]
    for name, version in LINKS:
        peer = inside(name, version, 2)
        lines += [f"neighbor {peer} remote-as 65002", f"address-family ipv{version} unicast"]
        lines += [f"neighbor {peer} activate", "exit-address-family"]
    return "\n".join(lines)


def set_up(guest):
    guest.run("ip link set eth0 up", *(f"ip address add {prefix(own)} dev eth0" for own in THEIRS.values()))
    guest.run("ip route add default via 198.51.100.1", "ip route add default via 2001:db8:7::1")
    for name, tunnel in TUNNELS.items():
        words = " ".join(f"{key} {value}" for key, value in tunnel.fields.items())
        words += " df set dev eth0" * (name == "vxlan4") + " dev eth0" * (name == "vxlan6")
        ends = f"local {THEIRS[tunnel.version]} remote {OURS[tunnel.version]}"
        guest.run(f"ip link add name x{name} up type {tunnel.type} {ends} ttl 64 {words}")
    bird = "router id 198.51.100.7; protocol device {}"
    for number, (name, version) in enumerate(LINKS, 1):
        own, ours, far = inside(name, version, 2), inside(name, version, 1), site(name, version)
        guest.run(
            f"ip address add {prefix(own)} dev x{name}; ip address add {far} dev lo; "
            f"ip -{version} rule add from {far} table {number}; "
            f"ip route add default via {ours} table {number}"
        )
        bird += f"""
            protocol static s{number} {{ ipv{version}; route {far}/{32 if version == 4 else 128} blackhole; }}
            protocol bgp {{ local {own} as 65002; neighbor {ours} as 65001;
                connect delay time 1; connect retry time 2; error wait time 1, 2;
                ipv{version} {{ import none; export where proto = "s{number}"; }}; }}"""
    guest.run(f"echo '{' '.join(bird.split())}' >/tmp/bird.conf", "bird -c /tmp/bird.conf >/dev/null 2>&1")
    guest.run("nc -ll -p 7 -e cat >/dev/null 2>&1 &")


@pytest.fixture(scope="module")
def net():
    with Testbed() as bed:
        bed.pc, bed.box, near, far = map(bed.namespace, ("pc", "r", "near", "far"))
        bed.link(bed.pc.at("eth0", "10.0.0.2/24", "2001:db8::2/64"), bed.box.at("eth0"))
        bed.link(bed.box.at("eth1"), near.at("eth0", "192.0.2.2/24", "2001:db8:1::2/64"))
        bed.link(
            *(each.at("narrow", f"10.9.0.{n}/24", f"2001:db8:9::{n}/64") for n, each in ((1, near), (2, far)))
        )
        bed.guest = guest = bed.enter_context(Guest(far, "g0"))
        far.sysctl("ipv6/conf/g0/disable_ipv6", 0)
        far.ip("address add 198.51.100.1/24 dev g0", "address add 2001:db8:7::1/64 dev g0")
        bed.pc.ip("route add default via 10.0.0.1", "route add default via 2001:db8::1")
        for each, other in ((near, 2), (far, 1)):
            each.ip("link set narrow mtu 1400")
            each.ip(f"route add default via 10.9.0.{other}", f"route add default via 2001:db8:9::{other}")
            for key, value in (
                ("ipv4/ip_forward", 1),
                ("ipv6/conf/all/forwarding", 1),
                ("ipv6/icmp/ratelimit", 0),
            ):
                each.sysctl(key, value)
        bed.router = bed.routelet(bed.box, router_config()).router
        bed.frr(bed.box, frr_config(), fpm=2620)
        set_up(guest)
        yield bed


def echoed(namespace, address, version):
    """Linux learns the path's MTU for what it sends back."""
    with namespace.socket(2 if version == 4 else 10) as client, client.makefile("rb") as stream:
        client.settimeout(30)
        client.connect((address, 7))
        digest = hashlib.sha256()
        for at in range(0, len(DATA), 20_000):
            client.sendall(DATA[at : at + 20_000])
            digest.update(stream.read(20_000))
        return digest.digest() == hashlib.sha256(DATA).digest()


def path_mtu(sender, address):
    sender.ping(address, "-Mdo", "-s1360")  # in case Linux's MSS was low enough already
    return sender.ip_json(f"route get {address}")[0].get("metrics", [{}])[0].get("mtu")


@pytest.mark.parametrize(("name", "version"), LINKS)
def test_bgp_and_tcp_cross_it_and_find_the_paths_mtu(net, name, version):
    far = site(name, version)
    wait_until(lambda: net.router.routes.lookup(far).dev == name, "the route by BGP", 60)
    assert echoed(net.pc, far, version)
    assert echoed(net.box, inside(name, version, 2), version)
    becomes(lambda: path_mtu(net.pc, far), 1400 - TUNNELS[name].overhead)
    becomes(lambda: path_mtu(net.box, inside(name, version, 2)), 1400 - TUNNELS[name].overhead)


@pytest.mark.parametrize("options", ["-d", "-d -j"])
def test_the_guests_tunnels_are_imported(net, options, tmp_path):
    def imported(*commands):
        net.guest.run(*commands)
        (tmp_path / "linux").write_text(net.guest.run(f"ip {options} address"))
        return {each.name: each for each in from_linux([tmp_path / "linux"], {})[0].interfaces}

    found = imported("ip link set xgre mtu 1400")
    assert found.keys() == {"lo", "eth0", *(f"x{name}" for name in TUNNELS)}
    for name, tunnel in TUNNELS.items():
        ends = {"local": THEIRS[tunnel.version], "remote": OURS[tunnel.version]}
        assert (
            found[f"x{name}"].to_dict().items()
            >= {"type": tunnel.type, "ttl": 64, **ends, **tunnel.fields}.items()
        )
    assert [(found[name].mtu, found[name].dev) for name in ("xgre", "xvxlan6")] == [
        (1400, None),
        (None, "eth0"),
    ]
    for words, cause in (("csum", "no `icsum`"), ("ikey 1 okey 2", "one key"), ("fwmark 9", "no `fwmark`")):
        with pytest.raises(ConfigError, match=cause):
            imported(f"ip link add odd type gre local {THEIRS[4]} remote 192.0.2.9 {words}")
        net.guest.run("ip link delete odd")

"""The data plane follows the kernel's ruleset and sets, and shares its counters and ports."""

import itertools
import json
import random
import shutil
import socket
import struct
import time
from ipaddress import ip_address

import pytest

from firewall import office
from linux.network import V4, V6
from linux.routers import Routelet
from routelet import InvalidError
from routelet._testbed import wait_until
from routelet._testbed.process import environment
from routelet.packet import udp
from support.processes import paused
from support.testbed import Testbed
from support.twins import becomes, link

pytestmark = pytest.mark.root

DROP, FORWARD = "firewall_drop", "forward"
MASQUERADE = "chain nat { type nat hook postrouting priority 100; oifname wan masquerade; }"
_serials = itertools.count()


def chain(hook, *rules):
    return f"chain {hook} {{ type filter hook {hook} priority 0; {'; '.join(rules)}; }}"


def table(*parts, name="t"):
    return "\n".join((f"table inet {name} {{", *parts, "}\n"))


class Box(Routelet):
    def nft(self, text):
        self.box.run("nft", "-f", "-", stdin=text + "\n")

    def load(self, *parts):
        """Gives the kernel a table, and returns once the data plane has that."""
        marker = f"table ip later{next(_serials)}"
        self.nft(table(*parts) + marker)
        wait_until(lambda: marker in self.router.firewall.show(), "the ruleset")

    def fate(self, src=V4.pc, dst=V4.far, iif="lan", **fields):
        trace = self.router.trace(udp(src=str(src), dst=str(dst), **fields), iif=iif)
        return trace.reason or trace.verdict

    def passes(self, *frames):
        """The places at which anything comes out for them."""
        for frame in frames:
            self.send(frame)
        return [place for place, data in self.receive_bytes() if not data[0] & 1]

    def listed(self, what, kind):
        items = json.loads(self.box.run("nft", "-j", f"list {what}").stdout)["nftables"]
        return [item[kind] for item in items if kind in item]

    def tables(self):
        return {each["name"] for each in self.listed("tables", "table")}

    def members(self, name="s"):
        (found,) = self.listed(f"set inet t {name}", "set")
        return {each["elem"]["val"] if isinstance(each, dict) else each for each in found.get("elem", ())}

    def warning(self, words):
        return wait_until(lambda: next((w for w in self.router.status().warnings if words in w), None), words)


@pytest.fixture(scope="module")
def spy(tmp_path_factory):
    """A folder with the daemon's `nft`, which notes that it has `run`, and first runs any script `before`."""
    folder, real = tmp_path_factory.mktemp("spy"), shutil.which("nft", path=environment()["PATH"])
    (folder / "nft").write_text(
        f'#!/bin/sh\ncd {folder}; : >run; nft={real}; [ ! -e before ] || . ./before; exec $nft "$@"\n'
    )
    (folder / "nft").chmod(0o755)
    return folder


@pytest.fixture(scope="module")
def shared(spy):
    with Testbed() as testbed:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", str(spy), prepend=":")
            box = testbed.enter_context(Box(testbed))
        yield box
        assert box.daemon.stop() == 0, box.daemon.log()


@pytest.fixture
def r(shared, spy):
    yield shared
    (spy / "before").unlink(missing_ok=True)
    print(shared.router.status().warnings, shared.router.stats().drops)
    shared.router.firewall.load(text="", max_connections=1000)
    shared.nft("flush ruleset")
    shared.router.connections.flush()
    shared.close_added_places()
    shared.router.interfaces.flush(name="guest")
    becomes(lambda: link(shared.box, "guest"), {})
    becomes(lambda: (shared.router.status().firewall, shared.router.status().warnings), (None, ()))


@pytest.mark.parametrize("ip", [V4, V6], ids=["inet", "inet6"])
def test_a_ruleset_from_nft_runs_in_the_data_plane(r, ip):
    before = r.box.forwarded(), r.router.stats().slow_path
    r.load(chain("forward", "policy drop", "udp dport 7000 accept"), MASQUERADE)
    reply = ip.isp.sends(ip.udp(ip.isp.router, ip.far, sport=7000, dport=4000))
    assert r.passes(ip.probe(), ip.probe(dport=7001)) == ["wan"]
    assert r.passes(reply) == []
    r.nft("add rule inet t forward ct state established accept")
    becomes(lambda: r.passes(reply), ["lan"])
    assert (r.box.forwarded(), r.router.stats().slow_path) == before
    assert not r.router.status().warnings


def test_an_unsupported_rule_from_the_kernel_drops_what_reaches_it_and_status_says_so(r):
    rules = chain("forward", "udp sport 1 accept", "udp dport 7001 meta cpu 0 accept")
    with pytest.raises(InvalidError, match="meta cpu"):
        r.router.firewall.load(text=table(rules))
    assert not r.tables()
    r.load(rules)
    assert "meta cpu 0 accept` in chain inet t forward" in r.warning("dropped as firewall_unsupported")
    assert r.passes(V4.probe(dport=7001)) == []
    assert r.router.stats().drops["firewall_unsupported"] == 1
    assert r.passes(V4.probe(), V4.probe(sport=1, dport=7001)) == ["wan", "wan"]


def test_an_unsupported_input_rule_is_named_once_a_tunnel_may_meet_it(r):
    r.load(chain("input", "tcp dport 22 ct count over 5 drop", "meta cpu 0 accept"))
    assert not [each for each in r.router.status().warnings if "firewall_unsupported" in each]
    r.router.interfaces.add("site2", type="gre", local="192.0.2.1", remote="192.0.2.99")
    try:
        assert "meta cpu 0 accept` in chain inet t input" in r.warning("dropped as firewall_unsupported")
        assert not [each for each in r.router.status().warnings if "ct count" in each]
    finally:
        r.router.interfaces.delete("site2")


def test_a_conntrack_helper_sends_transit_to_the_slow_path_until_it_goes(r):
    r.load(
        'ct helper h { type "tftp" protocol udp; }',
        chain("prerouting", 'udp dport 69 ct helper set "h"'),
        chain("forward", "udp dport 7001 drop"),
    )
    r.warning("sets a conntrack helper")
    before = r.box.forwarded()
    assert r.passes(V4.probe(), V4.probe(dport=7001)) == ["wan"]
    assert r.box.forwarded() > before
    r.nft("flush chain inet t prerouting")
    becomes(lambda: (r.fate(), r.fate(dport=7001)), (FORWARD, DROP))


def test_a_ruleset_that_cannot_be_listed_is_left_to_the_kernel_until_it_can(r, spy):
    (spy / "before").write_text("exit 1")
    r.nft(table(chain("forward", "udp dport 7001 drop")))
    r.warning("the kernel's ruleset cannot be listed")
    becomes(r.fate, "kernel")
    assert r.passes(V4.probe(), V4.probe(dport=7001)) == ["wan"]
    (spy / "before").unlink()
    becomes(lambda: (r.fate(), r.fate(dport=7001)), (FORWARD, DROP))


@pytest.mark.parametrize(
    "first", [table(chain("forward", "udp dport 1 drop"), name="one"), "table netdev one"]
)
def test_loading_and_taking_back_replace_only_the_files_own_tables(r, first):
    def state():
        return r.tables(), r.fate(dport=2), r.fate(dport=3)

    r.router.firewall.load(text=f"flush ruleset\n{first}")
    r.router.firewall.load(text="")
    assert not r.tables()
    r.nft(table(chain("forward", "udp dport 3 drop"), name="f2b"))
    r.router.firewall.load(text=f"flush ruleset\n{first}")
    assert state() == ({"one", "f2b"}, FORWARD, DROP)
    with r.router.transaction(confirm_within=600) as tx:
        tx.firewall.load(text="flush ruleset\n" + table(chain("forward", "udp dport 2 drop"), name="two"))
    becomes(state, ({"two", "f2b"}, DROP, DROP))
    r.router.revert()
    becomes(state, ({"one", "f2b"}, FORWARD, DROP))


def test_status_names_a_table_that_another_program_deleted_and_a_load_restores_it(r):
    text = table(chain("forward", "drop"))
    r.router.firewall.load(text=text)
    r.nft("flush ruleset")
    r.warning("has deleted the table inet t")
    r.router.firewall.load(text=text)
    assert (r.tables(), r.fate(), r.router.status().warnings) == ({"t"}, DROP, ())


@pytest.mark.parametrize("rule", ["iif guest", "iif { guest, dmz }", "iif @s"])
def test_a_twin_that_is_made_anew_meets_iif_rules_from_its_first_packet(r, rule):
    def add():
        r.router.interfaces.add("guest", parent="lan", vlan=7, addresses=["10.7.0.1/24"])

    def fate():
        return r.fate("10.7.0.2", iif="guest")

    add()
    members = "set s { type iface_index; elements = { guest }; }"
    r.router.firewall.load(text=table(members, chain("forward", f"{rule} drop")))
    assert fate() == DROP
    r.router.interfaces.delete("guest")
    r.warning("names guest, which has gone")
    add()
    assert fate() == DROP
    becomes(lambda: r.listed("set inet t s", "set")[0]["elem"], ["guest"])
    assert (fate(), r.fate()) == (DROP, FORWARD)


@pytest.mark.parametrize("moment", ["-f -", "list"], ids=["loading", "listing"])
def test_so_does_one_that_is_made_anew_while_the_ruleset_is_loaded(r, spy, moment):
    r.router.interfaces.add("guest", parent="lan", vlan=7, addresses=["10.7.0.1/24"])
    once = "ip link show lan >/dev/null 2>&1 && ip link delete guest && rm before"  # not in nft's trial run
    (spy / "before").write_text(f'case "$*" in *"{moment}"*) {once}; esac')
    r.router.firewall.load(text=table(chain("forward", "iif guest drop")))
    assert (r.fate("10.7.0.2", iif="guest"), (spy / "before").exists()) == (DROP, False)
    assert 'iif "guest" drop' in r.box.run("nft", "list ruleset").stdout


SETS = {
    "addresses": ("type ipv4_addr", "ip saddr", "{a}"),
    "intervals": ("type ipv4_addr; flags interval", "ip saddr", "{a}-{b}"),
    "pairs": ("type ipv4_addr . inet_service", "ip saddr . udp dport", "{a} . 9"),
    "ranges": ("type ipv4_addr . inet_service; flags interval", "ip saddr . udp dport", "{a}-{b} . 8-9"),
    "names": ("type ifname . ipv4_addr", "iifname . ip saddr", "lan . {a}"),
    "marks": ("type ipv4_addr : mark", "meta mark set ip saddr map", "{a} : 5"),
}


@pytest.mark.parametrize("kind", SETS)
def test_elements_come_and_go_by_notice_alone(r, spy, kind):
    type, key, form = SETS[kind]
    generator, base = random.Random(0), ip_address("198.18.0.0")

    def change(verb, numbers):
        elements = (form.format(a=base + 4 * n, b=base + 4 * n + 3) for n in numbers)
        return f"{verb} element inet t s {{ {', '.join(elements)} }}\n"

    held = {*range(20, 5000 if kind in ("addresses", "intervals") else 40)}
    rule = f"{key} @s {'meta mark 5' * (kind == 'marks')} drop"
    r.load(f"{'map' if kind == 'marks' else 'set'} s {{ {type}; }}", chain("forward", rule, "counter"))
    (spy / "run").unlink()
    r.nft(change("add", held))
    becomes(lambda: r.fate(base + 4 * max(held)), DROP)
    for _ in range(4):
        chosen = {*generator.sample(range(40), 12)}
        r.nft(change("delete", chosen & held) + change("add", chosen - held))
        held ^= chosen
        becomes(lambda: {n for n in range(40) if r.fate(base + 4 * n) == DROP}, held & {*range(40)})
    last = [r.fate(base + 4 * max(held) + n) for n in (3, 4)]
    assert last == [DROP if "interval" in type else FORWARD, FORWARD]
    r.nft(f"flush {'map' if kind == 'marks' else 'set'} inet t s")
    becomes(lambda: {r.fate(base + 4 * n) for n in range(40)}, {FORWARD})
    assert not (spy / "run").exists()


def test_what_is_left_of_notices_that_overflowed_is_not_applied_later(r, spy):
    filler = "f" * 250  # its name is in every notice
    sets = (f"set {name} {{ type ipv4_addr; }}" for name in ("s", filler))
    r.load(*sets, chain("forward", "ip saddr @s drop"))
    (spy / "run").unlink()
    with paused(r.daemon.process.pid):
        many = ", ".join(map(str, range(60_000)))
        r.nft(f"add element inet t s {{ 198.18.0.1 }}; add element inet t {filler} {{ {many} }}")
        r.nft(f"flush set inet t s; flush set inet t {filler}; add element inet t s {{ 198.18.0.2 }}")
    becomes(lambda: r.fate("198.18.0.2"), DROP)
    assert (spy / "run").exists()
    r.nft("add element inet t s { 198.18.0.3 }")
    becomes(lambda: r.fate("198.18.0.3"), DROP)
    assert r.fate("198.18.0.1") == FORWARD


def test_a_new_rule_takes_effect_though_elements_change_during_every_listing(r, spy):
    r.load("set s { type ipv4_addr; }", chain("forward", "ip saddr @s drop"))
    (spy / "before").write_text('$nft "add element inet t s { $((0x0b000000 + $$)) }"')
    r.load(chain("forward", "udp dport 1 drop"))
    assert r.fate(dport=1) == DROP
    r.nft("add element inet t s { 198.18.0.1 }")
    becomes(lambda: r.fate("198.18.0.1"), DROP)
    assert {r.fate(member) for member in r.members()} == {DROP}


def test_an_element_times_out_whether_it_came_by_listing_or_by_notice(r):
    def fates():
        return [r.fate(f"198.18.0.{n}") for n in (1, 2, 3)]

    # On a busy machine an element may have timed out before we look. A listing rounds its time down.
    members = "set s { type ipv4_addr; flags timeout; elements = { 198.18.0.1 timeout 2s }; }"
    began = time.monotonic()
    r.load(members, chain("forward", "ip saddr @s drop"))
    assert fates()[0] == DROP or time.monotonic() - began > 1
    began = time.monotonic()
    r.nft("add element inet t s { 198.18.0.2 timeout 1s, 198.18.0.3 }")
    becomes(lambda: fates()[2], DROP)
    assert fates()[1] == DROP or time.monotonic() - began > 0.9
    becomes(fates, [FORWARD, FORWARD, DROP])


def test_a_set_that_rules_change_is_the_same_on_both_sides(r):
    def knock(port, dst, src=V4.pc):
        r.passes(V4.probe(dst, src, dport=port))

    rules = "udp dport 1 add @s { ip saddr } drop", "udp dport 2 delete @s { ip saddr } drop"
    members = "set s { type ipv4_addr; flags dynamic, timeout; timeout 1h; }"
    r.load(members, chain("input", *rules), chain("forward", *rules, "ip saddr @s drop"))
    hosts = [f"10.0.0.{n}" for n in (11, 12, 13)]

    def both():
        return r.members(), {host for host in hosts if r.fate(host) == DROP}

    knock(1, V4.pc.router, hosts[0])
    knock(1, V4.far, hosts[1])
    r.nft(f"add element inet t s {{ {hosts[2]} }}")
    becomes(both, ({*hosts}, {*hosts}))
    knock(2, V4.far, hosts[0])
    knock(2, V4.pc.router, hosts[1])
    becomes(both, ({hosts[2]}, {hosts[2]}))
    r.nft("flush set inet t s; add rule inet t forward counter")  # which is read from a listing
    becomes(both, (set(), set()))


def test_counters_add_the_kernels_share_and_count_nothing_twice(r):
    def counts():
        return [(each.name or each.chain, each.packets, each.kernel_packets) for each in counters()]

    counters, count = r.router.firewall.counters, "udp dport 7000 counter"
    hooks = ("prerouting", "forward", "postrouting", "input")
    r.load("counter total { }", *(chain(hook, count, "udp dport 7000 counter name total") for hook in hooks))
    r.add_udp_socket("socket", 4, 7000)
    r.add_tun("tun0")
    r.box.ip("link set tun0 up", f"route add {V4.elsewhere} dev tun0")
    becomes(lambda: r.fate(dst=V4.elsewhere), "kernel")
    frames = [V4.probe()] + [V4.probe(V4.pc.router)] * 2 + [V4.probe(V4.elsewhere)] * 4
    r.passes(*frames)
    expected = [
        ("prerouting", 7, 6),
        ("forward", 5, 4),
        ("postrouting", 5, 4),
        ("input", 2, 2),
        ("total", 19, 16),
    ]
    assert sorted(counts()) == sorted(expected)
    assert all(each.bytes == 100 * each.packets for each in counters())
    r.load(chain("output", "accept"))
    assert sorted(counts()) == sorted(expected)


def test_a_counter_that_only_ipv6_reaches_has_its_own_share_of_the_kernels(r):
    r.load(chain("prerouting", "udp dport 7000 counter ip6 saddr ::1 counter", "udp dport 7000 counter"))
    r.add_udp_socket("socket", 4, 7000)
    r.passes(V4.probe(V4.pc.router))
    becomes(lambda: sorted(each.kernel_packets for each in r.router.firewall.counters()), [0, 1, 1])


@pytest.mark.parametrize("kernel_first", [True, False])
def test_the_kernels_own_flow_wins_a_clash_of_ports(r, kernel_first):
    def masqueraded_port():
        r.receive()
        r.send(V4.probe(sport=own_port))
        (frame,) = (each for each in r.receive() if each.data.dst == V4.isp.mac)
        return frame.packet.sport

    def reply(port):
        return V4.isp.sends(V4.udp(V4.isp.router, V4.far, sport=7000, dport=port))

    r.load(MASQUERADE)
    own_port = 4100 + kernel_first
    assert kernel_first or masqueraded_port() == own_port
    with r.box.socket(kind=socket.SOCK_DGRAM) as own:
        own.settimeout(30)
        own.bind(("", own_port))
        own.sendto(b"query", (V4.far, 7000))
        port = masqueraded_port()
        assert port != own_port
        assert r.passes(reply(own_port), reply(port)) == ["lan"]
        assert own.recv(100)


def test_the_kernels_flows_leave_transit_its_room(r):
    r.router.firewall.load(text=table(MASQUERADE), max_connections=5)
    with r.box.socket(kind=socket.SOCK_DGRAM) as own:
        for port in range(1, 9):
            own.sendto(b"query", (V4.far, port))
    assert r.passes() == ["wan"] * 8
    assert not r.router.status().warnings
    assert r.passes(*(V4.probe(sport=port) for port in range(1, 6))) == ["wan"] * 5


def test_a_nat_chain_runs_though_only_the_input_chain_needs_tracking(r):
    nat = "chain nat { type nat hook prerouting priority -100; udp dport 7001 drop; }"
    r.load(nat, chain("input", "ct state invalid drop"))
    assert r.passes(V4.probe(), V4.probe(dport=7001)) == ["wan"]


def test_a_flood_that_the_kernel_never_answers_makes_way_for_transit(r):
    r.router.firewall.load(text=table(MASQUERADE, chain("forward", "oifname tun0 drop")), max_connections=5)
    r.add_tun("tun0")
    r.box.ip("link set tun0 up", f"route add {V4.elsewhere} dev tun0")
    becomes(lambda: r.fate(dst=V4.elsewhere), "kernel")
    header = bytes.fromhex((V4.pc.router.mac + V4.pc.mac).replace(":", "")) + b"\x08\x00"

    header += bytes(office.udp(str(V4.pc), V4.elsewhere))[:20]
    for sport, dport in itertools.product(range(1, 661), range(1, 101)):  # more than the router's own room
        frame = header + struct.pack("!4H4s", sport, dport, 12, 0, b"data")
        r.send_bytes("lan", frame)
        r.send_bytes("lan", frame)
        if dport == 100:
            assert not [data for _, data in r.receive_bytes() if data[0] >> 4 == 4]

    assert r.router.status().firewall.evicted
    assert "wan" in r.passes(V4.probe())

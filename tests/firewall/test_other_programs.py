"""What iptables-nft, ufw, firewalld, fail2ban and wg-quick write treats transit as it does in Linux."""

import itertools
import json

import pytest
from scapy.layers.inet import TCP, UDP
from scapy.layers.inet6 import IPv6ExtHdrRouting

from linux.bed import Bed
from linux.network import V4, V6
from support.twins import becomes

pytestmark = [pytest.mark.root, pytest.mark.parametrize("ip", [V4, V6], ids=["inet", "inet6"])]

_serials = itertools.count()


@pytest.fixture(scope="module")
def shared_bed():
    with Bed() as bed:
        bed.linux.box.run("ethtool", "-K", "lan", "tx", "off")  # so that its resets have checksums
        yield bed
        assert bed.routelet.daemon.stop() == 0


@pytest.fixture
def bed(shared_bed):
    shared_bed.run("nft flush ruleset")
    yield shared_bed
    becomes(lambda: shared_bed.routelet.router.status().warnings, ())
    assert not shared_bed.routelet.box.forwarded()


def load(bed, *command, text):
    """Returns once the data plane has it, which it shows by having a later table."""
    table = f"table ip later{next(_serials)}"
    for router in bed.routers:
        router.box.run(*command, stdin=text + "\n")
    bed.routelet.box.run("nft", table)
    becomes(lambda: table in bed.routelet.router.firewall.show(), True)


def restore(bed, ip, text):
    text = "\n".join(line.strip() for line in text.splitlines())
    load(bed, ip.either("iptables-nft-restore", "ip6tables-nft-restore"), text=text)


def syn(ip, src=None, dst=None, sport=4000, dport=80, flags="S", mss=1440):
    header = ip.header(src=str(src or ip.pc), dst=str(dst or ip.far))
    return header / TCP(sport=sport, dport=dport, flags=flags, options=[("MSS", mss)])


def exchange(bed, frames):
    """Sends each once. The two routers must give the same, but for what an ICMP error's maker may choose."""
    results = []
    for router in bed.routers:
        results.append([])
        for frame in frames:
            router.send(frame)
            left = (each for each in router.receive() if not bytes(each.data)[0] & 1)
            results[-1].append([(each.place, bytes(each.packet)) for each in left])
    assert results[1] == results[0]
    return results[0]


def test_each_match_of_iptables_counts_the_packets_that_it_counts_in_linux(bed, ip):
    icmp, hops = ip.either("icmp", "icmpv6"), ip.either("ttl --ttl", "hl --hl")
    matches = [
        *(f"-m conntrack {words}" for words in ("--ctstate NEW", "! --ctstate NEW", "--ctdir REPLY")),
        *(f"-m conntrack --ctstate {each}" for each in ("RELATED,ESTABLISHED", "INVALID", "UNTRACKED,DNAT")),
        *("-m conntrack --ctstatus SEEN_REPLY", "-m conntrack --ctdir ORIGINAL", "-m state --state NEW"),
        *("-p tcp --syn", "-p tcp ! --tcp-flags SYN,ACK ACK", "-p tcp --sport 1:4000 ! --dport 25"),
        *("-p udp ! --dport 7000:7001", "-p tcp -m multiport --dports 1,20:30,443", "! -p udp"),
        *("-p udp -m multiport ! --sports 4000,9", "-p udp -m multiport --ports 7000,9"),
        *(f"-p {icmp} --{icmp}-type echo-request", f"-p {icmp} ! --{icmp}-type echo-reply"),
        *("-m addrtype --dst-type UNICAST", "-m addrtype ! --src-type LOCAL", "-i l+ ! -o dmz"),
        *(f"-m iprange --src-range {ip.pc.router}-{ip.pc}", f"-m iprange ! --dst-range {ip.far}-{ip.far}"),
        *(f"-m {hops}-eq 8", f"-m {hops}-lt 9", f"-m {hops}-gt 8", "-m length --length 150:300"),
        *("-p tcp -m tcpmss --mss 1400:1500", "-m dscp --dscp 10", "-m pkttype --pkt-type unicast"),
        *(
            "-m mark --mark 0x10/0xf0",
            "-m mark ! --mark 0",
            "-m connmark --mark 0x13",
            "-m connmark --mark 7",
        ),
        *("-m policy --dir in --pol none", "-m limit --limit 1/hour --limit-burst 3"),
        *(f"-m mac --mac-source {ip.pc.mac}", f"-s {ip.pc} -m comment --comment words"),
        *ip.either([], ["-m rt --rt-type 0"]),
    ]
    forward = "\n".join(f"-A FORWARD {match}" for match in matches)
    restore(
        bed,
        ip,
        f"""*raw
        -A PREROUTING -p udp --dport 7002 -j CT --notrack
        -A PREROUTING -p udp --sport 4003 -m rpfilter --invert -j DROP
        COMMIT
        *nat
        -A PREROUTING -p udp --dport 7004 -j DNAT --to-destination {ip.backup}
        COMMIT
        *mangle
        -A PREROUTING -p udp -j CONNMARK --restore-mark
        -A PREROUTING -p udp --dport 7000 -j MARK --set-xmark 0x13/0xff
        -A PREROUTING -p udp -j CONNMARK --save-mark
        -A PREROUTING -p tcp --dport 25 -j CONNMARK --set-mark 7
        -A PREROUTING -p tcp --dport 443 -j DSCP --set-dscp 10
        -A POSTROUTING -p udp -j CHECKSUM --checksum-fill
        -A POSTROUTING -p tcp --dport 25 --tcp-flags SYN,RST SYN -j TCPMSS --set-mss 1200
        COMMIT
        *filter
        {forward}
        COMMIT""",
    )
    frames = [
        *(ip.probe(dport=port, size=size) for port in (7000, 7002, 7004) for size in (100, 200)),
        ip.isp.sends(ip.udp(src=ip.far, dst=ip.pc, sport=7000, dport=4000)),
        *(ip.probe(src=src, sport=4003, **ip.either({"ttl": 9}, {"hlim": 9})) for src in (ip.pc, ip.backup)),
        *(ip.pc.sends(syn(ip, dport=port, mss=mss)) for port, mss in ((25, 1440), (80, 536), (443, 1440))),
        *(ip.pc.sends(syn(ip, dport=81, flags=flags)) for flags in ("SF", "A")),
        ip.pc.sends(ip.echo_request(ip.pc, ip.far)),
        ip.isp.sends(ip.echo_reply(src=ip.far, dst=str(ip.pc))),
        *ip.either(
            [], [V6.pc.sends(V6.header(src=str(V6.pc), dst=V6.far) / IPv6ExtHdrRouting() / UDP(dport=9))]
        ),
    ]
    assert sum(map(bool, exchange(bed, frames))) == len(frames) - 1

    listing = json.loads(bed.linux.box.run("nft", "-j", f"list chain {ip.nft} filter FORWARD").stdout)
    rules = [item["rule"] for item in listing["nftables"] if "rule" in item]
    linuxs = [each["counter"]["packets"] for rule in rules for each in rule["expr"] if "counter" in each]
    ours = [each.packets for each in bed.routelet.router.firewall.counters() if each.chain == "FORWARD"]
    assert dict(zip(matches, ours, strict=True)) == dict(zip(matches, linuxs, strict=True))
    assert all(linuxs)


def test_iptables_translates_as_in_linux(bed, ip):
    server, outside = ip.either("{}", "[{}]").format(ip.backup), ip.isp.router
    restore(
        bed,
        ip,
        f"""*nat
        -A PREROUTING -p udp -m addrtype --dst-type LOCAL -j DNAT --to-destination {server}:53
        -A PREROUTING -p udp --dport 7101 -j NETMAP --to {ip.backup.interface.network}
        -A POSTROUTING -p udp --dport 7102 -j SNAT --to-source {ip.isp2} --persistent
        -A POSTROUTING -p udp --dport 7103 -j MASQUERADE --to-ports 999
        -A POSTROUTING -o wan -j MASQUERADE
        COMMIT""",
    )
    bed.check(ip.isp.sends(ip.udp(outside, ip.far)), ip.backup.gets(ip.udp(ip.backup, ip.far, dport=53)))
    bed.check(ip.probe(ip.isp, dport=7101), ip.backup.gets(ip.udp(ip.backup, dport=7101)))
    for dport, src, sport in ((7102, ip.isp2, 4000), (7104, outside, 4000), (7103, outside, 999)):
        bed.check(ip.probe(dport=dport), ip.isp.gets(ip.udp(src=src, sport=sport, dport=dport)))


def test_ufw_routes_rejects_and_limits(bed, ip):
    restore(
        bed,
        ip,
        f"""*filter
        :FORWARD DROP
        :ufw-before-forward -
        :ufw-user-forward -
        -A INPUT -p tcp --dport 22 -m conntrack --ctstate NEW -m recent --set
        -A INPUT -p tcp --dport 22 -m recent --update --seconds 30 --hitcount 6 -j REJECT
        -A FORWARD -j ufw-before-forward
        -A FORWARD -m limit --limit 3/min --limit-burst 10 -j LOG --log-prefix "[UFW BLOCK] "
        -A ufw-before-forward -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
        -A ufw-before-forward -j ufw-user-forward
        -A ufw-user-forward -p tcp -m multiport --dports 25,26 -j REJECT --reject-with tcp-reset
        -A ufw-user-forward -p udp --dport 7201 -j REJECT
        -A ufw-user-forward -p udp --dport 7202 -j REJECT --reject-with {ip.either("admin", "adm")}-prohib
        -A ufw-user-forward -i lan -o wan -j ACCEPT
        COMMIT""",
    )
    reply = ip.isp.sends(ip.udp(src=ip.far, dst=ip.pc, sport=7200, dport=4000))
    bed.drops(reply)
    becomes(lambda: "[UFW BLOCK] IN=wan OUT=lan" in bed.routelet.daemon.log(), True)
    bed.forwards(ip.probe(dport=7200), ip.isp)
    bed.forwards(reply, ip.pc)
    bed.check(ip.probe(dport=7201), ip.pc.gets(ip.unreachable(3, 4)))
    bed.check(ip.probe(dport=7202), ip.pc.gets(ip.unreachable(13, 1)))
    bed.check(ip.pc.sends(syn(ip, dport=26)), ip.pc.gets(ip.header(src=ip.far) / TCP(flags="RA")))


def test_firewallds_zones_masquerade_and_forward_a_port(bed, ip):
    text = f"""table inet firewalld {{
        ct helper helper-ftp-tcp {{ type "ftp" protocol tcp; }}
        chain nat_PRE_external {{ meta nfproto {ip.name} udp dport 7301 dnat {ip.nft} to {ip.backup}; }}
        chain nat_POST_external {{ meta nfproto {ip.name} oifname != "lo" masquerade; }}
        chain filter_FWD_policy_out {{ tcp flags syn tcp option maxseg size set rt mtu; accept; }}
        chain nat_PREROUTING {{
            type nat hook prerouting priority dstnat + 10; iifname "wan" goto nat_PRE_external
        }}
        chain nat_POSTROUTING {{
            type nat hook postrouting priority srcnat + 10; oifname "wan" goto nat_POST_external
        }}
        chain filter_PREROUTING {{
            type filter hook prerouting priority filter + 10
            icmpv6 type {{ nd-router-advert, nd-neighbor-solicit }} accept
            meta nfproto ipv6 fib saddr . mark . iif oif missing drop
        }}
        chain filter_INPUT {{
            type filter hook input priority filter + 10; tcp dport 21 ct helper set "helper-ftp-tcp"
        }}
        chain filter_FORWARD {{
            type filter hook forward priority filter + 10
            ct state {{ established, related }} accept
            ct status dnat accept
            ct state invalid drop
            ip6 daddr {{ ::/96, ::ffff:0.0.0.0/96, 2002::/24 }} reject with icmpv6 addr-unreachable
            iifname {{ "lan" }} oifname {{ "wan" }} jump filter_FWD_policy_out
            reject with icmpx admin-prohibited
        }}
    }}"""
    load(bed, "nft", "-f", "-", text=text)
    outside = ip.isp.router
    clamped = syn(ip, outside, dport=7300, mss=ip.either(1460, 1440))
    bed.check(ip.pc.sends(syn(ip, dport=7300, mss=9000)), ip.isp.gets(clamped))
    request = ip.isp.sends(ip.udp(outside, ip.far, dport=7301))
    bed.check(request, ip.backup.gets(ip.udp(ip.backup, ip.far, dport=7301)))
    bed.check(ip.probe(ip.backup, dport=7302), ip.pc.gets(ip.unreachable(13, 1)))
    if ip is V6:
        bed.drops(ip.probe(src=ip.elsewhere))


def test_fail2ban_bans_and_unbans(bed, ip):
    iptables, place = ip.either("iptables-nft", "ip6tables-nft"), "inet f2b-table"
    bed.run(
        f"nft add table {place}",
        f"nft -- add chain {place} f2b-chain {{ type filter hook forward priority -1 ; }}",
        f"nft add set {place} addr-set-j {{ type {ip.name}_addr ; }}",
        f"nft add rule {place} f2b-chain udp dport {{ 7400 }} {ip.nft} saddr @addr-set-j reject",
        f"{iptables} -N f2b-j",
        f"{iptables} -A f2b-j -j RETURN",
        f"{iptables} -I FORWARD -p udp -m multiport --dports 7400,7401 -j f2b-j",
    )
    for ban, unban in (
        [f"nft {verb} element {place} addr-set-j {{ {ip.pc} }}" for verb in ("add", "delete")],
        [f"{iptables} {verb} f2b-j -s {ip.pc} -j REJECT" for verb in ("-I", "-D")],
    ):
        bed.run(ban)
        bed.check(ip.probe(dport=7400), ip.pc.gets(ip.unreachable(3, 4)))
        bed.run(unban)
        bed.forwards(ip.probe(dport=7400), ip.isp)


def test_wg_quick_guards_its_address_and_leaves_transit_alone(bed, ip):
    text = f"""table {ip.nft} wg-quick-wg0 {{
        chain preraw {{
            type filter hook prerouting priority -300
            iifname != "dmz" {ip.nft} daddr {ip.backup.router} fib saddr type != local drop
        }}
        chain premangle {{
            type filter hook prerouting priority -150; meta l4proto udp meta mark set ct mark
        }}
        chain postmangle {{
            type filter hook postrouting priority -150; meta l4proto udp mark 51820 ct mark set mark
        }}
    }}"""
    load(bed, "nft", "-f", "-", text=text)
    bed.drops(ip.pc.sends(ip.echo_request(ip.pc, ip.backup.router)))
    bed.check(ip.backup.sends(ip.echo_request(ip.backup, ip.backup.router)), ip.backup.gets(ip.echo_reply()))
    bed.forwards(ip.probe(dport=7500), ip.isp)

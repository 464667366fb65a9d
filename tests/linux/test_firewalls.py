"""Transit obeys nftables, iptables and tc."""

import pytest
from scapy.layers.inet import TCP, UDP
from scapy.packet import Raw

pytestmark = pytest.mark.root


@pytest.mark.parametrize("hook", ["prerouting", "forward", "postrouting"])
def test_a_chain_whose_policy_is_to_drop_stops_transit(bed, ip, hook):
    bed.forwards(ip.probe(), ip.isp)
    bed.nft(f"filter hook {hook} priority 0", "policy drop")
    bed.drops(ip.probe())


@pytest.mark.parametrize("hook", ["prerouting", "forward", "postrouting"])
def test_a_rule_drops_only_what_it_matches(bed, ip, hook):
    bed.nft(f"filter hook {hook} priority 0", "udp dport 7001 drop", family=ip.nft)
    bed.drops(ip.probe(dport=7001))
    bed.forwards(ip.probe(), ip.isp)


def test_a_rule_that_is_added_to_an_empty_chain_takes_effect(bed, ip):
    bed.run("nft 'table inet t { chain c { type filter hook forward priority 0; }; }'")
    bed.forwards(ip.probe(), ip.isp)
    bed.run("nft add rule inet t c iifname lan oifname wan drop")
    bed.drops(ip.probe())
    bed.run("nft flush chain inet t c")
    bed.forwards(ip.probe(), ip.isp)


def test_a_dormant_table_takes_effect_when_it_wakes(bed, ip):
    chain = "chain c { type filter hook forward priority 0; policy drop; }"
    bed.run(f"nft 'table inet t {{ flags dormant; {chain}; }}'")
    bed.forwards(ip.probe(), ip.isp)
    bed.run("nft add table inet t")
    bed.drops(ip.probe())


def test_a_rule_that_rejects_draws_its_error(bed, ip):
    bed.nft("filter hook forward priority 0", "reject with icmpx admin-prohibited")
    bed.check(ip.probe(), ip.pc.gets(ip.unreachable(13, 1)))


def test_a_stateful_firewall_lets_only_replies_in(bed, ip):
    def inbound(port):
        return ip.isp.sends(ip.udp(src=ip.far, dst=ip.pc, sport=7000, dport=port))

    bed.nft(
        "filter hook forward priority 0", "policy drop", "ct state established accept", "iifname lan accept"
    )
    bed.drops(inbound(4001))
    bed.forwards(ip.probe(sport=4002), ip.isp)
    bed.forwards(inbound(4002), ip.pc)


def test_a_conntrack_helper_lets_a_related_flow_in(bed, ip):
    answer = ip.isp.sends(ip.udp(src=ip.far, dst=ip.pc, sport=7007, dport=4007))
    bed.run("""nft 'table inet bed { ct helper files { type "tftp" protocol udp; }; }'""")
    bed.nft("filter hook prerouting priority 0", 'udp dport 6969 ct helper set "files"')
    bed.nft("filter hook forward priority 0", "iifname wan ct state new drop")
    bed.drops(answer)
    request = ip.header(src=str(ip.pc), dst=ip.far) / UDP(sport=4007, dport=6969) / Raw(b"\0\1file\0octet\0")
    bed.forwards(ip.pc.sends(request), ip.isp)
    bed.forwards(answer, ip.pc)


def test_masquerade_translates_both_directions(bed, ip):
    bed.nft("nat hook postrouting priority 100", "oifname wan masquerade")
    bed.check(ip.probe(sport=4003), ip.isp.gets(ip.udp(src=ip.isp.router, sport=4003)))
    reply = ip.isp.sends(ip.udp(src=ip.far, dst=ip.isp.router, sport=7000, dport=4003))
    bed.check(reply, ip.pc.gets(ip.udp(src=ip.far, dst=ip.pc, sport=7000, dport=4003)))


def test_the_reply_to_a_masqueraded_ping_goes_to_its_sender(bed, ip):
    bed.nft("nat hook postrouting priority 100", "oifname wan masquerade")
    request = ip.echo_request(ip.pc, ip.far)
    bed.check(ip.pc.sends(request), ip.isp.gets(ip.echo_request(ip.isp.router, ip.far)))
    reply = ip.echo_reply(src=ip.far, dst=str(ip.isp.router))
    bed.check(ip.isp.sends(reply), ip.pc.gets(ip.echo_reply(src=ip.far, dst=str(ip.pc))))


def test_a_port_of_the_routers_is_forwarded_to_a_server(bed, ip):
    bed.nft("nat hook prerouting priority -100", f"udp dport 7004 dnat to {ip.backup}", family=ip.nft)
    request = ip.isp.sends(ip.udp(src=ip.far, dst=ip.isp.router, dport=7004))
    bed.check(request, ip.backup.gets(ip.udp(src=ip.far, dst=ip.backup, dport=7004)))
    reply = ip.backup.sends(ip.udp(src=ip.backup, dst=ip.far, sport=7004, dport=4000))
    bed.check(reply, ip.isp.gets(ip.udp(src=ip.isp.router, dst=ip.far, sport=7004, dport=4000)))


def test_a_ping_of_an_address_that_is_translated_goes_to_the_server(bed, ip):
    bed.nft("nat hook prerouting priority -100", f"iifname wan dnat to {ip.backup}", family=ip.nft)
    request = ip.isp.sends(ip.echo_request(ip.elsewhere, ip.isp.router))
    bed.check(request, ip.backup.gets(ip.echo_request(ip.elsewhere, ip.backup)))


def test_a_destination_is_translated_before_it_is_routed(bed, ip):
    bed.configure(f"route add blackhole {ip.far_network}")
    bed.nft("nat hook prerouting priority -100", f"udp dport 7005 dnat to {ip.backup}", family=ip.nft)
    bed.check(ip.probe(dport=7005), ip.backup.gets(ip.udp(ip.backup, dport=7005)))


def test_a_mark_from_a_chain_selects_a_rule(bed, ip):
    bed.configure(
        f"route add default via {ip.backup} table 100",
        f"-{ip.version} rule add priority 100 fwmark 7 table 100",
    )
    bed.nft("filter hook prerouting priority -150", "udp dport 7001 meta mark set 7")
    bed.forwards(ip.probe(dport=7001), ip.backup)
    bed.forwards(ip.probe(), ip.isp)


def test_a_chain_clamps_the_segment_size(bed, ip):
    def syn(mss):
        return ip.header(src=str(ip.pc), dst=ip.far) / TCP(dport=7000, options=[("MSS", mss)])

    bed.nft("filter hook forward priority 0", "tcp flags syn tcp option maxseg size set 1300")
    bed.check(ip.pc.sends(syn(1440)), ip.isp.gets(syn(1300)))


def test_the_routers_own_routes_are_followed_and_obeyed_behind_a_firewall(bed, ip):
    bed.nft("filter hook forward priority 0", "udp dport 7001 drop")
    bed.drops(ip.probe(dport=7001))
    bed.configure(f"route add {ip.far_network} via {ip.backup}", f"route add blackhole {ip.elsewhere}")
    bed.forwards(ip.probe(), ip.backup)
    bed.drops(ip.probe(ip.elsewhere))
    bed.check(ip.expiring(), ip.pc.gets(ip.time_exceeded()))


@pytest.mark.parametrize("hook", ["ingress device lan", "egress device wan"])
def test_a_netdev_chain_filters(bed, ip, hook):
    bed.nft(f"filter hook {hook} priority 0", "udp dport 7001 drop", family="netdev")
    bed.drops(ip.probe(dport=7001))
    bed.forwards(ip.probe(), ip.isp)


def test_an_ingress_chain_of_an_inet_table_filters(bed, ip):
    bed.nft("filter hook ingress device lan priority 0", "udp dport 7001 drop")
    bed.drops(ip.probe(dport=7001))
    bed.forwards(ip.probe(), ip.isp)


@pytest.mark.parametrize("flavour", ["legacy", "nft"])
def test_iptables_filters_by_rule_and_by_policy(bed, ip, flavour):
    iptables = f"{ip.either('iptables', 'ip6tables')}-{flavour}"
    bed.run(f"{iptables} -A FORWARD -p udp --dport 7001 -j DROP")
    bed.drops(ip.probe(dport=7001))
    bed.forwards(ip.probe(), ip.isp)
    bed.run(f"{iptables} -P FORWARD DROP")
    bed.drops(ip.probe())


def test_legacy_iptables_masquerades(bed, ip):
    bed.run(f"{ip.either('iptables', 'ip6tables')}-legacy -t nat -A POSTROUTING -o wan -j MASQUERADE")
    bed.check(ip.probe(sport=4006), ip.isp.gets(ip.header(src=str(ip.isp.router)) / UDP(sport=4006)))


@pytest.mark.parametrize("place", ["lan ingress", "wan egress"])
def test_a_tc_filter_drops(bed, ip, place):
    # Classic BPF: load the frame's length, and drop (2) if it is 214 bytes.
    program = "4,128 0 0 0,21 0 1 214,6 0 0 2,6 0 0 0"
    bed.run(
        f"tc qdisc add dev {place.split()[0]} clsact",
        f"tc filter add dev {place} bpf direct-action bytecode '{program}'",
    )
    bed.drops(ip.probe(size=200))
    bed.forwards(ip.probe(), ip.isp)


def test_a_tc_filter_mirrors(bed, ip):
    bed.run(
        "tc qdisc add dev lan ingress",
        "tc filter add dev lan ingress u32 match u32 0 0 action mirred egress mirror dev dmz",
    )
    bed.check(ip.probe(), ip.probe()._replace(place="dmz"), ip.isp.gets(ip.udp()))


def test_a_shaper_is_named_in_status(bed, ip):
    bed.run("tc qdisc add dev wan root tbf rate 10mbit burst 10k latency 50ms")
    bed.warns("wan", "tbf")
    bed.forwards(ip.probe(), ip.isp)

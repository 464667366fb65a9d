"""Open vSwitch's `ovs-ofctl` programs the switch, and reads back what it wrote."""

import re

from routelet._testbed import wait_until
from routelet._testbed.process import run
from routelet.packet import udp
from support.controllers import free_port, tls_options

# Every field, instruction and action, as ovs-ofctl prints them.
FLOWS = """\
priority=0 actions=CONTROLLER:65535
cookie=0x1234, idle_timeout=600, hard_timeout=900, send_flow_rem priority=7,in_port=1 actions=output:2,IN_PORT
dl_src=02:00:00:00:00:01,dl_dst=01:00:00:00:00:00/01:00:00:00:00:00 actions=FLOOD,ALL,NORMAL
dl_vlan=5,dl_vlan_pcp=3 actions=pop_vlan,push_vlan:0x88a8,set_field:4102->vlan_vid,set_queue:0
priority=9,vlan_tci=0x0000/0x1fff actions=write_actions(output:1),write_metadata:0x5/0xff,goto_table:3
table=3, metadata=0x5/0xff actions=clear_actions
table=4, tun_id=0x9 actions=set_field:0xa->tun_id
table=5, tcp,nw_src=10.0.0.0/8,nw_dst=10.1.2.3,nw_tos=40,nw_ecn=1,tp_src=1,tp_dst=2 actions=dec_ttl
table=5, udp,tp_src=3,tp_dst=4 actions=mod_nw_ttl:9,set_field:10.9.9.9->ip_dst,set_field:53->udp_dst
table=5, sctp,tp_src=5,tp_dst=6 actions=set_field:02:00:00:00:00:09->eth_src
table=5, icmp,icmp_type=8,icmp_code=0 actions=drop
table=6, arp,arp_spa=10.0.0.1,arp_tpa=10.0.0.0/24,arp_op=1,arp_sha=02:00:00:00:00:01,\
arp_tha=02:00:00:00:00:02 actions=set_field:2->arp_op
table=7, ipv6,ipv6_src=2001:db8::/32,ipv6_dst=2001:db8::1,ipv6_label=0x00005 actions=set_field:::1->ipv6_src
table=8, icmp6,icmp_type=135,icmp_code=0,nd_target=fe80::1,nd_sll=02:00:00:00:00:01 actions=drop
table=253, icmp6,icmp_type=136,nd_tll=02:00:00:00:00:02 actions=drop
"""


def dump(site, *words):
    return site.ofctl("--no-stats dump-flows", *words)


def test_flows_are_added_dumped_changed_and_deleted(switch, site):
    site.ofctl("add-flows", "-", stdin=FLOWS)
    assert sorted(dump(site)) == sorted(FLOWS.splitlines())
    assert switch.flows.count(owner="openflow") == len(FLOWS.splitlines())

    site.ofctl("mod-flows", "table=5,ip,actions=output:2")
    assert [line.split()[-1] for line in dump(site, "table=5")] == ["actions=output:2"] * 4
    assert "flow_count=5" in site.ofctl("dump-aggregate", "out_port=2")[0]
    site.ofctl("--strict del-flows", "table=5,ip")
    site.ofctl("del-flows", "udp")
    site.ofctl("del-flows", "cookie=0x1234/-1")
    assert len(dump(site)) == len(FLOWS.splitlines()) - 2
    site.ofctl("del-flows")
    assert dump(site) == []


def test_flows_carry_and_count_packets(net, site):
    site.ofctl(
        "add-flows", "-", stdin="in_port=1,actions=2\nin_port=2,actions=1\nicmp,priority=65000,actions=ALL"
    )
    wait_until(lambda: net.nodes["a"].ping("10.0.0.2"), "a ping")

    def counts(pattern, *command):
        wait_until(lambda: re.search(pattern, "".join(site.ofctl(*command))), pattern)

    counts("n_packets=[1-9]", "dump-flows", "icmp")
    counts(r"table 0:active=3, lookup=[1-9]\d*, matched=[1-9]", "dump-tables")
    counts("port +2: rx pkts=[1-9]", "dump-ports", "2")


def test_groups_are_added_dumped_and_deleted(switch, site):
    groups = [
        "group_id=1,type=all,bucket=actions=output:1,bucket=actions=push_vlan:0x8100,output:2",
        "group_id=2,type=select,bucket=weight:3,actions=output:1,bucket=actions=output:2",
        "group_id=3,type=indirect,bucket=actions=group:1",
        "group_id=4,type=ff,bucket=watch_port:1,actions=output:1,bucket=watch_group:2,actions=group:2",
    ]
    site.ofctl("add-groups", "-", stdin="\n".join(groups))
    site.ofctl("add-flow", "actions=group:3")
    assert sorted(site.ofctl("dump-groups")[1:]) == groups
    assert re.search("ref_count=1,.*bucket0:packet_count=0", site.ofctl("dump-group-stats", "group_id=3")[1])
    assert "OFPGMFC_GROUP_EXISTS" in site.ofctl("add-group", groups[0], check=False)[0]

    site.ofctl("mod-group", "group_id=3,type=indirect,bucket=output:2")
    assert "group_id=3,type=indirect,bucket=actions=output:2" in site.ofctl("dump-groups")
    site.ofctl("del-groups", "group_id=3")
    assert dump(site) == []
    site.ofctl("del-groups")
    assert site.ofctl("dump-groups")[1:] == []
    assert "Types:  0xf" in site.ofctl("dump-group-features")


def test_meters_are_added_dumped_and_deleted(switch, site):
    site.ofctl("add-meter", "meter=1,kbps,burst,band=type=drop,rate=1000,burst_size=50")
    site.ofctl("add-meter", "meter=2,pktps,stats,band=type=drop,rate=1")
    site.ofctl("mod-meter", "meter=2,pktps,stats,band=type=dscp_remark,rate=10,prec_level=1")
    site.ofctl("add-flow", "actions=meter:2,output:1")
    assert [*filter(None, site.ofctl("dump-meters")[1:])] == [
        "meter=1 kbps burst bands=", "type=drop rate=1000 burst_size=50",
        "meter=2 pktps stats bands=", "type=dscp_remark rate=10 prec_level=1",
    ]  # fmt: skip
    assert site.ofctl("meter-stats", "meter=2")[1].startswith("meter:2 flow_count:1 packet_in_count:0")
    assert dump(site) == ["actions=meter:2,output:1"]

    site.ofctl("del-meter", "meter=2")
    assert dump(site) == []
    site.ofctl("del-meters")
    assert not any(site.ofctl("dump-meters")[1:])
    assert "band_types: drop dscp_remark" in site.ofctl("meter-features")


def test_the_switch_describes_itself_and_its_tables(switch, site):
    shown = site.ofctl("show")
    assert "n_tables:254, n_buffers:0" in shown
    assert f"2(p2): addr:{switch.interfaces.find('p2').mac}" in shown
    assert "Manufacturer: routelet" in site.ofctl("dump-desc")
    features = "\n".join(site.ofctl("dump-table-features"))
    assert "next tables: 1-253" in features
    assert "mpls" not in features
    site.ofctl("set-frags", "drop")
    assert site.ofctl("get-frags") == ["drop"]
    assert "0 queues" in site.ofctl("queue-stats")[0]


def test_a_packet_is_sent_out_but_not_by_a_port_that_is_down(net, site):
    site.ofctl("mod-port", "p1", "down")
    assert "config:     PORT_DOWN" in site.ofctl("dump-ports-desc")
    for port in (1, 2):
        packet = bytes(udp(src="10.0.0.9", dst=f"10.0.0.{port}")).hex()
        site.ofctl(
            "packet-out",
            f"in_port=controller packet=02000000000{port}0200000000090800{packet} actions={port}",
        )
    assert str(net.nodes["b"].expect(ipproto="udp", timeout=30).src) == "10.0.0.9"
    net.nodes["a"].expect_none(ipproto="udp", timeout=0.1)


def test_mpls_and_other_versions_are_refused(switch, site):
    assert "OFPBMC_BAD_FIELD" in site.ofctl("add-flow", "mpls,mpls_label=5,actions=drop", check=False)[0]
    assert "OFPBAC_BAD_TYPE" in site.ofctl("add-flow", "ip,actions=push_mpls:0x8847", check=False)[0]
    assert "version negotiation failed" in run("ovs-ofctl", "show", site.address, check=False).stderr
    assert switch.flows.count() == 0


def test_tls_admits_only_a_certificate_that_the_authority_has_signed(switch, site):
    authority, address = site.certify("authority"), f"ssl:127.0.0.1:{free_port()}"
    switch.openflow.set(listen=address, **site.certify("switch", authority))

    def add(files):
        return site.ofctl(
            " ".join([*tls_options(files), "add-flow"]), "actions=drop", address=address, check=False
        )

    assert add(site.certify("stranger") | {"ca_cert": authority["certificate"]})
    error = wait_until(lambda: switch.status().openflow.controllers[0].error, "the refusal")
    assert error.startswith("its certificate was refused")
    assert switch.flows.count() == 0
    assert add(site.certify("operator", authority)) == []
    assert switch.flows.count() == 1

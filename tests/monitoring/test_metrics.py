"""What a scrape says, as Prometheus's own parser reads it."""

import re
from pathlib import Path

import pytest
from attrs import evolve
from prometheus_client.parser import text_string_to_metric_families

from routelet import FpmStatus, GpuStatus, OpenFlowStatus, Route, Rule
from routelet._daemon.metrics import families
from routelet._features.openflow.channel.peer import Peer
from routelet.packet import udp

ODD_TEXT = 'say "hi" \\n} 1 # {a="b"} é'


@pytest.fixture
def network(lab):
    r, a, b = lab.router("r"), lab.host("a"), lab.host("b")
    lab.link(r.at("lan", "10.0.0.1/24"), a.at("eth0", "10.0.0.2/24"))
    return r, a, lab.link(r.at("wan", "192.0.2.1/30"), b.at("eth0", "192.0.2.2/30"))


def parsed(router, **status):
    text = families.exposition(router._engine, lambda: evolve(router.status(), **status))
    return [*text_string_to_metric_families(text.decode())]


def scraper(router, **status):
    """Gives the samples of a metric that have these labels."""
    samples = [sample for family in parsed(router, **status) for sample in family.samples]
    assert len({(each.name, *each.labels.items()) for each in samples}) == len(samples)
    return lambda name, **labels: [
        each.value
        for each in samples
        if each.name == f"routelet_{name}" and labels.items() <= each.labels.items()
    ]


def test_packets_are_counted_by_fate_interface_worker_and_rule(network):
    r, a, _ = network
    r.rules.add(priority=10, ipproto="udp", dport=53, type="blackhole")
    for dport in (9, 9, 53, 9):
        a.send(udp(dst="192.0.2.2", dport=dport))
    stats, scraped = r.stats(), scraper(r)

    assert scraped("forwarded_packets_total") == [3]
    assert scraped("dropped_packets_total", reason="blackhole_rule") == [1]
    assert scraped("dropped_packets_total", reason="no_buffer") == [0]
    assert scraped("rule_packets_total", priority="10", rule="from all ipproto udp dport 53 blackhole") == [1]
    assert scraped("interface_rx_packets_total", interface="lan") == [stats.interfaces["lan"].rx_packets]
    assert scraped("interface_tx_bytes_total", interface="wan") == [stats.interfaces["wan"].tx_bytes]
    assert scraped("worker_packets_total", worker="0") == [*stats.worker_packets]
    assert scraped("pool_buffers", pool="shared") == [stats.pools["shared"].size]


def test_objects_are_counted_as_they_are_now(network):
    r, a, wan = network
    assert a.ping("10.0.0.1")
    r.tables.add("isp2", id=200)
    r.routes.sync([Route(dst=f"2001:db8:{n}::/48", type="blackhole", table="isp2") for n in range(5)])
    r.neighbours.add("2001:db8::9", dev="lan", lladdr="02:00:00:00:00:09")
    r.rules.add(priority=10, hook="dns")
    wan.down()
    scraped = scraper(r)

    assert scraped("routes", table="isp2", family="inet6", owner="api") == [5]
    assert scraped("neighbours", interface="lan", family="inet6", state="permanent") == [1]
    assert scraped("neighbours", interface="lan", family="inet") == [1]
    assert scraped("rules", owner="api") == [1]
    assert scraped("hook_attached", hook="dns") == [0]
    assert scraped("interface_up", interface="wan") + scraped("interface_carrier", interface="wan") == [1, 0]


def test_only_the_first_rules_have_series_of_their_own(network, monkeypatch):
    r, *_ = network
    monkeypatch.setattr(families, "MOST_RULES", 8)
    r.rules.sync([Rule(priority=n, fwmark=n, table="main") for n in range(1, 21)])
    scraped = scraper(r)
    assert (len(scraped("rule_packets_total")), scraped("rules", owner="api")) == (8, [20])


def test_what_users_wrote_stays_text(network):
    r, *_ = network
    r.interfaces.set("lan", description=ODD_TEXT)
    fpm = FpmStatus(listen="127.0.0.1:2620", vrf="red", connected=True, messages=7, refused={"a\nb": 2})
    scraped = scraper(r, fpm=(fpm,))

    assert scraped("interface_info", interface="lan", description=ODD_TEXT) == [1]
    assert scraped("fpm_refused_routes_total", vrf="red", reason="a\nb") == [2]
    assert scraped("fpm_connected") + scraped("fpm_messages_total") == [1, 7]


def test_the_manual_lists_each_metric_with_its_labels(network):
    r, a, _ = network
    assert a.ping("10.0.0.1")
    r.interfaces.add("bond0", type="bond", mode="active-backup")
    r.interfaces.add("null", port="vdev:net_null0,no-rx=1", master="bond0")
    a.ping("198.18.0.1")  # which is dropped
    r.rules.add(priority=10, hook="dns")
    r.firewall.load(text="table ip t { chain c { type filter hook forward priority 0; counter; }; }")
    r.sflow.set(collectors=["10.0.0.2"])
    r.flows.add(actions="drop")
    r.xfrm.states.add(256, src="10.0.0.1", dst="10.0.0.2", if_id=1, aead="rfc4106(gcm(aes))", key=bytes(20))
    fpm = FpmStatus(listen="127.0.0.1:2620", vrf=None, connected=False, messages=0, refused={"mpls": 1})
    gpu = GpuStatus(device="any", is_gpu=True, error=None, batches=0, lookups=0, uploaded_bytes=0)
    openflow = OpenFlowStatus(standalone=True, controllers=(Peer("tcp:127.0.0.1:6653", False).status(),))
    families = parsed(r, fpm=(fpm,), gpu=gpu, openflow=openflow)
    ours = [family for family in families if not family.name.startswith("process_")]

    page = (Path(__file__).parents[2] / "docs/tasks/monitoring.md").read_text()
    rows = re.findall(r"^\| (`[^|]+`) \|([^|]*)\|", page[: page.index("## The log")], re.M)
    assert {(family.samples[0].name, family.type): {*family.samples[0].labels} for family in ours} == {
        (f"routelet_{name}", "counter" if name.endswith("_total") else "gauge"): {*re.findall(r"\w+", labels)}
        for names, labels in rows
        for name in re.findall(r"\w+", names)
    }
    assert {*re.findall(r"routelet_\w+", page)} <= {family.samples[0].name for family in ours}

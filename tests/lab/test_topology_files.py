"""Reading containerlab's files, which needs no root."""

from pathlib import Path, PurePath

import pytest

from routelet import ConfigError
from routelet._formats.containerlab import Topology
from routelet._formats.netem import read_qdisc
from routelet.lab import Lab
from routelet.lab._frr_files import read_frr_files

TWO = "topology:\n  defaults: {kind: linux}\n  nodes: {a: , b: }\n"
DOUBLING = "x0: &x0 {key: value}\n" + "".join(
    f"x{n + 1}: &x{n + 1} {{<<: [*x{n}, *x{n}]}}\n" for n in range(18)
)


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "t.clab.yml").write_text(text)
        return Topology(tmp_path / "t.clab.yml")

    return read


def test_a_node_inherits_from_its_group_kind_and_defaults(read, tmp_path, monkeypatch):
    monkeypatch.setenv("LAB_NET", "10.7")
    for name in ("common", "no"):
        (tmp_path / name).touch()
    topology = read("""
name: t
topology:
  defaults:
    kind: nokia_srlinux
    exec: [echo defaults]
    env: {A: defaults, B: 010}
    binds: [common:/one, "common:/two:ro"]
  kinds:
    linux: &linux
      exec: ["echo $$LAB_NET ${LAB_NET}.0.1 ${LAB_UNSET:=x} $LAB_UNSET"]
  groups:
    pcs: {kind: linux, cmd: sleep 1, env: {A: group}}
  nodes:
    no:
      <<: *linux
      group: pcs
      exec: ["sh -c 'echo __clabNodeName__'"]
      binds: [__clabNodeName__:/two]
""")
    node = topology.nodes["no"]
    assert (node.role, node.main, node.variables) == ("host", ["sleep", "1"], {"A": "group", "B": "010"})
    assert node.execs == [
        ["echo", "defaults"],
        ["echo", "$LAB_NET", "10.7.0.1", "x", "$LAB_UNSET"],
        ["sh", "-c", "echo no"],
    ]
    assert node.binds == {PurePath("/one"): tmp_path / "common", PurePath("/two"): tmp_path / "no"}
    assert topology.warnings == []


def test_both_forms_of_link_say_the_same(read):
    brief, extended = read(f"""{TWO}  links:
    - endpoints: [a:eth1, b:eth1]
      ipv4: ["", 10.0.0.2/24]
      netem: [{{delay: 50ms, loss: 2, rate: 1000}}]
    - type: veth
      mtu: 1500
      endpoints:
        - {{node: a, interface: eth1, netem: {{delay: 0.05s, loss: 2, rate: 1000}}}}
        - {{node: b, interface: eth1, ipv4: 10.0.0.2/24}}
""").links
    assert brief.ends == extended.ends
    assert (brief.mtu, extended.mtu) == (9500, 1500)
    assert brief.ends[0].faults == {"delay": 0.05, "loss": 0.02, "bandwidth": 1e6}
    assert brief.ends[1].addresses == ["10.0.0.2/24"]


@pytest.mark.parametrize(
    ("words", "faults", "ignored"),
    [
        ("netem delay 20ms 5ms 25% loss random 1.5%", {"delay": 0.02, "jitter": 0.005, "loss": 0.015}, "25%"),
        (
            "handle 1: netem duplicate 1 corrupt 2% rate 1MBps",
            {"duplicate": 0.01, "bandwidth": 8e6},
            "corrupt 2%",
        ),
        ("netem rate 8kbit limit 20", {"bandwidth": 8000, "queue": 20}, ""),
        ("tbf rate 10mbit latency 400ms", {"bandwidth": 1e7}, "latency 400ms"),
    ],
)
def test_tcs_words_become_a_links_faults(words, faults, ignored):
    qdisc = read_qdisc(f"tc qdisc replace dev eth1 root {words}".split())
    assert (qdisc.dev, qdisc.faults, " ".join(qdisc.ignored)) == ("eth1", pytest.approx(faults), ignored)


def test_what_is_ignored_is_named(read):
    topology = read("""
mgmt: {network: x}
topology:
  defaults: {kind: linux, memory: 1g}
  nodes:
    a: {image: nginx, ports: ["80:80"], exce: []}
    b: {image: "alpine:3", labels: {x: y}, extras: {frr: {daemons: [bgpd]}}}
  links:
    - {endpoints: [a:e1, b:e1], netem: [{corruption: 1}]}
""")
    assert topology.warnings == [
        "mgmt, topology.nodes.a.ports: ignored, since a lab has no management network",
        "topology.defaults.memory, topology.links[0].netem[0].corruption: ignored",
        "topology.nodes.a.exce: ignored; did you mean exec?",
        "a: runs nothing of the image nginx; start this machine's programs by cmd or exec",
        "b: extras.frr is ignored, since only an FRR node has daemons",
    ]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (
            "topology: {nodes: {sw: {kind: arista_ceos}}}",
            "topology.nodes.sw: its kind is arista_ceos, and a lab",
        ),
        ("topology: {nodes: {sw: }}", "topology.nodes.sw: it has no kind"),
        ("topology: {nodes: {a: {kind: linux, network-mode: host}}}", "its network-mode is host"),
        ("topology: {nodes: {a: {kind: linux, binds: [gone:/x]}}}", "a.binds[0]: there is no /"),
        ("topology: {nodes: {a: {kind: linux, binds: [.:/a/..]}}}", "is not SOURCE:/TARGET"),
        ("topology: {nodes: {a: {kind: linux, exec: ip a}}}", "a.exec: must be a list"),
        ("topology: {nodes: {a: {kind: linux, exec: [a: b]}}}", "a.exec[0]: must be text"),
        ("topology: {nodes: {a: {kind: linux, startup-config: .}}}", "must be the name of an FRR node's"),
        (TWO + "  links: [endpoints: [a:e1, host:e1]]", "endpoints[1]: host is outside the lab"),
        (TWO + "  links: [endpoints: [a:e1, c:e1]]", "endpoints[1]: there is no node 'c'"),
        (TWO + "  links: [endpoints: [a:e1, b-e1]]", 'endpoints[1]: names no interface; write "NODE:'),
        (TWO + "  links: [endpoints: [a:e1]]", "must be two, and are 1"),
        (TWO + "  links: [type: macvlan]", "links[0]: its type is macvlan"),
        (TWO + "  links: [{endpoints: [a:e1, b:e1], netem: [delay: 5]}]", "delay: '5' is not a quantity"),
        (TWO + "  nodes: {}", "t.clab.yml:4: nodes is given twice"),
        (DOUBLING, "t.clab.yml:15: its aliases repeat too much"),
        ("name: {{ .name }}", "is a Go template"),
        ("name: t\n\ttopology:", "t.clab.yml:2: found character"),
        ("", "topology.nodes: a topology needs some"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(read, text, error):
    with pytest.raises(ConfigError) as raised:
        read(text)
    assert error in str(raised.value)


def test_the_daemons_file_is_obeyed_and_the_daemons_own_files_are_joined(read, tmp_path):
    (folder := tmp_path / "frr").mkdir()
    (folder / "daemons").write_text('bgpd=no\nospfd=yes\n#ripd=yes\nospfd_options=" -A 127.0.0.1 -M snmp"\n')
    for name, text in (("bgpd.conf", "router bgp 1"), ("ospfd.conf", "router ospf"), ("up.sh", "")):
        (folder / name).write_text(text)
    node, said = read("topology: {nodes: {r: {kind: linux, binds: [frr:/etc/frr/]}}}").nodes["r"], []

    files = read_frr_files(node, said.append)

    assert [name for name in files.daemons if name != "mgmtd"] == ["zebra", "staticd", "ospfd"]
    assert files.config.startswith("router bgp 1\n!\nrouter ospf\n")
    assert files.binds == {PurePath("/etc/frr/up.sh"): folder / "up.sh"}
    assert said == [
        "`-M snmp` in ospfd_options is ignored",
        "its configuration has lines for bgpd, which its daemons leave off",
    ]


@pytest.mark.parametrize("value", ["yes", "YES", "1", "true", "'yes' # on"])
def test_as_in_frr_a_daemon_is_on_unless_it_is_no_or_0(read, tmp_path, value):
    (tmp_path / "daemons").write_text(f"bgpd={value}\nospfd=0\nripd=\nvtysh_enable=yes\nFD=9\n")
    text = "topology: {nodes: {r: {kind: frr, binds: [.:/etc/frr], extras: {frr: {daemons: [x]}}}}}"
    said = []
    assert {*read_frr_files(read(text).nodes["r"], said.append).daemons} - {"mgmtd"} == {
        "zebra",
        "staticd",
        "bgpd",
    }
    assert said == ["extras.frr.daemons is ignored, since it has a daemons file"]


def test_a_scripts_lab_outlasts_its_with_block(tmp_path):
    with Lab.load(Path(__file__).parents[2] / "docs/examples/policy_lab.py") as lab:
        assert lab.links
    assert "closed" in repr(lab)
    (script := tmp_path / "none.py").write_text("from routelet.lab import Lab\nLab().close()")
    with pytest.raises(ConfigError, match="must leave one Lab open, and leaves 0"):
        Lab.load(script)

"""containerlab's files, run by `Lab.load` and by `routelet lab`."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from routelet import ConfigError
from routelet._cli.lab.home import Home
from routelet._testbed import wait_until
from routelet._testbed.process import run
from routelet.lab import Lab
from routelet.packet import icmp
from support.processes import running

pytestmark = pytest.mark.frr

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "docs/examples/containerlab"
LAB = (sys.executable, "-m", "routelet", "lab")


def traces(namespace):
    """The namespaces and processes of the lab that this namespace belongs to."""
    paths = [*Path("/run/netns").glob(f"{namespace.partition('-')[0]}-*")]
    return paths, [pid for path in paths for pid in run("ip", "netns", "pids", path.name).stdout.split()]


def assert_gone(paths, pids):
    assert paths
    wait_until(lambda: not any(map(running, pids)), "its programs to end")
    assert not [path for path in paths if path.exists()]
    assert not Path("/run/routelet-testbed", paths[0].name.partition("-")[0]).exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "path"),
    [("ospf/triangle.clab.yml", ["pc1", "r1", "r2", "pc2"]), ("bgp/fabric.clab.yml", ["server1", "leaf1"])],
)
def test_a_routed_example_comes_up_passes_ping_all_and_goes_down_clean(file, path):
    with Lab.load(EXAMPLES / file) as lab:
        lab.converge(timeout=120)
        result = wait_until(lambda: lab.ping_all(), "every host to answer")
        (source, _), (ping, *_) = next(iter(result.pings.items()))
        journey = lab.trace(lab.nodes[source], icmp(dst=ping.dst))
        assert (journey.path[: len(path)], journey.verdict, lab.warnings) == (path, "received", ())
        left = traces(lab.nodes[source].netns)
    assert_gone(*left)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.setenv("ROUTELET_LABS", str(tmp_path / "labs"))

    def cli(*words, status=0, **options):
        done = subprocess.run([*LAB, *map(str, words)], capture_output=True, text=True, **options)
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done.stdout + done.stderr

    yield cli
    if [*tmp_path.glob("labs/*")]:
        cli("down")


def left_by(cli):
    sockets = [node["socket"] for node in json.loads(cli("status", "--json"))[0]["nodes"] if node["socket"]]
    return traces(Path(sockets[0]).parts[3])


@pytest.mark.slow
def test_the_nat_example_stays_up_for_commands_and_goes_down_clean(cli, tmp_path):
    assert cli("up", EXAMPLES / "nat/home.clab.yml").startswith("home is up")
    wait_until(lambda: cli("ping", status=None) == "2 of 2 pairs reached\n", "the PCs", timeout=120)
    wait_until(lambda: cli("ping", "pc1", "isp", status=None) == "1 of 1 pairs reached\n", "the ISP")
    assert "isp > pc1 (192.168.1.11): not sent" in cli("ping", "isp", "pc1", status=1)
    said = cli("exec", "pc1", "--", "ping", "-c1", "-W30", "198.51.100.1")
    assert float(said.partition("time=")[2].split()[0]) >= 20
    assert "198.51.100.1/32" in cli("exec", "isp", "--", "vtysh", "-c", "show ip route")
    assert "203.0.113.0/30" in cli("exec", "isp", "routelet", "route")
    assert cli("exec", "pc2", input="uname -n; exit 7", status=7) == "pc2\n"

    def is_translated_by_the_router():
        cli("exec", "pc1", "ping", "-c1", "-W30", "198.51.100.1")
        return "198.51.100.1" in cli("exec", "gateway", "routelet", "conntrack", "list")

    wait_until(is_translated_by_the_router, "a connection, which lasts 30 s", timeout=120)
    cli("link", "isp:eth1", "netem", "loss", "100%")
    cli("exec", "pc1", "ping", "-c1", "-W0.2", "198.51.100.1", status=1)
    assert "nothing for `corrupt 1%`" in cli("link", "isp:eth1", "netem", "corrupt", "1%", status=2)
    cli("link", "isp:eth1", "netem")
    wait_until(lambda: "1 of 1" in cli("ping", "pc1", "isp", status=None), "the ISP again", timeout=120)
    cli("link", "pc2:eth1", "down")
    cli("stop", "gateway")
    status = cli("status")
    assert "no carrier: gateway.eth2 - isp.eth1" in status
    assert "no carrier: pc2.eth1 - lan.port2" in status
    assert "gateway is stopped" in cli("exec", "gateway", status=1)
    assert "192.168.1.11/24" in cli("draw")
    left = left_by(cli)

    cli("down")

    assert_gone(*left)
    assert [*tmp_path.glob("labs/*")] == []


@pytest.mark.slow
def test_down_clears_a_scripts_lab_that_has_crashed(cli, tmp_path):
    (tmp_path / "mine.py").write_text("""
from routelet.lab import Lab
with Lab(clock="real") as lab:
    r = lab.router("r", frr="router bgp 1\\n neighbor 10.0.0.2 remote-as 2")
    lab.link(r.at("lan", "10.0.0.1/24"), lab.host("a", namespace=True).at("eth0"))
    lab.nodes["r"].vtysh("show version")
""")
    cli("up", "mine.py", cwd=tmp_path)
    with subprocess.Popen([*LAB, "ping"]) as ping:  # which waits for a session that never comes up
        try:
            assert "a lab named mine is up" in cli("up", "mine.py", cwd=tmp_path, status=1)
            assert "lan" in cli("exec", "r", "vtysh", "-c", "show interface brief", timeout=60)
        finally:
            ping.kill()
    left = left_by(cli)
    pid = int((tmp_path / "labs/mine.lab/routelet.pid").read_text())
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: "mine has crashed" in cli("status"), "the crash to show")

    cli("down")

    assert_gone(*left)
    assert [*tmp_path.glob("labs/*")] == []


def test_a_folder_that_is_no_labs_is_left_alone(cli, tmp_path):
    (mine := tmp_path / "labs/ospf.lab").mkdir(parents=True)
    (mine / "notes").touch()
    cli("down")
    assert f"{mine} is not a lab's" in cli("up", "ospf.clab.yml", status=1)
    assert [*mine.iterdir()] == [mine / "notes"]


@pytest.mark.usefixtures("cli")
def test_a_second_look_at_a_crashed_lab_does_not_pass_for_its_server(monkeypatch):
    """If it did, `down` would signal whatever process has the server's id by now."""
    home, close, seen = Home("crashed"), os.close, []
    close(home.claim())

    def look_and_close(descriptor):
        patch.undo()
        seen.append(home.is_alive())
        close(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "close", look_and_close)
        assert (home.is_alive(), seen) == (False, [False])
    home.remove()


def test_a_file_that_fails_half_way_leaves_nothing(cli, tmp_path):
    (file := tmp_path / "t.clab.yml").write_text(
        "topology:\n defaults: {kind: linux}\n nodes: {a: , b: }\n links: [endpoints: [a:e1, a:e1]]"
    )
    assert "t.clab.yml: topology.links[0]: name: a.e1 exists" in cli("up", file, status=1)
    assert [*tmp_path.glob("labs/*")] == []
    (tmp_path / "r.conf").write_text("routr ospf\n")
    file.write_text("topology: {nodes: {r: {kind: frr, startup-config: r.conf}}}")
    with pytest.raises(ConfigError, match=r"r\.conf:1: `routr ospf`"):
        Lab.load(file)


def load(tmp_path, text):
    (tmp_path / "t.clab.yml").write_text(text)
    with pytest.warns(UserWarning, match="t.clab.yml"):
        return Lab.load(tmp_path / "t.clab.yml")


def test_commands_and_binds_change_only_their_node(tmp_path):
    (tmp_path / "folder").mkdir()
    for name in ("file", "folder/inner", "unbound"):
        (tmp_path / name).write_text("before\n")
    (tmp_path / "link").symlink_to(tmp_path / "folder")
    hostname = socket.gethostname()
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander,
        load(
            tmp_path,
            f"""
topology:
  nodes:
    a:
      kind: linux
      cmd: sh -c "echo $$WORD >> /boots; exec sleep 170"
      env: {{WORD: booted}}
      sysctls: {{net.ipv4.ip_default_ttl: 9, net.ipv4.conf.e1.rp_filter: 2, vm.no_such_key: 1}}
      binds: [file:/new/file, folder:/data, "file:{tmp_path}/link/added", /dev/null:/sink]
      exec:
        - sh -c "echo after | tee -a /new/file /data/inner {tmp_path}/unbound"
        - sh -c "kill -0 {bystander.pid} 2>/dev/null"
        - test -w /proc/sys/kernel/panic -o -w /sys/kernel -o -e /run/netns
    b: {{kind: linux}}
  links: [endpoints: [a:e1, b:e1]]
""",
        ) as lab,
    ):
        a = lab.nodes["a"]
        assert [line.partition(", since")[0].rpartition("` ")[2] for line in lab.warnings] == [
            "a: /dev/null is not bound",
            "a: the sysctl vm.no_such_key is not set",
            "ended with status 1",
            "ended with status 1",
        ]
        assert a.run("cat /new/file /data/inner").stdout == "before\nafter\n" * 2
        assert a.run("sysctl -n net.ipv4.ip_default_ttl net.ipv4.conf.e1.rp_filter").stdout == "9\n2\n"
        assert a.run("uname -n").stdout == "a\n"
        assert {each.log_path.stat().st_mode & 0o777 for each in a._open().processes} == {0o600}
        assert lab.nodes["b"].run("test -e /new/file", check=False).returncode == 1
        wait_until(lambda: a.run("cat /boots", check=False).stdout == "booted\n", "its cmd")
        lab.restart(a)
        wait_until(lambda: a.run("cat /boots").stdout == "booted\n" * 2, "its cmd again")
    assert {(tmp_path / name).read_text() for name in ("file", "folder/inner", "unbound")} == {"before\n"}
    assert [path.name for path in (tmp_path / "folder").iterdir()] == ["inner"]
    assert socket.gethostname() == hostname


def test_a_routers_commands_make_its_interfaces_routes_and_nat(tmp_path):
    text = """
topology:
  nodes:
    r:
      kind: frr
      extras: {frr: {daemons: [staticd]}}
      exec:
        - /usr/lib/frr/frrinit.sh start
        - ip route del default
        - ip link add name lo1 type dummy
        - ip addr add 10.255.0.1/32 dev lo1
        - ip link add link e2 name e2.7 type vlan id 7
        - ip link add red type vrf table 10
        - ip link set e2.7 master red
        - ip addr add 10.7.0.1/24 dev e2.7
        - ip addr add 10.0.1.1/24 dev e1
        - vtysh -c configure -c "interface e2" -c "ip address 10.0.2.1/24"
        - iptables -t nat -A POSTROUTING -o e2 -j MASQUERADE
    a: {kind: linux, exec: [ip route add default via 10.0.1.1]}
    b: {kind: linux}
  links:
    - {endpoints: [a:e1, r:e1], ipv4: [10.0.1.2/24]}
    - {endpoints: [b:e1, r:e2], ipv4: [10.0.2.2/24], netem: [delay: 30ms]}
"""
    with load(tmp_path, text) as lab:
        r, a = lab.nodes["r"], lab.nodes["a"]
        assert lab.warnings == ("r: `/usr/lib/frr/frrinit.sh start` is not run, since the lab starts FRR",)
        assert wait_until(lambda: a.ping("10.0.2.2", size=9000, timeout=2), "the NAT").rtts[0] >= 0.03
        assert r.connections.count(dst="10.0.2.2")
        assert lab.ping_all("b", "a").failed
        assert wait_until(lambda: a.ping("10.255.0.1", timeout=2), "the dummy's address")
        assert r.routes.lookup("10.7.0.9", vrf="red").dev == "e2.7"

        def a_has_carrier():
            return "LOWER_UP" in a.run("ip link show e1").stdout

        a.run("ip link set e1 down")
        wait_until(lambda: not r.interfaces.find("e1").carrier, "the router to lose the host's carrier")
        a.run("ip link set e1 up")
        wait_until(lambda: r.interfaces.find("e1").carrier and a_has_carrier(), "the carrier")
        r.vtysh("configure", "interface e1", "shutdown")
        wait_until(lambda: not a_has_carrier(), "the host to lose the router's carrier")


def test_routelet_in_a_node_has_its_configuration_and_none_of_the_machines_devices(tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/routelet.toml").write_text('version = 1\n[interfaces.lan]\nport = "af_packet:e1"\n')
    (tmp_path / "r.conf").write_text("ip\xa0route 198.18.0.0/24 blackhole\r\n", "utf-16")
    text = """
topology:
  nodes:
    r:
      kind: frr
      binds: [etc:/etc/routelet, r.conf:/etc/frr/frr.conf]
      extras: {frr: {daemons: [staticd]}}
      exec:
        - routelet link add wan port af_packet:no-such-device
        - routelet vrf add red table 10 netns no-such-netns
    s: {kind: bridge}
  links:
    - endpoints: [{node: r, interface: e1, mac: 02:00:00:00:00:01}, s:e1]
"""
    with load(tmp_path, text) as lab:
        r = lab.nodes["r"]
        mac, port = lab.warnings
        assert mac == "r: the mac of e1 is ignored, since routelet.toml has that port"
        assert port.endswith(
            "port: af_packet:no-such-device would be the machine's; a node's ports are its links"
        )
        assert r.interfaces.find("lan").carrier
        assert r.vrfs.find("red").netns != "no-such-netns"
        wait_until(lambda: r.routes.find("198.18.0.0/24"), "frr.conf's route")


@pytest.mark.slow
def test_the_containers_own_topology_runs_with_its_routelet_toml():
    with Lab.load(ROOT / "appliance/containerlab/bgp.clab.yml") as lab:
        assert wait_until(lambda: lab.ping_all(timeout=1), "BGP", timeout=120)
        assert lab.nodes["r1"].addresses.count(owner="config")

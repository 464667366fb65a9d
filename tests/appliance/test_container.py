"""The container image's own root filesystem and entry point, and the topology that comes with it."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from recipe.tools import APPLIANCE, PROJECT
from routelet._testbed.process import run
from support.containerlab import GATEWAY, Deployment, unpack

pytestmark = [pytest.mark.root, pytest.mark.timeout(600)]

ARCHIVE = PROJECT / "dist/routelet-container.tar"
ROUTER_FILE = "/etc/routelet/routelet.toml"
R1 = (APPLIANCE / "containerlab/r1/routelet.toml").read_text()


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    assert ARCHIVE.exists(), "run `./dev container` first"
    directory = tmp_path_factory.mktemp("container")
    yield unpack(ARCHIVE, directory)
    shutil.rmtree(directory)


@pytest.fixture
def lab(testbed, bundle, tmp_path):
    deployment = Deployment(testbed, bundle, tmp_path / "nodes")
    yield deployment
    for name, node in deployment.nodes.items():
        print(f"--- {name}\n{node.process.log()[-8000:]}")


@pytest.fixture
def bgp(lab, tmp_path):
    """r1, r2, h1 and h2, from a copy of the topology's folder, once the hosts reach each other."""
    nodes = [*lab.deploy(Path(shutil.copytree(APPLIANCE / "containerlab", tmp_path / "lab"), "bgp.clab.yml"))]
    await_crossing(nodes[2])
    return nodes


def await_crossing(h1):
    h1.await_success("ping -c1 -W1 10.0.2.2 && ping -c1 -W1 2001:db8:2::2")


def test_the_archive_has_its_tags_and_one_whole_layer():
    with tarfile.open(ARCHIVE) as archive:
        [manifest] = json.load(archive.extractfile("manifest.json"))
        [layer] = manifest["Layers"]
        assert archive.getmember(layer).size % tarfile.BLOCKSIZE == 0
    about = json.loads(run("skopeo", "inspect", f"docker-archive:{ARCHIVE}").stdout)
    version = about["Labels"]["org.opencontainers.image.version"]
    tags = {tag.rpartition("/")[2] for tag in manifest["RepoTags"]}
    assert tags == {"routelet:latest", f"routelet:{version}"}
    assert (about["Os"], about["Architecture"]) == ("linux", "amd64")


def test_the_topology_forwards_jumbo_frames_by_bgp_and_keeps_management_apart(bgp):
    r1, r2, h1, _ = bgp
    h1.exec("ping -c1 -W10 -Mdo -s9472 10.0.2.2; ping -c1 -W10 -Mdo -s9452 2001:db8:2::2")
    for router, far in ((r1, "10.0.2.0/24"), (r2, "10.0.1.0/24")):
        assert far in router.exec("routelet route show proto bgp").stdout
        forwarded = "import routelet; print(routelet.Router.connect().stats().forwarded)"
        assert int(router.exec(f"python3 -c '{forwarded}'").stdout) >= 8
        assert router.namespace.forwarded() == 0
        router.await_success("routelet audit")

        seen = router.exec("vtysh -c 'show ip route' -c 'show interface brief'; routelet route show").stdout
        assert [word for word in ("eth0", "172.20.20.", "0.0.0.0/0", "default via") if word in seen] == []
        router.exec("routelet route add blackhole 172.20.20.0/25")
        router.exec(f"ping -c1 -W10 {GATEWAY}")


def test_it_can_load_a_ruleset(bgp):
    r1, *_ = bgp
    r1.exec("echo 'table inet empty {}' >/tmp/ruleset; routelet firewall load /tmp/ruleset")
    assert "table inet empty" in r1.exec("ip netns exec router nft list tables").stdout


def test_forwarding_returns_after_each_daemon_is_killed(bgp):
    r1, _, h1, _ = bgp
    for name in ("routelet", "bgpd", "zebra", "watchfrr"):
        old = r1.exec(f"pgrep -ox {name}").stdout.strip()
        r1.exec(f"kill -9 {old}")
        r1.await_success(f"[[ ! -e /proc/{old} ]] && pgrep -x {name}")
        r1.await_success("routelet --json status | grep -q '\"connected\": *true' && routelet audit")
        await_crossing(h1)
    assert r1.process.poll() is None


def test_a_stop_tells_the_peer_and_a_restart_has_what_was_saved(bgp, tmp_path):
    r1, r2, h1, _ = bgp
    r1.exec("routelet route add blackhole 203.0.113.0/24; routelet config save")
    r1.exec("vtysh -c configure -c 'ip route 198.51.100.0/24 blackhole' -c 'do write'")
    assert "203.0.113.0/24" in (tmp_path / "lab/r1/routelet.toml").read_text()
    assert "198.51.100.0/24" in (tmp_path / "lab/r1/frr.conf").read_text()

    assert r1.stop() == 0
    assert "stopping on SIGTERM" in r1.process.log()
    r2.await_log("10.0.0.1(r1) in vrf default Down Peer closed the session")

    r1.boot()
    await_crossing(h1)
    routes = r1.exec("routelet route show").stdout
    assert "203.0.113.0/24" in routes
    assert "198.51.100.0/24" in routes


def test_nothing_starts_until_every_link_is_there(lab):
    r = lab.node("r", links=2)
    lab.node("h", command=["sleep", "infinity"])
    lab.link("r:eth1", "h:eth1")
    r.await_log("waiting for 2 data links")
    assert r.exec("pgrep 'routelet|watchfrr'", check=False).stdout == ""
    lab.link("r:e1-2", "h:eth2")
    r.await_success("routelet link show eth1 && routelet link show e1-2")


def test_a_container_that_is_still_waiting_stops_cleanly(lab):
    r = lab.node("r", links=1)
    r.await_log("waiting")
    assert r.stop() == 0


def test_a_file_that_cannot_start_is_explained_and_may_be_mended_in_place(lab, tmp_path):
    file = tmp_path / "routelet.toml"
    file.write_text(R1.replace("addresses", "adresses"))
    r = lab.node("r", links=2, binds={ROUTER_FILE: file})
    lab.node("h", command=["sleep", "infinity"])
    lab.link("r:eth1", "h:eth1")
    lab.link("r:eth2", "h:eth2")
    r.await_log("did you mean addresses?")
    file.write_text(R1.replace('netns = "router"', "").replace("interfaces.eth", "interfaces.net"))
    r.await_log('set kernel.netns = "router"')
    file.write_text(R1.replace("af_packet:eth2", "af_packet:eth0"))
    r.await_log("eth0 is for management")
    file.write_bytes(R1.replace("\n", "\r\n").encode("utf-8-sig"))
    r.await_success("routelet addr show eth2 | grep 10.0.1.1")

"""`routelet restart`, and what the next daemon takes over."""

import os

import pytest

from routelet import ConfigError, InvalidError, MachineError, Router
from routelet._daemon import restart, systemd
from support.twins import Net, becomes, link


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "router.toml").write_text(
        'version = 1\n[interfaces.d]\naddresses = ["192.0.2.1/32"]\n'
    )
    return path


def test_the_same_process_starts_from_the_file_and_leaks_no_descriptor(file):
    with Router.start(file) as router:
        pid = router.status().pid
        descriptors = len(os.listdir(f"/proc/{pid}/fd"))  # noqa: PTH208
        router.routes.add("198.18.0.0/15", type="blackhole")
        file.write_text(file.read_text() + "[dataplane]\nworkers = 2\n")
        router.restart()
        assert (router.status().pid, router.status().workers) == (pid, 2)
        assert not router.routes.count(owner="api")

        file.write_text(file.read_text().replace("workers = 2", ""))
        router.restart()
        becomes(lambda: len(os.listdir(f"/proc/{pid}/fd")) <= descriptors, True)  # noqa: PTH208


@pytest.mark.parametrize(
    ("more", "error", "words"),
    [
        ("mtu = 1", ConfigError, "mtu"),
        ('[interfaces.x]\nport = "af_packet:absent0"', MachineError, "absent0"),
    ],
)
def test_a_file_that_could_not_start_is_refused_and_the_router_runs_on(file, more, error, words):
    with Router.start(file) as router:
        router.routes.add("198.18.0.0/15", type="blackhole")
        file.write_text(file.read_text() + more)
        with pytest.raises(error, match=words):
            router.restart()
        assert router.routes.count(owner="api") == 1


def test_a_trial_is_reverted(file):
    with Router.start(file) as router:
        file.write_text(file.read_text() + "[interfaces.tried]\n")
        router.config.apply(confirm_within=600)
        router.restart()
        assert not router.interfaces.count(name="tried")


def test_a_labs_router_cannot_restart(lab):
    with pytest.raises(InvalidError, match="only a daemon"):
        lab.router("r").restart()


@pytest.mark.root
def test_twins_neighbours_and_frrs_routes_stay_and_the_kernel_is_read_again(testbed):
    net = Net(testbed)
    net.start("[fpm]")
    assert net.a.ping("192.0.2.2", "-W30")
    net.b.ip("link set eth0 arp off")  # so it could not be learned again
    net.box.ip(
        "nexthop add id 5 via 192.0.2.2 dev wan protocol zebra",
        "route add 198.18.0.0/24 nhid 5 protocol bgp metric 20",
        "route add 2001:2::/48 via 2001:db8:1::2 protocol ospf metric 20",
        "route add 198.18.1.0/24 via 192.0.2.2",
    )

    def twins():
        changes = "/sys/class/net/{}/carrier_changes".format
        return [(link(net.box, n)["ifindex"], net.box.run("cat", changes(n)).stdout) for n in ("lan", "wan")]

    before = twins()
    net.daemon.cli("restart")
    with Router.connect(net.daemon.socket) as router:
        assert twins() == before
        assert router.neighbours.find("192.0.2.2", dev="wan").lladdr == link(net.b, "eth0")["address"]
        found = [router.routes.lookup(each) for each in ("198.18.0.1", "2001:2::1", "198.18.1.1")]
        assert [(each.owner, each.dev) for each in found] == [
            ("fpm", "wan"),
            ("fpm", "wan"),
            ("kernel", "wan"),
        ]
    assert net.daemon.stop() == 0
    assert not link(net.box, "lan")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\xff{", "malformed"),
        (b'{"format": 1, "neighbours": 7}', "neighbours"),
        (b'{"format": 2, "neighbours": 7}', "its format is 2"),
        (b'{"format": 1, "time": -100}', "s old"),
    ],
)
def test_unsound_state_is_set_aside_with_a_line_in_the_log(content, words, caplog):
    store = systemd.DescriptorStore()
    store.write("state", content)
    store._inherited = store._held.copy()
    assert restart.inherit(store) is None
    assert not store.is_trusted
    assert "starting cold" in caplog.text
    assert words in caplog.text

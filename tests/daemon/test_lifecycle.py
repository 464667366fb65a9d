"""Starting and stopping: one clear line for each failure, and nothing left behind."""

import os
import signal
import socket
from pathlib import Path

import pytest

from routelet import ConfigError, MachineError, Router

UNPRIVILEGED = ("setpriv", "--bounding-set=-all", "--inh-caps=-all")
TWINS = """
[kernel]
twins = true
[fpm]
[interfaces.lan]
port = "af_packet:eth0"
addresses = ["10.0.0.1/24", "2001:db8::1/64"]
[[routes]]
dst = "198.18.0.0/15"
via = "10.0.0.2"
table = 200
[[rules]]
priority = 100
src = "10.0.0.0/24"
table = 200
"""


@pytest.fixture
def box(testbed):
    box = testbed.namespace("r")
    testbed.link(box.at("eth0"), testbed.namespace("a").at("eth0"))
    return box


def inside(namespace):
    return ("ip", "netns", "exec", namespace.name)


def kernel_state(namespace):
    """Flags such as `tentative` and `linkdown` settle by themselves, so only identities are compared."""
    routes = namespace.ip_json("route show table all")
    return {
        "links": [(link["ifname"], link["flags"], link["mtu"]) for link in namespace.ip_json("link")],
        "addresses": [[each["local"] for each in link["addr_info"]] for link in namespace.ip_json("address")],
        "routes": sorted((str(route.get("table")), route["dst"]) for route in routes),
        "rules": namespace.ip("-4 rule", "-6 rule"),
        "filters": namespace.run("tc", "qdisc", "show").stdout,
        "sockets": namespace.run("ss", "-H", "--all", "--tcp", "--packet").stdout,
    }


def pretend_nic(directory, huge_pages):
    """A command prefix under which sysfs shows one NIC, bound to vfio-pci, and none of this machine's."""
    sysfs = directory / "sys"
    driver, device = sysfs / "bus/pci/drivers/vfio-pci", sysfs / "bus/pci/devices/0000:fe:1f.7"
    pages = sysfs / "kernel/mm/hugepages/hugepages-2048kB"
    for path in (driver, device, pages):
        path.mkdir(parents=True)
    (device / "driver").symlink_to("../../drivers/vfio-pci")
    (device / "class").write_text("0x020000\n")
    for name in ("nr_hugepages", "free_hugepages"):
        (pages / name).write_text(f"{huge_pages}\n")
    mounts = " && ".join(f"mount --bind {sysfs}/{part} /sys/{part}" for part in ("bus/pci", "kernel/mm"))
    return ("unshare", "--mount", "--net", "sh", "-c", f'{mounts} && exec "$@"', "sh")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("[interfaces.lan", ["0.toml", "2"]),
        ("[interfaces.lan]\nadresses = []", ["0.toml:3", "did you mean addresses?"]),
        ('[[routes]]\ndst = "0.0.0.0/0"\nvia = "192.0.2.9"', ["0.toml:4", "192.0.2.9"]),
        ('[interfaces.lan]\nport = "pci:ffff:fe:1f.7"', ["ffff:fe:1f.7"]),
        ('[interfaces.lan]\nport = "af_packet:no-such-nic"', ["no-such-nic"]),
        ('[interfaces.lan]\nport = "vdev:net_nonesuch0"', ["net_nonesuch0"]),
        ("[dataplane]\ncpus = [1023]", ["1023"]),
        ('[api]\ngroup = "no-such-group"', ["api.group", "no-such-group"]),
    ],
    ids=["syntax", "key", "gateway", "pci", "af_packet", "vdev", "cpu", "group"],
)
def test_a_bad_configuration_or_a_missing_nic_gives_one_line(daemons, config, words):
    line = daemons.refusal(config)
    assert all(word in line for word in words), line
    assert "huge" not in line
    assert not (daemons.directory / "run").exists()


def test_a_taken_fpm_port_gives_one_line(daemons):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = daemons.refusal(f'[fpm]\nlisten = "127.0.0.1:{taken.getsockname()[1]}"')
    assert "fpm.listen" in line
    assert "already in use" in line


@pytest.mark.root
def test_a_nic_without_huge_pages_gives_one_line(daemons):
    line = daemons.refusal('[interfaces.lan]\nport = "pci:0000:fe:1f.7"', pretend_nic(daemons.directory, 0))
    assert "huge pages" in line


@pytest.mark.root
@pytest.mark.parametrize(
    "config",
    [
        '[interfaces.lan]\nport = "af_packet:eth0"',
        '[interfaces.lan]\nport = "tap:t0"',
        "[kernel]\ntwins = true",
    ],
    ids=["af_packet", "tap", "twins"],
)
def test_missing_privilege_gives_one_line(daemons, box, config):
    line = daemons.refusal(config, (*inside(box), *UNPRIVILEGED))
    assert "CAP_NET_" in line
    assert "root" in line


@pytest.mark.root
def test_a_socket_directory_that_is_not_ours_gives_one_line(daemons):
    (daemons.directory / "run").mkdir(mode=0o555)
    assert "Permission denied; run as root, or name another" in daemons.refusal("", UNPRIVILEGED)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT], ids=lambda ending: ending.name)
def test_a_signal_removes_the_socket_and_the_directories_made_for_it(daemons, ending):
    process = daemons.start()
    with daemons.connect() as router:
        router.status()
        process.send_signal(ending)
        assert process.wait(60) == 0
    assert not (daemons.directory / "run").exists()
    assert process.log().splitlines()[1:] == [f"routelet: stopping on {ending.name}"]


def test_a_directory_that_was_there_before_stays(daemons):
    daemons.socket.parent.mkdir(parents=True)
    assert daemons.start().stop() == 0
    assert [*daemons.socket.parent.iterdir()] == []


@pytest.mark.root
def test_sigterm_leaves_the_kernel_as_it_was(testbed, box):
    before = kernel_state(box)
    daemon = testbed.routelet(box, f"version = 1\n{TWINS}")
    assert daemon.router.status().twins == ("lan",)
    assert all(state != before[kind] for kind, state in kernel_state(box).items() if kind != "filters")

    assert daemon.stop() == 0
    assert kernel_state(box) == before
    assert not daemon.socket.exists()
    assert box.run("ip", "netns", "pids", box.name).stdout.split()[1:] == []


@pytest.mark.root
def test_a_start_that_fails_at_its_last_step_leaves_the_kernel_as_it_was(daemons, box):
    with box.socket() as taken:
        taken.bind(("127.0.0.1", 2620))
        taken.listen()
        before = kernel_state(box)
        assert "fpm.listen" in daemons.refusal(TWINS, inside(box))
        assert kernel_state(box) == before
    assert not (daemons.directory / "run").exists()


def test_a_child_router_is_ready_on_return_and_gone_on_close(tmp_path):
    config = tmp_path / "routelet.toml"
    config.write_text('version = 1\n[interfaces.lo]\naddresses = ["198.51.100.1/32"]')
    with Router.start(config) as router:
        pid = router.status().pid
        assert pid != os.getpid()
        assert router.addresses.find("198.51.100.1/32").owner == "config"
    assert not Path(f"/proc/{pid}").exists()


@pytest.mark.parametrize(
    ("line", "error", "key"),
    [
        ("colour = 3", ConfigError, "colour"),
        ('routes = [{dst = "default", via = "192.0.2.9"}]', ConfigError, r"routes\[0\].via"),
        ('interfaces.lan.port = "af_packet:no-such-link"', MachineError, "interfaces.lan.port"),
    ],
)
def test_a_child_that_cannot_start_raises_its_own_error(tmp_path, line, error, key):
    config = tmp_path / "routelet.toml"
    config.write_text(f"version = 1\n{line}")
    with pytest.raises(error, match=f"^{config}:2: {key}: "):
        Router.start(config)

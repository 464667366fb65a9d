"""What the appliance makes of a machine, which here is a made-up /sys."""

from pathlib import Path

import pytest

from routelet.config import loads
from routelet_guest import drivers, nics, router_file, scripts
from routelet_guest.sizing import size

VIRTIO, E1000, IXGBE_VF, MELLANOX, REALTEK = "1af4:1000", "8086:100e", "8086:10ed", "15b3:1017", "10ec:8168"


@pytest.fixture(scope="module")
def dpdk():
    """What the drivers that are installed here say of themselves."""
    names = ("virtio", "e1000", "ixgbe", "mlx5")
    return drivers.devices([next(Path("/usr/lib").glob(f"*/librte_net_{name}.so.*")) for name in names])


class Machine:
    def __init__(self, root, dpdk):
        self.root, self._dpdk, self._links = root, dpdk, 0

    def write(self, directory, **files):
        (self.root / directory).mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            (self.root / directory / name).write_text(f"{value}\n")

    def link(self, parent):
        """Names are given in the order of the calls, as the kernel gives them in the order of probing."""
        name, self._links = f"eth{self._links}", self._links + 1
        self.write(f"{parent}/net/{name}", address=f"02:00:00:00:00:0{name[3:]}", type=1, device="")
        self.write("sys/class/net")
        (self.root / "sys/class/net" / name).symlink_to(self.root / parent / "net" / name)

    def card(self, slot, model, *, links=1, group=None, node=-1, kind="0x020000"):
        path = f"{nics.PCI}/0000:00:{slot}"
        vendor, device = (f"0x{part}" for part in model.split(":"))
        self.write(path, vendor=vendor, device=device, numa_node=node, **{"class": kind})
        for _ in range(links):
            self.link(f"{path}/virtio0" if model == VIRTIO else path)
        if group is not None:
            self.write(members := f"sys/kernel/iommu_groups/{group}/devices")
            (self.root / members / f"0000:00:{slot}").symlink_to(self.root / path)
            (self.root / path / "iommu_group").symlink_to((self.root / members).parent)

    def processor(self, *, gibibytes, cores, threads=1, nodes=1):
        self.write("proc", meminfo=f"MemTotal:       {gibibytes * 1000 * 1024} kB")
        for cpu in range(cores * threads):
            siblings = ",".join(map(str, range(cpu % cores, cores * threads, cores)))
            node = f"node{cpu % cores * nodes // cores}"
            self.write(f"sys/devices/system/cpu/cpu{cpu}/topology", thread_siblings_list=siblings)
            self.write(f"sys/devices/system/cpu/cpu{cpu}/{node}")
            self.write(f"sys/devices/system/node/{node}")

    def nics(self):
        return nics.survey(self.root, self._dpdk)

    def ports(self, used=()):
        """With the first NIC kept for management."""
        return [(port.port, port.module) for port in nics.plan(self.nics()[1:], used)]


@pytest.fixture
def machine(tmp_path, dpdk):
    return Machine(tmp_path, dpdk)


def test_management_is_the_first_nic_on_pci_whatever_the_kernel_found_first(machine):
    machine.link("sys/devices/usb1")
    machine.card("05.0", E1000)
    machine.card("03.0", VIRTIO)
    machine.card("02.0", "1234:1111", links=0, kind="0x030000")

    assert nics.first_spare(machine.nics(), ()).device == "eth2"
    assert machine.ports() == [("pci:0000:00:05.0", nics.UIO), ("af_packet:enx020000000000", None)]


def test_management_never_falls_to_one_of_the_routers_ports(machine):
    machine.card("03.0", VIRTIO)
    machine.card("04.0", VIRTIO)
    used = router_file.ports('interfaces.wan.port = "pci:00:03.0,speed=1000"')

    assert nics.first_spare(machine.nics(), used).address == "0000:00:04.0"
    assert nics.first_spare(machine.nics()[:1], used) is None


@pytest.mark.parametrize("name", ["0000:00:1C.0", "00:1c.0", "02:00:00:00:00:01"])
def test_a_nic_is_named_by_its_pci_or_mac_address(machine, name):
    machine.card("03.0", VIRTIO)
    machine.card("1c.0", E1000)

    assert nics.named(machine.nics(), name).device == "eth1"


def test_vfio_takes_only_a_group_that_is_all_the_routers(machine):
    machine.card("03.0", E1000, group=1)
    machine.card("03.1", E1000, group=1)
    machine.card("04.0", "8086:244e", links=0, kind="0x060400", group=2)
    machine.card("05.0", E1000, group=2)
    machine.card("05.1", E1000, group=2, links=0)

    assert [module for _, module in machine.ports()] == [nics.UIO, nics.VFIO, nics.VFIO]


def test_what_dpdk_cannot_take_stays_with_the_kernel(machine):
    machine.card("03.0", VIRTIO)
    machine.card("04.0", MELLANOX, group=1)
    machine.card("05.0", REALTEK, group=2)
    machine.card("06.0", IXGBE_VF)  # whose driver needs an IOMMU
    machine.card("07.0", REALTEK, links=0)
    machine.card("08.0", E1000)

    assert machine.ports(used={"af_packet:enx020000000004"}) == [
        ("pci:0000:00:04.0", None),
        *((f"af_packet:enx02000000000{number}", None) for number in (2, 3, 4)),
    ]


@pytest.mark.parametrize(
    ("processor", "cpus", "hugepages"),
    [
        ({"gibibytes": 2, "cores": 1}, [], 440),
        ({"gibibytes": 2, "cores": 1, "threads": 2}, [], 440),
        ({"gibibytes": 2, "cores": 2}, [1], 440),
        ({"gibibytes": 8, "cores": 4, "threads": 2}, [1, 2, 3], 856),
        ({"gibibytes": 1, "cores": 16}, [14, 15], 250),
        ({"gibibytes": 64, "cores": 32, "nodes": 2}, [*range(8, 16)], 3792),
    ],
)
def test_workers_and_huge_pages_follow_the_machine(machine, processor, cpus, hugepages):
    machine.processor(**processor)
    machine.card("03.0", E1000, node=0)

    assert size(machine.root, machine.nics()) == (cpus, hugepages)


PORTS = ["pci:0000:00:04.0", "pci:0000:00:05.0", "pci:0000:00:06.0"]


def test_the_first_configuration_has_every_port_and_keeps_management_apart():
    config = loads(text := router_file.completed("", PORTS, [1]))

    assert {each.name: each.port for each in config.interfaces} == {f"eth{n + 1}": PORTS[n] for n in range(3)}
    assert (config.dataplane.cpus, config.kernel.netns, bool(config.fpm)) == ((1,), "router", True)
    assert router_file.threat_to_management(text) is None


def test_a_provisioned_file_gains_only_what_it_leaves_unsaid():
    given = """\
        [dataplane]
        workers = 2  # is plenty
        [interfaces.eth1]
        addresses = ["10.0.0.1/24"]
        [interfaces.wan]
        port = "pci:00:05.0"
        [[routes]]
        dst = "default"
        via = "10.0.0.2"
    """
    config = loads(text := router_file.completed(given, PORTS, [1, 2, 3]))

    ports = {each.name: each.port for each in config.interfaces}
    assert ports == {"eth1": PORTS[0], "wan": "pci:00:05.0", "eth3": PORTS[2]}
    assert (config.dataplane.workers, config.kernel.netns, len(config.routes)) == (2, "router", 1)
    assert not config.dataplane.cpus
    assert "# is plenty" in text


@pytest.mark.parametrize("given", ["# nothing", "interfaces = {}", "kernel.export_limit = 5", "[fpm]\r\n"])
def test_any_form_of_toml_is_completed(given):
    config = loads(router_file.completed(given, PORTS, []))

    assert (len(config.interfaces), config.kernel.netns) == (3, "router")


@pytest.mark.parametrize("broken", ["version = ", "interfaces = 3"])
def test_a_broken_file_is_left_for_routelet_to_explain(broken):
    assert router_file.completed(broken, PORTS, []) == broken
    assert router_file.threat_to_management(broken) is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_would_put_twins_in_management_is_noticed(tmp_path, encoding):
    (file := tmp_path / "routelet.toml").write_text("kernel.twins\xa0= true\r\n", encoding)
    assert "management" in router_file.threat_to_management(router_file.read(file))


def test_a_script_starts_once_its_file_has_stopped_changing(tmp_path):
    for name in ("a.py", "b", "_shared.py", ".a.py.swp", "a.py~", "notes.txt"):
        (tmp_path / name).write_text("")
    (tmp_path / "b").chmod(0o755)
    now = scripts.listing(tmp_path)

    assert scripts.changes({}, {}, now) == ([], [])
    assert sorted(scripts.changes({}, now, now)[1]) == ["a.py", "b"]
    assert scripts.changes(now | {"gone.py": (1, 1), "b": (1, 1)}, now, now) == (["gone.py"], ["b"])

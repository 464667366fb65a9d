"""`routelet doctor`, on a made-up machine that is healthy until a test spoils it, and on this one."""

import json
import sys

import pytest

from routelet import config
from routelet._cli.doctor import Machine, examine

CPUS, NIC = "sys/devices/system/cpu", "sys/bus/pci/devices/0000:03:00.0"
PAGES, GROUP = "hugepages/hugepages-2048kB", "sys/kernel/iommu_groups/7"
MODULE = "usr/lib/frr/modules/dplane_fpm_nl.so"
CONFIG = """
version = 1
[dataplane]
cpus = [2, 3]
[kernel]
twins = true
[fpm]
[interfaces.wan]
port = "pci:03:00.0"
[interfaces.lan]
port = "af_packet:eth1"
"""


def zebra(version):
    return {"usr/lib/frr/zebra": f"#!/bin/sh\necho zebra version {version}"}


# A path's text, or after "->" what it links to.
HEALTHY = {
    "proc/cpuinfo": "flags\t\t: fpu sse4_2 avx2",
    f"{CPUS}/online": "0-7",
    f"{CPUS}/isolated": "2-3,6-7",
    **{f"{CPUS}/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)},
    **{f"{CPUS}/cpu{n}/cpufreq/scaling_governor": "performance" for n in range(8)},
    **{f"{CPUS}/cpu{n}/node{n % 4 // 2}": "" for n in range(8)},
    **{f"sys/kernel/mm/{PAGES}/{which}_hugepages": "512" for which in ("nr", "free")},
    f"sys/devices/system/node/node1/{PAGES}/nr_hugepages": "256",
    **{f"sys/bus/pci/drivers/{name}/bind": "" for name in ("vfio-pci", "uio_pci_generic", "ixgbe")},
    f"{NIC}/class": "0x020000",
    f"{NIC}/numa_node": "1",
    f"{NIC}/driver": "->sys/bus/pci/drivers/vfio-pci",
    f"{NIC}/iommu_group": f"->{GROUP}",
    f"{GROUP}/type": "DMA",
    f"{GROUP}/devices/0000:03:00.0": f"->{NIC}",
    "dev/net/tun": "",
    "sys/class/net/eth1/ifindex": "3",
    "sys/class/net/eth1/iflink": "3",
    "sys/class/net/eth1/mtu": "1500",
    "sys/class/net/eth1/queues/rx-0/rps_cpus": "0",
    "proc/net/route": "Iface Destination\neth0 00000000 010200C0 0003 0 0 0 00000000 0 0 0",
    **zebra("8.4.4"),
    "usr/bin/vtysh": "",
    MODULE: "",
    "etc/frr/daemons": 'zebra_options="  -A 127.0.0.1 -M dplane_fpm_nl"',
    "etc/frr/frr.conf": "fpm address 127.0.0.1",
}


class MadeUp(Machine):
    def offloads(self, device):
        return {*(self.read(f"offloads/{device}") or "").split()}


@pytest.fixture
def findings(tmp_path, monkeypatch):
    """All but the "ok" findings, with these paths changed or gone, and this edit to the configuration."""
    monkeypatch.delenv("ROUTELET_FRR", raising=False)

    def find(changes=None, edit=("", "")):
        for name, text in (HEALTHY | (changes or {})).items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if text and text.startswith("->"):
                path.symlink_to(tmp_path / text[2:])
            elif text is not None:
                path.write_text(text + "\n")
                path.chmod(0o755)
        (file := tmp_path / "routelet.toml").write_text(CONFIG.replace(*edit or ("", ""), 1))
        found = examine(MadeUp(tmp_path), edit and config.load(file))
        assert all(bool(each.advice) == (each.level != "ok") for each in found)
        return [
            f"{each.level} {each.topic}: {each.text}; {each.advice}" for each in found if each.level != "ok"
        ]

    return find


def test_a_healthy_machine_needs_nothing_done(findings):
    assert findings() == []


UIO, KERNEL = ({f"{NIC}/driver": f"->sys/bus/pci/drivers/{name}"} for name in ("uio_pci_generic", "ixgbe"))
NO_IOMMU = {f"{NIC}/iommu_group": None}
NO_PAGES = {f"sys/kernel/mm/{PAGES}/{which}_hugepages": "0" for which in ("nr", "free")}
XDP, AS_IS = ("af_packet", "af_xdp"), ("", "")
X710, ENA = (
    {f"{NIC}/vendor": vendor, f"{NIC}/device": model}
    for vendor, model in [("0x8086", "0x1572"), ("0x1d0f", "0xec20")]
)
NETVSC = {
    "sys/bus/vmbus/drivers/hv_netvsc/bind": "",
    "sys/class/net/eth7/device/driver": "->sys/bus/vmbus/drivers/hv_netvsc",
    f"{NIC}/net/enP1s1/master": "->sys/class/net/eth7",
}
FAULTS = [
    (X710 | KERNEL | NO_IOMMU, AS_IS, "error drivers", "dpdk-devbind.py -b igb_uio"),
    (ENA | UIO | NO_IOMMU, AS_IS, "error drivers", "does not work under uio_pci_generic"),
    (NETVSC, AS_IS, "error drivers", "use af_packet:eth7"),
    ({f"{GROUP}/name": "vfio-noiommu"}, AS_IS, "note iommu", "with no IOMMU"),
    ({f"sys/kernel/mm/{PAGES}/free_hugepages": "70"}, AS_IS, "warning hugepages", "takes up to 176 MiB"),
    ({"proc/cpuinfo": "flags : sse2"}, AS_IS, "error cpus", "-cpu host"),
    ({"proc/cpuinfo": "flags : sse4_2"}, AS_IS, "note cpus", "no AVX2"),
    ({"proc/cpuinfo": "flags : sse4_2"}, ("cpus", 'simd = "avx2"\ncpus'), "error cpus", "dataplane.simd"),
    ({}, ("2, 3", "2, 9"), "error cpus", "CPU 9 is not online"),
    ({}, ("cpus = [2, 3]", ""), "warning cpus", "set dataplane.cpus"),
    ({}, ("cpus = [2, 3]", "workers = 9"), "warning cpus", "9 workers would share 8"),
    ({f"{CPUS}/online": "2-3"}, AS_IS, "warning cpus", "leaves none"),
    ({f"{CPUS}/isolated": "2,6-7"}, AS_IS, "warning cpus", "isolcpus=2,3,6,7"),
    ({f"{CPUS}/isolated": "2-3,6"}, AS_IS, "note cpus", "isolate CPU 7 too"),
    ({}, ("2, 3", "2, 6"), "warning cpus", "2,6 are threads of one core"),
    ({f"{CPUS}/cpu3/cpufreq/scaling_governor": "powersave"}, AS_IS, "warning cpus", "cpupower -c 3"),
    ({f"{NIC}/numa_node": "0"}, AS_IS, "warning cpus", "among 0,1,4,5"),
    (NO_PAGES, AS_IS, "error hugepages", "sysctl vm.nr_hugepages"),
    ({f"sys/kernel/mm/{PAGES}/free_hugepages": "1"}, AS_IS, "warning hugepages", "2 of 1024 MiB"),
    ({f"sys/devices/system/node/node1/{PAGES}/nr_hugepages": "0"}, AS_IS, "warning hugepages", "node 1"),
    ({}, ("cpus", "hugepages = false\ncpus"), "error hugepages", "remove dataplane.hugepages"),
    ({}, ("03:00.0", "04:00.0"), "error drivers", "wan: there is no PCI device 0000:04:00.0"),
    ({}, ("03:00.0", "eth0"), "error drivers", "not a PCI address"),
    ({f"{NIC}/class": "0x010000"}, AS_IS, "error drivers", "not a NIC"),
    (KERNEL, AS_IS, "error drivers", "-b vfio-pci 0000:03:00.0"),
    (KERNEL | NO_IOMMU, AS_IS, "error drivers", "-b uio_pci_generic 0000:03:00.0"),
    (NO_IOMMU, AS_IS, "error iommu", "intel_iommu=on"),
    ({f"{GROUP}/devices/0000:03:00.1/driver": KERNEL[f"{NIC}/driver"]}, AS_IS, "error iommu", "03:00.1"),
    (UIO, AS_IS, "error iommu", "translates"),
    (UIO | NO_IOMMU, AS_IS, "note iommu", "anywhere in memory"),
    ({"dev/net/tun": None}, AS_IS, "error drivers", "modprobe tun"),
    ({}, ("eth1", "eth9"), "error ports", "lan: there is no interface eth9"),
    ({}, ('eth1"', 'eth1"\nmtu = 9000'), "error ports", "ip link set eth1 mtu 9000"),
    ({"sys/class/net/eth1/queues/rx-1/rps_cpus": "0"}, XDP, "error ports", "ethtool -L eth1 combined 1"),
    (
        {"proc/net/route": HEALTHY["proc/net/route"].replace("eth0", "eth1")},
        AS_IS,
        "warning ports",
        "logged in",
    ),
    ({"offloads/eth1": "lro rxvlan"}, AS_IS, "warning offloads", "ethtool -K eth1 lro off"),
    ({"offloads/eth1": "rxvlan"}, XDP, "warning offloads", "ethtool -K eth1 rxvlan off"),
    ({"sys/class/net/eth1/iflink": "2"}, XDP, "note offloads", "PEER tx off"),
    ({"usr/lib/frr/zebra": None}, AS_IS, "error frr", "install the package frr"),
    (zebra("7.5.1"), AS_IS, "warning frr", "older"),
    (zebra("10.3"), AS_IS, "warning frr", "lost carrier"),
    ({MODULE: None}, AS_IS, "error frr", "no module dplane_fpm_nl"),
    ({"etc/frr/daemons": 'zebra_options="-s 9" # -M dplane_fpm_nl'}, AS_IS, "error frr", "zebra_options"),
    ({"etc/frr/daemons": None}, AS_IS, "note frr", "cannot be read"),
    ({}, ("[fpm]", '[fpm]\nlisten = "127.0.0.1:2621"'), "error frr", "fpm address 127.0.0.1 port 2621"),
    (zebra("10.7.1"), ("[fpm]", "[fpm]\nacknowledge = true"), "error frr", "--asic-offload"),
    ({}, ("twins = true", ""), "warning frr", "kernel.twins"),
    *(
        ({"etc/frr/frr.conf": f"fpm address 127.0.0.1\n{line}"}, ("", ""), "warning frr", line)
        for line in ("no zebra nexthop kernel enable", "zebra nexthop proto only")
    ),
]


@pytest.mark.parametrize(("changes", "edit", "kind", "words"), FAULTS, ids=[fault[3] for fault in FAULTS])
def test_each_fault_gets_one_finding_that_says_what_to_do(findings, changes, edit, kind, words):
    (finding,) = findings(changes, edit)
    assert finding.startswith(f"{kind}: ")
    assert words in finding


def test_an_frr_that_ignores_acknowledgements_is_an_error_if_they_are_asked_for(findings):
    assert findings({}, ("[fpm]", "[fpm]\nacknowledge = true"))[0].startswith("error frr: FRR 8.4.4 ignores")


def test_without_a_configuration_what_is_lacking_is_only_noted(findings):
    found = findings(KERNEL | NO_PAGES | {f"{NIC}/net/eno1/mtu": "1500", MODULE: None}, None)
    assert [each.partition(":")[0] for each in found] == [
        f"note {topic}" for topic in ("cpus", "hugepages", "drivers", "frr")
    ]
    assert found[2].endswith("unless the machine itself needs eno1")


def test_a_nic_whose_interface_is_out_of_sight_is_not_taken_for_unused(findings):
    (finding,) = (each for each in findings(KERNEL, None) if each.startswith("note drivers"))
    assert finding.endswith("unless the machine itself needs it in another namespace")


def test_on_this_machine_the_exit_status_tells_whether_there_is_an_error(cli, tmp_path):
    assert cli("doctor")[0].split()[1] == "cpus:"
    (tmp_path / "r.toml").write_text('version = 1\n[interfaces.lan]\nport = "af_packet:absent0"\n')
    result = cli.run("doctor r.toml")
    assert result.status == 1
    assert "error   ports: lan: there is no interface absent0\n        to do: correct" in result.out
    assert "cannot read" in cli.fails("doctor absent.toml")


@pytest.mark.root
def test_a_real_device_s_offloads_are_read(testbed, tmp_path):
    box = testbed.namespace("r")
    testbed.link(box.at("eth1"), testbed.namespace("a").at("eth0"))
    (path := tmp_path / "r.toml").write_text('version = 1\n[interfaces.lan]\nport = "af_xdp:eth1"\n')
    report = json.loads(
        box.run(sys.executable, "-m", "routelet", "--json", "doctor", path, check=False).stdout
    )
    assert "run `ethtool -K eth1 rxvlan off`" in [each["advice"] for each in report["findings"]]

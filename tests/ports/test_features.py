"""What DPDK devices are asked to do, mostly through the C program beside this file."""

import functools

import pytest

from routelet._engine import machine
from support.programs import output_of

check = functools.partial(output_of, "ports/device_check")


@pytest.mark.parametrize(
    ("model", "workers", "chosen"),
    [
        ("net_ixgbe", 4, "4/4 rss checksum types trusted"),
        ("net_i40e", 4, "4/4 rss checksum types trusted fast_free"),
        ("net_ice", 1, "1/1 checksum types trusted fast_free"),
        ("mlx5_pci", 4, "4/4 rss checksum types trusted fast_free"),
        ("net_virtio", 4, "4/4"),
        ("net_e1000_em", 4, "1/1 checksum types"),
        ("net_e1000_igb", 4, "2/2 rss checksum types trusted"),
        ("net_ena", 4, "4/4 rss checksum types trusted"),
        ("net_null", 4, "4/4 rss"),
        ("net_af_xdp", 4, "1/1 maps_pool"),
        ("hides_tunnels", 4, "4/4 rss checksum types"),
    ],
)
def test_a_device_is_asked_for_what_it_offers(model, workers, chosen):
    assert check("choose", model, workers).strip() == chosen


def frames_sent_round(model):
    return dict(line.split(": ") for line in check("loop", model).splitlines())


def test_a_device_that_frees_fast_is_given_only_unshared_buffers_of_its_own_pool():
    assert frames_sent_round("net_i40e") == {
        "neighbour": "same verified",
        "tunnel": "same",
        "shared": "copied",
        "own": "copied moved",
        "jumbo": "refused",
        "leaked": "0",
    }


def test_a_plain_device_gets_no_copies_and_one_that_hides_tunnels_is_not_believed():
    frames = frames_sent_round("hides_tunnels")
    assert frames.pop("leaked") == "0"
    assert set(frames.values()) == {"same"}


def test_devices_share_a_pool_while_it_has_room_and_its_buffers_spread_over_the_cache():
    *first_four, fifth, after_closing_one, cache_sets = check("pools").split()
    assert {*first_four} == {after_closing_one} != {fifth}
    assert int(cache_sets) >= 32


def test_a_worker_on_another_numa_node_than_a_nic_is_warned_of(tmp_path):
    devices, cpus = tmp_path / machine.PCI, tmp_path / "sys/devices/system/cpu"
    for directory in (
        devices / "0000:03:00.0",
        devices / "0000:04:00.0",
        cpus / "cpu2/node0",
        cpus / "cpu9/node1",
    ):
        directory.mkdir(parents=True)
    (devices / "0000:03:00.0/numa_node").write_text("1\n")
    (devices / "0000:04:00.0/numa_node").write_text("-1\n")
    warning = functools.partial(machine.numa_warning, root=tmp_path)

    assert "node 1, but dataplane.cpus has 2 from another" in warning("pci:03:00.0", [2, 9])
    assert warning("pci:03:00.0", [9]) is None
    assert warning("pci:04:00.0", [2, 9]) is None
    assert warning("tap:t0", [2]) is None


@pytest.mark.parametrize("path", ["dev/vfio/noiommu-0", "sys/bus/pci/drivers/igb_uio/0000:03:00.0"])
def test_a_nic_with_no_iommu_behind_its_driver_gets_physical_addresses(tmp_path, monkeypatch, path):
    monkeypatch.setattr(machine.os, "geteuid", lambda: 0)
    (tmp_path / "dev/vfio/7").mkdir(parents=True)
    assert not machine.needs_physical_addresses(tmp_path)
    (tmp_path / path).mkdir(parents=True)
    assert machine.needs_physical_addresses(tmp_path)

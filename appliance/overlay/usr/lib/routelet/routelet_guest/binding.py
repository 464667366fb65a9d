"""Hands the NICs to the router."""

from pathlib import Path

from routelet_guest.nics import PCI, Nic, Port
from routelet_guest.system import GuestError, run

_PROBE = Path("/sys/bus/pci/drivers_probe")


def hand_over(port: Port) -> None:
    if port.module:
        _bind(port.nic, port.module)
    else:
        _quieten(port.nic)


def _bind(nic: Nic, module: str) -> None:
    card = Path("/", PCI, str(nic.address))
    run("modprobe", module)
    (card / "driver_override").write_text(module)
    if (card / "driver").exists():
        (card / "driver/unbind").write_text(card.name)
    _PROBE.write_text(card.name)
    if not (card / "driver").exists():
        raise GuestError(f"{module} refused it; `sudo dmesg` may say why")


def _quieten(nic: Nic) -> None:
    """It stays beside the management NIC, and must be no way in while the router is stopped."""
    for setting in ("ipv4/conf/{}/rp_filter", "ipv6/conf/{}/disable_ipv6"):
        Path("/proc/sys/net", setting.format(nic.device)).write_text("1")
    run("ip", "link", "set", "dev", str(nic.device), "name", nic.kernel_name, "arp", "off", "up")

"""The machine's name and its management network, which systemd-networkd runs."""

import socket
from pathlib import Path

from routelet_guest import places
from routelet_guest.settings import Management, Settings
from routelet_guest.system import write

_NETWORK = Path("/run/systemd/network/10-management.network")


def apply(settings: Settings) -> None:
    write(_NETWORK, network_file(settings.management))
    socket.sethostname(name := settings.hostname)
    write(Path("/etc/hostname"), f"{name}\n")
    write(Path("/etc/hosts"), f"127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {name}\n")


def network_file(management: Management) -> str:
    """A family with no address of its own is configured by the network, unless IPv4 has one."""
    has_ipv4 = any(":" not in address for address in management.addresses)
    lines = [
        "[Match]",
        f"Name={places.MANAGEMENT}",
        "[DHCPv4]",
        "ClientIdentifier=mac",  # the default comes from the machine's id, which a reset changes
        "UseHostname=no",
        "[Network]",
        f"DHCP={'no' if has_ipv4 else 'ipv4'}",
        f"IPv6AcceptRA={'no' if management.addresses else 'yes'}",
        "LLMNR=no",
        *(f"Address={address}" for address in management.addresses),
        *(f"DNS={server}" for server in management.dns),
    ]
    for gateway in management.gateways:
        lines += ["[Route]", f"Gateway={gateway}", "GatewayOnLink=yes"]
    return "".join(f"{line}\n" for line in lines)

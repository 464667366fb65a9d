"""What the kernel's own stack still has on an interface that a port has silenced."""

import fcntl
import socket
import struct
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path

from routelet.model._convert import IPAddress

KINDS = ("af_packet", "af_xdp")  # of port
_SIOCGIFADDR = 0x8915
_REQUEST = struct.Struct("16s4x4s16x")  # struct ifreq: a name, and the address in a sockaddr_in


def addresses(device: str, root: Path = Path("/")) -> list[IPAddress]:
    """Its first IPv4 address, and its IPv6 ones but for the link-local, which every interface has."""
    found: list[IPAddress] = []
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as handle:
        reply = fcntl.ioctl(handle, _SIOCGIFADDR, _REQUEST.pack(device.encode(), b""))
        found.append(IPv4Address(_REQUEST.unpack(reply)[1]))
    with suppress(OSError):
        rows = map(str.split, (root / "proc/net/if_inet6").read_text(errors="replace").splitlines())
        six = (IPv6Address(int(row[0], 16)) for row in rows if row[-1] == device)
        found += (address for address in six if not address.is_link_local)
    return found


def dead_end(device: str, root: Path = Path("/")) -> tuple[str, str] | None:
    """If it has an address: the trouble, and the cure."""
    if not (found := addresses(device, root)):
        return None
    return (
        f"{device} still has the address {found[0]}, so the kernel routes to a device that routelet silences",
        f"run `ip address flush dev {device} scope global`, and keep the machine's own settings off it",
    )

"""/data/appliance.toml: what belongs to the machine and not to the router."""

import re
import tomllib
from collections.abc import Callable
from ipaddress import ip_address, ip_interface
from typing import Annotated, Literal

import msgspec

from routelet_guest.system import GuestError

_NIC = re.compile(r"([0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]|[0-9a-f]{2}(:[0-9a-f]{2}){5}", re.I)
_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_HOSTNAME = re.compile(rf"(?=.{{1,64}}\Z){_LABEL}(\.{_LABEL})*", re.I | re.A)

TEMPLATE = """\
# The appliance's own settings. `sudo systemctl reload routelet-setup` applies the hostname and the
# addresses; the rest takes a reboot.
version = 1
# hostname = "edge1"
# hugepages_mib = 1024

[management]
# addresses = ["192.0.2.10/24"]   # in place of DHCP
# gateways = ["192.0.2.1"]
# dns = ["192.0.2.53"]
"""


class Management(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    nic: str | None = None
    addresses: tuple[str, ...] = ()
    gateways: tuple[str, ...] = ()
    dns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.nic is not None and not _NIC.fullmatch(self.nic):
            raise ValueError(f"nic: {self.nic!r} is neither a PCI address nor a MAC address")
        _check("addresses", self.addresses, _with_length, "an address with a prefix length")
        _check("gateways", self.gateways, ip_address, "an address")
        _check("dns", self.dns, ip_address, "an address")


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    version: Literal[1] = 1
    hostname: str = "routelet"
    hugepages_mib: Annotated[int, msgspec.Meta(ge=128)] | None = None
    management: Management = msgspec.field(default_factory=Management)

    def __post_init__(self) -> None:
        if not _HOSTNAME.fullmatch(self.hostname):
            raise ValueError(f"hostname: {self.hostname!r} is not up to 64 letters, digits, hyphens and dots")


def _with_length(address: str) -> object:
    return ip_interface(address), int(address.partition("/")[2])


def _check(key: str, values: tuple[str, ...], parse: Callable[[str], object], what: str) -> None:
    for value in values:
        try:
            parse(value)
        except ValueError:
            raise ValueError(f"{key}: {value!r} is not {what}") from None


def parse(text: str) -> Settings:
    try:
        return msgspec.convert(tomllib.loads(text.removeprefix("\ufeff")), Settings)
    except (ValueError, msgspec.ValidationError) as error:
        raise GuestError(str(error).replace("`$.", "`")) from None


def amended(text: str, hostname: str | None, management: Management | None) -> str:
    """The file's text with these in it, and its comments kept. The NIC stays unless another is named."""
    import tomlkit

    document = tomlkit.parse(text.removeprefix("\ufeff"))
    if hostname:
        document["hostname"] = hostname
    if management:
        section = document.setdefault("management", tomlkit.table())
        for key in ("addresses", "gateways", "dns"):
            section.pop(key, None)
        section.update(msgspec.to_builtins(management))
    return tomlkit.dumps(document)

"""Converters from what users write to what values hold. Each raises ValueError with a sentence."""

import os
import re
from collections.abc import Callable, Collection, Iterable
from ipaddress import (
    IPv4Address,
    IPv4Interface,
    IPv4Network,
    IPv6Address,
    IPv6Interface,
    IPv6Network,
    ip_address,
    ip_interface,
    ip_network,
)
from socket import AF_INET, AF_INET6, inet_pton
from typing import Any, TypeAlias

from routelet.model import _names

IPAddress: TypeAlias = IPv4Address | IPv6Address
IPNetwork: TypeAlias = IPv4Network | IPv6Network
IPInterface: TypeAlias = IPv4Interface | IPv6Interface

FAMILIES = {4: "inet", 6: "inet6"}
FULL_FLOWLABEL = 0xF_FFFF
MAX_DEVICE_NAME, MAX_NAME = 15, 64
MAX_SOCKET_PATH = 107  # sockaddr_un, less the terminator
_FAMILY_WORDS = {"inet": "inet", "ipv4": "inet", "4": "inet", "inet6": "inet6", "ipv6": "inet6", "6": "inet6"}
_LENGTHS = {str(length): length for length in range(129)}
_NUMBER = "-?[0-9]+|0[xX][0-9a-fA-F]+"
_MAC = "([0-9a-fA-F]{1,2}[:-]){5}[0-9a-fA-F]{1,2}"
_NUMERIC = ["integer", "string"]
_UNITS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}


class Refusal(ValueError):
    """Besides its sentence, it has what was `wanted`, in JSON Schema's words."""

    def __init__(self, message: str, **wanted: object) -> None:
        super().__init__(message)
        self.wanted = wanted


def wanted(converter: Callable[[Any], object]) -> dict[str, Any]:
    """What a converter takes, as its refusals tell. So the schema and completion repeat no limit or name."""
    found: dict[str, Any] = {}
    for nonsense in (-1, "?"):
        try:
            converter(nonsense)
        except ValueError as error:
            cause: BaseException | None = error
            while cause and not isinstance(cause, Refusal):
                cause = cause.__context__
            found = (cause.wanted if isinstance(cause, Refusal) else {}) | found
    return found


def matching(value: str, pattern: str, what: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(pattern, value):
        raise Refusal(f"{value!r} is not {what}", type="string", pattern=f"^({pattern})$")
    return value


def text(value: str) -> str:
    if not isinstance(value, str):
        raise Refusal(f"{value!r} is not text", type="string")
    return value


def path(value: str | os.PathLike[str]) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise Refusal(f"{value!r} is not a file's name", type="string")
    return os.fspath(value)


def flag(value: bool) -> bool:
    if not isinstance(value, bool):
        raise Refusal(f"{value!r} is neither true nor false", type="boolean")
    return value


def integer(value: int | str, low: int, high: int) -> int:
    if isinstance(value, str) and re.fullmatch(r"0[0-9]+", value.strip()):
        raise ValueError(f"{value} is ambiguous, since to `ip` a leading zero means octal; leave it out")
    if isinstance(value, str) and re.fullmatch(_NUMBER, value.strip()):
        value = int(value, 16 if "x" in value.lower() else 10)
    if isinstance(value, bool) or not isinstance(value, int):
        raise Refusal(f"{value!r} is not a whole number", pattern=f"^({_NUMBER})$")
    if not low <= value <= high:
        raise Refusal(f"{value} is not between {low} and {high}", type=_NUMERIC, minimum=low, maximum=high)
    return value


def real(value: float, low: float, high: float, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        message = f"{value!r} is not {what}, from {low:g} to {high:g}"
        raise Refusal(message, type="number", minimum=low, maximum=high)
    return value


def seconds(value: float | str) -> float:
    if isinstance(value, str) and (given := re.fullmatch(f"([0-9]{{1,5}}) ?({'|'.join(_UNITS)})", value)):
        meant = int(given[1]) * _UNITS[given[2]]
        raise ValueError(f"{value!r} has a unit; give the seconds alone, as {meant:.10g}")
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = -1
    if isinstance(value, bool) or not 0 <= number <= 1e9:
        raise ValueError(f"{value!r} is not a number of seconds")
    return number


def period(value: float | str) -> float:
    if not (number := seconds(value)):
        raise ValueError("must be more than 0 seconds")
    return number


def u8(value: int | str) -> int:
    return integer(value, 0, 0xFF)


def u16(value: int | str) -> int:
    return integer(value, 0, 0xFFFF)


def u32(value: int | str) -> int:
    return integer(value, 0, 0xFFFF_FFFF)


def nonzero_u16(value: int | str) -> int:
    return integer(value, 1, 0xFFFF)


def nonzero_u32(value: int | str) -> int:
    return integer(value, 1, 0xFFFF_FFFF)


def cpu(value: int | str) -> int:
    return integer(value, 0, 1023)


def flowlabel(value: int | str) -> int:
    return integer(value, 0, FULL_FLOWLABEL)


def choice(value: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise Refusal(f"{value!r} is not one of {', '.join(choices)}", enum=[*choices])
    return value


def several(values: Iterable[object]) -> Iterable[object]:
    """Refuses a lone string where a list belongs, since it would be read letter by letter."""
    if isinstance(values, str | bytes | dict) or not isinstance(values, Iterable):
        raise Refusal(f"{values!r} is not a list", type="array")
    return values


def named_number(value: str | int, names: dict[str, int], high: int) -> int:
    if isinstance(value, str) and not value.strip()[:1].isdigit():
        if value.strip().lower() not in names:
            raise Refusal(f"{value!r} is neither a number nor one of {', '.join(names)}", examples=[*names])
        return names[value.strip().lower()]
    return integer(value, 0, high)


def _address_text(value: object, what: str) -> str:
    # ipaddress also reads integers, bytes and zones, which here are always mistakes.
    if not isinstance(value, str | IPAddress | IPNetwork) or "%" in str(value):
        raise Refusal(f"{value!r} is not {what}", type="string")
    return str(value).strip()


def address(value: str | IPAddress) -> IPAddress:
    if type(value) is IPv4Address or (type(value) is IPv6Address and not value.scope_id):
        return value
    try:
        return ip_address(_address_text(value, "an IP address"))
    except ValueError:
        raise ValueError(f"{str(value)!r} is not an IP address") from None


def unicast(value: str | IPAddress) -> IPAddress:
    given = address(value)
    if given.is_multicast or given.is_unspecified or str(given) == "255.255.255.255":
        raise ValueError(f"{given} is not a unicast address")
    return given


def endpoint_text(host: IPAddress, port: int) -> str:
    return f"{host}:{port}" if host.version == 4 else f"[{host}]:{port}"


def interface_address(value: str | IPInterface | IPAddress) -> IPInterface:
    if isinstance(value, IPInterface) and not getattr(value, "scope_id", None):
        return value
    try:
        return ip_interface(_address_text(value, "an address"))
    except ValueError:
        raise ValueError(f"{str(value)!r} is not an address such as 192.0.2.1/24") from None


def network(value: str | IPNetwork | IPAddress) -> IPNetwork:
    if isinstance(value, str):
        first, _, length = value.partition("/")
        try:  # the plainest spelling, which the C library reads several times faster
            if ":" in first:
                return IPv6Network((int.from_bytes(inet_pton(AF_INET6, first)), _LENGTHS[length]))
            return IPv4Network((int.from_bytes(inet_pton(AF_INET, first)), _LENGTHS[length]))
        except (OSError, KeyError, ValueError):
            pass
    elif isinstance(value, IPNetwork):
        return value
    written = _address_text(value, "a prefix")
    try:
        return ip_network(written)
    except ValueError:
        pass
    try:
        meant = ip_network(written, strict=False)
    except ValueError:
        raise ValueError(f"{written!r} is not a prefix such as 192.0.2.0/24") from None
    raise ValueError(f"{written} has host bits set; its network is {meant}")


def family(value: str | int) -> str:
    if str(value).lower() not in _FAMILY_WORDS:
        message = f"{value!r} is neither inet nor inet6"
        raise Refusal(message, type=_NUMERIC, minimum=4, maximum=6, examples=[*FAMILIES.values()])
    return _FAMILY_WORDS[str(value).lower()]


def mac(value: str) -> str:
    written = matching(text(value).strip(), _MAC, "a MAC address such as 02:00:00:00:00:01")
    return ":".join(octet.lower().zfill(2) for octet in re.split("[:-]", written))


def mac_bytes(value: str | None) -> bytes:
    """The six bytes of what `mac` returned, or zeros for no address."""
    return bytes.fromhex(value.replace(":", "")) if value else bytes(6)


def device_name(value: str) -> str:
    """Interfaces and VRFs may become kernel devices, so their names obey the kernel's limit."""
    return _name(value, MAX_DEVICE_NAME)


def name(value: str) -> str:
    return _name(value, MAX_NAME)


def _name(value: str, longest: int) -> str:
    pattern = f"[A-Za-z0-9_][A-Za-z0-9_.+-]{{0,{longest - 1}}}"
    return matching(text(value), pattern, f"a name of 1 to {longest} letters, digits and _ . + -")


def table_id(value: int | str) -> int:
    return integer(value, 1, 0xFFFF_FFFF)


def table(value: str | int) -> str | int:
    """A table's name, or its number where it has no fixed name."""
    if isinstance(value, str) and not re.fullmatch(_NUMBER, value):
        return name(value)
    return _names.name_of(table_id(value), _names.TABLES)


def route_protocol(value: str | int) -> str | int:
    return _names.name_of(named_number(value, _names.ROUTE_PROTOCOLS, 0xFF), _names.ROUTE_PROTOCOLS)


def ip_protocol(value: str | int) -> str | int:
    number = named_number("ipv6-icmp" if value == "icmpv6" else value, _names.IP_PROTOCOLS, 0xFF)
    return _names.name_of(number, _names.IP_PROTOCOLS)


def selected_protocol(value: str | int | None) -> str | int | None:
    """In a selector, where 0 and None both take any."""
    return None if value is None else ip_protocol(value) or None

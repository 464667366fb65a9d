"""The lowest level of ovs-ofctl's text: its words, numbers, addresses and ports."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from socket import AF_INET, AF_INET6, inet_ntop, inet_pton

from routelet.model import _convert
from routelet.model._errors import InvalidError

MAX_PORT = 0xFFFF_FF00
IN_PORT, TABLE, NORMAL, FLOOD, ALL, CONTROLLER, LOCAL, ANY = range(0xFFFF_FFF8, 1 << 32)
RESERVED_PORTS = {
    "in_port": IN_PORT, "table": TABLE, "normal": NORMAL, "flood": FLOOD, "all": ALL,
    "controller": CONTROLLER, "local": LOCAL, "any": ANY,
}  # fmt: skip
_PORT_NAMES = {number: name.upper() for name, number in RESERVED_PORTS.items()}

Ports = Callable[[], Mapping[str, int]]  # the interfaces' OpenFlow ports, asked for only if one is named

_PLAIN_MAC = re.compile("[0-9a-f]{2}(:[0-9a-f]{2}){5}")
_WORD = re.compile(r"([^\s,=:()]+)(?:[=:]([^\s,()]*)|\(((?:[^()]|\([^()]*\))*)\))?|([^\s,])")


def split(text: str) -> list[tuple[str, str]]:
    """Each `key=value`, `key:value`, `key(value)` or lone key, between commas or blanks."""
    words = []
    for key, value, inside, stray in _WORD.findall(_convert.text(text)):
        if stray:
            raise InvalidError(f"{text!r} has a stray {stray!r}; write key=value, with no blanks around =")
        words.append((key, value or inside))
    return words


def unknown(word: str, what: str, known: Iterable[str]) -> InvalidError:
    nearest = difflib.get_close_matches(word.lower(), [*known], n=1, cutoff=0.75)
    return InvalidError(
        f"is not {what} that routelet has" + (f"; did you mean {nearest[0]}?" if nearest else ""), word
    )


def number(text: str, key: str, bits: int = 32) -> int:
    if text.isascii() and text.isdigit() and text[0] != "0" and len(text) < 21 and not int(text) >> bits:
        return int(text)
    try:
        return _convert.integer(text, 0, (1 << bits) - 1)
    except ValueError as error:
        raise InvalidError(str(error) if text else "needs a value", key) from None


def masked(text: str, key: str, bits: int) -> tuple[int, int]:
    """`VALUE[/MASK]`, in which a mask of -1 is all the bits."""
    value, slash, mask = text.partition("/")
    return number(value, key, bits), number(mask, key, bits) if slash and mask != "-1" else (1 << bits) - 1


def port(text: str, key: str, ports: Ports = dict) -> int:
    if text.lower() in RESERVED_PORTS:
        return RESERVED_PORTS[text.lower()]
    if not text or text.isdigit() or text.startswith("0x"):
        return number(text, key)
    if (found := ports().get(text.strip('"'))) is None:
        raise InvalidError(f"{text} is neither a number nor an interface that has an openflow_port", key)
    return found


def port_text(value: int) -> str:
    return _PORT_NAMES.get(value) or str(value)


def address(text: str, key: str, size: int) -> int:
    """A MAC, IPv4 or IPv6 address, by its `size` in bytes."""
    try:
        if size == 6:
            return int((text if _PLAIN_MAC.fullmatch(text) else _convert.mac(text)).replace(":", ""), 16)
        return int.from_bytes(inet_pton(AF_INET if size == 4 else AF_INET6, text))
    except (OSError, ValueError):
        what = {4: "an IPv4", 6: "a MAC", 16: "an IPv6"}[size]
        raise InvalidError(f"{text!r} is not {what} address", key) from None


def address_text(value: int, size: int) -> str:
    packed = value.to_bytes(size)
    return packed.hex(":") if size == 6 else inet_ntop(AF_INET if size == 4 else AF_INET6, packed)

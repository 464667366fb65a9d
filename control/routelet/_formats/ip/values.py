"""Prefixes, numbers and names in the forms that `ip` takes and the model does not."""

import re
from collections.abc import Iterable

from routelet._formats.ip.words import Fields, Reader, Words, skips
from routelet.model import InvalidError, _convert, _names
from routelet.model._convert import IPAddress, IPInterface, IPNetwork
from routelet.model._value import convert

EVERYWHERE = {"inet": "0.0.0.0/0", "inet6": "::/0"}

_TOS = {"lowdelay": 0x10, "throughput": 0x08, "reliability": 0x04}
_TOS |= {name: dscp << 2 for name, dscp in _names.DSCP.items()}


def loose_prefix(word: str) -> IPInterface | None:
    """A prefix that may have host bits, or be short as in 10/8. None stands for every address."""
    if word in ("default", "all", "any"):
        return None
    if short := re.fullmatch(r"([0-9]+(?:\.[0-9]+){0,2})(/[0-9]+)", word):
        word = short[1] + ".0" * (3 - short[1].count(".")) + short[2]
    try:
        return _convert.interface_address(word)
    except ValueError:
        raise ValueError(f"{word!r} is not a prefix such as 192.0.2.0/24") from None


def masked_prefix(word: str) -> IPNetwork | None:
    prefix = loose_prefix(word)
    return None if prefix is None else prefix.network


def tos(word: str) -> int:
    """`ip` reads a TOS in hexadecimal, with or without 0x."""
    if word.lower() in _TOS:
        return _TOS[word.lower()]
    if not re.fullmatch("(0[xX])?[0-9a-fA-F]{1,2}", word):
        raise ValueError(f"{word!r} is neither a hexadecimal byte nor a name such as AF11")
    return int(word, 16)


def table(words: Words) -> Fields:
    return {"table": words.context.table(words.take("a table"))}


def masked(key: str, mask_key: str) -> Reader:
    """VALUE or VALUE/MASK."""

    def read(words: Words) -> Fields:
        value, slash, mask = words.take().partition("/")
        fields = {key: value, mask_key: mask} if slash else {key: value}
        return {name: convert(name, _convert.u32, number) for name, number in fields.items()}

    return read


def family(words: Words, addresses: Iterable[IPAddress | IPNetwork | None]) -> str | None:
    """The one family of these addresses and of -4 or -6, if any of them is given."""
    chosen = words.context.family
    for address in addresses:
        if address is not None:
            if chosen not in (None, _convert.FAMILIES[address.version]):
                raise InvalidError(f"{address} is not an IPv{6 if chosen == 'inet6' else 4} address")
            chosen = _convert.FAMILIES[address.version]
    return chosen


# What `ip` prints about an object's origin and health, which a command cannot set.
REMARKS: dict[str, Reader] = {"owner": skips, "[detached] [unresolved] linkdown dead": lambda _: {}}

"""Reads a link's impairments, in the words of `tc` or of containerlab, as the keywords of `Link.set`."""

import re
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_SECONDS = {"": 1e-6, "ns": 1e-9} | {
    prefix + unit: scale
    for prefix, scale in (("", 1), ("m", 1e-3), ("u", 1e-6))
    for unit in ("s", "sec", "secs")
}
_PREFIXES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_BITS = {"": 1.0} | {
    prefix + unit: scale * bits
    for prefix, scale in _PREFIXES.items()
    for unit, bits in (("bit", 1), ("bps", 8))
}
_SHARES = {"": 0.01, "%": 0.01}
_QUANTITY = re.compile(r"(\d{1,15}(?:\.\d*)?|\.\d+)([a-z%]*)", re.ASCII)
_QDISC = re.compile(
    r"(?:\S*/)?tc qdisc (?:add|replace|change) dev (\S+) root (?:handle \S+ )?(netem|tbf)\b(.*)"
)
# By each one's word: the keyword, and its units.
_TC_WORDS = {
    "delay": ("delay", _SECONDS),
    "latency": ("delay", _SECONDS),
    "loss": ("loss", _SHARES),
    "drop": ("loss", _SHARES),
    "duplicate": ("duplicate", _SHARES),
    "rate": ("bandwidth", _BITS),
    "limit": ("queue", {"": 1.0}),
}
_GO_SECONDS = {unit: scale for unit, scale in _SECONDS.items() if unit}
CONTAINERLAB_KEYS = {
    "delay": ("delay", _GO_SECONDS),
    "jitter": ("jitter", _GO_SECONDS),
    "loss": ("loss", _SHARES),
    "rate": ("bandwidth", {"": 1e3}),
}


class Qdisc(NamedTuple):
    dev: str
    faults: dict[str, float]
    ignored: list[str]  # the words that a link has nothing for


def quantity(word: str, units: Mapping[str, float]) -> float:
    if not (found := _QUANTITY.fullmatch(word.lower())) or found[2] not in units:
        examples = " or ".join(f"10{unit}" for unit in [*units][:3])
        raise ValueError(f"{word!r} is not a quantity such as {examples}")
    return float(found[1]) * units[found[2]]


def read_qdisc(command: Sequence[str]) -> Qdisc | None:
    """None unless it gives a device a root `netem` or `tbf`."""
    found = _QDISC.fullmatch(" ".join(command))
    return read_options(found[1], found[2], found[3].split()) if found else None


def read_options(dev: str, kind: str, options: Sequence[str]) -> Qdisc:
    """The words that follow `netem` or `tbf`."""
    known = _TC_WORDS if kind == "netem" else {"rate": _TC_WORDS["rate"]}
    words, qdisc = deque(word for word in options if word not in ("", "random")), Qdisc(dev, {}, [])
    while words:
        if (word := words.popleft()) not in known or not words or not _QUANTITY.fullmatch(words[0].lower()):
            qdisc.ignored.append(word)
            continue
        keyword, units = known[word]
        value = quantity(words.popleft(), units)
        qdisc.faults[keyword] = int(value) if keyword == "queue" else value
        if keyword == "delay" and words and words[0][0].isdigit():
            qdisc.faults["jitter"] = quantity(words.popleft(), units)
    return qdisc

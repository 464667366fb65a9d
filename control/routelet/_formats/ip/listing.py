"""The output of `ip`, as entries of one line each. JSON is put back into the words of the text form."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, TypeAlias, TypeVar

from routelet._formats.files import DamagedError
from routelet._formats.ip.devices import HEADING
from routelet.model._rule import MASKS

Entry: TypeAlias = tuple[int, str]  # its line, or its position in a JSON array, and its words

T = TypeVar("T")

JSON = re.compile(r'\{|\[\s*(?:[][{"]|$)')  # and not a log's `[12:00]`
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?')
_COMMENT = re.compile("[#;].*")
_DEVICE_DETAIL = re.compile(r"link/|inet6?\s|valid_lft|altname")
_RENAMED = {
    "gateway": "via", "prefsrc": "src", "protocol": "proto",
    "suppress_prefixlen": "suppress_prefixlength", "uid_start": "uidrange",
}  # fmt: skip
_UNNAMED = ("type", "dst", "action", "flags", "metrics")
_JOINED = {
    "srclen": ("src", "/"), "dstlen": ("dst", "/"), "sport_end": ("sport", "-"), "dport_end": ("dport", "-"),
    **{mask: (key, "/") for mask, key in MASKS.items()},
}  # fmt: skip
_REMARKS = ("iif_detached", "oif_detached", "unresolved")


def json_entries(_line: int, document: object) -> Iterator[Entry]:
    for position, item in enumerate(document if isinstance(document, list) else [document], 1):
        try:
            yield position, _text(item)
        except (AttributeError, LookupError, TypeError, RecursionError):
            yield position, json.dumps(item)


def entries(
    name: str,
    lines: Iterable[str],
    read_json: Callable[[int, object], Iterable[T]],
    comment: re.Pattern[str] = _COMMENT,
) -> Iterator[Entry | T]:
    """Drops comments, and joins to each entry the lines that `ip` indents under it.

    `read_json` is given each JSON document, with its first line's number.
    """
    first, held, device_indent = 0, "", None
    numbered = enumerate(lines, 1)
    try:
        for number, written in numbered:
            line = (comment.sub("", written) if "#" in written or ";" in written else written).strip()
            if not line:
                continue
            if held and (line.startswith("nexthop") or _describes_device(written, device_indent)):
                held += f" \\ {line}"
                continue
            if held:
                yield first, held
                held = ""
            if line[0] in "[{" and JSON.match(line):
                document = _document(name, number, written, numbered)
                yield from [(number, line)] if document is None else read_json(number, document)
            else:
                first, held, device_indent = number, line, _indent(written) if "<" in line else None
    except DamagedError:
        if held and "\\" not in held:  # or more lines of it may have been lost
            yield first, held
        raise
    if held:
        yield first, held


def _indent(line: str) -> int:
    line = line.expandtabs()
    return len(line) - len(line.lstrip())


def _describes_device(line: str, heading_indent: int | None) -> bool:
    if heading_indent is None or HEADING.match(line.lstrip()):
        return False
    return _indent(line) >= heading_indent + 3 or bool(_DEVICE_DETAIL.match(line.lstrip()))


def _document(name: str, start: int, first: str, numbered: Iterator[tuple[int, str]]) -> object:
    """Reads one array or object, and leaves the lines after it. A bad line of JSON Lines gives None."""
    with suppress(ValueError, RecursionError):
        return json.loads(first)
    if first.lstrip()[0] == "{" and first.rstrip()[-1] == "}":
        return None
    lines, depth = [], 0
    for _, line in chain([(start, first)], numbered):
        lines.append(line)
        bare = _STRING.sub("", line)
        depth += bare.count("[") + bare.count("{") - bare.count("]") - bare.count("}")
        if depth <= 0:
            break
    try:
        return json.loads("\n".join(lines))
    except (ValueError, RecursionError) as error:
        line_number = start + getattr(error, "lineno", 1) - 1
        raise DamagedError(
            f"{name} is cut off or corrupt: its JSON is not valid at line {line_number}"
        ) from None


def _text(item: Any) -> str:
    if isinstance(item, str):
        return item
    if "ifname" in item:
        return _link_text(item)
    return _rule_text(item) if "priority" in item else _route_text(item)


def _words(item: dict[str, Any]) -> Iterator[str]:
    for key, value in item.items():
        if key not in _UNNAMED:
            yield _RENAMED.get(key, key)
        for part in value if isinstance(value, list) else [value]:
            if isinstance(part, dict):
                yield from _words(part)
            elif part is not None and part is not True:
                yield str(part)


def _route_text(route: dict[str, Any]) -> str:
    # routelet's own JSON has every field, and repeats a lone next hop in `via` and `dev`.
    route = {key: value for key, value in route.items() if value is not None and value is not False}
    if hops := route.pop("nexthops", ()):
        route = {key: value for key, value in route.items() if key not in ("via", "dev")}
    if isinstance(via := route.get("via"), dict):
        route["via"] = f"{via['family']} {via['host']}"
    return " nexthop ".join([" ".join(_words(route)), *map(_route_text, hops)])


def _rule_text(rule: dict[str, Any]) -> str:
    rule = {
        key.removesuffix("_start") if "port" in key else key: rule[key] for key in rule if key not in _REMARKS
    }
    for key, (whole, joint) in _JOINED.items():
        if key in rule:
            rule[whole] = f"{rule[whole]}{joint}{rule.pop(key)}"
    head = f"{rule.pop('priority')}: from {rule.pop('src', 'all')} to {rule.pop('dst', 'all')}"
    return " ".join([head, *_words(rule)])


def _link_text(link: dict[str, Any]) -> str:
    name = link["ifname"] + (f"@{link['link']}" if link.get("link") else "")
    master = f" master {link['master']}" if "master" in link else ""
    lines = [f"0: {name}: <{','.join(link['flags'])}> mtu {link['mtu']}{master}"]
    lines.append(f"link/{link['link_type']} {link.get('address', '')}")
    if kind := link.get("linkinfo", {}).get("info_kind"):
        details = link["linkinfo"].get("info_data", {})
        first = [key for key in ("protocol", "id", "table", "mode") if key in details]
        rest = [key for key, value in details.items() if key not in first and value is not None]
        lines.append(" ".join([kind, *(f"{key} {details[key]}" for key in first + rest)]))
    for address in link.get("addr_info", ()):
        if address:
            peer = f" peer {address['address']}" if "address" in address else ""
            flags = " ".join(key for key, value in address.items() if value is True or key == "metric")
            lines.append(f"{address['family']} {address['local']}{peer}/{address['prefixlen']} {flags}")
    return " \\ ".join(lines)

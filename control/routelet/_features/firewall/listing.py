"""A ruleset as `nft -j list ruleset` gives it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from routelet.model import InvalidError

Key = tuple[str, str]  # a table's family and name
S = TypeVar("S", bound=msgspec.Struct)
Name = Annotated[str, msgspec.Meta(min_length=1)]

_TEXT_LINE = re.compile(r"^(?:table (\S+) (\S+) \{|\t\t(.*)) # handle (\d+)$", re.MULTILINE)
# A rule's instructions, after its family, table, chain and handle.
_BYTECODE = re.compile(r"^(\S+) (\S+) \S+ (\d+)(?: \d+)?\n((?:  \[ .*\n)+)", re.MULTILINE)
_COMPARISON = re.compile(r"((?:  \[ (?:\w+ load|byteorder|bitwise) .*\n)*)  \[ (\w+ \w+)")


class _Object(msgspec.Struct, kw_only=True, eq=False):
    family: str
    table: str
    handle: int | None = None


class Rule(_Object):
    chain: str
    expr: list[dict[str, Any]] = []
    comment: str | None = None
    text: str = ""

    def __str__(self) -> str:
        return f"`{self.text}` in chain {self.family} {self.table} {self.chain}"


class Chain(_Object):
    name: str
    type: Literal["filter", "nat", "route"] = "filter"
    hook: str | None = None
    prio: int = 0
    policy: Literal["accept", "drop"] = "accept"
    rules: list[Rule] = []

    def __str__(self) -> str:
        return f"{self.family} {self.table} {self.name}"

    def does_anything(self) -> bool:
        return bool(self.rules) or self.policy == "drop"


class Set(_Object):
    name: Name
    map: Any = None
    elem: list[Any] = []
    flags: list[str] | str = []
    timeout: int | None = None
    size: int | None = None
    stmt: list[dict[str, Any]] = []


class _Table(msgspec.Struct):
    family: Literal["inet", "ip", "ip6", "arp", "bridge", "netdev"]
    name: str
    handle: int | None = None
    flags: list[str] | str = []


@dataclass(eq=False)
class Table:
    family: str
    name: str
    handle: int | None
    dormant: bool
    chains: dict[str, Chain] = field(default_factory=dict)
    sets: dict[str, Set] = field(default_factory=dict)
    objects: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)  # by kind and name
    text: str = ""
    in_kernel: bool = False

    def rules(self) -> Iterator[Rule]:
        return (rule for chain in self.chains.values() for rule in chain.rules)


Tables = Mapping[Key, Table]


def parse(json: str, text: str = "") -> dict[Key, Table]:
    """`text` is the same ruleset from `nft -a --debug=netlink`. Without it, rules are known by their JSON."""
    tables: dict[Key, Table] = {}
    try:
        for position, item in enumerate(
            msgspec.json.decode(json, type=dict[str, list[dict[str, Any]]])["nftables"]
        ):
            for kind, body in item.get("add", item.get("create", item)).items():
                _take(tables, kind, body, position)
    except KeyError as error:
        raise InvalidError(f"is not nft's JSON: it lacks {error}", "text") from None
    except (msgspec.MsgspecError, AttributeError, TypeError, UnicodeError, RecursionError) as error:
        raise InvalidError(f"is not nft's JSON: {error}", "text") from None
    _name_rules(tables, text)
    _mark_misread(tables, text)
    return tables


def _take(tables: dict[Key, Table], kind: str, body: Any, position: int) -> None:
    if kind == "metainfo" or (kind == "flush" and "ruleset" in body):
        return
    if kind == "table":
        new = msgspec.convert(body, _Table)
        tables.setdefault(
            (new.family, new.name), Table(new.family, new.name, new.handle, "dormant" in new.flags)
        )
        return
    if "table" not in body or "family" not in body:
        raise InvalidError(
            f"has the command {kind}; give a ruleset as `nft -j list ruleset` prints it", "text"
        )
    table = tables[body["family"], body["table"]]
    if kind == "chain":
        table.chains.setdefault(body["name"], msgspec.convert(body | {"rules": []}, Chain))
    elif kind == "rule":
        table.chains[body["chain"]].rules.append(msgspec.convert({"handle": position} | body, Rule))
    elif kind in ("set", "map"):
        table.sets[body["name"]] = msgspec.convert(body, Set)
    elif kind == "element":
        table.sets[body["name"]].elem += msgspec.convert(body["elem"], list[Any])
    else:
        table.objects[kind, body.get("name")] = body


def _name_rules(tables: Tables, text: str) -> None:
    texts: dict[tuple[Key, int | None], str] = {}
    key = ("", "")
    for found in _TEXT_LINE.finditer(text):
        key = (found[1], found[2]) if found[1] else key
        texts[key, int(found[4])] = found[3] or texts.get((key, int(found[4])), "")
    for found in re.finditer(r"^table (\S+) (\S+) .*?^}\n", text, re.MULTILINE | re.DOTALL):
        if table := tables.get((found[1], found[2])):
            table.text = found[0]
            # In JSON, nft 1.0.6 gives a table's only flag as some other string.
            table.dormant = bool(re.search(r"^\tflags .*\bdormant\b", found[0], re.MULTILINE))
    for key, table in tables.items():
        for rule in table.rules():
            rule.text = texts.get((key, rule.handle)) or msgspec.json.encode(rule.expr).decode()


def _is_range(statement: dict[str, Any]) -> bool:
    right = statement.get("match", {}).get("right")
    return isinstance(right, dict) and "range" in right


def _lacks_a_bound(rule: Rule, bytecode: str) -> bool:
    """Whether the kernel has more `<=` or `>` tests than are listed, but for the ends of true ranges."""
    steps = [("", ""), *_COMPARISON.findall(bytecode)]
    listed = [statement["match"]["op"] for statement in rule.expr if "match" in statement]
    return any(
        sum(
            step == second and load != "" and before != (load, first)
            for before, (load, step) in pairwise(steps)
        )
        > listed.count(op)
        for first, second, op in (("cmp gte", "cmp lte", "<="), ("cmp lt", "cmp gt", ">"))
    )


def _mark_misread(tables: Tables, text: str) -> None:
    """nft 1.0.6 lists `tcp sport >= 9 tcp dport <= 5` as `tcp dport 9-5`, which is another rule."""
    bytecodes = {
        ((family, table), int(handle)): code for family, table, handle, code in _BYTECODE.findall(text)
    }
    for key, table in tables.items() if bytecodes else ():
        for rule in table.rules():
            if any(map(_is_range, rule.expr)) and _lacks_a_bound(
                rule, bytecodes.get((key, rule.handle or 0), "")
            ):
                rule.expr = [{"misread": None} if _is_range(each) else each for each in rule.expr]

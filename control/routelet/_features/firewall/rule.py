"""Compiles one rule, for one IP version."""

import struct
from typing import Any

from routelet._features.firewall import symbols
from routelet._features.firewall.fields import Operand, constant
from routelet._features.firewall.operands import Operands, OtherFamily, is_constant
from routelet._features.firewall.program import NEVER, SECOND, VERDICTS, Code, Nat, Source, Unsupported
from routelet._features.firewall.sets import lifetime
from routelet._features.firewall.symbols import HOST_NUMBER, PORT, Type

_PERIODS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_UNITS = {"bytes": 1, "kbytes": 1 << 10, "mbytes": 1 << 20}
_DEFAULT_BURST = 5
_UNREACHABLE = {4: 3, 6: 1}  # ICMP's type
_REJECTS = {"icmp": (4, None), "icmpv6": (6, None), "tcp reset": (None, 6)}  # what each implies
_WIDE = Type(64)
_NAT_FLAGS = {
    "random": Nat.RANDOM,
    "fully-random": Nat.RANDOM,
    "persistent": Nat.PERSISTENT,
    "netmap": Nat.NETMAP,
    "prefix": Nat.NETMAP,
}
_WRITES = {
    ("meta", "mark"): (Code.SET_MARK, symbols.MARK),
    ("ct", "mark"): (Code.SET_CT_MARK, symbols.MARK),
    ("ct", "zone"): (Code.SET_ZONE, PORT),
    ("payload", "ip", "dscp"): (Code.SET_DSCP, symbols.DSCP),
    ("payload", "ip6", "dscp"): (Code.SET_DSCP, symbols.DSCP),
    ("tcp option", "maxseg", "size"): (Code.CLAMP_MSS, PORT),
}
_IDLE_WRITES = {("meta", "priority"), ("meta", "nftrace"), ("ct", "event")}  # nothing here reads them
# What JSON of an unforeseen shape raises.
MALFORMED = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    OSError,
    RecursionError,
    struct.error,
)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


class RuleCompiler(Operands):
    """After `run`, `ops` is empty if the rule can do nothing, and `fault` names what is not supported."""

    fault: str | None = None
    sets_helper = False

    def run(self) -> "RuleCompiler":
        """A packet is dropped if it passes all the supported tests around what is not supported."""
        try:
            for position, statement in enumerate([*self._implied(), *self.rule.expr]):
                if self.fault and "match" not in statement:
                    break
                self._statement(position, statement)
        except OtherFamily:
            if not self.has_effect:
                self.ops = []
            self.fault = None
        if self.fault:
            self.emit(Code.UNSUPPORTED)
        return self

    def _implied(self) -> list[dict[str, Any]]:
        """The test that a `reject` implies comes before all the rule's statements."""
        rejects = (
            statement["reject"] for statement in self.rule.expr if isinstance(statement.get("reject"), dict)
        )
        return [{"implied": _REJECTS.get(str(each.get("type")), (None, None))} for each in rejects]

    def _statement(self, position: int, statement: dict[str, Any]) -> None:
        self.begin_statement(position)
        before, hulls = len(self.ops), self.hulls.copy()
        try:
            ((kind, body),) = statement.items()
            if kind in VERDICTS:
                self.emit(Code.VERDICT, constant(HOST_NUMBER, self.context.verdict(self.table, statement)))
            elif handler := getattr(self, f"_do_{kind.replace(' ', '_')}", None):
                handler(body)
            else:
                raise Unsupported(f"`{kind}`")
            self.has_effect = self.has_effect or kind not in ("match", "implied")
        except (Unsupported, *MALFORMED) as error:
            self.fault = self.fault or (
                str(error) if isinstance(error, Unsupported) else "a statement of this form"
            )
            self.ops[before:], self.hulls, self._protocol = [], hulls, None

    def _do_implied(self, body: Any) -> None:
        self.require(*body)

    def _do_match(self, body: Any) -> None:
        op, right = body["op"], body["right"]
        if (isinstance(right, str) and right.startswith("@")) or (isinstance(right, dict) and "set" in right):
            self.look_up(body["left"], right, (), invert=op == "!=")
            return
        if "concat" in body["left"] and op == "==":
            for field, value in zip(body["left"]["concat"], right["concat"], strict=True):
                self._do_match({"op": op, "left": field, "right": value})
            return
        left = self.operand(body["left"])
        if left.source == Source.ABSENT:
            self.test(left, (0, 0))
        elif isinstance(right, bool):
            self.test(left._replace(column=None), (0, 0), invert=right == (op != "!="))
        elif op == "!" or (op == "in" and left.type.form == "flags"):
            self.test(self._combined("&", left, right), (0, 0), invert=op == "in")
        elif op in ("==", "!=", "in"):
            self.test(left, left.type.span(right), invert=op == "!=")
        else:
            value = left.type.value(right)
            span = {
                "<": (value, left.type.ones),
                ">=": (value, left.type.ones),
                ">": (0, value),
                "<=": (0, value),
            }[op]
            self.test(left, span, invert="=" not in op)

    def _do_vmap(self, body: Any) -> None:
        self.emit(
            Code.VERDICT, Operand(Source.REGISTER, HOST_NUMBER, self.look_up(body["key"], body["data"], None))
        )

    def _stateful(self, kind: str, body: Any) -> tuple[int, Any]:
        """The slot and the settings of a statement, or of the object that it names."""
        if isinstance(body, str):
            return self.context.slot(self.table, (kind, body)), self.table.objects[kind, body]
        if body and "map" in body:
            raise Unsupported(f"a map of {kind}s")
        return self.context.slot(self.table, (self.rule.handle, self.position, kind)), body

    def _do_counter(self, body: Any) -> None:
        self.emit(Code.COUNT, object=self._stateful("counter", body)[0])

    @staticmethod
    def _rate(limit: Any) -> dict[str, Any]:
        period, by_bytes = _PERIODS[limit["per"]] * SECOND, limit.get("rate_unit", "packets") != "packets"
        rate = _WIDE.value(limit["rate"]) * (_UNITS[limit["rate_unit"]] if by_bytes else 1)
        burst = _WIDE.value(limit.get("burst", 0))
        if by_bytes:
            cost, depth = (
                (period << 32) // rate,
                period * (rate + burst * _UNITS[limit.get("burst_unit", "bytes")]) // rate,
            )
        else:
            cost, depth = period // rate << 32, period // rate * (burst or _DEFAULT_BURST)
        return {
            "low": cost or 1,
            "high": min(depth, NEVER >> 2),
            "size": by_bytes,
            "invert": bool(limit.get("inv")),
        }

    def _do_limit(self, body: Any) -> None:
        slot, limit = self._stateful("limit", body)
        self.emit(Code.LIMIT, object=slot, **self._rate(limit))

    def _do_quota(self, body: Any) -> None:
        slot, quota = self._stateful("quota", body)
        size = _WIDE.value(quota.get("bytes", quota.get("val"))) * _UNITS[quota.get("val_unit", "bytes")]
        used = _WIDE.value(quota.get("used", 0)) * _UNITS[quota.get("used_unit", "bytes")]
        self.emit(Code.QUOTA, object=slot, high=max(size - used, 0), invert=bool(quota.get("inv")))

    def _do_log(self, body: Any) -> None:
        self.emit(Code.LOG, object=self.context.text((body or {}).get("prefix", "")))

    def _do_notrack(self, _: None) -> None:
        self.emit(Code.NOTRACK)

    def _do_flow(self, _: Any) -> None:
        """A flowtable asks for a fast path, and this is one."""

    def _do_ct_helper(self, _: Any) -> None:
        self.sets_helper = True
        raise Unsupported("a conntrack helper")

    def _do_misread(self, _: None) -> None:
        raise Unsupported(
            "`>=` then `<=`, or `<` then `>`, on two fields (this nft takes them for one range, so swap them)"
        )

    def _do_xt(self, body: Any) -> None:
        raise Unsupported(f"iptables' {(body or {}).get('name', 'extension')}")

    def _do_reject(self, body: Any) -> None:
        if (body or {}).get("type") == "tcp reset":
            self.emit(Code.REJECT)
        else:
            code = symbols.ICMP_CODES[self.version].value((body or {}).get("expr", "port-unreachable"))
            self.emit(Code.REJECT, size=_UNREACHABLE[self.version], offset=code)

    def _do_mangle(self, body: Any) -> None:
        ((kind, target),) = body["key"].items()
        what = (kind, *(target[key] for key in ("dir", "protocol", "name", "key", "field") if key in target))
        if what in _IDLE_WRITES:
            return
        self.sets_helper |= what == ("ct", "helper")
        if what not in _WRITES:
            raise Unsupported(f"setting `{' '.join(what).removeprefix('payload ')}`")
        self.require({"ip": 4, "ip6": 6}.get(target.get("protocol")))
        code, type = _WRITES[what]
        self.emit(code, self.operand(body["value"], type))

    def _change(self, code: Code, key: Any, set: Any, statements: list[Any], data: Any = None) -> None:
        details = key.get("elem", {"val": key})
        values = (
            [] if data is None else data["concat"] if isinstance(data, dict) and "concat" in data else [data]
        )
        sources = [*map(self.operand, values)]
        first, operands = self.key(details["val"], 2 * len(sources))
        for reg, operand in enumerate((each for each in sources for _ in range(2)), first + len(operands)):
            self.load(operand, reg)
        if any(statement.keys() - {"limit", "counter"} for statement in statements):
            raise Unsupported("such a statement for a set's element")
        number, elements = self.context.elements(
            self.table, set, [o.type for o in operands], [o.type for o in sources]
        )
        if len(sources) != len(elements.data) or not elements.dynamic:
            raise Unsupported(f"changing the set {elements.set.name}")
        limit = next((self._rate(each["limit"]) for each in statements if "limit" in each), {})
        elements.metered |= bool(limit)
        timeout = lifetime(details.get("timeout", elements.set.timeout)) or 0
        self.emit(code, reg=first, object=number, mask=min(max(timeout, 0), NEVER >> 2), **limit)

    def _do_set(self, body: Any) -> None:
        code = {"add": Code.ADD, "update": Code.UPDATE, "delete": Code.DELETE}[body["op"]]
        self._change(
            code, body["elem"], body.get("set") or body["map"], _listed(body.get("stmt")), body.get("data")
        )

    _do_map = _do_set

    def _do_meter(self, body: Any) -> None:
        if not isinstance(body["name"], str) or not body["name"]:
            raise Unsupported("a meter with no name")
        self._change(Code.UPDATE, body["key"], {"meter": body}, [body["stmt"]])

    def _bounds(self, written: Any, type: Type, first: int) -> None:
        """Loads the least and the greatest."""
        if is_constant(written):
            operands = [constant(type, value) for value in type.span(written)]
        elif "map" in written:
            operands = [low := self.operand(written, type), low._replace(offset=low.offset + 1)]
        else:
            operands = [self.load(self.operand(written, type))] * 2
        for reg, operand in enumerate(operands, first):
            self.load(operand, reg)

    def _has_ports(self, data: Any) -> bool:
        """Whether a map gives a port with each address."""
        if isinstance(data, str):
            type = self.table.sets[data[1:]].map
            return isinstance(type, list) or " . " in str(type) or "concat" in str(type)
        return any(isinstance(value, dict) and "concat" in value for _, value in _listed(data["set"]))

    def _translate(self, body: Any, flags: Nat) -> None:
        self.require({"ip": 4, "ip6": 6}.get(body.get("family")))
        address, type = body.get("addr"), symbols.ADDRESSES[self.version]
        if isinstance(address, dict) and "map" in address and self._has_ports(address["map"]["data"]):
            first = self.look_up(address["map"]["key"], address["map"]["data"], [type, PORT])
            flags |= Nat.ADDRESSES | Nat.PORTS
        else:
            first = self.reserve(4)
            address, port = (
                address["concat"]
                if isinstance(address, dict) and "concat" in address
                else (address, body.get("port"))
            )
            for written, each, at, flag in ((address, type, 0, Nat.ADDRESSES), (port, PORT, 2, Nat.PORTS)):
                self._bounds(written or 0, each, first + at)
                flags |= flag if written is not None else 0
        for flag in (*_listed(body.get("flags")), *_listed(body.get("type_flags"))):
            flags |= _NAT_FLAGS.get(flag, 0)
        self.emit(Code.NAT, reg=first, object=flags)

    def _do_snat(self, body: Any) -> None:
        self._translate(body, Nat(0))

    def _do_masquerade(self, body: Any) -> None:
        self._translate(body or {}, Nat.INTERFACE)

    _do_dnat, _do_redirect = _do_snat, _do_masquerade

"""Compiles expressions. It is the half of a rule's compiler that asks questions of the packet."""

from collections.abc import Hashable, Sequence
from typing import Any, Protocol

from routelet._features.firewall import fields, symbols
from routelet._features.firewall.fields import Operand, constant
from routelet._features.firewall.listing import Rule, Table
from routelet._features.firewall.program import ALL_BITS, FIB_FLAGS, REGISTERS, Code, Op, Source, Unsupported
from routelet._features.firewall.sets import Elements, Span
from routelet._features.firewall.symbols import HOST_NUMBER, Type

_COMBINATIONS = {"&": Code.AND, "|": Code.OR, "^": Code.XOR}
_KINDS = (
    "payload", "exthdr", "tcp option", "meta", "ct", "fib", "rt", "numgen", "jhash", "map", "<<", ">>",
    *_COMBINATIONS,
)  # fmt: skip


class OtherFamily(Exception):
    """From here on, the rule matches no packet of the family that it is being compiled for."""


class Context(Protocol):
    """What the rules of a ruleset share."""

    def slot(self, table: Table, identity: Hashable) -> int: ...

    def text(self, text: str) -> int: ...

    def verdict(self, table: Table, written: Any) -> int: ...

    def elements(
        self, table: Table, written: Any, keys: Sequence[Type], data: Sequence[Type] | None
    ) -> tuple[int, Elements]: ...


def is_constant(written: Any) -> bool:
    if isinstance(written, dict) and "|" in written:
        return all(map(is_constant, written["|"]))
    return not isinstance(written, dict) or bool(written.keys() & {"range", "prefix"})


class Operands:
    def __init__(self, context: Context, table: Table, rule: Rule, version: int) -> None:
        self.context, self.table, self.rule, self.version = context, table, rule, version
        self.ops: list[Op] = []
        self.hulls: dict[str, Span] = {}  # by an index's column: what a packet needs, to reach any effect
        self.has_effect = False
        self.position = 0  # of the statement
        self._registers = 0
        self._protocol: int | None = None  # that has been tested for

    def emit(self, code: Code, operand: Operand | None = None, **fields: Any) -> None:
        if operand:
            names = ("source", "offset", "size", "shift", "object")
            where = {name: getattr(operand, name) for name in names}
            fields = where | {"mask": operand.mask & operand.type.ones, "low": operand.xor} | fields
        (op := Op(code, **fields)).pack()  # which fails here, if a number does not fit
        self.ops.append(op)

    def reserve(self, count: int) -> int:
        """Registers, which last until the statement's end."""
        self._registers += count
        if self._registers > REGISTERS:
            raise Unsupported("so large an expression")
        return self._registers - count

    def begin_statement(self, position: int) -> None:
        self.position, self._registers = position, 0

    def load(self, operand: Operand, reg: int | None = None, times: int = 1) -> Operand:
        reg = self.reserve(1) if reg is None else reg
        self.emit(Code.LOAD, operand, reg=reg, high=times)
        return Operand(Source.REGISTER, operand.type, offset=reg)

    def test(self, operand: Operand, span: Span, *, invert: bool = False) -> None:
        low, high = span
        if operand.source == Source.ZERO:
            if (low <= operand.xor <= high) == invert:
                raise OtherFamily
            return
        if not invert:
            self.narrow(operand, span)
        operand = self.load(operand) if operand.xor else operand
        self.emit(Code.TEST, operand, low=low, high=high - low, invert=invert)

    def narrow(self, operand: Operand, span: Span | None) -> None:
        if operand.column and span and not self.has_effect:
            self.hulls.setdefault(operand.column, span)

    def require(self, version: int | None, protocol: int | None = None) -> None:
        """The tests that nft leaves unsaid: `tcp dport` is of TCP, and `ip saddr` of IPv4."""
        if version not in (None, self.version):
            raise OtherFamily
        if protocol not in (None, self._protocol) and protocol is not None:
            self.test(fields.L4_PROTOCOL, (protocol, protocol))
            self._protocol = protocol

    def key(self, written: Any, more: int = 0) -> tuple[int, list[Operand]]:
        """Loads a key into a row of registers, with `more` after it. Returns the first, and its operands."""
        parts = written.get("concat", [written])
        if not parts:
            raise Unsupported("an empty key")
        first, operands = self.reserve(len(parts) + more), [*map(self.operand, parts)]
        for reg, operand in enumerate(operands, first):
            self.load(operand, reg)
        return first, operands

    def look_up(self, key: Any, set: Any, data: Sequence[Type] | None, *, invert: bool = False) -> int:
        """`data` is None for verdicts. Returns the first of the data's registers: each field has two."""
        first, operands = self.key(key)
        number, elements = self.context.elements(self.table, set, [each.type for each in operands], data)
        if not invert and not elements.set.name:
            self.narrow(operands[0], elements.hull)
        result = self.reserve(elements.data_values)
        self.emit(Code.LOOKUP, reg=first, object=number, offset=result % REGISTERS, invert=invert)
        return result

    def operand(self, written: Any, type: Type = symbols.MARK) -> Operand:
        """`type` is for what has none of its own: a constant, or a map's data."""
        if is_constant(written):
            return constant(type, type.value(written))
        ((kind, body),) = written.items()
        if kind not in _KINDS:
            raise Unsupported(f"`{kind}`")
        if kind == "map":
            return Operand(Source.REGISTER, type, offset=self.look_up(body["key"], body["data"], [type]))
        if kind in _COMBINATIONS or kind in ("<<", ">>"):
            left = self.operand(body[0], type)
            for right in body[1:]:
                left = self._combined(kind, left._replace(column=None), right)
            return left
        found: Operand = getattr(self, "_" + kind.replace(" ", "_"))(body)
        return found

    def _combined(self, kind: str, left: Operand, right: Any) -> Operand:
        if kind in ("<<", ">>"):
            wide = left._replace(
                mask=left.mask & left.type.ones, type=max(left.type, symbols.MARK, key=lambda t: t.bits)
            )
            count = symbols.number(7).value(right)
            return (
                self.load(wide, times=1 << count) if kind == "<<" else self.load(wide)._replace(shift=count)
            )
        if not is_constant(right):
            result = self.load(left)
            self.emit(_COMBINATIONS[kind], self.operand(right, left.type), reg=result.offset)
            return result
        value = left.type.value(right)
        if kind == "&":
            return left._replace(mask=left.mask & value, xor=left.xor & value)
        if kind == "|":
            return left._replace(mask=left.mask & ~value, xor=left.xor | value)
        return left._replace(xor=left.xor ^ value)

    def _payload(self, body: Any) -> Operand:
        if "base" in body:
            if body["base"] not in fields.BASES or not 0 < body["len"] <= 128 - body["offset"] % 8:
                raise Unsupported(f"`@{body['base']},{body['offset']},{body['len']}`")
            return fields.bits(fields.BASES[body["base"]], body["offset"], symbols.number(body["len"]))
        if (body["protocol"], body["field"]) == ("ether", "type"):
            return self._meta({"key": "protocol"})
        version, protocol, header = fields.HEADERS.get(body["protocol"], (None, None, {}))
        if body["field"] not in header:
            raise Unsupported(f"`{body['protocol']} {body['field']}`")
        self.require(version, protocol)
        return header[body["field"]]

    def _part(self, source: Source, known: dict[str, tuple[int, dict[str, Operand]]], body: Any) -> Operand:
        number, header = known.get(body.get("name"), (None, {}))
        if number is None or ("field" in body and body["field"] not in header):
            raise Unsupported(f"`{' '.join(map(str, body.values()))}`")
        return header.get(body.get("field"), Operand(source, symbols.number(8)))._replace(object=number)

    def _exthdr(self, body: Any) -> Operand:
        self.require(6)
        return self._part(Source.EXTENSION, fields.EXTENSIONS, body)

    def _tcp_option(self, body: Any) -> Operand:
        return self._part(Source.TCP_OPTION, fields.TCP_OPTIONS, body)

    def _meta(self, body: Any) -> Operand:
        ip4 = self.version == 4
        if body["key"] == "nfproto":
            return constant(symbols.FAMILY, symbols.FAMILY.value("ipv4" if ip4 else "ipv6"))
        if body["key"] == "protocol":
            return constant(symbols.ETHER_TYPE, symbols.ETHER_TYPE.value("ip" if ip4 else "ip6"))
        if body["key"] not in fields.META:
            raise Unsupported(f"`meta {body['key']}`")
        return fields.META[body["key"]]

    def _ct(self, body: Any) -> Operand:
        key, direction = body["key"], symbols.DIRECTION.value(body.get("dir", 0))
        family, _, side = key.rpartition(" ")
        if side in ("saddr", "daddr"):
            self.require({"ip": 4, "ip6": 6}.get(family or body.get("family")))
            return Operand(
                Source.CT_ADDRESS, symbols.ADDRESSES[self.version], side == "daddr", object=direction
            )
        if key == "l3proto":
            self.emit(Code.TEST, fields.CT["direction"], high=ALL_BITS)  # that it has a connection
            return self._meta({"key": "nfproto"})
        if key not in fields.CT or (key == "zone" and "dir" in body):
            raise Unsupported(f"`ct {key}`")
        return fields.CT[key]._replace(object=direction)

    def _fib(self, body: Any) -> Operand:
        flags = sum(
            {
                FIB_FLAGS[flag]
                for flag in ([body["flags"]] if isinstance(body["flags"], str) else body["flags"])
            }
        )
        if body["result"] == "type":
            return Operand(Source.FIB_TYPE, symbols.ADDRESS_TYPE, object=flags)
        return Operand(
            Source.FIB_OIF, symbols.NAME if body["result"] == "oifname" else symbols.INDEX, object=flags
        )

    def _rt(self, body: Any) -> Operand:
        if body["key"] not in ("mtu", "ipsec"):
            raise Unsupported(f"`rt {body['key']}`")
        return Operand(Source.PATH_MSS, symbols.PORT) if body["key"] == "mtu" else fields.RT_IPSEC

    def _generated(self, operand: Operand, body: Any) -> Operand:
        operand = operand._replace(object=HOST_NUMBER.value(body["mod"]) or 1)
        if not (offset := HOST_NUMBER.value(body.get("offset", 0))):
            return operand
        result = self.load(operand)
        self.emit(Code.PLUS, constant(HOST_NUMBER, offset), reg=result.offset)
        return result

    def _numgen(self, body: Any) -> Operand:
        if body["mode"] == "random":
            return self._generated(Operand(Source.RANDOM, HOST_NUMBER), body)
        slot = self.context.slot(self.table, (self.rule.handle, self.position, "numgen"))
        return self._generated(Operand(Source.SEQUENCE, HOST_NUMBER, offset=slot), body)

    def _jhash(self, body: Any) -> Operand:
        first, operands = self.key(body["expr"])
        return self._generated(Operand(Source.HASH, HOST_NUMBER, first, len(operands)), body)

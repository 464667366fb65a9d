"""Instructions and their actions (sections 7.2.4 and 7.2.5)."""

from collections.abc import Iterable
from functools import lru_cache
from struct import Struct
from typing import Any

from routelet._features.openflow.wire import oxm
from routelet._features.openflow.wire.framing import TLV, exactly, leading, tlv, tlvs
from routelet.model._flows import actions as kinds
from routelet.model._flows.actions import Action, Instructions
from routelet.model._flows.codes import Code
from routelet.model._flows.match import FIELDS

_EXPERIMENTER = 0xFFFF
_NOTHING, _U8, _U32 = Struct("!4x"), Struct("!B3x"), Struct("!I")
_ARGUMENTS = {
    kinds.OUTPUT: Struct("!IH6x"),
    kinds.PUSH_VLAN: Struct("!H2x"),
    kinds.POP_VLAN: _NOTHING,
    kinds.SET_QUEUE: _U32,
    kinds.GROUP: _U32,
    kinds.SET_NW_TTL: _U8,
    kinds.DEC_NW_TTL: _NOTHING,
}
_ARITY = {type: len(layout.unpack(bytes(layout.size))) for type, layout in _ARGUMENTS.items()}

_GOTO, _METADATA, _WRITE, _APPLY, _CLEAR, _METER = range(1, 7)
INSTRUCTIONS = {
    _GOTO: "goto", _METADATA: "metadata", _WRITE: "write", _APPLY: "apply", _CLEAR: "clear", _METER: "meter",
}  # fmt: skip
_VALUE_AND_MASK = Struct("!4xQQ")


def decode_actions(data: bytes) -> tuple[Action, ...]:
    return tuple(_action(type, value) for type, value in tlvs(data, Code.BAD_ACTION_LEN))


def _action(type: int, data: bytes) -> Action:
    if layout := _ARGUMENTS.get(type):
        return Action(type, *exactly(layout, data, Code.BAD_ACTION_LEN))
    if type != kinds.SET_FIELD:
        code = Code.BAD_ACTION_EXPERIMENTER if type == _EXPERIMENTER else Code.BAD_ACTION_TYPE
        raise code.refusal(f"there is no action of the type {type}")
    kind, number, length, value = leading(oxm.HEADER, data, Code.BAD_ACTION_LEN)
    if kind != oxm.BASIC or not (field := FIELDS.get(number >> 1)):
        raise Code.BAD_SET_TYPE.refusal(f"there is no field {number >> 1} of the class {kind:#x}")
    if number & 1:
        raise Code.BAD_SET_ARGUMENT.refusal("set-field takes no mask")
    if length != field.size or len(value) != length + -length % 8:
        raise Code.BAD_SET_LEN.refusal(f"{field.name} has the length {length}")
    return Action(type, field.number, int.from_bytes(value[:length]))


def encode_actions(actions: Iterable[Action]) -> bytes:
    encoded = []
    for type, *arguments in actions:
        if type == kinds.SET_FIELD:
            value = oxm.encode_field(*arguments)
            value += bytes(-(TLV.size + len(value)) % 8)  # since an action's length includes its padding
        else:
            value = _ARGUMENTS[type].pack(*arguments[: _ARITY[type]])
        encoded.append(tlv(type, value))
    return b"".join(encoded)


@lru_cache(256)  # many flows do the same
def decode_instructions(data: bytes) -> Instructions:
    given: dict[str, Any] = {}
    for type, value in tlvs(data, Code.BAD_INSTRUCTION_LEN):
        if not (name := INSTRUCTIONS.get(type)):
            code = Code.BAD_INSTRUCTION_EXPERIMENTER if type == _EXPERIMENTER else Code.UNKNOWN_INST
            raise code.refusal(f"there is no instruction of the type {type}")
        if name in given:
            raise Code.UNSUP_INST.refusal(f"a flow has two {name} instructions")
        if type in (_WRITE, _APPLY):
            given[name] = decode_actions(value[_NOTHING.size :])
        elif type == _METADATA:
            given[name] = exactly(_VALUE_AND_MASK, value, Code.BAD_INSTRUCTION_LEN)
        elif type == _CLEAR:
            exactly(_NOTHING, value, Code.BAD_INSTRUCTION_LEN)
            given[name] = True
        else:
            (given[name],) = exactly(_U8 if type == _GOTO else _U32, value, Code.BAD_INSTRUCTION_LEN)
    return Instructions(**given)


@lru_cache(256)
def encode_instructions(given: Instructions) -> bytes:
    """In the order in which they run."""
    values = {
        _METER: given.meter is not None and _U32.pack(given.meter),
        _APPLY: given.apply and _NOTHING.pack() + encode_actions(given.apply),
        _CLEAR: given.clear and _NOTHING.pack(),
        _WRITE: given.write and _NOTHING.pack() + encode_actions(given.write),
        _METADATA: given.metadata and _VALUE_AND_MASK.pack(*given.metadata),
        _GOTO: given.goto is not None and _U8.pack(given.goto),
    }
    return b"".join(tlv(type, value) for type, value in values.items() if value)

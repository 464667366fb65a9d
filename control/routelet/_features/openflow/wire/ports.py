"""The messages about ports, and the packets that pass them (sections 7.2.1, 7.3.7, 7.4.1 and 7.4.3)."""

from struct import Struct

from routelet._features.openflow.ports import PORT_DOWN, PacketIn, Port
from routelet._features.openflow.wire.actions import decode_actions
from routelet._features.openflow.wire.framing import NO_BUFFER, Type, exactly, leading, message
from routelet._features.openflow.wire.oxm import encode_match
from routelet.model import InterfaceStats, _convert
from routelet.model._flows.actions import Action
from routelet.model._flows.codes import Code

ADDED, DELETED, MODIFIED = range(3)

_PORT = Struct("!I4x6s2x16sII16xII")
_PORT_MOD = Struct("!I4x6s2xIII4x")
_STATUS = Struct("!B7x")
_STATS = Struct("!I4x8Q40s")
_PACKET_OUT = Struct("!IIH6x")
_PACKET_IN = Struct("!IHBBQ")
_LINK_DOWN, _LIVE = 1, 4
_IN_PORT, _METADATA, _TUNNEL_ID = 0, 2, 38
_UNKNOWN = (1 << 64) - 1  # of a counter


def encode_port(port: Port, megabits: int) -> bytes:
    config = port.config | (0 if port.up else PORT_DOWN)
    state = _LINK_DOWN if not port.carrier else 0 if config & PORT_DOWN else _LIVE
    mac, kilobits = _convert.mac_bytes(port.mac), 1000 * megabits
    return _PORT.pack(port.number, mac, port.name.encode(), config, state, kilobits, kilobits)


def encode_status(reason: int, port: Port, megabits: int) -> bytes:
    return message(Type.PORT_STATUS, 0, _STATUS.pack(reason) + encode_port(port, megabits))


def encode_stats(number: int, stats: InterfaceStats) -> bytes:
    traffic = stats.rx_packets, stats.tx_packets, stats.rx_bytes, stats.tx_bytes
    drops = stats.drops.total() - stats.drops["tx_full"], stats.drops["tx_full"]
    errors = (stats.device.rx_errors, stats.device.tx_errors) if stats.device else (_UNKNOWN, _UNKNOWN)
    return _STATS.pack(number, *traffic, *drops, *errors, b"\xff" * 40)  # kinds of error and age are unknown


def decode_port_mod(body: bytes, ports: dict[int, Port]) -> tuple[int, int, int]:
    """The port's number, its new configuration, and which bits of that to take."""
    number, mac, config, mask, advertise = exactly(_PORT_MOD, body)
    if number not in ports:
        raise Code.UNKNOWN_PORT.refusal(f"there is no port {number}")
    if mac != _convert.mac_bytes(ports[number].mac):
        raise Code.BAD_HW_ADDR.refusal(f"port {number} has another address")
    if advertise:
        raise Code.BAD_ADVERTISE.refusal("a port's speed cannot be set")
    return number, config, mask


def decode_packet_out(body: bytes) -> tuple[bytes, int, tuple[Action, ...]]:
    """The frame, the port that it is to have come by, and what to do with it."""
    buffer, in_port, length, rest = leading(_PACKET_OUT, body)
    if length > len(rest):
        raise Code.BAD_LEN.refusal("the actions go on past the message")
    actions = decode_actions(rest[:length])
    if buffer != NO_BUFFER:
        raise Code.BUFFER_UNKNOWN.refusal("the switch buffers no packets")
    return rest[length:], in_port, actions


def encode_packet_in(packet: PacketIn) -> bytes:
    context = {_IN_PORT: packet.in_port, _METADATA: packet.metadata, _TUNNEL_ID: packet.tunnel_id}
    match = encode_match((number, value, None) for number, value in context.items() if value)
    start = _PACKET_IN.pack(NO_BUFFER, len(packet.frame), packet.reason, packet.table, packet.cookie)
    return message(Type.PACKET_IN, 0, start + match + bytes(2) + packet.frame)

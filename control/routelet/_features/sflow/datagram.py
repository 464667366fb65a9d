"""sFlow version 5's datagrams and counter samples, in XDR. The data plane encodes the flow samples."""

import struct

from routelet.model import Interface, InterfaceStats
from routelet.model._convert import IPAddress

ROOM = 1232 - 40  # for samples: the UDP payload that fits IPv6's least MTU, less the longest header

_WORD = 0xFFFF_FFFF  # counters wrap here, and one that is not kept reads so
_COUNTER_SAMPLE = 2
_INTERFACE_COUNTERS, _PORT_NAME = 1, 1005
_IF_TYPE_ETHERNET, _IF_TYPE_TUNNEL = 6, 131
_DIRECTIONS = {None: 0, "full": 1, "half": 2}
_COUNTERS = struct.Struct("!IIQII Q6I Q5I I")


def _opaque(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data + bytes(-len(data) % 4)


def _tagged(format: int, data: bytes) -> bytes:
    return format.to_bytes(4) + _opaque(data)


def counter_sample(sequence: int, ifindex: int, interface: Interface, stats: InterfaceStats) -> bytes:
    """The router does not count multicast and broadcast apart, so all frames pass for unicast."""
    device, refused = stats.device, stats.drops["tx_full"]
    speed, duplex = (device.speed or 0, device.duplex) if device else (0, None)
    rx_errors, tx_errors = (device.rx_errors, device.tx_errors) if device else (0, 0)
    rx = (stats.rx_packets, _WORD, _WORD, stats.drops.total() - refused, rx_errors, _WORD)
    tx = (stats.tx_packets, _WORD, _WORD, refused, tx_errors)
    counters = _COUNTERS.pack(
        ifindex,
        _IF_TYPE_ETHERNET if interface._type.is_ethernet else _IF_TYPE_TUNNEL,
        speed * 1_000_000,
        _DIRECTIONS[duplex],
        interface.up | bool(interface.carrier) << 1,
        stats.rx_bytes,
        *(count & _WORD for count in rx),
        stats.tx_bytes,
        *(count & _WORD for count in tx),
        False,  # promiscuous
    )
    records = _tagged(_INTERFACE_COUNTERS, counters), _tagged(_PORT_NAME, _opaque(interface.name.encode()))
    head = struct.pack("!3I", sequence & _WORD, ifindex, len(records))
    return _tagged(_COUNTER_SAMPLE, head + b"".join(records))


def datagrams(agent: IPAddress, first: int, uptime: float, bodies: list[tuple[int, bytes]]) -> list[bytes]:
    """Numbered from `first`. A body is a count of samples, and their bytes."""
    start = struct.pack("!2I", 5, 1 if agent.version == 4 else 2) + agent.packed + bytes(4)  # sub-agent 0
    milliseconds = int(uptime * 1000) & _WORD
    return [
        start + struct.pack("!3I", sequence & _WORD, milliseconds, count) + samples
        for sequence, (count, samples) in enumerate(bodies, first)
    ]

"""The messages about meters (sections 7.3.4.5 and 7.3.5.12 to 7.3.5.14)."""

from struct import Struct

from routelet._features.openflow.wire.flows import duration
from routelet._features.openflow.wire.framing import bitmap, entry, exactly, leading, tlv, tlvs
from routelet._features.openflow.wire.groups import COUNTS, DELETE
from routelet.model import Meter
from routelet.model._flows.codes import Code
from routelet.model._flows.values import DROP, DSCP_REMARK, MAX_BANDS, MAX_METERS, METER_FLAGS, Band

ALL = 0xFFFF_FFFF

_METER_MOD = Struct("!HHI")
_BAND = Struct("!IIB3x")
_CONFIG = Struct("!HI")
_STATS = Struct("!IH6xIQQII")
_FLAGS = bitmap(range(len(METER_FLAGS)))

FEATURES = Struct("!IIIBB2x").pack(MAX_METERS, bitmap([DROP, DSCP_REMARK]), _FLAGS, MAX_BANDS, 0)


def decode_meter_mod(body: bytes, owner: str) -> tuple[int, Meter | int | None]:
    """The command, with its meter, or for a deletion the id. None is every meter."""
    command, flags, id, rest = leading(_METER_MOD, body)
    if command > DELETE:
        raise Code.BAD_METER_COMMAND.refusal(f"there is no command {command}")
    if command == DELETE:
        return command, None if id == ALL else id
    bands = tuple(_band(type, value) for type, value in tlvs(rest, Code.BAD_LEN))
    return command, Meter(id=id, flags=flags, bands=bands, owner=owner)


def _band(type: int, data: bytes) -> Band:
    if type not in (DROP, DSCP_REMARK):
        raise Code.BAD_BAND.refusal(f"there is no band of the type {type}")
    rate, burst_size, prec_level = exactly(_BAND, data)
    return Band(type, rate, burst_size, prec_level if type == DSCP_REMARK else 0)


def encode_config(meter: Meter) -> bytes:
    bands = b"".join(tlv(b.type, _BAND.pack(b.rate, b.burst_size, b.prec_level)) for b in meter.bands)
    return entry(_CONFIG.pack(meter.flags, meter.id) + bands)


def encode_stats(meter: Meter) -> bytes:
    bands = b"".join(COUNTS.pack(*counts) for counts in meter.band_counts)
    counts = meter.references, meter.packets, meter.bytes, *duration(meter.duration)
    return _STATS.pack(meter.id, _STATS.size + len(bands), *counts) + bands

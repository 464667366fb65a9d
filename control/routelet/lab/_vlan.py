"""802.1Q tags on frames. A VLAN of None is no tag."""

from routelet.model._tags import Tag, Tags

_TAGGED = b"\x81\x00"


def as_tags(vlan: int | None) -> Tags:
    return () if vlan is None else (Tag(vlan),)


def tagged(frame: bytes, vlan: int | None) -> bytes:
    return frame if vlan is None else frame[:12] + _TAGGED + vlan.to_bytes(2) + frame[12:]


def untagged(frame: bytes) -> tuple[bytes, int | None]:
    """The frame without its tag, and its VLAN. A tag that holds only a priority names none."""
    if frame[12:14] != _TAGGED:
        return frame, None
    return frame[:12] + frame[16:], int.from_bytes(frame[14:16]) & 0xFFF or None

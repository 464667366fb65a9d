"""VLAN tags, on frames and in text."""

from typing import NamedTuple

DOT1Q, DOT1AD = "802.1Q", "802.1ad"
MOST_TAGS = 2
TAG_SIZE = 4
_PROTOCOLS = {b"\x81\x00": DOT1Q, b"\x88\xa8": DOT1AD}


class Tag(NamedTuple):
    id: int
    protocol: str = DOT1Q

    def __str__(self) -> str:
        return f"vlan {self.id}" if self.protocol == DOT1Q else f"vlan {self.protocol} {self.id}"


Tags = tuple[Tag, ...]  # the outer one first


def split_tags(frame: bytes) -> tuple[bytes, Tags]:
    """The frame without its tags, and those."""
    tags, at = list[Tag](), 12
    while len(tags) < MOST_TAGS and (protocol := _PROTOCOLS.get(frame[at : at + 2])):
        tags.append(Tag(int.from_bytes(frame[at + 2 : at + TAG_SIZE]) & 0xFFF, protocol))
        at += TAG_SIZE
    return frame[:12] + frame[at:], tuple(tags)

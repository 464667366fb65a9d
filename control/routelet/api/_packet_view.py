"""The fields of a hooked packet, each read from its batch's bytes only when it is asked for."""

from collections.abc import Mapping
from ipaddress import ip_address
from typing import Any, SupportsBytes

import attrs

from routelet.api import _rewrite
from routelet.model import InvalidError, _convert
from routelet.model._convert import IPAddress
from routelet.model._value import plain
from routelet.packet import _ECHO_REPLIES, Packet

# The words of the data plane's struct rl_hooked.
_START, _TRANSPORT, _PAYLOAD, _END, _PROTOCOL, _IIF, _MARK, _FRAGMENT, WORDS = range(9)


class PacketView:
    __slots__ = ("_at", "_data", "_words")
    _at: int
    _data: bytes
    _words: memoryview

    def __bytes__(self) -> bytes:
        return self._data[self._words[self._at + _START] : self._words[self._at + _END]]

    def __repr__(self) -> str:
        values = {name: getattr(self, name) for name in attrs.fields_dict(Packet) if name != "payload"}
        shown = "".join(f"{name}={plain(value)!r}, " for name, value in values.items() if value)
        return f"{type(self).__name__}({shown}payload={self.payload!r})"

    def _ip(self, name: str) -> int:
        start = self._words[self._at + _START]
        field = _rewrite.IP_FIELDS[self._data[start] >> 4].get(name)
        return field.read(self._data, start) if field else 0

    def _address(self, name: str) -> IPAddress:
        start = self._words[self._at + _START]
        at, size, _, _ = _rewrite.IP_FIELDS[self._data[start] >> 4][name]
        return ip_address(self._data[start + at : start + at + size])

    def _transport(self, name: str) -> int | None:
        start = self._words[self._at + _TRANSPORT]
        field = _rewrite.TRANSPORT_FIELDS.get(self._words[self._at + _PROTOCOL], {}).get(name)
        return field.read(self._data, start) if field and start < self._words[self._at + _PAYLOAD] else None

    @property
    def payload(self) -> bytes:
        return self._data[self._words[self._at + _PAYLOAD] : self._words[self._at + _END]]

    @property
    def src(self) -> IPAddress:
        return self._address("src")

    @property
    def dst(self) -> IPAddress:
        return self._address("dst")

    @property
    def ipproto(self) -> str | int:
        """That of what follows any IPv6 extension headers."""
        return _convert.ip_protocol(self._words[self._at + _PROTOCOL])

    @property
    def sport(self) -> int | None:
        return self._transport("sport")

    @property
    def dport(self) -> int | None:
        return self._transport("dport")

    @property
    def icmp_type(self) -> int | None:
        return self._transport("icmp_type")

    @property
    def icmp_code(self) -> int | None:
        return self._transport("icmp_code")

    @property
    def ttl(self) -> int:
        return self._ip("ttl")

    @property
    def tos(self) -> int:
        return self._ip("tos")

    @property
    def flowlabel(self) -> int:
        return self._ip("flowlabel")

    @property
    def df(self) -> bool:
        return bool(self._ip("df"))

    @property
    def fragment(self) -> bool:
        """Whether it is only a part of a datagram."""
        return bool(self._words[self._at + _FRAGMENT])

    @property
    def fwmark(self) -> int:
        return self._words[self._at + _MARK]

    @property
    def _iif_id(self) -> int:
        return self._words[self._at + _IIF]

    def _rewritten(self, packet: SupportsBytes | bytes | None, fields: Mapping[str, Any]) -> bytes:
        """No bytes, if it is to stay as it is."""
        if packet is None:
            return _rewrite.with_fields(bytes(self), fields) if fields else b""
        if isinstance(packet, Packet) and packet.src is None:
            packet = attrs.evolve(packet, src=self.src)
        return _rewrite.with_fields(_rewrite.with_checksums(packet), fields)

    def _answer(
        self,
        payload: SupportsBytes | bytes | None,
        whole: SupportsBytes | bytes | None,
        fields: Mapping[str, Any],
    ) -> bytes:
        if whole is None and isinstance(payload, Packet):
            whole = payload
        if isinstance(whole, Packet) and whole.src is None:
            whole = attrs.evolve(whole, src=self.dst)
        if whole is not None:
            return self._rewritten(whole, fields)
        answer: dict[str, Any] = {"src": self.dst, "dst": self.src, "ipproto": self.ipproto}
        if self.ipproto == "udp" and self.dport is not None:
            answer |= {"sport": self.dport, "dport": self.sport}
        elif (key := (self.ipproto, self.icmp_type)) in _ECHO_REPLIES:
            answer |= {"icmp_type": _ECHO_REPLIES[key], "payload": self.payload}
        else:
            raise InvalidError("only UDP and echo requests are answered by a payload; give a whole packet")
        if payload is not None:
            answer["payload"] = payload
        return _rewrite.with_checksums(Packet.from_dict({**answer, **fields}))

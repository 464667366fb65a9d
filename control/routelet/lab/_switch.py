"""A lab's switch. Its frames move in C; this names its ports and says where a frame could go."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, cast

from attrs import frozen

from routelet._engine._native import Port
from routelet._engine.dataplane import create_switch
from routelet._engine.state import made_up_mac
from routelet._engine.timekeeping import SECOND
from routelet.lab._clock import Clock
from routelet.lab._link import Attachment
from routelet.model import ExistsError, Interface, InvalidError, LimitError, _convert
from routelet.model._link import vlan_id
from routelet.model._tally import tally
from routelet.model._value import Report, convert

_DEFAULT_VLAN = 1
_EVERY_VLAN = range(1, 4095)
_BITMAP_SIZE = 512
_MOST_PORTS = 256


@frozen(repr=False, kw_only=True)
class FdbEntry(Report):
    """A MAC address that a switch has heard, on its port or bond `dev`."""

    lladdr: str
    vlan: int
    dev: str


class _Vlans(NamedTuple):
    untagged: int | None
    tagged: frozenset[int] | range

    def __contains__(self, vlan: object) -> bool:
        return vlan == self.untagged or vlan in self.tagged

    def bitmap(self) -> bytes:
        return sum(1 << vlan for vlan in self.tagged).to_bytes(_BITMAP_SIZE, "little")


def _trunk(vlans: Iterable[int]) -> frozenset[int]:
    return frozenset(vlan_id(cast(Any, vlan)) for vlan in _convert.several(vlans))


class Switch:
    """It learns addresses, floods what it has not learnt, keeps 802.1Q VLANs apart, and speaks LACP."""

    def __init__(self, _clock: Clock, _name: str, _ageing_time: float) -> None:
        ageing = round(convert("ageing_time", _convert.seconds, _ageing_time) * SECOND)
        self.name = _name
        self._clock = _clock
        mac = _convert.mac_bytes(made_up_mac(0, f"switch/{_name}"))
        self._native = create_switch(real_time=not _clock.virtual, ageing=ageing, mac=mac)
        self._bonds: dict[str, str] = {}  # by port
        self._ports: dict[str, _Vlans] = {}  # in the order of their numbers
        self._spare_names = (f"port{number}" for number in itertools.count(1))
        if _clock.virtual:
            _clock.add(self._step)

    def at(
        self,
        name: str | None = None,
        *,
        vlan: int | None = None,
        trunk: Iterable[int] | None = None,
        bond: str | None = None,
    ) -> Attachment:
        """A new port, for `Lab.link`. It carries `vlan` without a tag, and the VLANs of `trunk` with one.

        With neither it carries VLAN 1 without a tag, and every other with one. Ports with the same `bond`
        are one aggregate, and carry frames only while LACP agrees.
        """
        name = name or next(spare for spare in self._spare_names if spare not in self._ports)
        if vlan is None and trunk is None:
            vlans = _Vlans(_DEFAULT_VLAN, _EVERY_VLAN)
        else:
            untagged = None if vlan is None else convert("vlan", vlan_id, vlan)
            vlans = _Vlans(untagged, convert("trunk", _trunk, () if trunk is None else trunk))
            if not untagged and not vlans.tagged:
                raise InvalidError("is empty, so the port would carry nothing", "trunk")
        fields = {
            "vlans": vlans,
            "bond": None if bond is None else convert("bond", _convert.device_name, bond),
        }
        return Attachment(self, convert("name", _convert.device_name, name), fields)

    def fdb(self) -> list[FdbEntry]:
        """The addresses that it has learnt and not yet forgotten, by VLAN and address."""
        self._clock.check_open()
        names, rows = [*self._ports], sorted(self._native.stations(self._time()))
        return [
            FdbEntry(lladdr=mac.hex(":"), vlan=vlan, dev=self._logical(names[port]))
            for vlan, mac, port in rows
        ]

    def drops(self) -> Counter[str]:
        """Frames of a VLAN that their port lacks (`vlan`), and those that a link refused (`tx_full`)."""
        self._clock.check_open()
        vlan, full = self._native.drops()
        return tally({"vlan": vlan, "tx_full": full})

    def _logical(self, port: str) -> str:
        return self._bonds.get(port, port)

    def _flood(self, port: str, tag: int | None) -> Iterator[tuple[str, int | None]]:
        """The ports that a frame could leave by, with its tag on each."""
        vlan = tag or self._ports[port].untagged
        if vlan and vlan in self._ports[port]:
            for name, vlans in [*self._ports.items()]:
                if self._logical(name) != self._logical(port) and vlan in vlans:
                    yield name, None if vlan == vlans.untagged else vlan

    def _time(self) -> int:
        return self._clock.origin + self._clock.now

    def _step(self, now: int) -> tuple[bool, int]:
        return self._native.step(now), self._native.deadline()

    def _attach(self, place: Attachment, port: Port, peer: Attachment | None) -> None:
        if place.name in self._ports:
            raise ExistsError(f"{place} exists", "name")
        if len(self._ports) == _MOST_PORTS:
            raise LimitError(f"a switch has at most {_MOST_PORTS} ports")
        vlans: _Vlans = place._fields["vlans"]
        first = 0
        if bond := place._fields["bond"]:
            if bond in (*self._ports, place.name):
                raise ExistsError(f"{self.name} has a port named {bond}", "bond")
            fellow = next((name for name in self._bonds if self._bonds[name] == bond), place.name)
            if self._ports.get(fellow, vlans) != vlans:
                raise InvalidError(f"{fellow} is in {bond} too, and has other VLANs", "bond")
            first = 1 + [*self._ports, place.name].index(fellow)
            self._bonds[place.name] = bond
        self._native.set_port(len(self._ports), port, vlans.untagged or 0, vlans.bitmap(), first)
        self._ports[place.name] = vlans

    def _detach(self, interface: str) -> None:
        del self._ports[interface]  # which is the newest, so the others keep their numbers
        self._native.set_port(len(self._ports), None, 0, b"", 0)
        self._bonds.pop(interface, None)

    def _interface(self, name: str) -> Interface:
        return Interface(name=name)

    def _follow_links(self) -> None:
        self._native.step(self._time())

    def _stop(self) -> None:
        """A port that loses its carrier forgets its addresses."""

    def _start(self) -> None: ...

    def _close(self) -> None:
        self._native.close()

    def __repr__(self) -> str:
        return f"<Switch {self.name}>"

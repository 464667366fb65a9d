"""The devices that we keep in one namespace: a twin for each interface, and a `vrf` device per VRF."""

import errno
import os
import struct
import threading
from collections.abc import Collection, Mapping, Sequence, Set
from contextlib import closing, suppress
from typing import Any

from pyroute2.netlink import NLM_F_CREATE, NLM_F_EXCL
from pyroute2.netlink.rtnl import RTM_DELLINK, RTM_GETLINK, RTM_NEWLINK
from pyroute2.netlink.rtnl.ifinfmsg import IFF_LOWER_UP, IFF_NOARP, IFF_RUNNING, IFF_UP, ifinfmsg

from routelet import _netns
from routelet._daemon.kernel import macvlans, sysctls
from routelet._daemon.kernel.devices import LOOPBACK, Device, device_of, kind_of, vrf_table
from routelet._daemon.kernel.findings import Findings
from routelet._daemon.kernel.netlink import (
    HEADER,
    PROTOCOL,
    Message,
    Netlink,
    Request,
    attributes,
    decode,
    message,
    text,
)
from routelet._daemon.kernel.tap import Tap, open_tap
from routelet._daemon.systemd import DescriptorStore
from routelet._engine.engine import Engine
from routelet.model import ExistsError, Interface, MachineError, NotFoundError, RouterError, Vrf
from routelet.model._link import LEAST_IPV6_MTU

_ATTRIBUTES = {"mac": "IFLA_ADDRESS", "mtu": "IFLA_MTU", "vrf": "IFLA_MASTER"}  # by field of an Interface
_LINK = struct.Struct("4xiI4x")  # struct ifinfomsg: index and flags
_IFLA_IFNAME = 3
_MOST_SEGMENTS = 32  # RL_MOST_SEGMENTS
_DOOMED = 0x726C_0000  # the group of the twins that are being deleted
_STACKED = ("vlan", "macvlan", "macvtap", "ipvlan", "macsec")  # kinds that take some of a parent's frames


class Links:
    """Other threads may read `names`, `vrfs` and `devices`, so these are replaced and never changed.

    A pass is `changes`, `prune` and `provide`. With `only`, it looks at those twins and no other device.
    """

    def __init__(
        self,
        engine: Engine,
        netlink: Netlink,
        netns: str | None,
        store: DescriptorStore,
        for_transit: Collection[str],
        *,
        has_lo: bool,
    ) -> None:
        self.for_transit = for_transit
        self._engine = engine
        self._netlink = netlink
        self._netns = netns
        self._store = store
        self._lo = {LOOPBACK: "lo"} if has_lo else {}
        self._taps: dict[str, Tap] = {}
        self._macvlans: dict[str, int] = {}  # the other twins' indexes
        self._attached: set[str] = set()  # the TAPs that the engine has been given
        self._agreed: dict[str, dict[str, Any]] = {}  # each twin's fields, as we last set or saw them
        self._uninitialised: set[str] = set()  # the twins that are yet to have their IPv6 sysctls
        self._present: dict[str, Message] = {}  # all the devices, when the pass began
        self._others: dict[str, Message] = {}  # the devices that are no twins
        self._only: Set[str] | None = None
        self._masters: dict[str, Message] = {}  # our `vrf` devices
        self._has_vrf_driver = True
        self.deleted: dict[int, str] = {}  # twins, whose notices may be yet to come
        self.notable: set[str] = set()  # the twins that the last pass had something to say about
        self.devices: dict[int, Device] = {}  # all, by index
        self.names = self._lo  # by index
        self._naming = threading.Lock()  # held from when a TAP is made until `names` has it
        self.interfaces: dict[str, Interface] = {}  # those that have a device here
        self.vrfs: dict[str, Vrf] = {}  # likewise
        netlink.require(_change(LOOPBACK, flags=IFF_UP, change=IFF_UP))

    def index(self, name: str) -> int:
        """Of a twin or of a VRF's device."""
        return self._twin_index(name) or int(self._present[name]["index"])

    def name_of(self, index: int) -> str | None:
        """For any thread. zebra may route by a new twin at once, which must not pass for a kernel tunnel."""
        with self._naming:
            return self.names.get(index)

    def _twin_index(self, name: str | None) -> int:
        """0 if it has no twin here."""
        return self._taps[name].ifindex if name in self._taps else self._macvlans.get(name or "", 0)

    def _twin(self, name: str) -> Message | None:
        """Unless it has been deleted or renamed."""
        link = self._present.get(name)
        return link if link and link["index"] == self._twin_index(name) else None

    def twins(self) -> list[str]:
        return [name for name in self.names.values() if name != "lo"]

    def _read(self) -> None:
        if self._only is None:
            self._present = {
                link.get_attr("IFLA_IFNAME"): link for link in self._netlink.dump(RTM_GETLINK, ifinfmsg())
            }
            self._masters = {name: link for name, link in self._present.items() if vrf_table(link)}
        for name in self._only or ():
            self._read_one(name)

    def _read_one(self, name: str) -> None:
        if raw := self._netlink.ask(Request(RTM_GETLINK, message(ifinfmsg, {"IFLA_IFNAME": name}))):
            self._present[name] = decode(ifinfmsg, raw)
        else:
            self._present.pop(name, None)

    def have_changed(self) -> bool:
        """Whether another program has deleted, renamed or lowered a twin since it was read."""
        now = dict(map(_outline, self._netlink.dump_raw(RTM_GETLINK, ifinfmsg())))
        return any(
            now.get(index) not in ((name, True), (name, self._agreed.get(name, {}).get("up", False)))
            for index, name in self.names.items()
        )

    def _among(self, names: Collection[str]) -> list[str]:
        return [*names] if self._only is None else [name for name in sorted(self._only) if name in names]

    def changes(self, own_vrf: str | None, only: Set[str] | None = None) -> dict[str, dict[str, Any]]:
        """Gives the fields of each interface that another program has set on its twin."""
        self._only = only
        self._read()
        vrfs = {0: own_vrf} | {link["index"]: name for name, link in self._masters.items()}
        changes = {}
        for name in self._among(self._agreed):
            agreed = self._agreed[name]
            if link := self._twin(name):
                fields = _fields_of(link)
                if fields["vrf"] not in vrfs:  # a bridge, say
                    del fields["vrf"]
                if changed := {key: new for key, new in fields.items() if agreed[key] not in (None, new)}:
                    agreed |= changed
                    changes[name] = changed | ({"vrf": vrfs[changed["vrf"]]} if "vrf" in changed else {})
        return changes

    def prune(self, interfaces: Sequence[Interface], vrfs: Sequence[Vrf]) -> None:
        """Removes our devices, except those for `interfaces` and `vrfs` that are still as we named them."""
        # An interface that was deleted and added again needs a new TAP, or zebra would not resend its routes.
        with self._engine.locked() as core:
            remade = self._attached - core.twins
        kept = {
            (each.name, each._type.twin == "tun")
            for each in interfaces
            if each.name not in remade and not each._is_macvlan
        }

        def stays(name: str) -> bool:
            return bool(self._twin(name)) and (name, self._taps[name].is_tun) in kept

        doomed = [name for name in self._among(self._taps) if not stays(name)]
        self._close(doomed)
        wanted = {(vrf.name, vrf.table) for vrf in vrfs}
        unwanted = [link for name, link in self._masters.items() if (name, vrf_table(link)) not in wanted]
        for link in unwanted:
            self._netlink.send([_deletion(link["index"])])
            for agreed in self._agreed.values():
                agreed["vrf"] *= agreed["vrf"] != link["index"]  # the kernel releases its members
        if self._prune_macvlans(interfaces) or doomed or unwanted:
            self._read()

    def _prune_macvlans(self, interfaces: Sequence[Interface]) -> bool:
        """Forgets those that are no longer twins, and deletes ours. Returns whether it deleted any."""
        parents = {each.name: str(each.parent) for each in interfaces if each._is_macvlan}

        def is_wanted(name: str) -> bool:
            if name not in parents:
                return False
            # At a start, the parent's TAP has yet to be taken over.
            parent = self._twin_index(parents[name]) or self._present.get(parents[name], {}).get("index")
            return macvlans.parent_of(self._present.get(name)) == parent

        self._forget(
            [name for name in self._among(self._macvlans) if not (self._twin(name) and is_wanted(name))]
        )
        links = (self._present[name] for name in self._among(self._present) if not is_wanted(name))
        deletions = [_deletion(link["index"]) for link in links if macvlans.is_ours(link)]
        self._netlink.send(deletions)
        return bool(deletions)

    def _forget(self, names: Collection[str]) -> None:
        self.deleted |= {self._twin_index(name): name for name in names}
        self.names = {index: name for index, name in self.names.items() if name not in names}
        for name in names:
            self._agreed.pop(name, None)
            self._macvlans.pop(name, None)

    def close_twins(self) -> None:
        self._close([*self._taps])

    def _close(self, names: Collection[str]) -> None:
        if not names:
            return
        self._engine.detach_twins(names)
        self._attached.difference_update(names)
        # The kernel deletes a device's macvlans with it.
        indexes = {self._taps[name].ifindex for name in names}
        orphans = [name for name, link in self._present.items() if macvlans.parent_of(link) in indexes]
        self._forget({*names, *self._macvlans.keys() & orphans})
        for name in orphans:
            del self._present[name]
        taps = {name: self._taps.pop(name) for name in names}
        # systemd may hold its copy of a descriptor a moment longer, and the name must be free now. Linux
        # waits tens of milliseconds for each deletion, but only once for a whole group.
        self._netlink.send([_change(tap.ifindex, {"IFLA_GROUP": _DOOMED}) for tap in taps.values()])
        self._netlink.send([Request(RTM_DELLINK, message(ifinfmsg, {"IFLA_GROUP": _DOOMED}))])
        for tap in taps.values():
            self._store.remove(tap.key)
            os.close(tap.descriptor)

    def provide(
        self,
        interfaces: Sequence[Interface],
        vrfs: Sequence[Vrf],
        findings: Findings,
        imported: Set[str] = frozenset(),
    ) -> list[RouterError]:
        """Makes and corrects the devices, and gives an error for each that cannot be had.

        The `imported` macvlans are other programs', and are never made.
        """
        errors, warnings = [], findings.warnings
        for vrf in (lacking := [vrf for vrf in vrfs if vrf.name not in self._masters]):
            try:
                self._make_vrf(vrf, warnings)
            except OSError as error:
                errors.append(self._explain(error, f"vrfs.{vrf.name}", vrf.name))
        if lacking and self._has_vrf_driver:
            self._read()
        self.vrfs = {vrf.name: vrf for vrf in vrfs if vrf.name in self._masters}
        homeless = {vrf.name for vrf in vrfs} - self.vrfs.keys()
        self._close([each.name for each in interfaces if each.vrf in homeless and each.name in self._taps])
        self.notable = set()
        for interface in sorted(interfaces, key=lambda each: each._is_macvlan):
            try:
                if interface.vrf not in homeless and interface.name != "lo":
                    master = self.index(str(interface.vrf)) if interface.vrf in self.vrfs else 0
                    with findings.noting(interface.name, self.notable):
                        if not interface._is_macvlan:
                            self._provide_tap(interface)
                        elif not self._provide_macvlan(
                            interface, master, make=interface.name not in imported
                        ):
                            continue
                        self._engine.number_twin(interface.name, self.index(interface.name))
                        self._correct(interface, master, warnings)
            except OSError as error:
                errors.append(self._explain(error, f"interfaces.{interface.name}", interface.name))
        self._record(interfaces)
        self._inspect(findings)
        return errors

    def _record(self, interfaces: Sequence[Interface]) -> None:
        here = {
            each.name: each
            for each in interfaces
            if self._twin_index(each.name) or each.name in self._lo.values()
        }
        if self._only is None:
            self.interfaces = here
            self._others = {name: link for name, link in self._present.items() if not self._twin_index(name)}
            devices = {link["index"]: device_of(link, self.for_transit) for link in self._others.values()}
        else:
            for name in self._only:
                self.interfaces.pop(name, None)
            self.interfaces |= here
            devices = self.devices
        indexes = {self._twin_index(name) or LOOPBACK: name for name in here}
        self.devices = devices | {index: Device("interface", name) for index, name in indexes.items()}

    def _inspect(self, findings: Findings) -> None:
        """Finds what has been done to the twins that an interface has no field for."""
        for name, link in self._others.items():
            parent = self.names.get(macvlans.lower_of(link))
            if parent in self._attached and kind_of(link) in _STACKED and not macvlans.parent_of(link):
                findings.warnings.append(
                    f"the {kind_of(link)} device {name} gets no frames from {parent}, since the data plane "
                    "drops those that are for none of its interfaces; give the router that VLAN or address"
                )
        for name in self._among(self._attached | self._macvlans.keys()):
            if link := self._twin(name):
                with findings.noting(name, self.notable):
                    self._inspect_twin(name, link, findings)

    def foreign_macvlans(self, own_vrf: str | None) -> dict[str, dict[str, Any]]:
        """The fields of an interface for each that another program has put on a twin."""
        vrfs = {link["index"]: name for name, link in self._masters.items()}
        found = {}
        for name, link in self._present.items():
            if (
                parent := self.names.get(macvlans.parent_of(link))
            ) in self._attached and not macvlans.is_ours(link):
                fields = _fields_of(link)
                found[name] = fields | {
                    "type": "macvlan",
                    "parent": parent,
                    "vrf": vrfs.get(fields["vrf"], own_vrf),
                }
        return found

    def protodown(self) -> set[str]:
        return {name for name in self._macvlans if self._present[name].get_attr("IFLA_PROTO_DOWN")}

    def _inspect_twin(self, name: str, link: Message, findings: Findings) -> None:
        master = self.devices.get(link.get_attr("IFLA_MASTER"))
        if master and master.role != "vrf":
            cause = f"it belongs to {master.name}, which gets only the frames for {name}'s own MAC address"
            findings.divert_device(cause, name)
        if link["flags"] & IFF_NOARP and not (name in self._taps and self._taps[name].is_tun):
            findings.divert_device("ARP is off there", name)
            findings.kernel_arp.add(name)
        if link.get(("xdp", "attached")):
            findings.divert("an XDP program is attached there", iif=name)

    def _explain(self, error: OSError, field: str, name: str) -> RouterError:
        if error.errno in (errno.EBUSY, errno.EEXIST):
            where = f"namespace {self._netns}" if self._netns else "kernel"
            return ExistsError(
                f"the {where} has a device called {name} already, and its twin needs that name; "
                "rename one of them, or set kernel.netns",
                field,
            )
        culprit = f"{error.filename}: " if error.filename else ""
        return MachineError(f"cannot make its kernel twin: {culprit}{error.strerror}", field)

    def _make_vrf(self, vrf: Vrf, warnings: list[str]) -> None:
        data = {"attrs": [["IFLA_VRF_TABLE", vrf.table]]}
        info = {"attrs": [["IFLA_INFO_KIND", "vrf"], ["IFLA_INFO_DATA", data]]}
        attributes = {"IFLA_IFNAME": vrf.name, "IFLA_GROUP": PROTOCOL, "IFLA_LINKINFO": info}
        link = message(ifinfmsg, attributes, flags=IFF_UP, change=IFF_UP)
        try:
            if self._has_vrf_driver:
                self._netlink.require(Request(RTM_NEWLINK, link, NLM_F_CREATE | NLM_F_EXCL))
        except OSError as error:
            if error.errno != errno.EOPNOTSUPP:
                raise
            self._has_vrf_driver = False
        if not self._has_vrf_driver:
            warnings.append(
                f"VRF {vrf.name} has no kernel twins, because this kernel has no vrf driver; "
                f"set vrfs.{vrf.name}.netns to give it a namespace"
            )

    def _provide_macvlan(self, interface: Interface, master: int, *, make: bool) -> bool:
        """Returns whether it has a twin now."""
        name, parent = interface.name, self._twin_index(interface.parent)
        if name not in self._macvlans:
            if parent and macvlans.parent_of(self._present.get(name)) == parent:
                # Where another program's differs from the interface, it has changed since it was imported.
                self._agreed[name] = (
                    _fields_of(self._present[name]) if make else _fields_for(interface, master)
                )
            elif not make:
                return False
            elif not parent:
                raise OSError(errno.ENODEV, f"{interface.parent} has no twin in the same namespace")
            else:
                self._netlink.require(macvlans.creation(interface, parent))
                self._read_one(name)
                if name not in self._present:
                    raise OSError(errno.ENODEV, "it was deleted as soon as it was made")
            self._macvlans[name] = self._present[name]["index"]
            self.names = self.names | {self._macvlans[name]: name}
        if make and not macvlans.is_ours(self._present[name]):  # another program's, until the router got it
            self._netlink.require(_change(self._macvlans[name], {"IFLA_GROUP": PROTOCOL}))
            self._read_one(name)
        return True

    def _provide_tap(self, interface: Interface) -> None:
        link = self._present.get(interface.name)
        while interface.name not in self._taps:
            with self._naming:
                self._taps[interface.name] = open_tap(
                    interface.name, self._netns, self._store, is_tun=interface._type.twin == "tun"
                )
                self.names = self.names | {self._taps[interface.name].ifindex: interface.name}
            if link and link["index"] == self._taps[interface.name].ifindex:  # from the last daemon
                self._agreed[interface.name] = _fields_of(link)
                if not self._store.is_trusted:
                    self._close([interface.name])
        tap = self._taps[interface.name]
        if interface._type.carries_packets and interface.name not in self._attached:
            with suppress(NotFoundError):  # deleted just now, as the next pass will find
                self._engine.attach_twin(interface.name, tap.descriptor)
            self._attached.add(interface.name)

    def _correct(self, interface: Interface, master: int, warnings: list[str]) -> None:
        index, link = self.index(interface.name), self._twin(interface.name)
        wanted = _fields_for(interface, master)
        agreed = self._agreed.get(interface.name, {})
        # Only what the model has changed is set, so that an operator's change of this moment is not undone.
        wrong = {
            key: value for key, value in wanted.items() if value is not None and agreed.get(key) != value
        }
        attributes = {attribute: wrong[key] for key, attribute in _ATTRIBUTES.items() if key in wrong}
        if not agreed:
            attributes["IFLA_GSO_MAX_SEGS"] = _MOST_SEGMENTS
        if attributes:
            self._netlink.require(_change(index, attributes))
        # Below IPv6's least MTU a device forgets its IPv6 settings.
        if not agreed or agreed["mtu"] < LEAST_IPV6_MTU:
            self._uninitialised.add(interface.name)
        if interface.name in self._uninitialised:
            with _netns.entered(self._netns):
                sysctls.initialise(interface.name, warnings, only=6 if agreed else None)
            if (interface.mtu or 0) >= LEAST_IPV6_MTU:
                self._uninitialised.remove(interface.name)
        if "up" in wrong:
            flags = IFF_UP * interface.up | IFF_NOARP * (not interface._type.is_ethernet)
            self._netlink.require(_change(index, flags=flags, change=IFF_UP | IFF_NOARP * (not agreed)))
        elif link and bool(link["flags"] & IFF_RUNNING) != bool(link["flags"] & IFF_LOWER_UP):
            # Linux sits on a change of carrier for up to a second, unless it is asked about that one device.
            self._netlink.ask(_query(index))
        self._agreed[interface.name] = wanted


def _fields_of(link: Message) -> dict[str, Any]:
    """Those of an Interface that a twin has too. `vrf` is its master's index."""
    fields = {key: link.get_attr(attribute, 0) for key, attribute in _ATTRIBUTES.items()}
    return fields | {"up": bool(link["flags"] & IFF_UP)}


def _outline(raw: bytes) -> tuple[int, tuple[str, bool]]:
    """A device's index, then its name and whether it is up, without the cost of decoding it."""
    index, flags = _LINK.unpack_from(raw, HEADER.size)
    name = next(value for kind, value in attributes(raw[HEADER.size + _LINK.size :]) if kind == _IFLA_IFNAME)
    return index, (text(name), bool(flags & IFF_UP))


def _fields_for(interface: Interface, master: int) -> dict[str, Any]:
    return {"mac": interface.mac, "mtu": interface.mtu, "vrf": master, "up": interface.up}


def ask_for_device(index: int, for_transit: Collection[str]) -> Device | None:
    """One that is no twin, in the calling thread's namespace."""
    with closing(Netlink()) as netlink:
        raw = netlink.ask(_query(index)) if 0 < index < 1 << 31 else b""
    return device_of(decode(ifinfmsg, raw), for_transit) if raw else None


def _query(index: int) -> Request:
    return Request(RTM_GETLINK, message(ifinfmsg, index=index))


def _change(index: int, attributes: Mapping[str, object] | None = None, **fields: int) -> Request:
    return Request(RTM_NEWLINK, message(ifinfmsg, attributes, index=index, **fields))


def _deletion(index: int) -> Request:
    return Request(RTM_DELLINK, message(ifinfmsg, index=index))

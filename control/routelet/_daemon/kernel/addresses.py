"""Exports the router's addresses to the twins, and finds those that other programs put there."""

import time
from collections.abc import Iterable, Iterator, Mapping, Set
from ipaddress import ip_address, ip_interface

from pyroute2.netlink import NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE
from pyroute2.netlink.rtnl import RTM_DELADDR, RTM_GETADDR, RTM_NEWADDR
from pyroute2.netlink.rtnl.ifaddrmsg import (
    IFA_F_DADFAILED,
    IFA_F_NODAD,
    IFA_F_NOPREFIXROUTE,
    IFA_F_PERMANENT,
    ifaddrmsg,
)

from routelet._daemon.kernel.devices import LOOPBACK
from routelet._daemon.kernel.links import Links
from routelet._daemon.kernel.netlink import FAMILIES, PROTOCOL, Message, Netlink, Request, message, refusals
from routelet.model import Address, InvalidError
from routelet.model._convert import IPAddress, IPInterface, IPNetwork

_REMINDER_PAUSES = (0.25, 1, 4, 16, 64)  # seconds


class Reminders:
    """When to announce the addresses of new devices again.

    zebra 8 reads devices and addresses on two threads. When it is busy, an address can overtake its device,
    and is then dropped for good. Announcing one that it has already changes nothing.
    """

    def __init__(self) -> None:
        self.due: float | None = None  # by time.monotonic()
        self.now: set[str] = set()  # the twins whose turn it is in this pass
        self._known = {LOOPBACK}
        self._young: set[int] = set()
        self._pauses: list[float] = []

    def begin_pass(self, names: Mapping[int, str]) -> None:
        now, new = time.monotonic(), names.keys() - self._known
        self._known = {LOOPBACK, *names}
        self._young &= self._known
        self.now = (
            {names[index] for index in self._young} if self.due is not None and now >= self.due else set()
        )
        if new:
            self._young |= new
            self._pauses = [*_REMINDER_PAUSES]
        if new or self.now:
            self.due = now + self._pauses.pop(0) if self._pauses else None
        if self.due is None or not self._young:
            self.due, self._young = None, set()


class Addresses:
    """One namespace's. The public attributes say how the last pass left the kernel."""

    def __init__(self, netlink: Netlink, links: Links) -> None:
        self._netlink = netlink
        self._links = links
        self.reminders = Reminders()
        self._held: dict[int, set[IPAddress]] = {}  # by index, on any device
        self.notable: set[str] = set()  # the twins that have other programs' addresses, or lack one of ours
        self.without_dad: set[str] = set()  # those on which another program has said `nodad`
        self.connected: dict[str, set[IPNetwork]] = {}  # by twin, the routes that the router derives
        self.routeless: set[tuple[str, IPInterface]] = set()  # those whose route, if any, is imported instead

    def held(self) -> set[IPAddress]:
        return set().union(*self._held.values())

    def reconcile(
        self, model: Iterable[Address], warnings: list[str], only: Set[str] | None = None
    ) -> list[Address]:
        """Gives the other programs' addresses that `model` lacks. `only` includes the notable twins."""
        netlink, links = self._netlink, self._links
        usable = (each for each in model if each.dev in links.interfaces and not each.duplicate)
        wanted = [Address(address=each.address, dev=each.dev) for each in usable]
        ours, theirs = self._read(warnings, only)
        wanted += _for_loopbacks(links, [*wanted, *theirs])
        kept, present = set(wanted), {*ours, *theirs}
        netlink.send([Request(RTM_DELADDR, _encode(each, links)) for each in ours if each not in kept])
        again = [each for each in ours if each in kept and each.dev in self.reminders.now]
        netlink.send([Request(RTM_NEWADDR, _encode(each, links), NLM_F_REPLACE) for each in again])
        lacking = [each for each in wanted if each not in present]
        additions = [
            Request(
                RTM_NEWADDR,
                _encode(each, links),
                NLM_F_CREATE | NLM_F_EXCL,
                f"the address {each.address} on {each.dev}",
            )
            for each in lacking
        ]
        errors = netlink.send(additions)
        warnings += refusals(additions, errors)

        refused = {lacking[at] for at in errors}
        self.notable.update(each.dev for each in (*refused, *theirs))
        for each in (kept - refused).union(theirs):
            self._held.setdefault(links.index(each.dev), set()).add(each.address.ip)
            if (each.dev, each.address) not in self.routeless:
                self.connected.setdefault(each.dev, set()).add(each.address.network)
        return [address for address in theirs if address not in kept]

    def _dump(self, only: Set[str] | None) -> Iterator[Message]:
        """Forgets what it is about to read again."""
        links = self._links
        self.notable, self.routeless, self.without_dad = set(), set(), set()
        if only is None:
            self._held, self.connected = {}, {}
            yield from self._netlink.dump(RTM_GETADDR, ifaddrmsg())
            return
        for index in (*links.deleted, *(links.index(name) for name in only & links.interfaces.keys())):
            self._held.pop(index, None)
        for name in only:
            self.connected.pop(name, None)
            if name in links.interfaces:
                yield from self._netlink.dump(RTM_GETADDR, message(ifaddrmsg, index=links.index(name)))

    def _read(self, warnings: list[str], only: Set[str] | None) -> tuple[list[Address], list[Address]]:
        """Ours and the other programs', on the twins."""
        ours: list[Address] = []
        theirs: list[Address] = []
        for entry in self._dump(only):
            if entry["family"] not in FAMILIES.values() or entry["flags"] & IFA_F_DADFAILED:
                continue
            far = ip_address(entry.get_attr("IFA_ADDRESS"))  # the peer, if there is one
            own = ip_address(entry.get_attr("IFA_LOCAL", far))
            if not (dev := self._links.names.get(entry["index"])) or own.is_loopback:
                self._held.setdefault(entry["index"], set()).add(own)
                continue
            try:
                address = Address(
                    address=ip_interface((own, entry["prefixlen"]) if own == far else own), dev=dev
                )
            except InvalidError as error:
                warnings.append(f"an address on {dev} is not imported: {error.message}")
                self.notable.add(dev)
                continue
            (ours if entry.get_attr("IFA_PROTO") == PROTOCOL else theirs).append(address)
            if entry.get_attr("IFA_PROTO") != PROTOCOL and entry["flags"] & IFA_F_NODAD:
                self.without_dad.add(dev)
            if not _has_the_usual_route(entry):
                self.routeless.add((dev, address.address))
                self.notable.add(dev)
        return ours, theirs


def _has_the_usual_route(entry: Message) -> bool:
    """An IPv6 address with a lifetime may be from an advertisement, which says apart what is on the link."""
    flags = entry.get_attr("IFA_FLAGS")
    advertised = entry["family"] == FAMILIES[6] and not flags & IFA_F_PERMANENT
    return not (flags & IFA_F_NOPREFIXROUTE or entry.get_attr("IFA_RT_PRIORITY") or advertised)


def _for_loopbacks(links: Links, addresses: Iterable[Address]) -> list[Address]:
    """ospf6d ignores any device but lo that has no link-local address, even if it is passive."""
    six = [each for each in addresses if each.address.version == 6 and each.dev in links.interfaces]
    lacking = {each.dev for each in six} - {each.dev for each in six if each.address.is_link_local} - {"lo"}
    loopbacks = (dev for dev in lacking if not links.interfaces[dev]._type.carries_packets)
    return [Address(address=ip_interface("fe80::1/64"), dev=dev) for dev in loopbacks]


def _encode(address: Address, links: Links) -> Message:
    ip = str(address.address.ip)
    return message(
        ifaddrmsg,
        {"IFA_LOCAL": ip, "IFA_ADDRESS": ip, "IFA_PROTO": PROTOCOL},
        family=FAMILIES[address.address.version],
        prefixlen=address.address.network.prefixlen,
        flags=IFA_F_NODAD if address.address.version == 6 else 0,
        index=links.index(address.dev),
    )

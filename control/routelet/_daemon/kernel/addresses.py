"""Exports the router's addresses to the twins, and finds those that other programs put there."""

import time
from collections.abc import Collection, Iterable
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
        self._known = {LOOPBACK}
        self._young: set[int] = set()
        self._pauses: list[float] = []

    def take(self, devices: Collection[int]) -> set[int]:
        """Those of `devices` whose turn it is now."""
        now, new = time.monotonic(), {*devices} - self._known
        self._known = {LOOPBACK, *devices}
        self._young &= self._known
        reminded = {*self._young} if self.due is not None and now >= self.due else set()
        if new:
            self._young |= new
            self._pauses = [*_REMINDER_PAUSES]
        if new or reminded:
            self.due = now + self._pauses.pop(0) if self._pauses else None
        if self.due is None or not self._young:
            self.due, self._young = None, set()
        return reminded


class Addresses:
    """One namespace's. The public attributes say how the last pass left the kernel."""

    def __init__(self, netlink: Netlink, links: Links) -> None:
        self._netlink = netlink
        self._links = links
        self.reminders = Reminders()
        self.held: set[IPAddress] = set()  # on any device
        self.without_dad: set[str] = set()  # the twins on which another program has said `nodad`
        self.connected: set[tuple[str, IPNetwork]] = set()  # the routes that the router derives from them
        self.routeless: set[tuple[str, IPInterface]] = set()  # those whose route, if any, is imported instead

    def reconcile(self, model: Iterable[Address], warnings: list[str]) -> list[Address]:
        """Gives the other programs' addresses that `model` lacks."""
        netlink, links = self._netlink, self._links
        usable = (each for each in model if each.dev in links.interfaces and not each.duplicate)
        wanted = [Address(address=each.address, dev=each.dev) for each in usable]
        ours, theirs = self._read(warnings)
        wanted += _for_loopbacks(links, [*wanted, *theirs])
        kept, present = set(wanted), {*ours, *theirs}
        netlink.send([Request(RTM_DELADDR, _encode(each, links)) for each in ours if each not in kept])
        reminded = {links.names[index] for index in self.reminders.take(links.names)}
        again = [each for each in ours if each in kept and each.dev in reminded]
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

        on_twins = {
            (each.dev, each.address) for each in (kept - {lacking[at] for at in errors}).union(theirs)
        }
        self.held |= {address.ip for _, address in on_twins}
        self.connected = {(dev, address.network) for dev, address in on_twins - self.routeless}
        return [address for address in theirs if address not in kept]

    def _read(self, warnings: list[str]) -> tuple[list[Address], list[Address]]:
        """Ours and the other programs', on the twins."""
        ours: list[Address] = []
        theirs: list[Address] = []
        self.held, self.routeless, self.without_dad = set(), set(), set()
        for entry in self._netlink.dump(RTM_GETADDR, ifaddrmsg()):
            if entry["family"] not in FAMILIES.values() or entry["flags"] & IFA_F_DADFAILED:
                continue
            far = ip_address(entry.get_attr("IFA_ADDRESS"))  # the peer, if there is one
            own = ip_address(entry.get_attr("IFA_LOCAL", far))
            if not (dev := self._links.names.get(entry["index"])) or own.is_loopback:
                self.held.add(own)
                continue
            try:
                address = Address(
                    address=ip_interface((own, entry["prefixlen"]) if own == far else own), dev=dev
                )
            except InvalidError as error:
                warnings.append(f"an address on {dev} is not imported: {error.message}")
                continue
            (ours if entry.get_attr("IFA_PROTO") == PROTOCOL else theirs).append(address)
            if entry.get_attr("IFA_PROTO") != PROTOCOL and entry["flags"] & IFA_F_NODAD:
                self.without_dad.add(dev)
            if not _has_the_usual_route(entry):
                self.routeless.add((dev, address.address))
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

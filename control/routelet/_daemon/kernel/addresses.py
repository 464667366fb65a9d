"""Exports the router's addresses to the twins, and finds those that other programs put there."""

import time
from collections.abc import Collection, Iterable
from ipaddress import ip_interface

from pyroute2.netlink import NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE
from pyroute2.netlink.rtnl import RTM_DELADDR, RTM_GETADDR, RTM_NEWADDR
from pyroute2.netlink.rtnl.ifaddrmsg import IFA_F_NODAD, ifaddrmsg

from routelet._daemon.kernel.links import LOOPBACK, Links
from routelet._daemon.kernel.netlink import FAMILIES, PROTOCOL, Message, Netlink, Request, message, refusals
from routelet.model import Address, InvalidError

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


def reconcile(
    netlink: Netlink, links: Links, model: Iterable[Address], reminders: Reminders, warnings: list[str]
) -> list[Address]:
    """Gives the other programs' addresses that `model` lacks."""
    wanted = [Address(address=each.address, dev=each.dev) for each in model if each.dev in links.interfaces]
    ours, theirs = [], []
    for entry in netlink.dump(RTM_GETADDR, ifaddrmsg()):
        if entry["family"] in FAMILIES.values() and (dev := links.names.get(entry["index"])):
            try:
                address = _decode(entry, dev)
            except InvalidError as error:
                warnings.append(f"an address on {dev} is not imported: {error.message}")
                continue
            if entry.get_attr("IFA_PROTO") == PROTOCOL:
                ours.append(address)
            elif not address.address.ip.is_loopback:
                theirs.append(address)

    wanted += _for_loopbacks(links, [*wanted, *theirs])
    kept, present = set(wanted), {*ours, *theirs}
    netlink.send([Request(RTM_DELADDR, _encode(each, links)) for each in ours if each not in kept])
    reminded = {links.names[index] for index in reminders.take(links.names)}
    again = [each for each in ours if each in kept and each.dev in reminded]
    netlink.send([Request(RTM_NEWADDR, _encode(each, links), NLM_F_REPLACE) for each in again])
    additions = [
        Request(
            RTM_NEWADDR,
            _encode(each, links),
            NLM_F_CREATE | NLM_F_EXCL,
            f"the address {each.address} on {each.dev}",
        )
        for each in wanted
        if each not in present
    ]
    warnings += refusals(additions, netlink.send(additions))
    return [address for address in theirs if address not in kept]


def _for_loopbacks(links: Links, addresses: Iterable[Address]) -> list[Address]:
    """ospf6d ignores any device but lo that has no link-local address, even if it is passive."""
    six = [each for each in addresses if each.address.version == 6 and each.dev in links.interfaces]
    lacking = {each.dev for each in six} - {each.dev for each in six if each.address.is_link_local} - {"lo"}
    portless = (dev for dev in lacking if not (links.interfaces[dev].port or links.interfaces[dev].parent))
    return [Address(address=ip_interface("fe80::1/64"), dev=dev) for dev in portless]


def _decode(entry: Message, dev: str) -> Address:
    address, local = entry.get_attr("IFA_ADDRESS"), entry.get_attr("IFA_LOCAL")
    if local not in (None, address):
        raise InvalidError(f"{local} has a peer, which routelet does not support")
    return Address(address=ip_interface((address, entry["prefixlen"])), dev=dev)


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

"""The devices that we keep in one namespace: a TAP for each interface, and a `vrf` device for each VRF."""

import errno
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pyroute2.netlink import NLM_F_CREATE, NLM_F_EXCL
from pyroute2.netlink.rtnl import RTM_DELLINK, RTM_GETLINK, RTM_NEWLINK
from pyroute2.netlink.rtnl.ifinfmsg import IFF_LOWER_UP, IFF_NOARP, IFF_RUNNING, IFF_UP, ifinfmsg

from routelet import _netns
from routelet._daemon.kernel.netlink import PROTOCOL, Message, Netlink, Request, message
from routelet._daemon.kernel.tap import Tap, open_tap
from routelet._daemon.systemd import DescriptorStore
from routelet._engine import Engine
from routelet.model import ExistsError, Interface, MachineError, NotFoundError, RouterError, Vrf
from routelet.model._link import LEAST_IPV6_MTU

LOOPBACK = 1  # the index of lo in every namespace

_SETTINGS = {
    "ipv4": {
        "rp_filter": 0,  # the data plane has checked, against routes that the kernel may lack
        "promote_secondaries": 1,
        "ignore_routes_with_linkdown": 1,
    },
    "ipv6": {
        "accept_ra": 0,  # or a neighbour's advertisement would make a default route, which we would import
        "autoconf": 0,
        "accept_dad": 0,
        "addr_gen_mode": 1,  # none, since the link-local address is the router's
        "keep_addr_on_down": 1,
        "ignore_routes_with_linkdown": 1,
        "disable_ipv6": 0,
    },
}


class Links:
    """Other threads may read `names` and `vrfs`, which are therefore replaced and never changed."""

    def __init__(
        self, engine: Engine, netlink: Netlink, netns: str | None, store: DescriptorStore, *, has_lo: bool
    ) -> None:
        self._engine = engine
        self._netlink = netlink
        self._netns = netns
        self._store = store
        self._lo = {LOOPBACK: "lo"} if has_lo else {}
        self._taps: dict[str, Tap] = {}
        self._attached: set[str] = set()  # the TAPs that the engine has been given
        self._has_vrf_driver = True
        self.names = self._lo  # by index
        self.interfaces: dict[str, Interface] = {}  # those that have a device here
        self.vrfs: dict[str, Vrf] = {}  # likewise
        netlink.require(_change(LOOPBACK, flags=IFF_UP, change=IFF_UP))

    def index(self, name: str) -> int:
        return LOOPBACK if name == "lo" else self._taps[name].ifindex

    def twins(self) -> list[str]:
        return [name for name in self.names.values() if name != "lo"]

    def _dump(self) -> dict[str, Message]:
        return {link.get_attr("IFLA_IFNAME"): link for link in self._netlink.dump(RTM_GETLINK, ifinfmsg())}

    def prune(self, interfaces: Collection[str], vrfs: Sequence[Vrf]) -> None:
        """Removes our devices, except those for `interfaces` and `vrfs` that are still as we named them."""
        present = self._dump()
        # An interface that was deleted and added again needs a new TAP, or zebra would not resend its routes.
        with self._engine.locked() as core:
            kept = {*interfaces} - (self._attached - core.twins)
        for name, tap in [*self._taps.items()]:
            if name not in kept or name not in present or present[name]["index"] != tap.ifindex:
                self._close(name)
        wanted = {(vrf.name, vrf.table) for vrf in vrfs}
        unwanted = [link for name, link in present.items() if (name, _vrf_table(link)) not in wanted]
        self._netlink.send([_deletion(link["index"]) for link in unwanted if _vrf_table(link)])

    def _close(self, name: str) -> None:
        self._engine.detach_twin(name)
        self._attached.discard(name)
        tap = self._taps.pop(name)
        self._publish()
        # The data plane may hold its copy of the descriptor a moment longer, and the name must be free now.
        self._netlink.send([_deletion(tap.ifindex)])
        self._store.remove(tap.key)
        os.close(tap.descriptor)

    def _publish(self) -> None:
        self.names = self._lo | {tap.ifindex: name for name, tap in self._taps.items()}

    def provide(
        self, interfaces: Sequence[Interface], vrfs: Sequence[Vrf], warnings: list[str]
    ) -> list[RouterError]:
        """Makes and corrects the devices, and gives an error for each that cannot be had."""
        errors = []
        present = self._dump()
        for vrf in vrfs:
            try:
                if not (vrf.name in present and _vrf_table(present[vrf.name])):
                    self._make_vrf(vrf, warnings)
            except OSError as error:
                errors.append(self._explain(error, f"vrfs.{vrf.name}", vrf.name))
        present = self._dump() if vrfs else present
        self.vrfs = {vrf.name: vrf for vrf in vrfs if vrf.name in present and _vrf_table(present[vrf.name])}
        homeless = {vrf.name for vrf in vrfs} - self.vrfs.keys()
        for interface in interfaces:
            try:
                if interface.vrf in homeless and interface.name in self._taps:
                    self._close(interface.name)
                elif interface.vrf not in homeless and interface.name != "lo":
                    master = present[interface.vrf]["index"] if interface.vrf in self.vrfs else 0
                    self._provide_twin(interface, present.get(interface.name), master, warnings)
            except OSError as error:
                errors.append(self._explain(error, f"interfaces.{interface.name}", interface.name))
        self.interfaces = {each.name: each for each in interfaces if each.name in self.names.values()}
        return errors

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

    def _provide_twin(self, interface: Interface, link: Message, master: int, warnings: list[str]) -> None:
        if interface.name not in self._taps:
            self._taps[interface.name] = open_tap(interface.name, self._netns, self._store)
            self._publish()
        tap = self._taps[interface.name]
        if link and link["index"] != tap.ifindex:
            link = None
        has_port = bool(interface.port or interface.parent)
        if has_port and interface.name not in self._attached:
            with suppress(NotFoundError):  # deleted just now, as the next pass will find
                self._engine.attach_twin(interface.name, tap.descriptor)
            self._attached.add(interface.name)

        wanted = {"IFLA_ADDRESS": interface.mac, "IFLA_MTU": interface.mtu, "IFLA_MASTER": master}
        wrong = {key: value for key, value in wanted.items() if not link or link.get_attr(key, 0) != value}
        flags, mask = IFF_UP * interface.up | IFF_NOARP * (not has_port), IFF_UP | IFF_NOARP
        # Below IPv6's least MTU a device forgets its IPv6 settings. It stays down until it has them again.
        unset = not link or ("IFLA_MTU" in wrong and link.get_attr("IFLA_MTU") < LEAST_IPV6_MTU)
        if not link:  # zebra may have given it addresses already, which must outlast its going down
            self._write_settings(interface.name, [])
        if unset or any(value is not None for value in wrong.values()):
            self._netlink.require(_change(tap.ifindex, wrong, change=IFF_UP * unset))
        self._write_settings(interface.name, warnings)
        if unset or link["flags"] & mask != flags:
            self._netlink.require(_change(tap.ifindex, flags=flags, change=mask))
        elif bool(link["flags"] & IFF_RUNNING) != bool(link["flags"] & IFF_LOWER_UP):
            # Linux sits on a change of carrier for up to a second, unless it is asked about that one device.
            self._netlink.prod(Request(RTM_GETLINK, message(ifinfmsg, index=tap.ifindex)))

    def _write_settings(self, name: str, warnings: list[str]) -> None:
        with _netns.entered(self._netns):
            for family, settings in _SETTINGS.items():
                for key, value in settings.items():
                    path = Path("/proc/sys/net", family, "conf", name, key)
                    try:
                        if path.exists() and int(path.read_text()) != value:
                            path.write_text(str(value))
                    except OSError as error:
                        warnings.append(f"cannot set {path} to {value}: {error.strerror}")


def _vrf_table(link: Message) -> int | None:
    """The table of one of our `vrf` devices. They outlive a crash, so their group marks them."""
    if link.get_attr("IFLA_GROUP") != PROTOCOL or link.get(("linkinfo", "kind")) != "vrf":
        return None
    return int(link.get_attr("IFLA_LINKINFO").get_attr("IFLA_INFO_DATA").get_attr("IFLA_VRF_TABLE"))


def _change(index: int, attributes: Mapping[str, object] | None = None, **fields: int) -> Request:
    return Request(RTM_NEWLINK, message(ifinfmsg, attributes, index=index, **fields))


def _deletion(index: int) -> Request:
    return Request(RTM_DELLINK, message(ifinfmsg, index=index))

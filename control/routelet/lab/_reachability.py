"""Pings between every two nodes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeAlias

from routelet.lab._host import Host
from routelet.lab._link import Node
from routelet.lab._namespace_host import NamespaceHost
from routelet.lab._router import LabRouter
from routelet.model import Echo, InvalidError, Ping
from routelet.model._convert import IPAddress

Pinging: TypeAlias = Host | NamespaceHost | LabRouter

_AT_ONCE = 8  # pings, by the real clock
_INTERVAL = 0.2


@dataclass(frozen=True, repr=False)
class Reachability:
    """`pings` has, for the names of a source and a target, a `Ping` to each address. True if all replied."""

    pings: Mapping[tuple[str, str], tuple[Ping, ...]]

    @property
    def failed(self) -> list[tuple[str, str]]:
        """The sources and targets between which a ping had no reply."""
        return [pair for pair, pings in self.pings.items() if not all(pings)]

    def __bool__(self) -> bool:
        return not self.failed

    def _failures(self) -> Iterator[str]:
        for (source, target), pings in self.pings.items():
            for ping in (ping for ping in pings if not ping):
                yield f"{source} > {target} ({ping.dst}): {str(ping.echoes[-1]).partition(': ')[2]}"

    def _summary(self) -> str:
        return f"{len(self.pings) - len(self.failed)} of {len(self.pings)} pairs reached"

    def __str__(self) -> str:
        return "\n".join([*self._failures(), self._summary()])

    def __repr__(self) -> str:
        return f"<Reachability {'; '.join([self._summary(), *self._failures()])}>"


def usual_ends(nodes: Iterable[Node]) -> list[Pinging]:
    """The hosts that are nobody's gateway or, with fewer than two of those, the routers too."""
    able = [node for node in nodes if isinstance(node, Pinging)]
    ends = [node for node in able if not (isinstance(node, NamespaceHost) and node._forwards())]
    hosts: list[Pinging] = [node for node in ends if not isinstance(node, LabRouter)]
    return hosts if len(hosts) > 1 else ends


def _own(router: LabRouter, dev: str | None = None) -> list[IPAddress]:
    ips = (each.address.ip for each in router.addresses if dev in (None, each.dev))
    return [ip for ip in ips if not (ip.is_link_local or ip.is_loopback)]


def _addresses(node: Pinging) -> list[IPAddress]:
    """A router is known by its loopback, since a fabric seldom advertises its links."""
    found = (_own(node, dev="lo") or _own(node)) if isinstance(node, LabRouter) else node._addresses()
    if not (found := [ip for ip in found if not ip.is_link_local]):
        raise InvalidError(f"{node.name} has no address; name the sources and targets that have one")
    return found


def _ping(source: Pinging, dst: IPAddress, count: int, timeout: float) -> Ping:
    if isinstance(source, LabRouter):
        src = next((ip for ip in _own(source, dev="lo") if ip.version == dst.version), None)
        return source.ping(dst, src=src, count=count, interval=_INTERVAL, timeout=timeout)
    try:
        return source.ping(dst, count=count, interval=_INTERVAL, timeout=timeout)
    except InvalidError as error:
        if error.field != "gateway":
            raise
        return Ping(
            dst=dst, echoes=(Echo(seq=1, outcome="unsent", reason="no_route", explanation=str(error)),)
        )


def ping_all(
    sources: Sequence[Pinging], targets: Sequence[Pinging], count: int, timeout: float, *, virtual: bool
) -> Reachability:
    addresses = {node: _addresses(node) for node in (*sources, *targets)}
    wanted = [
        (source, target, dst)
        for source in sources
        for target in targets
        for dst in addresses[target]
        if target is not source and any(own.version == dst.version for own in addresses[source])
    ]
    if not wanted:
        raise InvalidError("no two of the nodes have addresses of one family, so there is nothing to ping")
    pings: dict[tuple[str, str], tuple[Ping, ...]] = {}
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        results = (map if virtual else pool.map)(lambda way: _ping(way[0], way[2], count, timeout), wanted)
        for (source, target, _), ping in zip(wanted, results, strict=True):
            pings[source.name, target.name] = (*pings.get((source.name, target.name), ()), ping)
    return Reachability(pings)

"""Descriptions of interfaces, addresses and neighbours that several parts of the engine share."""

from ipaddress import ip_address
from typing import cast

from routelet._engine import _native
from routelet._engine.state import State
from routelet._engine.store import Store
from routelet._protocol import Where
from routelet.model import Neighbour
from routelet.model._convert import IPAddress
from routelet.model._link import NEIGHBOUR_STATES


def names(state: State, wanted: Where, key: str) -> list[str]:
    """The interfaces worth looking at: with thousands, a query for one should not describe them all."""
    if wanted.get(key) is None:
        return [*state.links]
    return [state.link(wanted[key]).value.name] if key == "dev" or wanted[key] in state.links else []


def duplicates(router: _native.Router, state: State) -> dict[tuple[str, IPAddress], str]:
    """By interface and address, the MAC address of another host that has it too."""
    rows = router.list_duplicates()
    by_id = state.names_by_id() if rows else {}
    return {(by_id[id], ip_address(address)): rival.hex(":") for id, address, rival in rows if id in by_id}


def yielded(router: _native.Router, state: State) -> set[IPAddress]:
    """The addresses that are duplicates on every interface that has them."""
    taken = duplicates(router, state)
    held = ((name, each.address.ip) for name in state.links for each in state.addresses_of(name))
    return {ip for _, ip in taken} - {ip for name, ip in held if (name, ip) not in taken} if taken else set()


def describe_neighbour(state: State, name: str, row: tuple[int, bytes, int, bytes]) -> Neighbour:
    _, address, number, mac = row
    learned = Neighbour(
        dst=ip_address(address), dev=name, lladdr=mac.hex(":") or None, state=NEIGHBOUR_STATES[number]
    )
    return cast(Neighbour, state.objects["neighbours"].get((name, learned.dst), learned))


class InterfaceNames:
    """Keeps a client's copy of the interfaces' names. It needs no lock, since a published state is frozen."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._state: State | None = None
        self._sent: dict[int, str] = {}

    def if_changed(self) -> list[tuple[int, str]] | None:
        """Every interface's id and name, if they are not as they were last time."""
        state = self._store.state
        if state is self._state:
            return None
        self._state, before, self._sent = state, self._sent, dict(state.names_by_id())
        return None if self._sent == before else [*self._sent.items()]

"""`routelet audit`: compares FRR's selected routes with the RIB, and the RIB with the lookup engines.

It is a client. No two of them can be read at one instant, so a difference counts only if it lasts.
"""

from collections.abc import Callable, Mapping
from functools import partial
from time import sleep
from typing import NamedTuple

from routelet._frr.compare import Difference, against_frr, against_lookups
from routelet._frr.zebra import Zebra, ZebraError
from routelet._protocol import Backend
from routelet.model import NotFoundError

_PAUSE_SECONDS = 1.0
_LEAST_LOOKS, _MOST_LOOKS = 3, 10


class Report(NamedTuple):
    routes: int
    frr_routes: int | None  # None if no zebra was asked
    differences: list[Difference]
    warnings: list[str]
    complete: bool  # whether every zebra that is connected was asked


def audit(backend: Backend, directories: Mapping[str | None, str]) -> Report:
    """`directories` has the place of each zebra's vty socket, by the VRF whose namespace it runs in."""
    status = backend.status()
    for vrf in directories.keys() - {fpm.vrf for fpm in status.fpm}:
        if vrf:
            raise NotFoundError(f"no VRF called {vrf} has a zebra of its own", "vrf")
        raise NotFoundError("the router takes no routes from a zebra; its configuration has no [fpm]", "vty")
    warnings: list[str] = []
    differences, zebras, complete = [], [], True
    for fpm in status.fpm:
        zebra = Zebra(backend, fpm.vrf, directories.get(fpm.vrf))
        try:
            differences += _lasting(partial(against_frr, backend, zebra), warnings)
            zebras.append(zebra)
        except ZebraError as error:
            warnings.append(str(error))
            complete &= not fpm.connected
    differences += _lasting(lambda: against_lookups(backend), warnings)
    routes = sum(table.routes for table in backend.status().tables)
    frr_routes = sum(zebra.selected for zebra in zebras) if zebras else None
    return Report(routes, frr_routes, differences, warnings, complete)


def _lasting(look: Callable[[], list[Difference]], warnings: list[str]) -> list[Difference]:
    """Those that every look finds. It looks again for as long as that clears some, as during a download."""
    suspects = look()
    for looks in range(2, _MOST_LOOKS + 1):
        if not suspects:
            return []
        sleep(_PAUSE_SECONDS)
        before, present = len(suspects), set(look())
        suspects = [each for each in suspects if each in present]
        if len(suspects) == before and looks >= _LEAST_LOOKS:
            return suspects
    if suspects:
        warnings.append("the tables are still converging, so some of these differences may yet go")
    return suspects

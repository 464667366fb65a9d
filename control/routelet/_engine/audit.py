"""Checks what the lookup engines return against the routes that they were given."""

from ipaddress import ip_address

from routelet._engine import _native
from routelet._engine.core import Core, Locked
from routelet._protocol.backend import Mismatch

_MOST_PER_TABLE = 1000


def mismatches(locked: Locked) -> list[Mismatch]:
    """Takes the lock for one table and family at a time, so that changes wait no longer than that."""
    with locked() as core:
        tables = [row[:2] for row in core.router.list_tables()]
    found: list[Mismatch] = []
    for table, version in tables:
        with locked() as core:
            usable = _native.Filter(table=table, version=version, groups=_live_groups(core))
            for address, *rows in core.router.audit(usable, _MOST_PER_TABLE):
                expected, got = (core.routes.describe(core.state, [row])[0] if row else None for row in rows)
                found.append((str(ip_address(address)), expected, got))
    return found


def _live_groups(core: Core) -> list[int]:
    groups = core.routes.groups
    running = {name for name, link in core.state.links.items() if core.router.is_running(link.id)}
    return [
        group
        for group in groups
        if groups[group].type != "unicast" or any(hop.dev in running for hop in groups[group].nexthops)
    ]

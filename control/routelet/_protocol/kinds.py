"""Every kind of object. Collections, messages, transactions, undo, events and files all loop over these."""

from operator import attrgetter

from routelet import _registry
from routelet.model import Address, Interface, Neighbour, Route, Rule, Table, Unconfirmed, Vrf
from routelet.model._kind import Kind
from routelet.model._route import default_table
from routelet.model._text import neighbour_text, route_text

# A plain kind's objects have an `owner`, are kept by key, and go with their `dev` if they have one.
PLAIN_KINDS: dict[str, Kind] = {
    "neighbours": Kind(
        Neighbour, "neighbour", attrgetter("dev", "dst"), ("interfaces",), "listed", "address", neighbour_text
    ),
    **_registry.declared("model", "KINDS"),
}

# Each comes after those that it needs.
KINDS: dict[str, Kind] = {
    "tables": Kind(
        Table,
        "table",
        attrgetter("id"),
        section="named",
        line=lambda table: f"{table.name or table.id} id {table.id} engine {table.engine}",
    ),
    "vrfs": Kind(Vrf, "VRF", attrgetter("name"), section="named", line="{0.name} table {0.table}".format),
    "interfaces": Kind(Interface, "interface", attrgetter("name"), ("vrfs",), "named"),
    "addresses": Kind(
        Address,
        "address",
        attrgetter("dev", "address"),
        ("interfaces",),
        section=None,  # they are written with their interface
        line="{0.address} dev {0.dev} owner {0.owner}".format,
    ),
    **PLAIN_KINDS,
    "routes": Kind(
        Route,
        "route",
        lambda route: (route.dst, route.vrf, route.table or default_table(route), route.metric),
        ("tables", "vrfs", "interfaces"),
        line=route_text,
    ),
    "rules": Kind(Rule, "rule", lambda rule: rule, ("tables",)),
}
EVENT_KINDS = {kind.noun.lower(): kind.cls for kind in KINDS.values()} | {"transaction": Unconfirmed}

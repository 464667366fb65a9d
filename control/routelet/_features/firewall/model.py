"""The firewall as a kind of object. A router has at most one."""

import pkgutil

from routelet.model import Firewall
from routelet.model._kind import Kind


def _check(firewall: Firewall, twins: bool) -> None:
    pkgutil.resolve_name("routelet._features.firewall.loading:checked")(firewall.text, shared=twins)


def _line(firewall: Firewall) -> str:
    return f"of {len(firewall.text.splitlines()):,} lines, for {firewall.max_connections:,} connections"


KINDS = {"firewall": Kind(Firewall, "firewall", lambda _: None, section="single", line=_line, check=_check)}

"""What one step of a pass finds in the kernel, besides the objects that it imports."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from attrs import evolve

from routelet._engine.state import Diversion
from routelet.model import Rule

_SUBJECTS = {None: "transit", "inet": "IPv4 transit", "inet6": "IPv6 transit"}
_PREPOSITIONS = {"src": "from", "dst": "to", "iif": "arriving on", "oif": "leaving by"}


@dataclass
class Findings:
    """The namespaces of one step share the collections. The other fields are of the one being read."""

    warnings: list[str] = field(default_factory=list)
    diversions: list[Diversion] = field(default_factory=list)
    kernel_arp: set[str] = field(default_factory=set)  # the twins that must answer ARP for the router
    firewalled: set[str] = field(default_factory=set)  # the twins that get all their IPv4 transit
    vrf: str | None = None
    twins: tuple[str, ...] = ()
    ports: tuple[str, ...] = ()  # the kernel devices that the router has taken
    sources: tuple[str, ...] | None = None  # the interfaces and VRFs that it has a say over, unless all

    def divert(self, cause: str | None, *, own: bool = False, **selectors: Any) -> None:
        """Sends transit with these selectors of a rule down the slow path. A `cause` is shown in the status.

        The selectors may match more than the cause bears on, since the kernel judges each packet afresh.
        """
        match = Rule(priority=0, type="nop", **selectors)
        matches = [match]
        if self.sources is not None and not (match.iif or match.oif):
            matches = [evolve(match, iif=name) for name in self.sources]
            matches += [evolve(match, oif=name) for name in self.twins if name != "lo"]
        if selectors.keys() <= {"family", "iif"} and match.family != "inet6":
            self.firewalled.update([match.iif] if match.iif else self.twins)
        self.diversions += [Diversion(each, own) for each in matches]
        if cause:
            words = [
                f"{word} {value}" for key, word in _PREPOSITIONS.items() if (value := getattr(match, key))
            ]
            subject = (
                " ".join((_SUBJECTS[match.family], *words)) if words else f"all {_SUBJECTS[match.family]}"
            )
            place = f" in VRF {self.vrf}" if self.vrf else ""
            self.warnings.append(f"{subject}{place} takes the slow path, because {cause}")

    def forbid_unwrapping(self, **selectors: Any) -> None:
        """Has the tunnels drop the outer packets that arrive with these selectors."""
        match = Rule(priority=0, type="nop", oif=self.vrf, **selectors)
        self.diversions.append(Diversion(match, own=True, unwrapping=True))

    @contextmanager
    def noting(self, twin: str, notable: set[str]) -> Iterator[None]:
        """Adds the twin to `notable` if the block finds anything. Findings last only until the next pass."""
        before = len(self.warnings), len(self.diversions)
        yield
        if before != (len(self.warnings), len(self.diversions)):
            notable.add(twin)

    def divert_device(self, cause: str, name: str, **selectors: Any) -> None:
        """In both directions."""
        self.warnings.append(f"transit on {name} takes the slow path, because {cause}")
        self.divert(None, iif=name, **selectors)
        self.divert(None, oif=name, **selectors)

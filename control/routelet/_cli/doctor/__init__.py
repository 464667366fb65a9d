"""`routelet doctor`: says what stands between this machine and a fast router. It changes nothing."""

from routelet._cli.doctor import cpus, frr, kernel_ports, pci
from routelet._cli.doctor.facts import Finding, Machine
from routelet.config import Config

__all__ = ["Finding", "Machine", "examine"]


def examine(machine: Machine, config: Config | None) -> list[Finding]:
    """With no configuration nothing is known to be needed, so what is lacking earns only a note."""
    return [finding for part in (cpus, pci, kernel_ports, frr) for finding in part.examine(machine, config)]

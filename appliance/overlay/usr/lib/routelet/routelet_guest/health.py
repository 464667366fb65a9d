"""Whether the appliance is doing its job. An upgrade is kept only if it is."""

import json
import re
from pathlib import Path
from typing import Any

from routelet_guest import frr, notices, places, router
from routelet_guest.system import attempt

LOGINS, NETWORK = "logins", "network"  # the topics of notices that may mean that nobody can get in
_SERVICES = ("routelet-setup", "systemd-networkd", "ssh", "frr")


def router_status() -> dict[str, Any] | None:
    result = attempt("routelet", "--json", "status")
    return None if result.returncode else dict(json.loads(result.stdout))


def faults(status: dict[str, Any] | None) -> list[str]:
    """Only what is the appliance's own doing: a cable, a peer or a DHCP server may fail at any time."""
    services = [*_SERVICES, *(name for name, file in places.OPTIONAL_SERVICES.items() if file.exists())]
    states = attempt("systemctl", "is-active", *services).stdout.split()
    found = [f"{name} is {state}" for name, state in zip(services, states, strict=True) if state != "active"]
    # Only root can see whether it has connections. Without any, it is inactive.
    if (state := attempt("systemctl", "is-active", "strongswan").stdout.strip()) not in (
        "active",
        "inactive",
    ):
        found.append(f"strongswan is {state}")
    if not Path("/sys/class/net", places.MANAGEMENT).exists():
        found.append("there is no management NIC")
    # The service is only watchfrr, which stays up while a daemon keeps crashing.
    daemons = re.findall(
        r"^  (\w+) +(\w+)", attempt("vtysh", "-d", "watchfrr", "-c", "show watchfrr").stdout, re.M
    )
    found += [f"{name} is {state.lower()}" for name, state in daemons if state != "Up"]
    if not status:
        found.append("routelet is not running")
    elif any(not fpm["connected"] for fpm in status["fpm"] if not fpm["vrf"]):
        found.append("zebra is not connected to routelet")
    if not status or router.is_rescued():
        found += notices.current(router.TOPIC)
    return found + [line for topic in (LOGINS, NETWORK, frr.TOPIC) for line in notices.current(topic)]


def check() -> int:
    found = faults(router_status())
    print("\n".join(found) or "healthy")
    return int(bool(found))

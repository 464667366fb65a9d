"""What a login shows: the appliance's health, and what to type next."""

import json
import socket
from typing import Any

from routelet_guest import health, notices, places, router, scripts
from routelet_guest.system import attempt

_NEXT = """\
  /usr/lib/routelet/health                   check the health again
  routelet -br addr                          the ports
  routelet addr add 192.0.2.1/24 dev eth1    address one; `routelet help` has the rest
  vtysh                                      FRR, for BGP, OSPF and IS-IS
  routelet shell                             Python, with `r` connected
  routelet config save; vtysh -c write       keep it all through a reboot
  sudo passwd admin                          set a password, for the console and SSH
"""


def show() -> None:
    print("Checking the router...", flush=True)  # slow while it starts
    status = health.router_status()
    faults = health.faults(status)
    others = [line for line in notices.current() if line not in faults + notices.current(router.TOPIC)]
    warnings = [*faults, *others, *(status["warnings"] if status else ()), *_failing_scripts()]
    print(f"\n{socket.gethostname()}: {_verdict(faults)}")
    print(f"  management  {', '.join(_management_addresses()) or 'no address'}")
    if status:
        routes = sum(table["routes"] for table in status["tables"])
        print(f"  routelet    {status['version']}; workers: {status['workers']}; routes: {routes:,}")
        print(f"  interfaces  {', '.join(status['twins']) or 'none'}")
    print("".join(f"! {warning}\n" for warning in warnings))
    print(_NEXT)


def _verdict(faults: list[str]) -> str:
    if faults and attempt("systemctl", "is-system-running").stdout == "starting\n":
        return "still starting"
    return "NOT HEALTHY" if faults else "healthy"


def _json(*words: str) -> Any:
    return json.loads(attempt(*words).stdout or "[]")


def _management_addresses() -> list[str]:
    links = _json("ip", "-json", "address", "show", "dev", places.MANAGEMENT, "scope", "global")
    return [f"{each['local']}/{each['prefixlen']}" for link in links for each in link["addr_info"] if each]


def _failing_scripts() -> list[str]:
    units = _json("systemctl", "list-units", "--output=json", "--state=failed,auto-restart", scripts.UNITS)
    return [f"a script is failing; see `journalctl -u {unit['unit']}`" for unit in units]

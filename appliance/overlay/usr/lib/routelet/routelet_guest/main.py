"""`guest COMMAND`, which the units and the login shell run."""

import importlib
import sys

# Each loads only its own module, since they are all on the way to a working router.
_COMMANDS = {
    "boot": "boot.boot",
    "reload": "boot.reload",
    "start-router": "router.start",
    "router-stopped": "router.stopped",
    "router-saved": "router.saved",
    "prepare-frr": "frr.prepare",
    "remember-frr": "frr.remember",
    "remember-password": "access.remember_password",
    "scripts": "scripts.supervise",
    "list-devices": "drivers.list_devices",
    "health": "health.check",
    "banner": "banner.show",
}


def main() -> int | str | None:
    if len(sys.argv) != 2 or sys.argv[1] not in _COMMANDS:
        return f"usage: guest {'|'.join(_COMMANDS)}"
    module, function = _COMMANDS[sys.argv[1]].split(".")
    status: int | str | None = getattr(importlib.import_module(f"routelet_guest.{module}"), function)()
    return status

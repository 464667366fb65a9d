"""routelet-trial.service: keeps the slot that GRUB is trying, or says why not and fails, which reboots.

The initramfs has started a watchdog, so a hang, here or anywhere before, ends in a reboot too.
"""

import subprocess
import sys
import time
from pathlib import Path
from typing import BinaryIO

from routelet._cli.system import bootenv, status

_HEALTH = "/usr/lib/routelet/health"
_STEADY_SECONDS = 10  # a router that crashes soon after starting is healthy for a moment


def _fault() -> str | None:
    done = subprocess.run([_HEALTH], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return ("; ".join(done.stdout.splitlines()) or "the health check failed") if done.returncode else None


def _booting() -> bool:
    state = subprocess.run(["systemctl", "is-system-running"], capture_output=True, text=True).stdout
    return state.strip() in ("initializing", "starting")


def _lasting_fault(deadline: float, watchdog: BinaryIO) -> str | None:
    """None once two checks in a row have passed. `deadline` is in seconds since boot."""
    passed = False
    while True:
        watchdog.write(b".")
        late = time.clock_gettime(time.CLOCK_BOOTTIME) > deadline
        if late or not _booting():
            fault = _fault()
            if late if fault else passed:
                return fault
            passed = not fault
        time.sleep(_STEADY_SECONDS if passed else 3)


def main() -> int:
    slot = bootenv.running()
    if bootenv.read().tried != slot:
        return 0  # restarted by hand, after the outcome
    with Path("/dev/watchdog").open("r+b", buffering=0) as watchdog:
        fault = status.data_problem() or _lasting_fault(int(bootenv.argument("routelet.trial")), watchdog)
        with bootenv.changing() as env:
            env.reason = reason = env.reason or fault or ""
            if not reason:
                env.slot = slot
                env.set_version(slot, env.trial_version)
                env.forget_trial()
        if reason:
            print(f"slot {slot} has failed its trial: {reason}")
            return 1
        watchdog.write(b"V")  # stops it
    print(f"slot {slot} is healthy, and boots from now on")
    return 0


if __name__ == "__main__":
    sys.exit(main())

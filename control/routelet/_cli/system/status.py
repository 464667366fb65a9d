"""What each slot holds, and how the last upgrade went."""

from typing import NamedTuple

from routelet._cli.system import bootenv

_NO_VERDICT = "it did not start, hung or was rebooted before its health check"


class Slot(NamedTuple):
    name: str
    version: str | None
    state: str  # good, pending, trial, failed or empty
    running: bool
    next: bool  # boots next
    reason: str | None  # why it failed


def slots() -> list[Slot]:
    running, env = bootenv.running(), bootenv.read()

    def describe(name: str) -> Slot:
        version, reason = env.trial_version, None
        if name == env.trial:
            state = "pending"
        elif name != env.tried:
            version = env.version(name)
            state = "good" if version else "empty"
        elif name == running and not env.reason:
            state = "trial"
        else:
            state, reason = "failed", env.reason or _NO_VERDICT
        return Slot(name, version or None, state, name == running, name == (env.trial or env.slot), reason)

    return [describe("a"), describe("b")]


def data_problem() -> str | None:
    """Why /data is not the data partition, if it is not."""
    note = bootenv.STATE / "problem"
    return note.read_text().strip() if note.exists() else None

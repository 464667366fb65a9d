"""When to sweep the routes that a reconnected zebra has not repeated.

A replay has no end marker, and a busy router's stream never falls silent. So a replay is over after a
spell that refreshed no stale route and carried less than a replay would. In case zebra has only paused,
the sweep then spares what the kernel has.
"""

from collections.abc import Callable, Collection

QUIET_SECONDS = 5.0
_REPLAY_RATE = 1000  # messages a second; a full feed's churn is tens, and a replay hundreds of thousands


class Resync:
    """It outlives connections, so that a new zebra's hold time survives that zebra reconnecting."""

    def __init__(self, hold_time: float, count_stale: Callable[[], int], pids: Collection[int] = ()) -> None:
        self._hold_time = hold_time
        self._count_stale = count_stale
        self._pids = pids  # one of which is that of the zebra whose routes we have
        self._hold_until = 0.0
        self._stranger_until: float | None = None  # the hold that applies unless zebra proves to be the same
        self._spell_ends = 0.0
        self._stale = self._messages = 0

    def connected(self, now: float) -> None:
        self._start_spell(now)
        self._stranger_until = now + self._hold_time if self._stale else now

    def heard(self, pid: int, messages: int) -> None:
        self._messages += messages
        if self._stranger_until is not None and pid not in self._pids:
            # A new zebra replays before its protocols have converged.
            self._pids, self._hold_until = [pid], self._stranger_until
        self._stranger_until = None

    def sweep_is_due(self, now: float) -> bool:
        if not self._stale or now < self._spell_ends:
            return False
        stale, messages = self._stale, self._messages
        self._start_spell(now)
        quiet = self._stale == stale and messages < _REPLAY_RATE * QUIET_SECONDS
        return quiet and now >= (self._stranger_until or self._hold_until)

    def _start_spell(self, now: float) -> None:
        self._spell_ends = now + QUIET_SECONDS
        self._stale, self._messages = self._count_stale(), 0

"""Gives the router the kernel's states and policies, and tells the kernel what has become of them.

The kernel sees none of the router's packets, so all that an IKE daemon expects of it is said for it: that a
state is wanted (ACQUIRE), how much one has carried (NEWAE), and that it is worn out (EXPIRE).

Before the router first uses a state, it sets the kernel's time of first use. That outlasts a crash, and
strongSwan keeps it when it moves a state to another address. If a state has such a time, and the data plane
does not know it, nobody knows which sequence numbers have been sent or seen. It is never used again.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from routelet._engine.engine import Engine
from routelet._features.esp.engine import extension
from routelet._features.esp.kernel_messages import KernelPolicy, KernelState
from routelet._features.esp.kernel_tables import Tables
from routelet._features.esp.kernel_values import OWNER, policy_value, state_value
from routelet._features.esp.notices import Acquire, Expire
from routelet._protocol import KINDS, Change
from routelet.model import InvalidError, XfrmPolicy, XfrmState
from routelet.model._value import Value

_STATES, _POLICIES = "xfrm_states", "xfrm_policies"
_REPORT_SECONDS = 1
_ACQUIRE_SECONDS = 5
_REKEY_SECONDS = 30  # between requests, in case the daemon was not there to hear one


def clash(if_id: int, device: str) -> str:
    return (
        f"the kernel's xfrm device {device} has if_id {if_id}, and would send under the same keys; "
        "delete that device, or choose another if_id"
    )


def _count(engine: Engine, kind: str) -> int:
    """How many of the kernel's the router has. A query would also read each state's counters."""
    with engine.locked() as core:
        return sum(each.owner == OWNER for each in core.state.objects[kind].values())


def withdraw(engine: Engine) -> None:
    """Leaves the router with nothing of the kernel's."""
    if held := [kind for kind in (_STATES, _POLICIES) if _count(engine, kind)]:
        engine.commit([Change("sync", kind, ()) for kind in held], OWNER)
    with engine.locked() as core:
        extension(core).hold_unknown(None)


class Mirror:
    def __init__(self, engine: Engine, tables: Tables, interfaces: Mapping[int, str]) -> None:
        self._engine, self.tables = engine, tables
        self.warnings: list[str] = []
        self._interfaces = interfaces  # by if_id
        self._states: dict[KernelState, XfrmState] = {}  # those that the router has
        self._policies: dict[KernelPolicy, tuple[XfrmPolicy, InvalidError | None]] = {}
        self._winners: dict[object, KernelPolicy] = {}  # by the router's key for a policy
        self._given: dict[str, set[object]] = {}  # by kind; empty if the router may differ
        self._spent: dict[KernelState, float] = {}  # when to ask for a rekey, by time.monotonic()
        self._acquire_after: dict[object, float] = {}
        self._report_at = 0.0
        with engine.locked() as core:
            self._esp = extension(core)
            self.descriptors = [self._esp.listen(), *(each.fileno() for each in tables.notices)]

    def serve(self, interfaces: Mapping[int, str]) -> None:
        """After a commit by anyone else, which may also have deleted an object of ours, or its rival."""
        if any(_count(self._engine, kind) != len(given) for kind, given in self._given.items()):
            self._given, self._states = {}, {}
        if interfaces != self._interfaces:
            # The kernel may have used a state that was not ours, and sends no notice of that.
            self.tables.is_stale |= not interfaces.keys() <= self._interfaces.keys()
            self._interfaces, self._given = interfaces, {}

    def timeout(self) -> float | None:
        return max(0, self._report_at - time.monotonic()) if self._states or self._spent else None

    def step(self) -> None:
        """Call it when one of `descriptors` is readable, or after `timeout`."""
        with self._engine.locked():
            notices = self._esp.read_notices()
        if self.tables.catch_up() or not self._given:
            self._mirror()
        now = time.monotonic()
        expiries = [each for each in notices if isinstance(each, Expire)]
        if expiries or now >= self._report_at:
            self._report_use()
            self._report_at = now + _REPORT_SECONDS
        self._expire(expiries, now)
        self._acquire([each.policy for each in notices if isinstance(each, Acquire)], now)

    def _mirror(self) -> None:
        devices, interfaces = self.tables.devices, self._interfaces
        ours = {if_id: name for if_id, name in interfaces.items() if if_id not in devices}
        warnings = [
            f"{name} takes no keys from the kernel: {clash(if_id, devices[if_id])}"
            for if_id, name in interfaces.items()
            if if_id in devices
        ]
        wanted: dict[str, Mapping[Any, Value]] = {
            _POLICIES: self._choose_policies(ours, warnings),
            _STATES: self._choose_states(ours, warnings),
        }
        # It is the kernel's objects that are compared, since values that differ only in their keys are equal.
        given, self._given = self._given, {}
        changed = (kind for kind, new in wanted.items() if {*new} != given.get(kind))
        if changes := [Change("sync", kind, [*wanted[kind].values()]) for kind in changed]:
            self._engine.commit(changes, OWNER)
        with self._engine.locked():
            self._esp.hold_unknown({s.spi for s in self.tables.states.values() if s.if_id not in ours})
        for kind, values in wanted.items():
            if lacking := len(values) - _count(self._engine, kind):
                warnings.append(
                    f"an {KINDS[kind].noun} that was added by hand stands in the way of the kernel's "
                    f"({lacking} in all); delete one or the other"
                )
        self._given, self.warnings = {kind: {*each} for kind, each in wanted.items()}, warnings

    def _choose_states(self, ours: Mapping[int, str], warnings: list[str]) -> dict[KernelState, XfrmState]:
        chosen, spent = {}, {}
        for state in (each for each in self.tables.states.values() if each.if_id in ours):
            try:
                if value := self._states.get(state) or self._take(state):
                    chosen[state] = value
                    continue
                spent[state] = self._spent.get(state, 0)
                why = "its sequence numbers have been lost; strongSwan replaces it, or else give it new keys"
            except InvalidError as error:
                why = str(error)
            warnings.append(f"{ours[state.if_id]} drops the packets of {state}: {why}")
        self._states, self._spent = chosen, spent
        return chosen

    def _take(self, state: KernelState) -> XfrmState | None:
        """None if it is not safe to use."""
        value = state_value(state)
        if state.first_used_at:
            with self._engine.locked():
                return value if self._esp.knows(value) else None
        if self.tables.netlink.send([state.record_use(state.packets, state.bytes, state.oseq, state.seq)]):
            raise InvalidError("the kernel has let it expire")
        return value

    def _choose_policies(
        self, ours: Mapping[int, str], warnings: list[str]
    ) -> dict[KernelPolicy, XfrmPolicy]:
        policies = (each for each in self.tables.policies.values() if each.if_id in ours)
        self._policies = {each: self._policies.get(each) or policy_value(each) for each in policies}
        self._winners = {}
        # Policies that differ only in what the router leaves out, such as a mark, are one to it.
        for policy, (value, error) in sorted(
            self._policies.items(), key=lambda item: (item[0].priority, item[1][0].action == "allow")
        ):
            self._winners.setdefault(KINDS[_POLICIES].key(value), policy)
            if error:
                warnings.append(
                    f"{ours[policy.if_id]} drops the packets of the kernel's {value.dir} policy "
                    f"from {value.src} to {value.dst}: {error}"
                )
        return {each: self._policies[each][0] for each in self._winners.values()}

    def _report_use(self) -> None:
        with self._engine.locked():
            usage = self._esp.usage()
        self.tables.netlink.send(  # which refuses those of states that have just gone
            [
                state.record_use(used.packets, used.bytes, used.oseq, used.seq)
                for state in self._states
                if (used := usage.get((state.dst, state.spi))) and used.packets != state.packets
            ]
        )

    def _expire(self, expiries: Iterable[Expire], now: float) -> None:
        hard = {
            (each.state.dst, each.state.spi): each.hard for each in sorted(expiries, key=lambda e: e.hard)
        }
        requests = [
            s.expire(hard=hard[s.dst, s.spi]) for s in self._states if hard and (s.dst, s.spi) in hard
        ]
        for state, due in self._spent.items():
            if due <= now:
                self._spent[state] = now + _REKEY_SECONDS
                requests.append(state.expire(hard=False))
        self.tables.netlink.send(requests)

    def _acquire(self, starved: Sequence[XfrmPolicy], now: float) -> None:
        if not starved:
            return
        self._acquire_after = {tunnel: due for tunnel, due in self._acquire_after.items() if due > now}
        # If the kernel has a state that the router cannot use, another negotiation would only add its like.
        keyed = {(each.if_id, each.reqid, each.dst) for each in self.tables.states.values()}
        for value in starved:
            tunnel = (value.if_id, value.reqid, value.tmpl_dst)
            policy = self._winners.get(KINDS[_POLICIES].key(value)) if value.owner == OWNER else None
            if policy and policy.templates and tunnel not in keyed and tunnel not in self._acquire_after:
                self._acquire_after[tunnel] = now + _ACQUIRE_SECONDS
                self.tables.netlink.send([policy.acquire()])

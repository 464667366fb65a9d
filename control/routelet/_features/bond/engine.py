"""What a router says of its bonds' members, and what it hands over of their LACP."""

from collections.abc import Iterator

import msgspec

from routelet._engine.state import State
from routelet._engine.store import Extension, RawStep
from routelet.model import MemberStats, TraceStep
from routelet.model._report import MEMBER_STATES

_TROUBLES = {
    "no_partner": "it hears no LACP; turn that on for the switch's port, or use mode active-backup",
    "looped": "it hears the bond's own LACP; check its cable",
    "other_partner": "its partner is not the other members'; put the switch's ports in one aggregate",
}


class Bonds(Extension):
    resumes_first = True  # or its first LACPDU would tell the partner to stop using the link
    _state = State()

    def keep_only(self, state: State) -> None:
        self._state = state

    def explain(self, state: State, step: RawStep) -> TraceStep | None:
        if step.outcome != "member":
            return None
        member = state.links[state.names_by_id()[step.number]].value
        return TraceStep(outcome=step.outcome, dev=member.name, detail=member.master)

    def stats(self) -> dict[str, dict[str, MemberStats]]:
        rows = self._router.list_members()
        names = self._state.names_by_id() if rows else {}
        members = {
            names[id]: MemberStats(
                master=str(self._state.links[names[id]].value.master),
                state=MEMBER_STATES[state],
                failures=failures,
                lacpdus_received=received,
                lacpdus_sent=sent,
                partner=partner.hex(":") or None,
                partner_key=key if partner else None,
                partner_port=port if partner else None,
            )
            for id, state, failures, received, sent, partner, key, port in rows
        }
        return {"members": members}

    def warnings(self) -> Iterator[str]:
        for name, member in self.stats()["members"].items():
            if trouble := _TROUBLES.get(member.state):
                yield f"{member.master} does not use {name}, because {trouble}"

    def hand_over(self, state: State) -> bytes:
        last = self._router.list_lacpdus()
        return msgspec.json.encode(last) if last else b""

    def resume(self, state: State, handed_over: bytes) -> None:
        for port, head in msgspec.json.decode(handed_over, type=list[tuple[int, bytes]]):
            self._router.recall_lacpdu(port, head)


EXTENSIONS = {"bond": Bonds}

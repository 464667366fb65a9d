"""The client's end of an event stream."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from routelet._protocol import Backend, RouteBatch
from routelet._protocol.kinds import EVENT_KINDS
from routelet.model import Event, InvalidError, LimitError, Route, TimedOutError, _convert
from routelet.model._closing import Closing
from routelet.model._defaults import SYSTEM
from routelet.model._event import ACTIONS
from routelet.model._value import convert, refuse_unknown

_SHOWN = 5  # of the events that a failed wait passed over


class Events(Closing):
    """What has happened in a router since `Router.events` returned this, in order.

    Iterating ends when `timeout` passes with no event, or when any thread calls `close`.
    """

    def __init__(self, backend: Backend, kinds: Sequence[str], timeout: float | None, limit: int) -> None:
        self._timeout = _seconds(timeout)
        self._stream = backend.open("events", {"kinds": tuple(kinds), "limit": limit})
        self._kinds = tuple(kinds or EVENT_KINDS)
        self._batch: Iterator[Event] = iter(())

    def get(self, timeout: float | None = None) -> Event | None:
        """The next event, or None if there is none within `timeout` seconds."""
        return self._next(self._deadline(timeout))

    def _deadline(self, timeout: float | None) -> float | None:
        seconds = _seconds(timeout)
        return None if seconds is None else self._stream.now() + seconds

    def _next(self, deadline: float | None) -> Event | None:
        while (event := next(self._batch, None)) is None:
            left = None if deadline is None else max(deadline - self._stream.now(), 0)
            if (batch := self._stream.exchange(None, left)) is None:
                return None
            self._batch = chain.from_iterable(
                [item] if isinstance(item, Event) else _route_events(*item) for item in batch
            )
        return event

    def wait(
        self,
        *,
        timeout: float | None = None,
        kind: str | None = None,
        action: str | None = None,
        **fields: object,
    ) -> Event:
        """Takes events up to the first of this `kind` and `action` whose value has the other fields.

        Raises `TimedOutError` if none comes, and `LimitError` if it may have been lost in an overflow.
        """
        action = action and convert("action", lambda a: _convert.choice(a, ACTIONS), action)
        wanted = self._wanted(kind, fields)
        deadline = self._deadline(self._timeout if timeout is None else timeout)
        passed = deque[Event](maxlen=_SHOWN)
        late = False
        with suppress(TimedOutError):  # a virtual lab's, which says less than the one below
            while event := self._next(deadline) if not late else next(self._batch, None):
                if event.kind in wanted and event.action == "overflow" != action:
                    raise LimitError(
                        f"{event.lost} {event.kind} events were lost; read sooner, or raise the limit"
                    )
                if (
                    event.kind in wanted
                    and action in (None, event.action)
                    and all(
                        getattr(event.value, key, None) == value for key, value in wanted[event.kind].items()
                    )
                ):
                    return event
                passed.append(event)
                late = deadline is not None and self._stream.now() > deadline  # or a flood would never end
        fields = {key: value for key, value in (("kind", kind), ("action", action)) if value} | fields
        asked = ", ".join(f"{key}={value!r}" for key, value in fields.items())
        others = "".join(f"\n  {event!r}" for event in passed)
        raise TimedOutError(
            f"no event{' with ' + asked if asked else ''} came"
            + (" before the stream was closed" if self._stream.closed else " in time")
            + (f"; the last others were:{others}" if others else "")
        )

    def _wanted(self, only: str | None, given: dict[str, Any]) -> dict[str, dict[str, Any]]:
        """For each kind whose values could have these fields, the fields as it would hold them."""
        kinds = self._kinds
        if only is not None:
            kinds = (convert("kind", lambda kind: _convert.choice(kind, self._kinds), only),)
        converters = {kind: EVENT_KINDS[kind]._converters() for kind in kinds}
        refuse_unknown(given, {key: None for each in converters.values() for key in each})
        wanted, refusal = {}, InvalidError(f"no one kind of event has all of {', '.join(given)}")
        for kind, own in converters.items():
            try:
                if given.keys() <= own.keys():
                    wanted[kind] = {key: v if v is None else own[key](v) for key, v in given.items()}
            except InvalidError as error:  # a route's dst is no neighbour's
                refusal = error
        if not wanted:
            raise refusal
        return wanted

    def __iter__(self) -> Iterator[Event]:
        return iter(lambda: self.get(self._timeout), None)

    def close(self) -> None:
        self._stream.close()


def _seconds(timeout: float | None) -> float | None:
    return None if timeout is None else float(convert("timeout", _convert.seconds, timeout))


def _identity(route: Route) -> object:
    return route.dst, route.table, route.metric, route.owner, route.owner == SYSTEM and route.nexthops


def _route_events(time: float, removed: Sequence[RouteBatch], added: Sequence[RouteBatch]) -> Iterator[Event]:
    """As the router does it: first what comes, and then what goes."""
    old = {_identity(route): route for route in chain(*removed)}
    for route in chain(*added):
        if (previous := old.pop(_identity(route), None)) != route:
            yield Event._between("route", time, previous, route)
    for route in old.values():
        yield Event._between("route", time, route, None)

"""The calls that an engine answers, and the changes that it commits."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from attrs import field, frozen

from routelet._protocol.batch import RouteBatch
from routelet.model import Route, Stats, Status, Trace, Unconfirmed
from routelet.model._value import Value

# Each page costs a pass over the table, and is the most that a listing holds in memory.
PAGE_ROUTES = 32768

# Keywords and the values that they must have, unconverted. Besides a value's own fields there are
# `family`, and for routes `via`, `dev`, `root` (within a prefix), `match` (covering one) and `table="all"`.
Where: TypeAlias = Mapping[str, Any]

# An address, the route that it should get, and the route that it gets.
Mismatch: TypeAlias = tuple[str, Route | None, Route | None]

# What a sync did: a mark for each of its values (+ added, ~ changed, = left alone), and what it deleted.
Outcome: TypeAlias = tuple[str, Sequence[Value] | RouteBatch]


@frozen(repr=False)
class Change(Value):
    """One step of a transaction.

    `add`, `replace` and `sync` take `values`, which for routes are a batch. `delete` removes the one object
    that `where` selects, `flush` all of them, and `set` gives that one object the fields in `update`.

    An undo has two more, which take `values` and are no error if there is nothing to do. `withdraw` removes
    them and leaves what depends on them, and `restore` puts back routes as they were, or a rule at
    `where["place"]` among those of its priority.
    """

    verb: str
    kind: str
    values: Sequence[Value] | RouteBatch = ()
    where: Where = field(factory=dict)
    update: Where = field(factory=dict)
    export: bool = True  # whether these routes are copied to the kernel twins' namespace
    report: bool = False  # whether `commit` is to return the `Outcome` of this sync


class Stream(Protocol):
    """A conversation in batches. Its waits hold up no other call, and it ends when its client does."""

    closed: bool

    def now(self) -> float:
        """Seconds on the clock that measures its timeouts, which in a virtual lab is the lab's."""

    def exchange(self, reply: Any, timeout: float | None) -> Any:
        """Hands the router `reply`, unless that is None, and waits for a batch.

        Returns None if `timeout` passes first, or once `close` has been called. If the router has gone, that
        is an `UnreachableError`. Replies and batches are made of values, tuples, dictionaries, numbers, text
        and bytes; a list arrives as a tuple, and bytes cross a socket at the cost of a copy.
        """

    def close(self) -> None:
        """Any thread may call it. When it returns, the router has let go of all that the stream held."""


class Backend(Protocol):
    def commit(
        self, changes: Sequence[Change], owner: str, confirm_within: float | None = None
    ) -> Outcome | None:
        """Makes all the changes or none. An error's `index` is its change's, or its value's if alone."""

    def conclude(self, owner: str, keep: bool) -> Unconfirmed:
        """Confirms or reverts this owner's unconfirmed transaction."""

    def page(self, where: Where, limit: int, after: Any) -> tuple[RouteBatch, Any]:
        """Routes in order, from the start or `after` a page; and the next `after`, or None at the end."""

    def configure(self, verb: str, arguments: Where) -> Any:
        """Carries out one of the methods of `Router.config`."""

    def select(self, kind: str, where: Where) -> Sequence[Value] | RouteBatch: ...

    def count(self, kind: str, where: Where) -> int: ...

    def lookup(self, addresses: Sequence[Any], where: Where) -> Sequence[Route | None]:
        """Asks the lookup engine of the table that `where` names by `table` or `vrf`."""

    def trace(self, packet: bytes, where: Where) -> Trace:
        """`where` has `iif`, and may have `oif`, `vrf` and `fwmark`."""

    def ask(self, feature: str, verb: str, arguments: Where) -> Any:
        """A request that is particular to one feature."""

    def audit(self) -> Sequence[Mismatch]:
        """The addresses for which a lookup engine does not return its table's best route."""

    def restart(self) -> None:
        """Returns when the new daemon answers."""

    def status(self) -> Status: ...

    def stats(self) -> Stats: ...

    def open(self, kind: str, arguments: Where) -> Stream: ...

    def close(self) -> None: ...


def route_pages(backend: Backend, where: Where) -> Iterator[RouteBatch]:
    """The first page is fetched at once, so that a bad query fails here and not in a loop."""

    def pages(batch: RouteBatch, after: Any) -> Iterator[RouteBatch]:
        yield batch
        while after:
            batch, after = backend.page(where, PAGE_ROUTES, after)
            yield batch

    return pages(*backend.page(where, PAGE_ROUTES, None))

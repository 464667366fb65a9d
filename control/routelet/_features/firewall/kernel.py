"""Gives the kernel the router's ruleset, and the data plane all of the kernel's, on a thread of its own."""

import contextlib
import errno
import json
import logging
import math
import os
import select
import socket
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from routelet import _netns
from routelet._daemon.kernel.netlink import Netlink
from routelet._daemon.kernel.nftables import NETLINK_NETFILTER, NFNLGRP_NFTABLES
from routelet._daemon.systemd import DescriptorStore
from routelet._engine.engine import Engine
from routelet._engine.fpm_decoder import split_except
from routelet._features.firewall import changing_sets, listing, messages, nft, xtables
from routelet._features.firewall.engine import Wanted, extension
from routelet._features.firewall.listing import Key, Tables
from routelet._features.firewall.messages import DELETE_ELEMENTS, NEW_ELEMENTS, NEW_GENERATION, Message
from routelet._features.firewall.program import VALUE_SIZE
from routelet._features.firewall.sets import Elements
from routelet.model import InvalidError, MachineError, RouterError, TimedOutError

_OWNER = "kernel"
_STORED = "firewall-tables"
_RTMGRP_LINK, _SO_RCVBUFFORCE = 0x1, 33
_NOTICE_BYTES = 8 << 20
_RETRY_SECONDS, _DEVICE_SECONDS = 2, 0.05
_POLL_SECONDS = 0.5  # for changing sets, or twenty times as long as comparing them takes
_LINGER_SECONDS = 60  # connections outlive `nft flush ruleset` for so long, as when the service restarts
_PATIENCE_SECONDS = 60

_log = logging.getLogger(__name__)


def _service_has_failed() -> bool:
    if not Path("/run/systemd/system").exists():
        return False
    command = ["systemctl", "is-failed", "--quiet", "nftables.service"]
    return not subprocess.run(command, check=False, stderr=subprocess.DEVNULL).returncode


class RulesetFollower:
    """Other threads read its public attributes, so those are replaced and never changed."""

    def __init__(self, engine: Engine, netns: str | None, store: DescriptorStore) -> None:
        self._engine, self._netns, self._store = engine, netns, store
        self.tables: Tables = {}
        self.owned: set[Key] = set()
        self.holds: Wanted | None = None
        self.behind_since: float | None = None
        self.troubles: dict[str, str] = {}
        self._handles: dict[Key, int | None] = {}  # of the owned tables, which tell if one has been replaced
        self._indexes: dict[str, int] = {}  # of the devices that the router's ruleset was loaded with
        self._devices: set[tuple[int, str]] = set()  # at the last listing
        self._generation = -1  # of the kernel's ruleset, as the data plane has it
        self._notices: list[Message] = []  # of a transaction that has not ended
        self._agreed: dict[Elements, dict[bytes, int]] = {}
        self._due: dict[str, float] = {}
        self._progress = threading.Condition()
        self._refused: tuple[Wanted | None, RouterError] | None = None
        self._thread = threading.Thread(target=self._run, name="firewall", daemon=True)
        self._stopping = False
        self._opened = contextlib.ExitStack()
        self._wake = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        with engine.locked() as core:
            self._firewall = extension(core.extensions)
            self._firewall.follower = self

    def start(self) -> None:
        """Returns once both have the ruleset."""
        try:
            with _netns.entered(self._netns):
                self._netlink = self._opened.enter_context(contextlib.closing(Netlink(NETLINK_NETFILTER)))
                self._rulesets = self._listen(NETLINK_NETFILTER, 1 << NFNLGRP_NFTABLES - 1)
                self._links = self._listen(socket.NETLINK_ROUTE, _RTMGRP_LINK)
        except OSError as error:
            if error.errno == errno.EPROTONOSUPPORT and not self._firewall.now.wanted:
                return  # this kernel has no netfilter
            raise MachineError(f"cannot follow the kernel's firewall: {error.strerror}") from None
        with contextlib.suppress(ValueError):
            self._handles = {(f, n): h for f, n, h in json.loads(self._store.read(_STORED) or "[]")}
        if self._handles:
            self._relist(stage=False)
        if self._handles or self._firewall.now.wanted:
            self._load()
        self._follow()
        self._check_service()
        self._thread.start()

    def _listen(self, protocol: int, groups: int) -> socket.socket:
        notices = self._opened.enter_context(
            socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, protocol)
        )
        with contextlib.suppress(PermissionError):
            notices.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _NOTICE_BYTES)
        notices.bind((0, groups))
        return notices

    def close(self) -> None:
        """The kernel keeps the ruleset, which still guards the machine."""
        self._stopping = True
        self.wake()
        if self._thread.is_alive():
            self._thread.join()
        self._firewall.follower = None
        self._opened.close()
        os.close(self._wake)

    def wake(self) -> None:
        os.eventfd_write(self._wake, 1)

    def _present(self) -> set[tuple[int, str]]:
        with _netns.entered(self._netns):
            return {*socket.if_nameindex()}

    def check_devices(self, names: set[str]) -> None:
        if names and (missing := names - {name for _, name in self._present()}):
            raise InvalidError(
                f"there is no interface {min(missing)}; for one that comes later, use iifname or oifname",
                "text",
            )

    def wait(self) -> None:
        """Until the kernel has the ruleset that is wanted now."""

        def is_refused() -> bool:
            return self._refused is not None and self._refused[0] is self._firewall.now.wanted

        with self._progress:
            if not self._progress.wait_for(
                lambda: is_refused() or (self.holds is self._firewall.now.wanted and not self.behind_since),
                _PATIENCE_SECONDS,
            ):
                raise TimedOutError(
                    "transit meets the ruleset, but the kernel has yet to take it; see the status"
                )
            if self._refused and is_refused():
                raise MachineError(self.troubles.get("load", str(self._refused[1])))

    def counters(self) -> dict[tuple[Key, object, int], tuple[int, int]]:
        with _netns.entered(self._netns), contextlib.closing(Netlink(NETLINK_NETFILTER)) as netlink:
            return messages.counters(netlink)

    def _run(self) -> None:
        while not self._stopping:
            timeout = min(self._due.values(), default=math.inf) - time.monotonic()
            poll = select.poll()
            for each in (self._wake, self._rulesets, self._links):
                poll.register(each, select.POLLIN)
            poll.poll(None if timeout == math.inf else 1000 * max(timeout, 0))
            with contextlib.suppress(BlockingIOError):
                os.eventfd_read(self._wake)
            due = {job for job, when in self._due.items() if when <= time.monotonic()}
            self._due = {job: when for job, when in self._due.items() if job not in due}
            try:
                if not self._stopping:
                    self._step(due)
                self._report("step", None)
            except Exception as error:  # without this thread, the data plane would fall behind unnoticed
                self._report("step", f"the data plane is not following the kernel's firewall: {error!r}")
                self._generation, self._due["retry"] = -1, time.monotonic() + _RETRY_SECONDS
            with self._progress:
                self._progress.notify_all()

    def _step(self, due: set[str]) -> None:
        # `iif` names an index, which a device that is made anew does not keep.
        present = self._present() if any(True for _ in [*self._read(self._links)]) else None
        moved = present is not None and any(
            self._indexes.get(name, index) != index for index, name in present
        )
        if present is not None and present != self._devices and self._names_indexes():
            self._generation = -1
        wanted = self._firewall.now.wanted
        if moved or (
            self.holds is not wanted
            and ("load" in due or not self._refused or self._refused[0] is not wanted)
        ):
            self._try_loading()
        if "linger" in due:
            self._generation = -1
        self._follow(linger="linger" not in due)
        if "sets" in due:
            self._compare_sets()
        if "service" in due:
            self._check_service()

    def _names_indexes(self) -> bool:
        texts = [table.text for table in self.tables.values()]
        return any(word in text for text in texts for word in ("iif ", "oif ", "iface_index"))

    def _report(self, about: str, trouble: str | None) -> None:
        if trouble and self.troubles.get(about) != trouble:
            _log.warning("%s", trouble)
        self.troubles = {key: each for key, each in (self.troubles | {about: trouble}).items() if each}

    def _try_loading(self) -> None:
        wanted = self._firewall.now.wanted
        if wanted and wanted.loaded.devices - {name for _, name in self._present()}:
            self._due["load"] = time.monotonic() + _DEVICE_SECONDS  # a twin is on its way
            return
        try:
            self._load()
        except RouterError as error:
            self._refused, self._due["load"] = (wanted, error), time.monotonic() + _RETRY_SECONDS
            self._report(
                "load", f"transit meets the new ruleset, but the kernel keeps the old: {error.message}"
            )

    def _load(self) -> None:
        wanted = self._firewall.now.wanted
        tables = wanted.loaded.tables if wanted else {}
        if tables or self.owned:
            nft.load(self._netns, wanted.loaded.text if wanted else "", {*tables, *self.owned})
        self._indexes = {
            name: index for index, name in self._present() if wanted and name in wanted.loaded.devices
        }
        self._refused = None
        self._report("load", None)
        self._relist(loaded=(wanted,))
        self._store.remove(_STORED)
        self._store.write(
            _STORED, json.dumps([(*key, handle) for key, handle in self._handles.items()]).encode()
        )

    def _read(self, notices: socket.socket) -> Iterator[bytes | None]:
        """None stands for some that were lost."""
        while True:
            try:
                yield from split_except(notices.recv(1 << 16), ())
            except BlockingIOError:
                return
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                yield None

    def _follow(self, *, linger: bool = True) -> None:
        """Takes in the kernel's transactions: from their notices if they changed only elements, or else whole."""
        changes: list[Message] = []
        generation = self._generation
        for raw in self._read(self._rulesets):
            if raw is None:
                self._notices, self._generation = [], -1
            elif (message := Message.of(raw)).kind != NEW_GENERATION:
                self._notices.append(message)
            else:
                changes += self._notices if message.generation > generation else ()
                self._notices, generation = [], max(generation, message.generation)
        if not changes and self._generation >= 0:
            self._generation = generation
            return
        self.behind_since = self.behind_since or time.monotonic()
        if self._generation >= 0 and all(each.kind in (NEW_ELEMENTS, DELETE_ELEMENTS) for each in changes):
            with contextlib.suppress(messages.Unreadable):
                self._change_elements(changes)
                self._generation, self.behind_since = generation, None
                return
        self._relist(linger=linger)

    def _listing(self) -> tuple[int, dict[Key, listing.Table]]:
        while True:
            generation = messages.generation(self._netlink)
            if not messages.has_tables(self._netlink):
                return generation, {}
            tables = listing.parse(*nft.listed(self._netns))
            opaque = [rule for table in tables.values() for rule in table.rules() if xtables.is_opaque(rule)]
            extensions = messages.extensions(self._netlink) if opaque else {}
            for rule in opaque:
                xtables.translate(rule, extensions.get(((rule.family, rule.table), rule.handle), []))
            if generation == messages.generation(self._netlink):
                return generation, tables

    def _relist(
        self, *, loaded: tuple[Wanted | None] | None = None, stage: bool = True, linger: bool = True
    ) -> None:
        """`loaded` holds the ruleset that the kernel has just been given."""
        self._devices, unreadable = self._present(), None
        try:
            generation, tables = self._listing()
        except RouterError as error:
            generation, tables = messages.generation(self._netlink), {}
            unreadable = (
                f"all transit takes the slow path, because the kernel's ruleset cannot be listed: {error}"
            )
        for table in tables.values():
            table.in_kernel = True
        if loaded:
            self._handles = {
                key: tables[key].handle
                for key in (loaded[0].loaded.tables if loaded[0] else ())
                if key in tables
            }
        self._report("listing", unreadable)
        with self._engine.locked() as core, core.transaction(_OWNER) as draft:
            self.owned = {
                key
                for key, table in tables.items()
                if key in self._handles and self._handles[key] == table.handle
            }
            self.tables, self.holds = tables, loaded[0] if loaded else self.holds
            if stage:
                wanted = self._firewall.now.wanted
                self._firewall.put_in_force(
                    draft, wanted, self._firewall.compile(draft.state, wanted), linger=linger
                )
                draft.divert_all("unlisted firewall", bool(unreadable))
        self._generation, self.behind_since = generation, None
        self._due.setdefault("sets", 0)
        self._due["service"] = 0
        if self._firewall.now.limit and not ((compiled := self._firewall.running()) and compiled.tracks):
            self._due.setdefault("linger", time.monotonic() + _LINGER_SECONDS)

    def _change_elements(self, changes: list[Message]) -> None:
        with self._engine.locked() as core:
            compiled, now = self._firewall.running(), core.router.now()
            if not compiled or self.holds is not self._firewall.now.wanted:
                raise messages.Unreadable
            numbers = {
                (e.set.family, e.set.table, e.set.name): n for n, e in enumerate(compiled.sets) if e.set.name
            }
            records, open_starts = defaultdict[int, list[tuple[bytes, bytes]]](list), list[dict[int, bytes]]()
            for message in changes:
                if (number := numbers.get(message.set)) is not None:
                    records[number] += messages.records(message, compiled.sets[number], now, open_starts)
            if open_starts:
                raise messages.Unreadable
            with core.transaction(_OWNER):
                for number, changed in records.items():
                    elements = compiled.sets[number]
                    if elements.dynamic:
                        core.router.merge_set(number, b"".join(record for _, record in changed))
                    else:
                        elements.change(changed, now)
                        core.router.stage_set(number, elements.row())

    def _compare_sets(self) -> None:
        started, compiled = time.monotonic(), self._firewall.running()
        shared = [
            (n, e)
            for n, e in enumerate(compiled.sets if compiled else ())
            if e.dynamic and e.transit and not e.metered
        ]
        self._agreed = {elements: self._agreed.get(elements, {}) for _, elements in shared}
        for number, elements in shared if self.holds is self._firewall.now.wanted else ():
            with self._engine.locked() as core:
                now = core.router.now()
            try:
                theirs = messages.dump(self._netlink, elements, now)
            except (FileNotFoundError, messages.Unreadable):  # the set has just been deleted
                continue
            with self._engine.locked() as core:
                if self._firewall.running() is not compiled:
                    break
                ours = {
                    each[: len(elements.keys) * VALUE_SIZE]: each
                    for each in elements.split(core.router.list_set(number))
                }
            found = changing_sets.compare(ours, theirs, self._agreed[elements], now)
            with self._engine.locked() as core:
                if self._firewall.running() is compiled:
                    core.router.merge_set(number, b"".join(found.for_us))
            messages.change(self._netlink, elements, DELETE_ELEMENTS, found.kernel_loses, now)
            messages.change(self._netlink, elements, NEW_ELEMENTS, found.kernel_gains, now)
        if shared:
            self._due["sets"] = time.monotonic() + max(_POLL_SECONDS, 20 * (time.monotonic() - started))

    def _check_service(self) -> None:
        """A ruleset that was meant to be there, and is not, must not leave the router open."""
        wanted = self._firewall.now.wanted
        failed = not self._netns and not (wanted and wanted.loaded.tables) and _service_has_failed()
        if failed or "service" in self.troubles:
            self._engine.slow_path.hold(self, failed)
        why = (
            "all transit is dropped, because nftables.service has failed; mend and restart it, or if its "
            "file names interfaces by `iif`, disable it and give the file as firewall.ruleset"
        )
        self._report("service", why if failed else None)
        if failed:
            self._due["service"] = time.monotonic() + _RETRY_SECONDS


FOLLOWERS = {"firewall": RulesetFollower}

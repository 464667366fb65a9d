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
from collections.abc import Mapping
from pathlib import Path

from routelet import _netns
from routelet._daemon.kernel.netlink import Netlink, read_notices
from routelet._daemon.kernel.nftables import NETLINK_NETFILTER, NFNLGRP_NFTABLES
from routelet._daemon.systemd import DescriptorStore
from routelet._engine.engine import Engine
from routelet._features.firewall import listing, messages, nft, xtables
from routelet._features.firewall.changing_sets import SetMerger
from routelet._features.firewall.engine import Wanted, extension
from routelet._features.firewall.listing import Key, Tables
from routelet._features.firewall.messages import DELETE_ELEMENTS, NEW_ELEMENTS, NEW_GENERATION, Message
from routelet.model import InvalidError, MachineError, RouterError, TimedOutError

_OWNER = "kernel"
_STORED = "firewall-tables"
_SYSTEMD = Path("/run/systemd/system")  # exists if it runs the machine
_RTMGRP_LINK, _SO_RCVBUFFORCE = 0x1, 33
_NOTICE_BYTES = 8 << 20
_RETRY_SECONDS = 2
_POLL_SECONDS = 0.5  # for changing sets, or twenty times as long as comparing them takes
_LINGER_SECONDS = 60  # connections outlive `nft flush ruleset` for so long, as when the service restarts
_PATIENCE_SECONDS = 60
_SERVICE_SECONDS = (0.25, 60)  # the least and the most between questions to systemd

_log = logging.getLogger(__name__)


def _service_has_failed() -> bool:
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
        self.troubles: Mapping[str, str] = {}
        self._handles: dict[Key, int] = {}  # of the owned tables, which tell if one has been replaced
        self._indexes: dict[str, int] = {}  # of the devices that the router's ruleset was loaded with
        self._devices: set[tuple[int, str]] = set()  # at the last listing
        self._generation = -1  # of the kernel's ruleset, as the data plane has it
        self._notices: list[Message] = []  # of a transaction that has not ended
        self._overtaking: list[bytes | None] = []  # the notices that came during the last listing
        self._listed_at = time.monotonic()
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
        self._sets = SetMerger(self._engine, self._firewall, self._netlink)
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
        present = self._present() if [*read_notices(self._links)] or "load" in due else None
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
        if due & {"linger", "relist"}:
            self._generation = -1
        self._follow(linger="linger" not in due)
        if "sets" in due:
            self._compare_sets()
        if "service" in due:
            self._check_service()
        if present is not None or "devices" in self.troubles:
            self._check_named_devices()

    def _names_indexes(self) -> bool:
        texts = [table.text for table in self.tables.values()]
        return any(word in text for text in texts for word in ("iif ", "oif ", "iface_index"))

    def _report(self, about: str, trouble: str | None) -> None:
        if trouble and self.troubles.get(about) != trouble:
            _log.warning("%s", trouble)
        self.troubles = {key: each for key, each in {**self.troubles, about: trouble}.items() if each}

    def _indexes_for(self, wanted: Wanted | None) -> dict[str, int]:
        """Of the devices that it names, and that exist."""
        return {name: index for index, name in self._present() if wanted and name in wanted.loaded.devices}

    def _gone(self) -> set[str]:
        """The devices of the loaded ruleset that no longer have the index which the kernel knows them by."""
        return {name for name, _ in self._indexes.items() - {(n, index) for index, n in self._present()}}

    def _try_loading(self) -> None:
        wanted = self._firewall.now.wanted
        indexes = self._indexes_for(wanted)
        if wanted and wanted.loaded.devices - indexes.keys():
            return  # a notice will come with the device
        try:
            self._load()
        except RouterError as error:
            if self._indexes_for(wanted) != indexes:
                return  # likewise
            self._refused, self._due["load"] = (wanted, error), time.monotonic() + _RETRY_SECONDS
            self._report(
                "load", f"transit meets the new ruleset, but the kernel keeps the old: {error.message}"
            )

    def _load(self) -> None:
        wanted = self._firewall.now.wanted
        tables, indexes = wanted.loaded.tables if wanted else {}, self._indexes_for(wanted)
        if tables or self.owned:
            nft.load(self._netns, wanted.loaded.text if wanted else "", {*tables, *self.owned})
        self._indexes = indexes
        self._handles = {key: n for key, n in messages.table_handles(self._netlink).items() if key in tables}
        self._refused = None
        self._report("load", None)
        self._relist(loaded=(wanted,))
        self._store.remove(_STORED)
        self._store.write(
            _STORED, json.dumps([(*key, handle) for key, handle in self._handles.items()]).encode()
        )

    def _follow(self, *, linger: bool = True) -> None:
        """Takes in the kernel's transactions: from notices if they changed only elements, or else whole."""
        changes: list[Message] = []
        generation = self._generation
        overtaking, self._overtaking = self._overtaking, []
        for raw in (*overtaking, *read_notices(self._rulesets)):
            if raw is None:
                self._notices, self._generation = [], -1
            elif (message := Message.of(raw)).kind != NEW_GENERATION:
                self._notices += [message] * (message.port != self._netlink.port)  # ours tell us nothing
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
            generation, self._overtaking = messages.generation(self._netlink), []
            if not messages.table_handles(self._netlink):
                return generation, {}
            tables = listing.parse(*nft.listed(self._netns))
            opaque = [rule for table in tables.values() for rule in table.rules() if xtables.is_opaque(rule)]
            extensions = messages.extensions(self._netlink) if opaque else {}
            for rule in opaque:
                xtables.translate(rule, extensions.get(((rule.family, rule.table), rule.handle), []))
            if (latest := messages.generation(self._netlink)) == generation or self._can_catch_up(latest):
                return generation, tables

    def _can_catch_up(self, latest: int) -> bool:
        """Whether only elements changed during the listing, as those of a busy set do during every one."""
        self._overtaking, self._due["catch up"] = [*read_notices(self._rulesets)], 0
        notices = [Message.of(raw) for raw in self._overtaking if raw]
        return (
            None not in self._overtaking
            and all(each.kind in (NEW_ELEMENTS, DELETE_ELEMENTS, NEW_GENERATION) for each in notices)
            and any(each.kind == NEW_GENERATION and each.generation >= latest for each in notices)
        )

    def _relist(
        self, *, loaded: tuple[Wanted | None] | None = None, stage: bool = True, linger: bool = True
    ) -> None:
        """`loaded` holds the ruleset that the kernel has just been given."""
        self._devices, unreadable = self._present(), None
        self._notices = []  # the listing will have their changes, and the notice that ends them may be lost
        try:
            generation, tables = self._listing()
        except RouterError as error:
            generation, tables = messages.generation(self._netlink), {}
            unreadable = (
                f"all transit takes the slow path, because the kernel's ruleset cannot be listed: {error}"
            )
        for table in tables.values():
            table.in_kernel = True
        owned = {key for key, _ in messages.table_handles(self._netlink).items() & self._handles.items()}
        if not loaded:
            self._keep_names(tables, owned)
        elif self._gone():
            loaded = (None,)  # the listing lacks a name, so the router's ruleset goes on standing in for it
        self._report("listing", unreadable)
        with self._engine.locked() as core, core.transaction(_OWNER) as draft:
            self.owned = owned
            self.tables, self.holds = tables, loaded[0] if loaded else self.holds
            if stage:
                wanted = self._firewall.now.wanted
                self._firewall.put_in_force(
                    draft, wanted, self._firewall.compile(draft.state, wanted), linger=linger
                )
                draft.divert_all("unlisted firewall", bool(unreadable))
        self._check_tables()
        self._generation, self.behind_since, self._listed_at = generation, None, time.monotonic()
        self._due.setdefault("sets", 0)
        self._due["service"] = 0
        if unreadable:  # perhaps only for want of memory, or while nft is upgraded
            self._due["relist"] = time.monotonic() + _RETRY_SECONDS
        if self._firewall.now.limit and not ((compiled := self._firewall.running()) and compiled.tracks):
            self._due.setdefault("linger", time.monotonic() + _LINGER_SECONDS)

    def _keep_names(self, tables: Tables, owned: set[Key]) -> None:
        """The kernel lists a device that has gone by its index, which would match nothing once it is back.

        So until the router's ruleset is loaded again, what named the device stays as it was last listed.
        """
        gone = self._gone()

        def names_one(listed: object) -> bool:
            return any(json.dumps(name) in json.dumps(listed) for name in gone)

        for key in owned & tables.keys() & self.tables.keys() if gone else ():
            old, new = self.tables[key], tables[key]
            rules = {rule.handle: rule for rule in old.rules() if names_one(rule.expr)}
            for chain in new.chains.values():
                chain.rules = [rules.get(rule.handle, rule) for rule in chain.rules]
            new.sets |= {
                name: each for name, each in old.sets.items() if name in new.sets and names_one(each.elem)
            }

    def _check_tables(self) -> None:
        lost = min(self._handles.keys() - messages.table_handles(self._netlink).keys(), default=None)
        why = "another program has deleted the table {} {} of the router's ruleset; load that again"
        self._report("lost", lost and why.format(*lost))

    def _check_named_devices(self) -> None:
        gone = min(self._indexes.keys() - {name for _, name in self._present()}, default=None)
        why = (
            f"the ruleset names {gone}, which has gone, so the kernel cannot be given it again; "
            "use iifname or oifname for an interface that comes and goes"
        )
        self._report("devices", gone and why)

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
                        self._sets.agree(elements, self.tables, (record for _, record in changed))
                    else:
                        elements.change(changed, now)
                        core.router.stage_set(number, elements.row())

    def _compare_sets(self) -> None:
        started, compiled = time.monotonic(), self._firewall.running()
        if self.holds is not self._firewall.now.wanted:
            return  # the load will bring us back
        shared = self._sets.choose(compiled, self.tables)
        for number in shared:
            self._follow()
            if not compiled or self._firewall.running() is not compiled:
                break
            self._sets.merge(compiled, number, self.tables, self._generation)
        if shared:
            self._due["sets"] = time.monotonic() + max(_POLL_SECONDS, 20 * (time.monotonic() - started))

    def _check_service(self) -> None:
        """A ruleset that was meant to be there, and is not, must not leave the router open."""
        wanted = self._firewall.now.wanted
        relied_on = not self._netns and not (wanted and wanted.loaded.tables) and _SYSTEMD.exists()
        failed = relied_on and _service_has_failed()
        if failed or "service" in self.troubles:
            self._engine.slow_path.hold(self, failed)
        why = (
            "all transit is dropped, because nftables.service has failed; mend and restart it, or if its "
            "file names interfaces by `iif`, disable it and give the file as firewall.ruleset"
        )
        self._report("service", why if failed else None)
        if relied_on:  # a restart of the service flushes the ruleset first, and fails a little later
            least, most = _SERVICE_SECONDS
            pause = _RETRY_SECONDS if failed else min(max(time.monotonic() - self._listed_at, least), most)
            self._due["service"] = time.monotonic() + pause


FOLLOWERS = {"firewall": RulesetFollower}

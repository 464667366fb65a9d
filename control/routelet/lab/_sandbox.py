"""The namespaces of one lab. They are made on demand, since only FRR and namespace hosts need root."""

import atexit
import contextlib
import itertools
import os
from collections.abc import Callable

from routelet._testbed import Namespace, Testbed, lacking
from routelet._testbed.testbed import REMEDIES
from routelet.model import InvalidError, MachineError

_LABEL = 24  # characters of a node's name; sockets' paths hold it, and have room for 107


class Sandbox:
    """`close_lab` is called at exit if the program has not closed the lab by then."""

    def __init__(self, close_lab: Callable[[], None], *, real_time: bool) -> None:
        self._close_lab = close_lab
        self._real_time = real_time
        self._testbed: Testbed | None = None
        self._held = contextlib.ExitStack()
        self._numbers = itertools.count(1)
        self._checked: set[str] = set()

    def namespace(self, node: str, keyword: str) -> Namespace:
        """A new one for `node`, which asked with `keyword`."""
        if keyword not in self._checked:
            self._check(keyword)
            self._checked.add(keyword)
        if not self._testbed:
            self._testbed = self._held.enter_context(Testbed())
            atexit.register(self._close_lab)
            self._held.callback(atexit.unregister, self._close_lab)
        return self._testbed.namespace(f"{next(self._numbers)}-{node[:_LABEL]}")

    def _check(self, keyword: str) -> None:
        if not self._real_time:
            raise InvalidError('real programs need real time; make the lab with Lab(clock="real")', keyword)
        if missing := lacking(frr=keyword == "frr"):
            raise MachineError(f"needs {missing}; {REMEDIES.get(missing, 'install it')}", keyword)
        if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
            raise MachineError("needs /dev/net/tun; in a container, add --device /dev/net/tun", keyword)

    def remove(self, namespace: Namespace) -> None:
        if self._testbed:
            self._testbed.remove(namespace)

    def close(self) -> None:
        self._testbed = None
        self._held.close()

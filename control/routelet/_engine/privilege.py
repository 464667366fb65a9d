"""What a member of `api.group` may not do: choose the devices, files and namespaces that the daemon opens.

A port's arguments can name any file or kernel interface, and some drivers run programs. The checks are where
ports are opened and transactions end, so they hold for every command that leads there.
"""

from contextvars import ContextVar

from routelet._engine.state import State
from routelet.model import MachineError

_privileged = ContextVar("privileged", default=True)


def renounce() -> None:
    """For the rest of the calling thread's life."""
    _privileged.set(False)


def is_held() -> bool:
    return _privileged.get()


def require(action: str, field: str | None) -> None:
    if not is_held():
        raise MachineError(f"only root and the daemon's user may {action}; use sudo", field)


def check_transaction(before: State, after: State) -> None:
    if is_held():
        return
    for field, name, value in sorted(_opened(before) ^ _opened(after)):
        require(f"give {name} the {field} {value}, or take it away", field)


def _opened(state: State) -> set[tuple[str, str, str]]:
    ports = {("port", name, link.value.port) for name, link in state.links.items() if link.value.port}
    return ports | {("netns", name, vrf.netns) for name, vrf in state.vrfs.items() if vrf.netns}

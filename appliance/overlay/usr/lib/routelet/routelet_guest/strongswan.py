"""Gives strongSwan its folder, which only root can enter, since any file there may hold a key."""

from routelet_guest import places
from routelet_guest.system import write


def install_defaults() -> None:
    places.SWANCTL.mkdir(mode=0o700, exist_ok=True)
    places.SWANCTL.chmod(0o700)
    for default in places.SWANCTL_DEFAULTS.iterdir():
        if default.is_dir():
            (places.SWANCTL / default.name).mkdir(exist_ok=True)
        elif not (places.SWANCTL / default.name).exists():
            write(places.SWANCTL / default.name, default.read_bytes(), 0o600)

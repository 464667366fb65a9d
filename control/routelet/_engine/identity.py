"""MAC addresses for ports that have none of their own, which stay the same when the router restarts."""

import hashlib
from contextlib import suppress
from pathlib import Path

# Clones of one disk share the first, and not every machine has the second.
_IDENTIFIERS = ("etc/machine-id", "sys/class/dmi/id/product_uuid")


def _namespace(root: Path) -> str:
    """A name outlasts a reboot. So does the number of the machine's own network namespace."""
    own = (root / "proc/thread-self/ns/net").stat()
    for path in sorted(root.glob("run/netns/*")):
        with suppress(OSError):
            if (path.stat().st_dev, path.stat().st_ino) == (own.st_dev, own.st_ino):
                return path.name
    return str(own.st_ino)


def lasting_mac(port: str, root: Path = Path("/")) -> str:
    """It differs between machines, network namespaces and ports, and tells nothing of them."""
    parts = [port.encode(), _namespace(root).encode(errors="surrogateescape")]
    for name in _IDENTIFIERS:
        with suppress(OSError):
            parts.append((root / name).read_bytes())
    return (b"\x02" + hashlib.sha256(b"\0".join(parts)).digest()[:5]).hex(":")

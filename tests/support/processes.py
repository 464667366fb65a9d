"""Looking at processes that are not our children."""

from pathlib import Path


def running(pid):
    """A zombie has no command line, and counts as ended."""
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return False

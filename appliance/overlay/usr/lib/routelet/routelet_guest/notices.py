"""What has gone wrong since boot, by topic. It is logged, and shown above the login prompt and after it."""

import sys
from pathlib import Path

from routelet_guest import places
from routelet_guest.system import attempt, read, write

_DIRECTORY = places.RUN / "notices"
_ISSUE = Path("/run/issue")


def post(topic: str, *sentences: str) -> None:
    """Replaces what the topic had. With no sentence, all is well with it."""
    lines = [" ".join(sentence.split()) for sentence in sentences]
    if lines == current(topic):
        return
    for line in lines:
        print(f"<4>{line}", file=sys.stderr)
    write(_DIRECTORY / topic, "".join(f"{line}\n" for line in lines))
    update_console()


def current(topic: str = "[!.]*") -> list[str]:
    return [line for path in sorted(_DIRECTORY.glob(topic)) for line in read(path).splitlines()]


def update_console() -> None:
    """The backslashes are agetty's."""
    hints = {
        "": ", with no password",
        places.LOCKED: " over SSH, with your key. The console needs a password to be set",
    }
    hint = hints.get(read(places.PASSWORD).strip(), "")
    lines = [
        "",
        r"This routelet appliance is named \n.",
        rf"Management address: \4{{{places.MANAGEMENT}}}",
        *("! " + line.replace("\\", "\\\\") for line in current()),
        f"Log in as {places.USER}{hint}.",
        "",
    ]
    write(_ISSUE, "".join(f"{line}\n" for line in lines))
    attempt("agetty", "--reload")

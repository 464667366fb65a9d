"""Runs the `nft` program, which is the only reader of nft's text."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from routelet import _netns
from routelet._features.firewall.listing import Key
from routelet.model import InvalidError, MachineError

_PATH = f"{os.environ.get('PATH') or os.defpath}:/usr/sbin:/sbin"
_LIST = "nft -j list ruleset && nft -a -s -t --debug=netlink list ruleset"
_STAND_INS = 'for name; do ip link add name "$name" type veth || exit; done'
_REFUSED = 99  # the scripts' exit status when nft has refused the text
_CAP_SYS_ADMIN = 21
_ERROR = re.compile(r"^(?:\S+:(\d+):(\d+)-(\d+)|[^\n]*): Error: (.*)$", re.MULTILINE)
# nft often gives only an errno. Plainer words for these, where {} is the text that it points at.
_PLAINER = {
    "No such file or directory": "`{}` is not declared, or this kernel lacks it",
    "Operation not supported": "`{}` is not supported in this type of chain, at this hook or by this kernel",
    "Too many links": "jumps form a loop, or go more than 15 deep",
    "unexpected string": "unexpected `{}`",
}
_DEVICES = re.compile(r"\bhook\s+\w+\s+devices?\b[\s=]*(\{[^}]*\}|\S+)")


class MissingInterfaces(InvalidError):
    def names(self) -> set[str]:
        return set(str(self.field).split())


def _run(script: str, text: str = "", arguments: Iterable[str] = (), prefix: Iterable[str] = ()) -> str:
    command = [*prefix, "/bin/sh", "-c", script, "sh", *arguments]
    for program, package in (("nft", "nftables"), (command[0], "util-linux")):
        if not shutil.which(program, path=_PATH):
            raise MachineError(f"the program {program} is missing; install the package {package}")
    done = subprocess.run(
        command,
        input=text.encode(errors="replace"),
        capture_output=True,
        env={"PATH": _PATH},
        check=False,
    )
    complaint = done.stderr.decode(errors="replace").strip()
    if done.returncode == _REFUSED:
        raise _refusal(text, complaint)
    if done.returncode:
        cure = (
            "; where there are no user namespaces, give the output of `nft -j list ruleset`"
            * complaint.startswith("unshare")
        )
        raise MachineError(f"cannot run nft: {complaint}{cure}")
    return done.stdout.decode(errors="replace")


def _refusal(text: str, complaint: str) -> InvalidError:
    lines, errors = text.split("\n"), _ERROR.findall(complaint)
    located = [
        (
            int(n),
            lines[int(n) - 1],
            lines[int(n) - 1].encode()[int(a) - 1 : int(b)].decode(errors="replace"),
            why,
        )
        for n, a, b, why in errors
        if n and int(n) <= len(lines)
    ]
    if "Message too long" in complaint:
        return InvalidError(
            "is too large to read without root; give the output of `nft -j list ruleset`", "text"
        )
    if not located:
        return InvalidError(f"nft refuses it: {errors[0][3] if errors else complaint}", "text")
    missing = {words.strip('"') for _, _, words, why in located if why.startswith("Interface does not")}
    number, line, words, why = located[0]
    why = why.removeprefix("Could not process rule: ")
    for terse, plain in _PLAINER.items():
        why = why.replace(terse, plain.format(words[:60]))
    if why.endswith("not permitted") and not is_privileged():
        why = "only root can read this rule as text, so give the output of `nft -j list ruleset`"
    message = f"line {number}: {why}: {line.strip()[:200]}".removesuffix(": ")
    return MissingInterfaces(message, " ".join(missing)) if missing else InvalidError(message, "text")


def listed(netns: str | None) -> tuple[str, str]:
    """The kernel's ruleset as JSON, and as text with its handles."""
    with _netns.entered(netns):
        json, _, text = _run(_LIST).partition("\n")
    return json, text


def load(netns: str | None, text: str, replaced: Iterable[Key]) -> None:
    """In one transaction, which first deletes these tables if they exist."""
    removals = "".join(f"table {family} {name}; delete table {family} {name}; " for family, name in replaced)
    with _netns.entered(netns):
        _run(f"nft -f - || exit {_REFUSED}", removals + text)


def is_privileged() -> bool:
    """Whether it has CAP_SYS_ADMIN, and its root is the machine's."""
    capabilities = int(Path("/proc/self/status").read_text().partition("CapEff:")[2].split()[0], 16)
    first_mapping = Path("/proc/self/uid_map").read_text().split()[:2]
    return bool(capabilities >> _CAP_SYS_ADMIN & 1) and first_mapping == ["0", "0"]


def try_out(text: str, *, json: bool = False, whole: bool = False) -> tuple[str, str, set[str]]:
    """What `listed` gives in a throwaway namespace that has only this, and the devices that it needed.

    With `whole`, the text has the sets' elements, and no handles.
    """
    devices = {
        name for found in _DEVICES.findall(text) for name in re.findall(r"(?<![$\w])[\w.-]+", found)
    } - {"lo"}
    listing = "nft -j list ruleset && nft list ruleset" if whole else _LIST
    script = f"{_STAND_INS}; nft {'-j' * json} -f - >/dev/null || exit {_REFUSED}; {listing}"
    while True:
        try:
            output = _run(script, text, sorted(devices), ("unshare", "-n" if is_privileged() else "-rn"))
        except MissingInterfaces as error:
            if error.names() <= devices or not all(
                re.fullmatch(r"[\w.+-]{1,15}", name) for name in error.names()
            ):
                raise InvalidError(error.message, "text") from None
            devices |= error.names()
        else:
            listed_json, _, listed_text = output.partition("\n")
            return listed_json, listed_text, devices

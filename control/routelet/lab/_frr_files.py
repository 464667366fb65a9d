"""What a topology file's node has in /etc/frr: its configuration, and the daemons that it turns on."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import NamedTuple

from routelet._formats.containerlab import FRR_FOLDER, Node
from routelet._formats.files import read_text
from routelet._testbed.frr import needed_daemons
from routelet._testbed.installation import find_installation
from routelet.model import InvalidError

_ALWAYS = ("zebra", "mgmtd", "staticd")
_USUAL = ("bgpd", "ospfd", "ospf6d", "isisd", "bfdd")  # for a node that names none
_OWN_FILE = re.compile(r"daemons|(frr|vtysh|zebra|\w+d)\.conf")
_DAEMON = re.compile(r"zebra|[a-z0-9]+d")
_OFF = ("", "no", "0")  # FRR's scripts start a daemon that has any other value
_SETTING = re.compile(r"""^\s*(\w+)=["']?([^"'#\n]*)""", re.M)
_HARMLESS = re.compile(r"-[AsP] *\S+|--daemon|-d\b|-M *dplane_fpm_nl")  # options that the lab chooses itself


class FrrFiles(NamedTuple):
    config: Path | str
    daemons: list[str]
    binds: Mapping[PurePath, Path]  # the others


def read_frr_files(node: Node, warn: Callable[[str], None]) -> FrrFiles:
    binds = dict(node.binds)
    if folder := binds.pop(FRR_FOLDER, None):
        if not folder.is_dir():
            raise InvalidError(f"{folder} is bound to {FRR_FOLDER}, and is not a folder")
        binds = {FRR_FOLDER / path.name: path for path in sorted(folder.iterdir())} | binds
    own = [target for target in binds if target.parent == FRR_FOLDER and _OWN_FILE.fullmatch(target.name)]
    files = {target.name: binds.pop(target) for target in own}
    files.pop("vtysh.conf", None)
    if "daemons" in files and node.daemons:
        warn("extras.frr.daemons is ignored, since it has a daemons file")
    listed = _listed(files.pop("daemons"), warn) if "daemons" in files else node.daemons

    # As in FRR, the daemons' own files count only if there is no frr.conf.
    whole = files.get("frr.conf")
    text = "".join(read_text(path)[1] + "!\n" for path in ([whole] if whole else files.values()))
    needed = needed_daemons(text)
    for name in needed:
        if listed is not None and name not in (*_ALWAYS, *listed):
            warn(f"its configuration has lines for {name}, which its daemons leave off")
    wanted = dict.fromkeys([*_ALWAYS, *((*_USUAL, *needed) if listed is None else listed)])
    installation = find_installation()
    lacking = [name for name in wanted if installation and not installation.has(name) and name not in needed]
    for name in lacking:
        if name not in _ALWAYS:
            warn(f"this machine's FRR has no {name}")
    return FrrFiles(whole or f"{text}!\n!", [name for name in wanted if name not in lacking], binds)


def _listed(daemons: Path, warn: Callable[[str], None]) -> list[str]:
    settings = {key: value.strip() for key, value in _SETTING.findall(read_text(daemons)[1])}
    on = [key for key, value in settings.items() if _DAEMON.fullmatch(key) and value not in _OFF]
    for key, value in settings.items():
        name, _, kind = key.partition("_")
        applies = kind in ("options", "instances", "profile", "global_options") and name in (
            *on,
            "zebra",
            "frr",
        )
        if applies and (rest := " ".join(_HARMLESS.sub("", value).split())) not in ("", "traditional"):
            warn(f"`{rest}` in {key} is ignored")
    return on

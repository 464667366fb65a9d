"""FRR: its version, its FPM module, and whether it is told to connect to the router."""

import re
from collections.abc import Iterator

from routelet._cli.doctor.facts import Finding, Level, Machine
from routelet._testbed.installation import Installation, find_installation
from routelet._testbed.process import TestbedError, run
from routelet.config import Config, Fpm

_MODULE = "dplane_fpm_nl"
_OLDEST = (8, 4, 0)
_KEEP_DEAD_ROUTES = (((10, 3, 0), (10, 3, 2)), ((10, 4, 0), (10, 4, 1)))
_LAST_DEAF, _FIRST_HEEDING = (10, 3, 99), (10, 7, 0)  # to acknowledgements; those between are untried


def examine(machine: Machine, config: Config | None) -> Iterator[Finding]:
    if config and not config.fpm:
        return
    level: Level = "error" if config else "note"
    settings = (config.fpm if config else None) or Fpm()
    if not (installation := find_installation(machine.root)):
        text = "FRR is not installed, so there are no routing protocols"
        yield Finding(level, "frr", text, "install the package frr")
        return
    yield from _version(installation, settings, level)
    yield from _module(machine, installation, settings, level)
    yield from _address(machine, settings, level)
    if config and not config.kernel.twins:
        text = "without twins, FRR's own packets do not pass through the router's ports"
        yield Finding("warning", "frr", text, "set kernel.twins = true")


def _version(installation: Installation, settings: Fpm, level: Level) -> Iterator[Finding]:
    try:
        said = run(*installation.loader, installation.daemons / "zebra", "--version", timeout=30).stdout
    except TestbedError as error:
        yield Finding(level, "frr", str(error), "install the package frr again")
        return
    if not (found := re.search(r"version ((\d+)\.(\d+)(?:\.(\d+))?)", said)):
        yield Finding("note", "frr", "zebra does not tell its version", "be sure that it is 8.4 or later")
        return
    name, version = f"FRR {found[1]}", tuple(int(part or 0) for part in found.groups()[1:])
    if version < _OLDEST:
        yield Finding("warning", "frr", f"{name} is older than any that is tested", "install 8.4 or later")
    elif any(first <= version <= last for first, last in _KEEP_DEAD_ROUTES):
        text = f"{name} keeps static and connected routes whose link has lost carrier"
        yield Finding("warning", "frr", text, "install a later release than 10.4.1")
    else:
        yield Finding("ok", "frr", f"{name} is installed")
    if settings.acknowledge and version < _FIRST_HEEDING:
        deaf = version <= _LAST_DEAF
        text = f"{name} {'ignores' if deaf else 'may ignore'} acknowledgements, and then advertises nothing"
        yield Finding("error" if deaf else "warning", "frr", text, "remove fpm.acknowledge, or install 10.7")


def _unread(path: str) -> Finding:
    return Finding(
        "note", "frr", f"/{path} cannot be read", "if FRR keeps its settings there, ask again as root"
    )


def _module(machine: Machine, installation: Installation, settings: Fpm, level: Level) -> Iterator[Finding]:
    folders = ("usr/lib/*/frr", "usr/lib*/frr", "usr/local/lib/frr")
    if not any(machine.glob(f"{folder}/modules/{_MODULE}.so") for folder in folders):
        advice = "install your distribution's package, or build FRR with --enable-fpm"
        yield Finding(level, "frr", f"the FRR in {installation.daemons} has no module {_MODULE}", advice)
        return
    if (daemons := machine.read("etc/frr/daemons")) is None:
        yield _unread("etc/frr/daemons")
        return
    options = "".join(re.findall(r"^\s*zebra_options=([^#\n]*)", daemons, re.M)[-1:])
    wanted = {f"-M {_MODULE}": rf"(-M\s*|--module[=\s]+){_MODULE}\b"}
    if settings.acknowledge:
        wanted["--asic-offload=notify_on_offload"] = "--asic-offload=notify_on_offload"
    if missing := " ".join(option for option, form in wanted.items() if not re.search(form, options)):
        advice = "add that to zebra_options in /etc/frr/daemons, and restart FRR"
        yield Finding(level, "frr", f"zebra is started without `{missing}`", advice)
    else:
        yield Finding("ok", "frr", f"zebra loads {_MODULE}")


def _address(machine: Machine, settings: Fpm, level: Level) -> Iterator[Finding]:
    texts = [machine.read(f"etc/frr/{name}.conf") for name in ("frr", "zebra")]
    if texts == [None, None]:
        yield _unread("etc/frr/frr.conf")
        return
    text = "\n".join(filter(None, texts))
    if not re.search(r"^\s*no fpm use-next-hop-groups", text, re.M):
        for line in re.findall(r"^\s*(no zebra nexthop kernel enable|zebra nexthop proto only)", text, re.M):
            advice = "take that line out of /etc/frr/frr.conf, or add `no fpm use-next-hop-groups`"
            yield Finding(
                "warning", "frr", f"with `{line}`, zebra sends routes without their next hops", advice
            )
    lines = re.findall(r"^\s*fpm address (\S+)(?: port (\d+))?", text, re.M)
    if any((host, int(port or Fpm()._port)) == (settings._host, settings._port) for host, port in lines):
        yield Finding("ok", "frr", f"zebra connects to {settings.listen}")
    else:
        advice = f"put `fpm address {settings._host} port {settings._port}` in /etc/frr/frr.conf"
        yield Finding(level, "frr", f"zebra is not told to connect to {settings.listen}", advice)

"""routelet.toml, as far as it concerns the appliance."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from routelet import ConfigError
from routelet._formats.files import read_text
from routelet.config._ruleset import bundled
from routelet_guest import places, system

_HEADING = """\
# Edit this and run `routelet config apply`, or use the command line and then `routelet config save`.
version = 1
"""


def read(path: Path) -> str:
    """As routelet will, whatever the encoding."""
    try:
        return read_text(path)[1]
    except ConfigError:
        return system.read(path)


def whole() -> str:
    """With the ruleset that it names, as routelet keeps its last good one."""
    text = read(places.ROUTER_FILE)
    try:
        return bundled(text, str(places.ROUTER_FILE))
    except ConfigError:
        return text


def _parsed(text: str) -> dict[str, Any] | None:
    """What is wrong with a file is for routelet to say."""
    try:
        return tomllib.loads(text)
    except ValueError:
        return None


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _section(text: str, name: str) -> dict[str, Any]:
    return _table(_table(_parsed(text)).get(name))


def ports(text: str) -> set[str]:
    """Without their arguments, and with PCI addresses in full."""
    interfaces = _section(text, "interfaces").values()
    found = {str(_table(each).get("port", "")).partition(",")[0] for each in interfaces} - {""}
    return {_in_full(port.lower()) if port.startswith("pci:") else port for port in found}


def _in_full(port: str) -> str:
    return port.replace("pci:", "pci:0000:") if port.count(":") == 2 else port


def threat_to_management(text: str) -> str | None:
    kernel = _section(text, "kernel")
    if kernel.get("twins") is True and kernel.get("netns") != places.NAMESPACE:
        return f'kernel.netns must be "{places.NAMESPACE}", which keeps routes away from management'
    return None


def completed(text: str, machine_ports: Sequence[str], cpus: Sequence[int]) -> str:
    """Adds what `text` leaves unsaid: the settings that suit this machine, and eth1, eth2... on its ports."""
    import tomlkit

    given = _parsed(text := text or _HEADING)
    if given is None or not all(isinstance(given.get(key, {}), dict) for key in ("interfaces", "kernel")):
        return text
    defaults: dict[str, Any] = {
        "version": 1,
        "dataplane": {"hugepages": True} | ({"cpus": cpus} if cpus else {}),
        "kernel": {"twins": True, "netns": places.NAMESPACE},
        "fpm": {"listen": "127.0.0.1:2620"},
        "metrics": {"listen": "[::]:9820"},
        "interfaces": {},
    }
    if "workers" in _table(given.get("dataplane")):
        defaults["dataplane"].pop("cpus", None)
    if _table(given.get("kernel")).get("twins") is False:
        del defaults["kernel"], defaults["fpm"]
    for number, port in enumerate(machine_ports, 1):
        if port not in ports(text) and "parent" not in _table(
            given.get("interfaces", {}).get(f"eth{number}")
        ):
            defaults["interfaces"][f"eth{number}"] = {"port": port}
    document = tomlkit.parse(text)
    _fill(document, defaults)
    return tomlkit.dumps(document)


def _fill(table: dict[str, Any], defaults: dict[str, Any]) -> None:
    for key, value in defaults.items():
        if key not in table and value != {}:
            table[key] = value
        elif isinstance(value, dict) and isinstance(table.get(key), dict):
            _fill(table[key], value)

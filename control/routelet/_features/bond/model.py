"""The bond's type of interface."""

from collections.abc import Mapping
from typing import Any

from routelet.model import Interface, InvalidError
from routelet.model._link import HASH_POLICIES
from routelet.model._link_type import LinkType

_LACP = "802.3ad"
_MODES = (_LACP, "active-backup")
# A router's frames have few MAC addresses, so Linux's default of layer2 would leave most members idle.
_LACP_DEFAULTS = {"lacp_rate": "slow", "xmit_hash_policy": "layer3+4", "min_links": 0}
_IGNORED = ("primary", "arp_interval", "updelay", "downdelay")  # Linux's settings that change what is used


def _lacp_settings(bond: Interface) -> dict[str, Any]:
    return {key: getattr(bond, key) or default for key, default in _LACP_DEFAULTS.items()}


def _check(bond: Interface) -> None:
    if bond.mode not in _MODES:
        raise InvalidError(f"{bond.mode!r} is not one of {', '.join(_MODES)}", "mode")
    for key in _LACP_DEFAULTS:
        if bond.mode != _LACP and getattr(bond, key) is not None:
            raise InvalidError(f"applies only to mode {_LACP}", key)


def _pack(bond: Interface, _: object) -> bytes:
    """struct rl_bond_settings."""
    rate, policy, min_links = _lacp_settings(bond).values()
    return bytes([bond.mode == _LACP, rate == "fast", HASH_POLICIES.index(policy), min_links])


def _details(bond: Interface) -> list[str]:
    settings = {"mode": bond.mode} | (_lacp_settings(bond) if bond.mode == _LACP else {})
    words = " ".join(f"{key} {value}" for key, value in settings.items())
    return [f"link/ether {bond.mac} brd ff:ff:ff:ff:ff:ff", f"bond {words}"]


def _from_linux(shown: Mapping[str, str]) -> tuple[dict[str, Any], list[str]] | None:
    if (mode := shown.get("mode")) not in _MODES:
        return None
    shown = {"lacp_rate": shown.get("ad_lacp_rate", "slow"), **shown}  # which is its name in JSON
    ignored = [key for key in _IGNORED if shown.get(key, "0") != "0"]
    settings = {key: shown[key] for key in _LACP_DEFAULTS if key in shown and mode == _LACP}
    if settings.get("xmit_hash_policy", HASH_POLICIES[0]) not in HASH_POLICIES:
        ignored.append(f"xmit_hash_policy {settings.pop('xmit_hash_policy')}")
    given = {key: value for key, value in settings.items() if value != str(_LACP_DEFAULTS[key])}
    return {"mode": mode, **given}, ignored


LINK_TYPES = {
    "bond": LinkType(
        noun="a bond",
        native="bond",
        settings=_pack,
        fields=("mode",),
        adjustable=tuple(_LACP_DEFAULTS),
        check=_check,
        required={"mode": f"`mode {'|'.join(_MODES)}`"},
        words={key: key for key in ("mode", *_LACP_DEFAULTS)},
        usage=f"mode {'|'.join(_MODES)} [lacp_rate slow|fast]\n"
        f"{'':25}[xmit_hash_policy {'|'.join(HASH_POLICIES)}] [min_links N]",
        synonyms={
            "mode": {"4": _LACP, "1": "active-backup"},
            "lacp_rate": {"0": "slow", "1": "fast"},
            "xmit_hash_policy": {"0": "layer2", "1": "layer3+4", "2": "layer2+3"},
        },
        needless=("miimon *", "updelay 0", "downdelay 0", "lacp_active on"),
        lacking={
            "primary primary_reselect": "the active member stays so until it loses carrier",
            "arp_interval arp_ip_target arp_validate": "members are watched by carrier, and by LACP",
            "ad_select ad_actor_system ad_actor_sys_prio fail_over_mac all_slaves_active num_grat_arp": "",
        },
        has_members=True,
        from_linux=_from_linux,
        twin="tap",
        mtu=lambda _: 1500,
        flags="BROADCAST,MULTICAST,MASTER",
        details=_details,
    )
}

"""`ip link` and `ip vrf`. To `ip` a VRF is a kind of link; to the router it is an object of its own."""

from collections.abc import Mapping

from routelet._formats.ip.requests import Command, Show, split
from routelet._formats.ip.words import (
    Fields,
    Grammar,
    Keywords,
    Reader,
    UsageError,
    Words,
    only,
    refused,
    require,
    sets,
    skips,
    switch,
    takes,
)
from routelet._protocol import Change
from routelet.model import Interface, NotFoundError, Vrf
from routelet.model._link_type import LinkType, link_types

_NAME = takes("name")
_VRF_WORDS: dict[str, Reader] = {
    "table": lambda words: {"table": words.context.table_number(words.take("a table"))},
    "fallthrough": sets(fallthrough=True),
    "netns": takes("netns"),
}


def _value(key: str, synonyms: Mapping[str, str]) -> Reader:
    return lambda words: {key: synonyms.get(word := takes(key)(words)[key], word)}


def _grammar(link_type: LinkType) -> Grammar:
    """Of what follows `type NAME`."""
    rows = {words: _value(key, link_type.synonyms.get(key, {})) for key, words in link_type.words.items()}
    for keyword, _, value in (phrase.partition(" ") for phrase in link_type.needless):
        rows[keyword] = skips if value == "*" else only(value) if value else sets()
    rows |= {words: refused(advice) for words, advice in link_type.lacking.items()}
    return Grammar(rows | {"up down mtu address master": refused("give it before `type`")})


_TYPES = {
    "vlan": _grammar(link_types()["vlan"]),
    "vrf": Grammar(_VRF_WORDS),
    **{
        name: _grammar(each)
        for name, each in link_types().items()
        if name not in ("port", "vlan", "loopback")
    },
}


def _type(words: Words) -> Fields:
    words.offer(Keywords(_TYPES))
    if words.take("a type") not in _TYPES:
        raise UsageError(
            f"'type {words.last}' is not supported; use {', '.join(_TYPES)} or `port KIND:DEVICE`"
        )
    return {"type": words.last}


def _type_and_settings(words: Words) -> Fields:
    return _type(words) | _TYPES[words.last].read(words)


def _adjustments(words: Words) -> Fields:
    """`link set NAME type TYPE ...`, for the types that have settings which can change."""
    fields = _type(words)
    if words.last == "vrf" or not link_types()[words.last].adjustable:
        raise UsageError("'type' is not supported; delete the interface and add it again")
    return fields | _TYPES[words.last].read(words)


def _master(words: Words) -> Fields:
    """To `ip` a VRF is a master like any other, and an interface has only one."""
    name = takes("master")(words)["master"]
    if any(each.name == name for each in words.context.current("interfaces")):
        return {"vrf": None, "master": name}
    return {"vrf": name, "master": None}


_MASTERS: dict[str, Reader] = {"master": _master, "vrf": takes("vrf")}
_SETTINGS: dict[str, Reader] = {
    "dev": _NAME,
    "up": sets(up=True),
    "down": sets(up=False),
    "mtu": takes("mtu"),
    "addr[ess]": takes("mac"),
    **_MASTERS,
    "nomaster": sets(vrf=None, master=None),
    "alias": takes("description"),
    "speed": lambda words: {"speed": None if words.take("a speed") == "auto" else words.last},
    "autoneg": takes("autoneg", switch),
    "fec": lambda words: {"fec": None if words.take("a mode") == "default" else words.last},
    "fwmark": takes("fwmark"),
    "urpf": takes("urpf"),
    "urpf_allow_default": takes("urpf_allow_default", switch),
    "openflow_port": takes("openflow_port"),
    "noopenflow_port": sets(openflow_port=None),
    "arp": only("on"),
    "multicast": only("on"),
    "addrgenmode": refused("leave it out, since the router chooses the link-local address"),
    "protodown": refused("a VRRP daemon sets it on the macvlan's twin"),
    "txqueuelen txqlen qlen promisc allmulticast dynamic trailers carrier broadcast brd netns group index "
    "numtxqueues numrxqueues xdp xdpgeneric xdpdrv vf mode state": refused(),
}
_ADD = Grammar(
    {
        **_SETTINGS,
        "name": _NAME,
        "link": takes("parent"),
        "port": takes("port"),
        "type": _type_and_settings,
    },
    bare=_NAME,
)
_SET = Grammar(
    _SETTINGS | {"name": refused("delete the interface and add it again"), "type": _adjustments}, bare=_NAME
)
_DELETE = Grammar({"dev name": _NAME, "type": _type}, bare=_NAME)
SELECTORS: dict[str, Reader] = {"dev": _NAME, "up": sets(up=True), **_MASTERS, "type": _type}
_SHOW = Grammar(SELECTORS | {"nomaster": sets(vrf=None, master=None), "group": refused()}, bare=_NAME)
_VRF_ADD = Grammar(_VRF_WORDS | {"name": _NAME}, bare=_NAME)
_VRF_NAME = Grammar({"name": _NAME}, bare=_NAME)


def type_of(link: Interface | Vrf) -> str:
    return "vrf" if isinstance(link, Vrf) else str(link.type)


def _check_vrf_settings(settings: Fields) -> None:
    if settings.pop("up", True) is False:
        raise UsageError("a VRF cannot be set down; set its interfaces down, or delete it")
    if settings:
        raise UsageError(f"a VRF has no {next(iter(settings))}")


def _add_vrf(fields: Fields) -> list[Change]:
    require(fields, "a VRF", name="a name", table="`table NUMBER`")
    vrf = Vrf.from_dict(split(fields, "name", *_VRF_WORDS))
    _check_vrf_settings(fields)
    return [Change("add", "vrfs", [vrf])]


def _add(words: Words) -> list[Change]:
    fields = _ADD.read(words)
    kind = fields.get("type")
    if kind == "vrf":
        del fields["type"]
        return _add_vrf(fields)
    if (kind is None) == ("port" not in fields):
        raise UsageError(f"link add needs either `port KIND:DEVICE` or `type {'|'.join(_TYPES)}`")
    link_type = link_types()[kind or "port"]
    require(fields, link_type.noun, **link_type.required)
    require(fields, "link add", name="a name")
    return [Change("add", "interfaces", [Interface.from_dict(fields)])]


def _set(words: Words) -> list[Change]:
    fields = _SET.read(words)
    require(fields, "link set", name="an interface")
    where = split(fields, "name")
    if words.context.is_vrf(where["name"]):
        _check_vrf_settings(fields)
        return []
    return [Change("set", "interfaces", where=where, update=fields)]


def _delete(words: Words) -> list[Change]:
    fields = _DELETE.read(words)
    require(fields, "link delete", name="an interface")
    if "type" in fields and (actual := type_of(words.context.link(fields["name"]))) != fields["type"]:
        raise NotFoundError(f"{fields['name']} is of type {actual}, not {fields['type']}")
    is_vrf = words.context.is_vrf(fields["name"])
    return [Change("delete", "vrfs" if is_vrf else "interfaces", where=split(fields, "name"))]


def _delete_vrf(words: Words) -> list[Change]:
    where = _VRF_NAME.read(words)
    require(where, "vrf delete", name="a name")
    return [Change("delete", "vrfs", where=where)]


VERBS: dict[str, Command] = {
    "a[dd]": _add,
    "s[et] c[hange]": _set,
    "d[elete]": _delete,
    "sh[ow] l[ist] ls[t]": lambda words: Show("interfaces", {}, _SHOW.read(words)),
    "r[eplace] xstats afstats property": refused(),
}
VRF_VERBS: dict[str, Command] = {
    "s[how] l[ist] ls[t]": lambda words: Show("vrfs", _VRF_NAME.read(words)),
    "a[dd]": lambda words: _add_vrf(_VRF_ADD.read(words)),
    "d[elete]": _delete_vrf,
    "e[xec] i[dentify] p[ids]": refused("run programs in a VRF with `ip vrf` and kernel twins"),
}

"""`routelet xfrm`, in the words of `ip xfrm`."""

from collections.abc import Callable
from functools import partial

from routelet._features.esp.model import LIMITS, SELECTOR
from routelet._formats.ip import values
from routelet._formats.ip.requests import Command, Request, Show, by_verb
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
    takes,
)
from routelet._protocol import Change
from routelet.model import InvalidError, XfrmPolicy, XfrmState, _convert
from routelet.model._value import convert
from routelet.model._xfrm import ACTIONS, DIRECTIONS, without_keys

_OLD_NAMES = {"aes": "cbc(aes)", **{name: f"hmac({name})" for name in ("sha1", "sha256", "sha384", "sha512")}}
_FLAGS = Keywords({"esn": sets(esn=True), "af-unspec": sets(), "align4": sets()})
_LIMITS = Keywords({word: takes(key) for word, key in LIMITS.items()})


def _algorithm(name_field: str, key_field: str, *, sized: bool = False) -> Reader:
    def read(words: Words) -> Fields:
        name = words.take("an algorithm")
        if name.lower().startswith("0x"):
            raise UsageError(f"{name_field} needs an algorithm's name before the key")
        fields = {name_field: _OLD_NAMES.get(name, name), key_field: words.take("a key")}
        if sized and not words:
            raise UsageError("the key needs the ICV's length in bits after it, such as 128")
        return fields | ({"icv_bits": words.take("the ICV's length in bits")} if sized else {})

    return read


def _auth(words: Words) -> Fields:
    """Without `auth-trunc`, Linux cuts SHA-256 to the 96 bits of an early draft."""
    fields = _algorithm("auth", "auth_key")(words)
    return fields | ({"icv_bits": 96} if fields["auth"] == "hmac(sha256)" else {})


def _flags(words: Words) -> Fields:
    fields = _FLAGS.take(words, "flag", "the router has only esn")(words)
    while flag := _FLAGS.get(words.peek()):
        words.take()
        fields |= flag(words)
    return fields


def _encap(words: Words) -> Fields:
    only("espinudp")(words)
    fields = {"encap_sport": words.take("the source port"), "encap_dport": words.take("the destination port")}
    convert("encap", _convert.address, words.take("an address, such as 0.0.0.0"))
    return fields


def _any_selector(words: Words) -> Fields:
    """As `ip xfrm state` prints on most states."""
    for end in ("src", "dst"):
        only(end)(words)
        if words.take("a prefix") not in ("0.0.0.0/0", "::/0"):
            raise UsageError("a state's `sel` is not supported; its policies say what it may carry")
    return {}


def _tunnel_mode(words: Words) -> Fields:
    return only("tunnel")(words) | {"mode": "tunnel"}


_ID = {"src": takes("src"), "dst": takes("dst"), "spi": takes("spi"), "reqid": takes("reqid")}
_ID |= {"proto": only("esp"), "mode": _tunnel_mode}
_OWNED = {"if_id": takes("if_id"), "owner": takes("owner")}
_STATE = Grammar(
    {
        **_ID,
        **_OWNED,
        "aead": _algorithm("aead", "key", sized=True),
        "enc": _algorithm("enc", "key"),
        "auth": _auth,
        "auth-trunc": _algorithm("auth", "auth_key", sized=True),
        "replay-window": takes("replay_window"),
        **{f"replay-{key}": takes(key, _convert.u32) for key in ("seq", "oseq", "seq-hi", "oseq-hi")},
        "flag": _flags,
        "limit": lambda words: _LIMITS.take(words, "limit")(words),
        "encap": _encap,
        "output-mark": takes("output_mark"),
        "sel": _any_selector,
        "mark": refused("an if_id tells tunnels apart"),
        "comp coa ctx offload extra-flag tfcpad": refused(),
    }
)
_STATE_FILTER = Grammar(_ID | _OWNED)


def _template(words: Words) -> Fields:
    """As in `ip`, it ends at the first word that is not a template's."""
    keywords = Keywords(_ID | {"level": only("required")})
    fields: Fields = {}
    words.offer(keywords)
    while reader := keywords.get(words.peek()):
        words.take()
        fields |= reader(words)
    require(fields, "a template", src="`src ADDRESS`", dst="`dst ADDRESS`", mode="`mode tunnel`")
    fields |= {"tmpl_src": fields.pop("src"), "tmpl_dst": fields.pop("dst")}
    return {key: value for key, value in fields.items() if key != "mode"}


_POLICY_FILTER: dict[str, Reader] = {
    **{key: takes(key, values.masked_prefix) for key in ("src", "dst")},
    **_OWNED,
    "proto": takes("ipproto"),
    "sport type": takes("sport"),
    "dport code": takes("dport"),
    "dir": takes("dir", partial(_convert.choice, choices=DIRECTIONS)),
    "priority": takes("priority"),
    "action": takes("action", partial(_convert.choice, choices=ACTIONS[:2])),
    "ptype": only("main"),
    "mark": refused("an if_id tells tunnels apart"),
    "dev key ctx index flag limit": refused(),
}
_POLICY = Grammar({**_POLICY_FILTER, "tmpl": _template})


def _add_state(verb: str, words: Words) -> Request:
    fields = _STATE.read(words)
    needed = {"src": "`src ADDRESS`", "dst": "`dst ADDRESS`", "spi": "`spi N`", "if_id": "`if_id N`"}
    require(fields, "a state", **needed, mode="`mode tunnel`")
    del fields["mode"]
    for key in ("seq", "oseq"):
        fields[key] = fields.pop(f"{key}-hi", 0) << 32 | fields.get(key, 0)
    return [Change(verb, "xfrm_states", (XfrmState.from_dict(fields),))]


def _states(words: Words) -> Fields:
    return {key: value for key, value in _STATE_FILTER.read(words).items() if key != "mode"}


def _one_state(words: Words) -> Fields:
    require(where := _states(words), "a state", dst="`dst ADDRESS`", spi="`spi N`")
    return where


def _selector(words: Words, grammar: Grammar) -> Fields:
    fields = grammar.read(words)
    require(fields, "a policy", dir="`dir in|out|fwd`", if_id="`if_id N`")
    everywhere = values.EVERYWHERE[values.family(words, map(fields.get, ("src", "dst"))) or "inet"]
    return fields | {key: fields.get(key) or everywhere for key in ("src", "dst")}


def _add_policy(verb: str, words: Words) -> Request:
    return [Change(verb, "xfrm_policies", (XfrmPolicy.from_dict(_selector(words, _POLICY)),))]


def _policies(words: Words) -> Fields:
    return {key: value for key, value in Grammar(_POLICY_FILTER).read(words).items() if value is not None}


def _one_policy(words: Words) -> Fields:
    return dict.fromkeys(SELECTOR) | _selector(words, Grammar(_POLICY_FILTER))


def _verbs(
    noun: str,
    kind: str,
    add: Callable[[str, Words], Request],
    one: Callable[[Words], Fields],
    some: Callable[[Words], Fields],
) -> Command:
    return by_verb(
        {
            "a[dd]": partial(add, "add"),
            "u[pdate] replace": partial(add, "replace"),
            "d[elete]": lambda words: [Change("delete", kind, where=one(words))],
            "f[lush] deleteall": lambda words: [Change("flush", kind, where=some(words))],
            "l[ist] s[how]": lambda words: Show(kind, some(words)),
            "g[et]": lambda words: Show(kind, one(words), missing=f"there is no such {noun}"),
        }
    )


_OBJECTS = Keywords[Command](
    {
        "s[tate]": _verbs("state", "xfrm_states", _add_state, _one_state, _states),
        "p[olicy]": _verbs("policy", "xfrm_policies", _add_policy, _one_policy, _policies),
        "m[onitor]": refused("use `routelet monitor xfrm_states xfrm_policies`"),
    }
)


def _xfrm(words: Words) -> Request:
    """A word that is out of place may be a key, or part of one, so no error repeats it."""
    try:
        if not words:
            raise UsageError("xfrm needs `state` or `policy` after it")
        return _OBJECTS.take(words, "object")(words)
    except InvalidError as error:
        raise type(error)(without_keys(error.message), error.field) from None


OBJECTS = {"x[frm]": _xfrm}
TOPICS = {
    "x[frm]": """\
usage: routelet xfrm state add|update src ADDRESS dst ADDRESS proto esp spi N [reqid N] mode tunnel if_id N
                           ALGORITHMS [replay-window N] [replay-[o]seq[-hi] N] [flag esn] [output-mark N]
                           [encap espinudp SPORT DPORT 0.0.0.0] [limit time|byte|packet-soft|hard N]...
       routelet xfrm state delete|get dst ADDRESS spi N
       routelet xfrm state list|flush [src ADDRESS] [dst ADDRESS] [spi N] [reqid N] [if_id N] [owner NAME]
       routelet xfrm policy add|update SELECTOR [priority N] [action allow|block]
                            [tmpl src ADDRESS dst ADDRESS proto esp [spi N] [reqid N] mode tunnel]
       routelet xfrm policy delete|get SELECTOR
       routelet xfrm policy list|flush [any of SELECTOR] [owner NAME]
ALGORITHMS: aead NAME 0xKEY BITS | enc NAME 0xKEY auth-trunc NAME 0xKEY BITS
SELECTOR:   [src PREFIX] [dst PREFIX] [proto NAME] [sport|type N] [dport|code N] dir in|out|fwd if_id N
Give keys by `routelet batch FILE`, which keeps them out of `ps` and the shell's history."""
}

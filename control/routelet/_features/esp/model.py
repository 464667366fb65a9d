"""The xfrm type of interface, and states and policies as kinds of object."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from routelet.model import Interface, InvalidError, XfrmPolicy, XfrmState
from routelet.model._kind import Kind
from routelet.model._link_type import LinkType

SELECTOR = ("if_id", "dir", "src", "dst", "ipproto", "sport", "dport")  # what tells policies apart
# By their words in `ip xfrm`.
LIMITS = {
    f"{word}-{level}": f"{level}_{unit}"
    for word, unit in (("time", "seconds"), ("byte", "bytes"), ("packet", "packets"))
    for level in ("soft", "hard")
}


def _check(link: Interface) -> None:
    if link.dev == link.name:
        raise InvalidError("a tunnel cannot run over itself", "dev")


def _from_linux(shown: Mapping[str, str]) -> tuple[dict[str, Any], list[str]] | None:
    return ({"if_id": shown["if_id"]}, []) if "if_id" in shown else None


def _state_line(state: XfrmState) -> str:
    """In the words of `xfrm state add`, but for the keys; and then how it has been used."""
    words = [
        f"src {state.src} dst {state.dst} proto esp spi {state.spi:#010x} reqid {state.reqid} mode tunnel"
    ]
    words += [f"if_id {state.if_id} replay-window {state.replay_window}", *["flag esn"] * state.esn]
    words.append(
        f"aead {state.aead} KEY" if state.aead else f"enc {state.enc} KEY auth-trunc {state.auth} KEY"
    )
    words.append(str(state.icv_bits))
    words += [f"encap espinudp {state.encap_sport} {state.encap_dport} 0.0.0.0"] * bool(state.encap_sport)
    words += [f"output-mark {state.output_mark:#x}"] * bool(state.output_mark)
    words += [f"limit {word} {limit}" for word, key in LIMITS.items() if (limit := getattr(state, key))]
    counts = (
        f"{key} {getattr(state, key)}" for key in ("packets", "bytes", "replayed", "failed", "seq", "oseq")
    )
    return f"{' '.join(words)} owner {state.owner}: {' '.join(counts)}" + " expired" * state.expired


def _policy_line(policy: XfrmPolicy) -> str:
    ports = ("type", "code") if "icmp" in str(policy.ipproto) else ("sport", "dport")
    fields = {
        **{"src": policy.src, "dst": policy.dst, "proto": policy.ipproto},
        **dict(zip(ports, (policy.sport, policy.dport), strict=True)),
        **{"dir": policy.dir, "priority": policy.priority, "if_id": policy.if_id},
        "action": None if policy.action == "allow" else policy.action,
        "tmpl": policy.tmpl_src and f"src {policy.tmpl_src} dst {policy.tmpl_dst} proto esp mode tunnel",
        "spi": policy.spi and f"{policy.spi:#010x}",
        "reqid": policy.reqid or None,
        "owner": policy.owner,
    }
    return " ".join(f"{word} {value}" for word, value in fields.items() if value is not None)


LINK_TYPES = {
    "xfrm": LinkType(
        noun="an xfrm interface",
        native="xfrm",
        fields=("dev", "if_id"),
        check=_check,
        required={"if_id": "`if_id NUMBER`"},
        words={"if_id": "if_id", "dev": "dev"},
        usage="if_id N [dev NAME]",
        lacking={"external": ""},
        unique=("if_id",),
        claim="if_id",
        clash="{0.name} has the if_id {0.if_id}",
        uses=("dev",),
        is_tunnel=True,
        from_linux=_from_linux,
        twin="tun",
        mtu=lambda _: 1500,
        flags="NOARP",
        details=lambda link: ["link/none", f"xfrm if_id {link.if_id}" + f" dev {link.dev}" * bool(link.dev)],
    )
}
KINDS = {
    # A state is in no configuration, since revisions are kept on disk and shown.
    "xfrm_states": Kind(
        XfrmState,
        "xfrm state",
        attrgetter("dst", "spi"),
        section=None,
        key_noun="dst and spi",
        key_fields=("dst", "spi"),
        line=_state_line,
    ),
    "xfrm_policies": Kind(
        XfrmPolicy,
        "xfrm policy",
        attrgetter(*SELECTOR),
        key_noun="selector",
        key_fields=SELECTOR,
        line=_policy_line,
    ),
}

"""Turns the kernel's states and policies into the router's, or says what in them the router cannot do."""

import socket
import struct
from collections.abc import Mapping
from ipaddress import ip_network
from typing import Any

from routelet._daemon.kernel.netlink import text
from routelet._features.esp import kernel_messages as xfrm
from routelet._features.esp.kernel_messages import KernelPolicy, KernelState
from routelet.model import InvalidError, XfrmPolicy, XfrmState

OWNER = "kernel"
_DIRECTIONS = ("in", "out", "fwd")
_TUNNEL, _ESP_IN_UDP = 1, 2
_ESN = 128  # a flag
_NO_LIMIT = 2**64 - 1
_LIMITS = ("soft_bytes", "hard_bytes", "soft_packets", "hard_packets")
_NAME_SIZE = 64

# Any other attribute is refused, so that no option of a later kernel is passed over in silence.
_OF_STATES = {
    *(xfrm.ALG_AEAD, xfrm.ALG_CRYPT, xfrm.ALG_AUTH, xfrm.ALG_AUTH_TRUNC, xfrm.ENCAP, xfrm.IF_ID),
    *(xfrm.REPLAY_VAL, xfrm.REPLAY_ESN_VAL, xfrm.SET_MARK, xfrm.SET_MARK_MASK),
    *(xfrm.LASTUSED, xfrm.PAD, xfrm.MTIMER_THRESH, xfrm.SA_DIR, xfrm.NAT_KEEPALIVE),  # the kernel's business
}
_OF_POLICIES = {xfrm.TMPL, xfrm.IF_ID, xfrm.POLICY_TYPE, xfrm.PAD}
_OPTIONS = {
    xfrm.ALG_COMP: "IPComp",
    xfrm.SEC_CTX: "a security label",
    xfrm.MARK: "a mark",
    xfrm.TFCPAD: "TFC padding",
    xfrm.SA_EXTRA_FLAGS: "`dont-encap-dscp` or `oseq-may-wrap`",
    xfrm.OFFLOAD_DEV: "hardware offload",
}
_FLAGS = {1: "noecn", 2: "decap-dscp", 4: "nopmtudisc", 8: "wildrecv", 16: "icmp"}


def _refuse_if(present: object, option: str) -> None:
    if present:
        raise InvalidError(f"{option} is not supported")


def _check(protocol: int, mode: int) -> None:
    _refuse_if(protocol != socket.IPPROTO_ESP, "a protocol other than ESP")
    _refuse_if(mode != _TUNNEL, "a mode other than tunnel")


def _check_attributes(found: Mapping[int, bytes], known: set[int]) -> None:
    for kind in sorted(found):
        _refuse_if(kind not in known, _OPTIONS.get(kind, f"the netlink attribute {kind}"))


def _algorithm(raw: bytes, *, has_icv: bool) -> tuple[str, bytes, int | None]:
    """Its name, key and bits of ICV."""
    layout = struct.Struct(f"={_NAME_SIZE}sI" + "I" * has_icv)
    name, bits, *icv = layout.unpack_from(raw)
    key = raw[layout.size : layout.size + bits // 8]
    if key and not any(key):
        raise InvalidError("its key reads as zeros, as all do under `lockdown=confidentiality`")
    return text(name.partition(b"\0")[0]), key, next(iter(icv), None)


def state_value(state: KernelState) -> XfrmState:
    """Raises InvalidError if there can be none. The kernel keeps the limits of time."""
    found = state.attributes
    _check(state.protocol, state.mode)
    _check_attributes(found, _OF_STATES)
    for bit, name in _FLAGS.items():
        _refuse_if(state.flags & bit, f"the flag `{name}`")
    _refuse_if(not state.selector.is_everything(), "a selector on a state")
    _refuse_if(found.get(xfrm.SET_MARK_MASK, b"").strip(b"\xff"), "setting part of a mark")

    fields: dict[str, Any] = {
        name: limit for name, limit in zip(_LIMITS, state.limits, strict=True) if limit != _NO_LIMIT
    }
    if raw := found.get(xfrm.ALG_AEAD):
        fields["aead"], fields["key"], fields["icv_bits"] = _algorithm(raw, has_icv=True)
    if raw := found.get(xfrm.ALG_CRYPT):
        fields["enc"], fields["key"], _ = _algorithm(raw, has_icv=False)
    if raw := found.get(xfrm.ALG_AUTH_TRUNC):
        fields["auth"], fields["auth_key"], fields["icv_bits"] = _algorithm(raw, has_icv=True)
    if raw := found.get(xfrm.ENCAP):
        _refuse_if(struct.unpack_from("=H", raw)[0] != _ESP_IN_UDP, "an encapsulation other than `espinudp`")
        fields["encap_sport"], fields["encap_dport"] = struct.unpack_from("!2xHH", raw)
    return XfrmState(
        spi=state.spi,
        src=state.src,
        dst=state.dst,
        if_id=state.if_id,
        reqid=state.reqid,
        replay_window=state.replay_window,
        esn=bool(state.flags & _ESN),
        output_mark=xfrm.number(found.get(xfrm.SET_MARK, bytes(4))),
        oseq=state.oseq,
        seq=state.seq,
        packets=state.packets,
        bytes=state.bytes,
        owner=OWNER,
        **fields,
    )


def _ports(value: int, mask: int) -> str | None:
    free = ~mask & 0xFFFF
    _refuse_if(free & free + 1, "a port's mask with gaps")
    return f"{value & mask}-{value | free}" if mask else None


def policy_value(policy: KernelPolicy) -> tuple[XfrmPolicy, InvalidError | None]:
    """One that the router cannot follow drops instead, or a wider policy would take its packets."""
    selector, found = policy.selector, policy.attributes
    fields: dict[str, Any] = {
        "dst": ip_network(selector.dst, strict=False),
        "src": ip_network(selector.src, strict=False),
        "dir": _DIRECTIONS[policy.direction],
        "if_id": policy.if_id,
        "priority": policy.priority,
        "ipproto": selector.ipproto or None,
        "owner": OWNER,
    }
    dropping = XfrmPolicy(**fields, action="unsupported")
    try:
        fields |= {"sport": _ports(*selector.sport), "dport": _ports(*selector.dport)}
        dropping = XfrmPolicy(**fields, action="unsupported")
        _check_attributes(found, _OF_POLICIES)
        _refuse_if(selector.ifindex, "a selector with `dev`")
        _refuse_if(any(found.get(xfrm.POLICY_TYPE, b"")[:1]), "a sub-policy")
        if policy.blocks:
            return XfrmPolicy(**fields, action="block"), None
        _refuse_if(policy.flags, "a flag on a policy")
        _refuse_if(len(policy.templates) != 1, "a policy with no template, or several,")
        (template,) = policy.templates
        _check(template.protocol, template.mode)
        _refuse_if(template.optional, "an optional template")
        fields |= {"tmpl_src": template.src, "tmpl_dst": template.dst}
        return XfrmPolicy(**fields, reqid=template.reqid, spi=template.spi or None), None
    except InvalidError as error:
        return dropping, error

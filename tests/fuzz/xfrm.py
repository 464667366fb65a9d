"""XFRM's notices, through the parser and into values. An input is a message's type and its body."""

import struct
from contextlib import contextmanager, suppress

from routelet import InvalidError
from routelet._features.esp import kernel_messages as xfrm
from routelet._features.esp.kernel_values import policy_value, state_value

KEYED = (xfrm.ALG_AEAD, xfrm.ALG_CRYPT, xfrm.ALG_AUTH_TRUNC)


def try_state(state):
    try:
        shown = repr(state_value(state))
    except InvalidError as error:
        shown = str(error)
    shown += f"{state} {state!r}"
    for raw in filter(None, map(state.attributes.get, KEYED)):
        name, key = raw[:64], raw[72:88]
        if len({*key}) > 12 and key not in name and key not in state.id:
            assert key.hex() not in shown and repr(key)[2:-1] not in shown, "no key is shown"  # noqa: PT018
    assert (
        len(state.record_use(1, 2, 1 << 40, 3).message) % 4 == len(state.expire(hard=True).message) % 4 == 0
    )
    assert state.first_used_at


def try_policy(policy):
    if policy and policy.if_id and policy.direction <= 2 and is_sound(policy.selector):
        value, error = policy_value(policy)
        if value.action == "allow":
            assert not (error or policy.blocks), "what cannot be followed blocks"  # noqa: PT018
            assert policy.acquire().message


def is_sound(selector):
    """The kernel takes no other."""
    return all(length <= address.max_prefixlen for address, length in (selector.src, selector.dst))


@contextmanager
def target():
    def attempt(data):
        kind, body = int.from_bytes(data[:1]), data[1:]
        with suppress(struct.error):  # for a message cut short, after which the follower reads all again
            if kind in (xfrm.NEWPOLICY, xfrm.UPDPOLICY, xfrm.DELPOLICY):
                try_policy(xfrm.policy_of_notice(kind, body)[1])
            elif xfrm.state_of_notice(kind, body) and kind == xfrm.NEWSA:
                try_state(xfrm.KernelState(body))

    yield attempt

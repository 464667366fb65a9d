"""`ip rule`."""

from routelet._formats.ip import values
from routelet._formats.ip.context import Context
from routelet._formats.ip.requests import Command, Show
from routelet._formats.ip.words import Fields, Grammar, Reader, UsageError, Words, refused, sets, skips, takes
from routelet._protocol import Change
from routelet.model import Rule, _convert
from routelet.model._rule import FULL_MARK, RULE_TYPES, SELECTORS


def _lookup(words: Words) -> Fields:
    if words.peek() == "[l3mdev-table]":
        words.take()
        return {"l3mdev": True}
    return values.table(words)


def _listed_lookup(words: Words) -> Fields:
    """BusyBox prints `lookup unspec` in a rule that has another action."""
    if words.peek() == "unspec":
        words.take()
        return {}
    return _lookup(words)


def _type(words: Words) -> Fields:
    return {} if words.take() == "unicast" else {"type": words.last}


_WORDS: dict[str, Reader] = {
    "pri[ority] p[reference] o[rder]": takes("priority", _convert.u32),
    "not": sets(invert=True),
    "from": takes("src", values.masked_prefix),
    "to": takes("dst", values.masked_prefix),
    "iif dev": takes("iif"),
    "tos ds[field]": takes("tos", values.tos),
    **{
        each.key: values.masked(each.key, each.mask) if each.mask else takes(each.key)
        for each in SELECTORS
        if each.key not in ("iif", "tos")
    },
    "l3mdev": sets(l3mdev=True),
    "t[able] lookup": _lookup,
    "su[ppress_prefixlength] sup_pl": takes("suppress_prefixlength"),
    "goto": takes("goto"),
    "hook": takes("hook"),
    "fallback": takes("fallback"),
    **{kind: sets(type=kind) for kind in RULE_TYPES},
    "unicast": sets(),
    "type": _type,
    "owner": takes("owner"),
    "uidrange tun_id realm[s] suppress_ifgroup sup_group nat map-to masquerade": refused(),
    "pro[tocol]": refused("label the rule with `owner NAME`"),
}
_COMMAND = Grammar(_WORDS)
_LISTED = Grammar(_WORDS | values.REMARKS | {"pro[tocol]": skips, "t[able] lookup": _listed_lookup})


def listed(words: Words) -> Fields:
    """The fields of a line of `ip rule show`. It does not always tell the family."""
    return {"priority": words.take().removesuffix(":")} | _LISTED.read(words)


def _fields(words: Words) -> Fields:
    fields = _COMMAND.read(words)
    family = values.family(words, [fields.get("src"), fields.get("dst")])
    for key in ("src", "dst"):
        if key in fields and not (fields[key] and fields[key].prefixlen):
            del fields[key]
    if fields.get("fwmark") and fields.get("fwmask") == FULL_MARK:
        fields["fwmask"] = None
    return fields | {"family": family or ("inet6" if "flowlabel" in fields else "inet")}


def _default_priority(fields: Fields, context: Context) -> int:
    """One less than that of the family's second rule, as in Linux's fib_default_rule_pref.

    That would put a rule ahead of the l3mdev rule, where it takes the VRFs' packets. So the l3mdev rule
    counts as the first, unless the new one names a VRF or its interface and so is meant for those packets.
    """
    rules = context.rules(fields["family"])
    l3mdev = [place for place, rule in enumerate(rules) if rule.l3mdev]
    named = not fields.get("invert") and any(context.is_of_vrf(fields.get(key)) for key in ("iif", "oif"))
    if named or not l3mdev:
        return max(rules[1].priority - 1, 0) if len(rules) > 1 else 0
    first, *later = (rule.priority for rule in rules[l3mdev[-1] :])
    if "hook" in fields or fields.get("type", "nop") != "nop":
        context.warnings.append(
            f"a rule with no priority comes after the VRFs' rule; to cover them too, give one below {first}"
        )
    return max(later[0] - 1, first) if later else first  # among equals, a new rule is the last


def _add(words: Words) -> list[Change]:
    fields = _fields(words)
    if not fields.keys() & {"table", "l3mdev", "goto", "hook", "type"}:
        fields["table"] = "main"
    if "priority" not in fields:
        fields["priority"] = _default_priority(fields, words.context)
    return [Change("add", "rules", [Rule.from_dict(fields)])]


def _delete(words: Words) -> list[Change]:
    where = _fields(words)
    if where.keys() == {"family"}:
        raise UsageError("rule delete needs a priority, a selector or an action")
    return [Change("delete", "rules", where=where)]


VERBS: dict[str, Command] = {
    "s[how] l[ist] ls[t]": lambda words: Show("rules", _fields(words)),
    "a[dd]": _add,
    "d[elete]": _delete,
    "f[lush]": lambda words: [Change("flush", "rules", where=_fields(words))],
    "sa[ve] r[estore]": refused(),
}

"""`routelet flow`, `group` and `meter`. What follows the verb is ovs-ofctl's text."""

from functools import partial
from typing import Any

from routelet._features.openflow.channel import words as channel
from routelet._formats.ip.requests import Command, Request, Show, by_verb
from routelet._formats.ip.words import UsageError, Words
from routelet._protocol import KINDS, Change
from routelet.model._flows.text import fields_of, value_of


def _read(kind: str, verb: str, words: Words) -> Request:
    cls: Any = KINDS[kind].cls
    text = " ".join(words.rest("ovs-ofctl's text"))
    interfaces = partial(words.context.current, "interfaces")
    if not text and verb not in ("show", "flush"):
        raise UsageError(f"{KINDS[kind].noun} {verb} needs a {KINDS[kind].noun}; see `routelet flow help`")
    fields = fields_of(cls, text, {}, interfaces) if text else {}
    if verb in ("add", "replace"):
        return [Change(verb, kind, [value_of(cls, fields)])]
    return Show(kind, fields) if verb == "show" else [Change(verb, kind, where=fields)]


def _command(kind: str) -> Command:
    verbs = {
        "a[dd]": "add",
        "r[eplace]": "replace",
        "d[elete]": "delete",
        "f[lush]": "flush",
        "s[how] l[ist]": "show",
    }
    return by_verb({spelling: partial(_read, kind, verb) for spelling, verb in verbs.items()})


OBJECTS = {
    "flow": _command("flows"),
    "group": _command("groups"),
    "meter": _command("meters"),
    "openflow": channel.COMMAND,
}
TOPICS = {
    "openflow": channel.USAGE,
    "flow group meter": """\
usage: routelet flow add|replace [table=N,][priority=N,]MATCH,actions=ACTIONS
       routelet flow delete [table=N,][priority=N,]MATCH
       routelet flow show|flush [table=N,][cookie=N[/MASK],][out_port=PORT,][MATCH]
       routelet group add|replace group_id=N,type=all|select|indirect|ff[,bucket=ACTIONS]...
       routelet meter add|replace meter=N,kbps|pktps[,burst],bands=type=drop|dscp_remark,rate=N...
       routelet group|meter delete N | show [N] | flush
The text is that of ovs-ofctl. `delete` takes the flow with just that match, and `flush` all that it covers.
With -s, `show` gives the counts. `routelet link set NAME openflow_port N` makes an interface a port.""",
}

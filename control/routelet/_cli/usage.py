"""What `routelet help` and `--version` print."""

import textwrap

from routelet import _registry
from routelet._formats.ip.words import Keywords
from routelet.model._link_type import link_types
from routelet.model._rule import SELECTORS

_CHOICES = [f"[{each.key}\0{each.syntax}{'[/MASK]' * bool(each.mask)}]" for each in SELECTORS]
_SELECTORS = textwrap.fill(
    " ".join(["SELECTORS: [from PREFIX] [to PREFIX]", *_CHOICES]),
    width=105,
    subsequent_indent=" " * 11,
    break_on_hyphens=False,
).replace("\0", " ")  # which kept each word on the line of its value

_LINK_TYPES = "".join(
    f"\n       routelet link add NAME [SETTINGS] type {name} {each.usage}"
    for name, each in link_types().items()
    if each.usage
)
_OVERVIEW = """\
usage: routelet [OPTIONS] COMMAND

  run CONFIG [--state DIR]    run the router, and keep its history in DIR (default: CONFIG.state)
      [--last-good]           from the last configuration that worked, in place of CONFIG
  restart                     start it again from its file, while FRR's sessions and routes stay
  demo                        build a small network, and show the router at work in it
  lab VERB ...                run a containerlab file or a script as a lab; see `routelet lab help`
  status | stats              its health, and its packet counts
  top [interval SECONDS]      its rates, live
  doctor [CONFIG]             check this machine, and say what to change
  audit                       compare FRR's routes, the RIB and the lookup tables
  link | addr | neigh | vrf | route | rule ...
                              as with `ip`; see `routelet route help` and the like
  firewall | conntrack ...    load an nftables ruleset, and see its counters and connections
  flow | group | meter ...    the OpenFlow switch's tables, in the words of ovs-ofctl
  openflow set | off | show   connect the switch to OpenFlow controllers
  sflow set | off | show      send samples of the traffic, and counters, to sFlow collectors
  xfrm state | policy ...     IPsec's keys and selectors, as with `ip xfrm`
  batch FILE|-                one such command a line, as one transaction
  trace DST ...               explain what would happen to a packet
  capture [-i NAME] [FILTER]  print or save frames, as tcpdump does
  ping DST ...                ping from the router
  monitor [KINDS]             print changes as they happen
  shell                       a Python prompt, with `r` connected
  config VERB ...             check, apply, save or roll back a configuration; see `routelet config help`
  system [VERB]               on the appliance: upgrade, rollback or reset; see `routelet system help`
  bench [TABLE]               measure forwarding on one core
  bench lookup [TABLE]        compare the lookup engines, DPDK's and the kernel's
  completion bash             print the script that completes these commands

options:
  --socket PATH               the router's API socket (or $ROUTELET_SOCKET)
  --owner NAME                the owner of what is added (default: api)
  -4 | -6                     the address family
  -j, --json [-p]             stable output for scripts, indented with -p
  -br | -o | -s | -N | -c     brief, one line each, with counters, tables by number, in colour
  --version

exit status: 0 done, 1 refused, 2 bad usage, 3 router unreachable"""

_TOPICS = Keywords(
    {
        "a[ddress]": """\
usage: routelet addr add|replace|del ADDRESS/LENGTH dev NAME
       routelet addr show [[dev] NAME] [up] [vrf NAME] [scope global|link] [to PREFIX] [owner NAME]
       routelet addr flush [[dev] NAME] [scope global|link] [to PREFIX] [owner NAME]""",
        "r[oute]": """\
usage: routelet route add|replace|change|del [TYPE] PREFIX|default [FIELDS] [mtu [lock] N]
                                             [HOP | nexthop HOP [weight N]...]
       routelet route show|flush [[root|match|exact] PREFIX] [FIELDS] [type TYPE] [via ADDRESS] [dev NAME]
       routelet route get ADDRESS [fibmatch] [the words of trace]
       routelet route load FILE|- [--partial] [--export] [--field NAME|COLUMN]
                           [TYPE] [FIELDS] [mtu N] [HOP | nexthop ...]
TYPE:   unicast | local | broadcast | blackhole | unreachable | prohibit | throw
FIELDS: [table TABLE|all] [vrf NAME] [metric N] [src ADDRESS] [proto NAME] [owner NAME]
HOP:    [via [inet6] ADDRESS] [dev NAME] [onlink]; with `dev VRF` alone, the lookup goes on in that VRF""",
        "ru[le]": f"""\
usage: routelet rule add|del|show|flush [priority N] [not] [SELECTORS] [ACTION] [owner NAME]
{_SELECTORS}
ACTION:    table TABLE [suppress_prefixlength N] | l3mdev | goto N | nop |
           blackhole | unreachable | prohibit | hook NAME [fallback resume|drop]""",
        "n[eighbour] neighbor": """\
usage: routelet neigh add|replace ADDRESS lladdr MAC dev NAME
       routelet neigh del|get ADDRESS dev NAME
       routelet neigh show [PREFIX] [dev NAME] [nud STATE]
       routelet neigh flush [ADDRESS|all] [dev NAME] [nud STATE|all]""",
        "l[ink]": f"""\
usage: routelet link add NAME port KIND:DEVICE [SETTINGS]
       routelet link add link PARENT name NAME [SETTINGS] type vlan [protocol 802.1Q|802.1ad] id N
       routelet link add link PARENT name NAME [SETTINGS] type macvlan
       routelet link add NAME type dummy | type vrf table N{_LINK_TYPES}
       routelet link set NAME SETTINGS [type bond ...]
       routelet link del NAME
       routelet link show [NAME] [up] [master BOND|VRF] [type TYPE]
SETTINGS: [up|down] [mtu N] [address MAC] [master BOND|VRF | nomaster] [alias TEXT]
          [fwmark N] [urpf off|strict|loose] [urpf_allow_default on|off] [openflow_port N | noopenflow_port]
          [speed MBITS|auto] [autoneg on|off] [fec off|auto|baser|rs|default]""",
        "v[rf]": """\
usage: routelet vrf add NAME table N [fallthrough] [netns NAME]
       routelet vrf del NAME
       routelet vrf show [NAME]""",
        "trace": """\
usage: routelet trace DST [from SRC] [iif NAME] [oif NAME] [vrf NAME] [fwmark N] [tos TOS | dscp DSCP]
                          [ipproto NAME] [sport N] [dport N] [flowlabel N] [ttl N] [size BYTES] [df]""",
        "firewall": """\
usage: routelet firewall check FILE|-
       routelet firewall load FILE|- [--confirm-within SECONDS]
       routelet firewall confirm | revert | show | counters
FILE is nft's text or JSON. `counters` has all the packets, of which `nft` shows only the kernel's.""",
        "conntrack": """\
usage: routelet conntrack list|count|flush [SELECTORS]
SELECTORS: [src ADDRESS] [dst ADDRESS] [proto NAME] [sport N] [dport N] [state STATE] [mark N] [zone N]
           [reply-src ADDRESS] [reply-dst ADDRESS] [reply-sport N] [reply-dport N]
           [snat] [dnat] [assured] [unreplied]""",
        "bench": """\
usage: routelet bench [TABLE] [--seconds S] [--simd NAME]
       routelet bench lookup [TABLE] [OPTIONS]
TABLE is a route file. After either, --help lists the options.""",
        "lab": """\
usage: routelet lab up FILE                 a containerlab topology, or a Python script that builds a Lab
       routelet lab down | status
       routelet lab exec NODE [-- COMMAND]  by default a shell; a router also has vtysh and routelet
       routelet lab ping [SOURCE [TARGET]]  waits for FRR, and then pings between the hosts
       routelet lab stop|start|restart NODE [DAEMON]
       routelet lab link NODE:INTERFACE down | up
       routelet lab link NODE:INTERFACE netem [delay TIME [JITTER]] [loss N%] [duplicate N%]
                                        [rate RATE] [limit FRAMES]
       routelet lab draw [FILE.svg]
A lab is named after its file. With several up, put --name NAME before the verb.""",
        "audit": """\
usage: routelet audit [vty DIRECTORY] [vrf NAME vty DIRECTORY]...
DIRECTORY holds zebra.vty, if it is not where vtysh looks. The exit status is 1 if there is a difference.""",
        "top": """\
usage: routelet top [interval SECONDS]
Press q to quit. With --json, or when the output is not a terminal, it prints one sample.""",
        "doctor": """\
usage: routelet doctor [CONFIG]
It needs no router, and changes nothing. The exit status is 1 if it finds an error.""",
        "capture": """\
usage: routelet capture [-i NAME]... [-Q in|out|inout|drop|all] [--drops] [-w FILE|-]
                        [-c COUNT] [--duration SECONDS] [-s SNAPLEN] [--sample N] [FILTER...]
FILTER is in tcpdump's syntax. -w writes pcapng; without it, each frame is a line.""",
        "ping": """\
usage: routelet ping DST [from SRC] [dev NAME] [via GATEWAY] [vrf NAME]
                         [count N] [interval SECONDS] [timeout SECONDS] [size BYTES]
-c, -i, -W, -s and -I work as for ping(8). The exit status is 1 if no reply came.""",
        "mo[nitor]": """\
usage: routelet monitor [all|link|address|neigh|route|rule|table|vrf|firewall|sflow|flow|group|meter|openflow|
                         xfrm_states|xfrm_policies|transaction]...""",
        "shell": """\
usage: routelet shell [< SCRIPT]
A Python prompt in which `r` is the router, and Route, Rule, udp and the like are imported.""",
        "system": """\
usage: routelet system [status]
       routelet system upgrade BUNDLE [timeout SECONDS] [noreboot]
       routelet system rollback [noreboot]
       routelet system reset [force]
An upgrade reboots into the other slot, and is kept if the router is healthy within the timeout (600 s).
A reset erases /data, and reboots.""",
        "completion": """\
usage: routelet completion bash
To use it, put `source <(routelet completion bash)` in ~/.bashrc.""",
        "config": """\
usage: routelet config check FILE
       routelet config diff [FILE|-] [--prune]
       routelet config apply [FILE|-] [--prune] [--confirm-within SECONDS]
       routelet config confirm | save | history
       routelet config rollback [REVISION] [--confirm-within SECONDS]
       routelet config show [REVISION]
       routelet config import [--partial] FILE|-...
       routelet config schema
FILE defaults to the start-up file, which only save writes. --prune also removes unsaved additions.
For import, save the output of `ip -d addr`, `ip route show table all`, `ip rule` and `ip -6 rule`.""",
        **_registry.declared("words", "TOPICS"),
    }
)


def text(topic: str) -> str:
    return _TOPICS.get(topic) or _OVERVIEW


def version() -> str:
    from importlib import metadata  # slow to import

    return f"routelet {metadata.version('routelet')}"

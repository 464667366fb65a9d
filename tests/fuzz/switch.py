"""The OpenFlow switch: its parser and its actions, and the text of its flows.

An input is text if it starts with a letter. Otherwise it is a byte of flags as for `pipeline`, a number of
actions, three bytes for each, and a frame. That takes the actions in order, and then meets the tables.
"""

from contextlib import contextmanager, suppress

from scapy.utils import checksum

from fuzz.pipeline import MENDED, PADDED, buffers_in_use, mend
from routelet import Flow, Group, Meter, RouterError
from routelet.model._flows import actions
from routelet.model._flows.actions import Action
from routelet.model._flows.match import FIELDS
from routelet.model._flows.text import fields_of, value_of
from routelet.model._flows.words import ALL, CONTROLLER, IN_PORT, NORMAL, TABLE
from support.switches import Switched

SETTABLE = [field for field in FIELDS.values() if field.settable]
OTHERS = [
    *(Action(actions.OUTPUT, port) for port in (2, 9, IN_PORT, TABLE, NORMAL, ALL, CONTROLLER)),
    *(Action(actions.GROUP, id) for id in (1, 2, 3)),
    *(Action(actions.PUSH_VLAN, type) for type in (0x8100, 0x88A8)),
    *(Action(type) for type in (actions.POP_VLAN, actions.DEC_NW_TTL, actions.SET_NW_TTL)),
]
GROUPS = (
    "group_id=1,type=select,bucket=output:2,bucket=weight:3,watch_port:9,output:3,bucket=pop_vlan,output:3",
    "group_id=2,type=ff,bucket=watch_port:9,output:2,bucket=watch_group:1,dec_ttl,group:1",
    "group_id=3,type=all,bucket=group:2,bucket=mod_vlan_vid:7,NORMAL,bucket=CONTROLLER",
)
FLOWS = (
    "priority=0,actions=meter:1,write_actions(group:3),write_metadata:1,goto_table:1",
    "table=1,priority=1,metadata=1,actions=output:2",
    "table=1,tcp6,ipv6_exthdr=0x10/0x10,actions=clear_actions,write_actions(mod_tp_dst:1,flood)",
    "table=1,icmp6,icmp_type=135,nd_sll=0:0:0:0:0:0/1:0:0:0:0:0,actions=set_field:fd00::1->nd_target",
    "table=1,udp,nw_dst=10.0.0.0/8,actions=mod_nw_src:10.1.1.1,push_vlan:0x88a8,in_port",
    "table=1,arp,arp_op=1,actions=set_field:2->arp_op,goto_table:2",
)


def action_of(kind, value):
    kind %= len(SETTABLE) + len(OTHERS)
    if kind >= len(SETTABLE):
        return OTHERS[kind - len(SETTABLE)]
    field = SETTABLE[kind]
    return Action(actions.SET_FIELD, field.number, int.from_bytes(value * 8) % (1 << field.bits))


def sums(frame):
    """What IPv4's checksum and then TCP's comes to, which no action may change."""
    at = 14
    while frame[at - 2 : at] in (b"\x81\x00", b"\x88\xa8"):
        at += 4
    ip = frame[at:]
    if frame[at - 2 : at] != b"\x08\x00" or len(ip) < 20 or not 20 <= (size := ip[0] % 16 * 4) <= len(ip):
        return None
    tcp = ip[size : int.from_bytes(ip[2:4])] if ip[9] == 6 else b""
    is_first = not int.from_bytes(ip[6:8]) % 0x2000
    covered = ip[12:20] + tcp if is_first and len(tcp) >= 20 else tcp
    return checksum(ip[:size]) % 0xFFFF, checksum(covered) % 0xFFFF


def check_text(text):
    for cls in (Flow, Group, Meter):
        with suppress(RouterError):
            value = value_of(cls, fields_of(cls, text, {}, list))
            break
    else:
        return
    again = value_of(cls, fields_of(cls, str(value), {"owner": value.owner}, list))
    assert again == value or (cls is Meter and str(again) == str(value))  # with no flags, it is in kbps


class Fuzzed:
    def __init__(self, rig):
        self._rig = rig
        rig.router.addresses.add("10.0.0.1/24", dev="p1")
        rig.meters.add("meter=1,pktps,bands=type=dscp_remark,rate=1,prec_level=1")
        for group in GROUPS:
            rig.groups.add(group)
        rig.add(*FLOWS)
        with rig.controlling() as self._switch:
            self._switch.configure(packet_ins=True, invalid_ttl=True)
        self._settle()
        self._buffers = buffers_in_use()

    def _settle(self):
        self._rig.advance(5)
        self._rig.sent()
        while self._switch.read_packet_ins():
            pass

    def __call__(self, data):
        if data[:1].isalpha():
            check_text(data.decode(errors="replace"))
            return
        flags, count = data.ljust(2, b"\0")[:2]
        end = 2 + 3 * (count % 32)
        program = [action_of(data[at], data[at + 1 : at + 3]) for at in range(2, min(end, len(data)), 3)]
        frame = bytearray(data[end:].ljust(14, b"\0"))
        frame = frame.ljust(36 * frame[-1], b"\0") if flags & PADDED else frame
        if flags & MENDED:
            mend(frame)
        with self._rig.controlling() as switch:
            switch.packet_out(bytes(frame), 1, [*program, Action(actions.OUTPUT, 3)])
        sent = self._rig.sent().get(3, ())
        retyped = any(each.type == actions.SET_FIELD and each.argument in (5, 10) for each in program)
        if not retyped and (before := sums(bytes(frame))):
            assert all(sums(each) == before for each in sent), (
                "a checksum is as right, or as wrong, as it was"
            )
        self._rig.fate(frame)
        self._settle()
        assert buffers_in_use() <= self._buffers, "every buffer comes back"


@contextmanager
def target():
    with Switched(workers=2) as rig:
        yield Fuzzed(rig)

"""A malformed or unsupported message gets the specification's error, by Open vSwitch's reading of it."""

import re

import pytest

from support import controllers as c
from support.controllers import apply, flow_mod, match, message, multipart, output, oxm, pack, set_field, tlv

IPV4 = oxm(5, b"\x08\x00")
FRAME = bytes(60)


def group_mod(*buckets, command=0, type=0, id=2):
    return message(c.GROUP_MOD, pack("HBxI", command, type, id) + b"".join(buckets))


def bucket(*actions):
    return pack("HHII4x", 16 + len(b"".join(actions)), 0, c.ANY, c.ANY) + b"".join(actions)


def meter_mod(*bands, command=0, flags=1, id=2):
    return message(c.METER_MOD, pack("HHI", command, flags, id) + b"".join(bands))


def table_features(*properties, table=0):
    return pack("HB61x", 64 + len(b"".join(properties)), table) + b"".join(properties)


def acting(*actions):
    return flow_mod(match(IPV4), apply(*actions))


DROP_BAND = tlv(1, pack("II4x", 10, 0))
REFUSALS = [
    ("OFPBRC_BAD_VERSION", message(c.FEATURES, version=5)),
    ("OFPBRC_BAD_TYPE", message(200)),
    ("OFPBRC_BAD_TYPE", message(c.PACKET_IN, bytes(24))),
    ("OFPBRC_BAD_VENDOR", message(c.EXPERIMENTER, pack("II", 0x2320, 12))),
    ("OFPBRC_BAD_VENDOR", multipart(0xFFFF, bytes(8))),
    ("OFPBRC_BAD_STAT", multipart(99)),
    ("OFPBRC_BAD_LEN", message(c.BARRIER, b"x")),
    ("OFPBRC_BAD_LEN", message(c.FLOW_MOD, bytes(39))),
    ("OFPBRC_BAD_LEN", flow_mod()),
    ("OFPBRC_BAD_LEN", multipart(0, bytes(8))),
    ("OFPBRC_BAD_LEN", message(c.PACKET_OUT, pack("IIH6x", c.NO_BUFFER, 1, 16))),
    ("OFPBRC_BAD_TABLE_ID", multipart(1, pack("B3xII20x", 254, c.ANY, c.ANY) + match())),
    ("OFPBRC_BAD_PORT", multipart(4, pack("I4x", 9))),
    ("OFPBRC_BAD_PORT", c.packet_out(FRAME, output(1), in_port=0)),
    ("OFPBRC_BAD_PACKET", c.packet_out(b"short", output(1))),
    ("OFPBRC_BAD_PACKET", c.packet_out(bytes(9000), *[output(1)] * 1024)),  # more than a worker can be given
    ("OFPBRC_BUFFER_UNKNOWN", c.packet_out(b"", output(1), buffer=3)),
    ("OFPBRC_BUFFER_UNKNOWN", flow_mod(match(), buffer=3)),
    ("OFPBRC_MULTIPART_BUFFER_OVERFLOW", multipart(0, flags=1, xid=99)),
    ("OFPBMC_BAD_TYPE", flow_mod(tlv(0, bytes(84)))),
    ("OFPBMC_BAD_LEN", flow_mod(pack("HH4x", 1, 200))),
    ("OFPBMC_BAD_LEN", flow_mod(match(oxm(5, b"\x08")))),
    ("OFPBMC_BAD_LEN", flow_mod(match(IPV4[:3]))),
    ("OFPBMC_BAD_FIELD", flow_mod(match(oxm(5, b"\x88\x47"), oxm(34, bytes(4))))),  # MPLS
    ("OFPBMC_BAD_FIELD", flow_mod(match(oxm(5, b"\x88\xe7"), oxm(37, bytes(3))))),  # PBB
    ("OFPBMC_BAD_FIELD", flow_mod(match(oxm(0, bytes(4), kind=1)))),
    ("OFPBMC_DUP_FIELD", flow_mod(match(IPV4, IPV4))),
    ("OFPBMC_BAD_PREREQ", flow_mod(match(IPV4, oxm(14, b"\0\x50")))),
    ("OFPBMC_BAD_MASK", flow_mod(match(oxm(5, b"\x08\x00", b"\xff\x00")))),
    ("OFPBMC_BAD_WILDCARDS", flow_mod(match(IPV4, oxm(12, b"\1\1\1\1", b"\xff\0\0\0")))),
    ("OFPBMC_BAD_VALUE", flow_mod(match(IPV4, oxm(8, b"\x40")))),
    ("OFPBIC_UNKNOWN_INST", flow_mod(match(), tlv(9))),
    ("OFPBIC_UNSUP_INST", flow_mod(match(), apply(), apply())),
    ("OFPBIC_BAD_EXPERIMENTER", flow_mod(match(), tlv(0xFFFF))),
    ("OFPBIC_BAD_LEN", flow_mod(match(), pack("HH4x", 1, 0))),
    ("OFPBIC_BAD_LEN", flow_mod(match(), tlv(2))),
    ("OFPBIC_BAD_TABLE_ID", flow_mod(match(), tlv(1, pack("B3x", 2)), table=2)),
    ("OFPBAC_BAD_TYPE", acting(tlv(19, pack("H2x", 0x8847)))),  # MPLS
    ("OFPBAC_BAD_TYPE", acting(tlv(26, pack("H2x", 0x88E7)))),  # PBB
    ("OFPBAC_BAD_VENDOR", acting(tlv(0xFFFF))),
    ("OFPBAC_BAD_LEN", acting(tlv(0))),
    ("OFPBAC_BAD_OUT_PORT", acting(output(0))),
    ("OFPBAC_BAD_OUT_PORT", acting(output(c.TABLE))),
    ("OFPBAC_BAD_OUT_GROUP", acting(tlv(22, pack("I", 9)))),
    ("OFPBAC_BAD_ARGUMENT", acting(tlv(17, pack("H2x", 0x0800)))),
    ("OFPBAC_BAD_SET_TYPE", acting(set_field(oxm(34, bytes(4))))),
    ("OFPBAC_BAD_SET_TYPE", acting(set_field(oxm(0, pack("I", 1))))),
    ("OFPBAC_BAD_SET_LEN", acting(set_field(oxm(12, bytes(2))))),
    ("OFPBAC_BAD_SET_ARGUMENT", acting(set_field(oxm(12, bytes(4), bytes(4))))),
    ("OFPBAC_MATCH_INCONSISTENT", acting(set_field(oxm(14, bytes(2))))),
    ("OFPFMFC_BAD_COMMAND", flow_mod(match(), command=5)),
    ("OFPFMFC_BAD_TABLE_ID", flow_mod(match(), table=255)),
    ("OFPFMFC_BAD_FLAGS", flow_mod(match(), flags=0x20)),
    ("OFPFMFC_OVERLAP", flow_mod(match(IPV4), flags=2)),
    ("OFPGMFC_BAD_COMMAND", group_mod(command=3)),
    ("OFPGMFC_BAD_TYPE", group_mod(type=4)),
    ("OFPGMFC_INVALID_GROUP", group_mod(id=c.ANY)),
    ("OFPGMFC_GROUP_EXISTS", group_mod(id=1)),
    ("OFPGMFC_UNKNOWN_GROUP", group_mod(command=1)),
    ("OFPGMFC_BAD_BUCKET", group_mod(bucket(output(1))[:-8])),
    ("OFPGMFC_LOOP", group_mod(bucket(tlv(22, pack("I", 1))), command=1, id=1)),
    ("OFPMMFC_BAD_COMMAND", meter_mod(command=3)),
    ("OFPMMFC_INVALID_METER", meter_mod(DROP_BAND, id=0)),
    ("OFPMMFC_METER_EXISTS", meter_mod(DROP_BAND, id=1)),
    ("OFPMMFC_UNKNOWN_METER", meter_mod(DROP_BAND, command=1)),
    ("OFPMMFC_BAD_FLAGS", meter_mod(DROP_BAND, flags=3)),
    ("OFPMMFC_BAD_BAND", meter_mod(tlv(0xFFFF, bytes(12)))),
    ("OFPPMFC_BAD_PORT", message(c.PORT_MOD, pack("I28x", 9))),
    ("OFPPMFC_BAD_HW_ADDR", message(c.PORT_MOD, pack("I28x", 1))),
    ("OFPTMFC_BAD_TABLE", message(c.TABLE_MOD, pack("B7x", 254))),
    ("OFPTMFC_BAD_CONFIG", message(c.TABLE_MOD, pack("II", 0, 4))),
    ("OFPQOFC_BAD_PORT", message(c.QUEUES, pack("I4x", 9))),
    ("OFPQOFC_BAD_QUEUE", multipart(5, pack("II", 1, 5))),
    ("OFPSCFC_BAD_FLAGS", message(c.SET_CONFIG, pack("HH", 2, 0))),
    ("OFPRRFC_BAD_ROLE", c.role(4)),
    ("OFPTFFC_BAD_TABLE", multipart(12, table_features(table=254))),
    ("OFPBPC_BAD_TYPE", multipart(12, table_features(tlv(77)))),
    ("OFPBPC_BAD_LEN", multipart(12, table_features()[:-8])),
    ("OFPBPC_BAD_VALUE", multipart(12, table_features(tlv(8, oxm(34, bytes(4))[:4])))),
]


def test_each_gets_its_error_and_changes_nothing(switch, site):
    caller = site.call()
    assert not caller.ask(c.numbered_flow(1), group_mod(bucket(output(1)), id=1), meter_mod(DROP_BAND, id=1))

    def held():
        listed = (
            site.ofctl(f"--no-stats dump-{what}") for what in ("flows", "groups", "meters", "ports-desc")
        )
        return [*listed, caller.ask(message(c.GET_CONFIG))]

    before = held()
    errors = caller.ask(*(request for _, request in REFUSALS))

    names = re.findall(r"^OFPT_ERROR .*: (\w+)$", c.describe(b"".join(each.raw for each in errors)), re.M)
    assert names == [name for name, _ in REFUSALS]
    assert [each.body[4:] for each in errors] == [request for _, request in REFUSALS]
    assert held() == before
    assert switch.status().openflow.controllers[0].refused == len(REFUSALS)


def test_a_refusal_has_its_requests_xid_and_spares_the_messages_around_it(switch, site):
    (error,) = site.call().ask(c.numbered_flow(1), message(200, bytes(65_527), xid=77), c.numbered_flow(2))
    assert (error.type, error.xid, switch.flows.count()) == (c.ERROR, 77, 2)


def test_table_features_in_parts_get_one_answer(switch, site):
    caller = site.call()
    good, bad = table_features(tlv(8, IPV4[:4]), tlv(2, b"\5")), table_features(table=254)
    parts = caller.ask(multipart(12, good, flags=1, xid=5), multipart(12, good, xid=5))
    assert [each.body[2:4] for each in parts] == [b"\0\1"] * (len(parts) - 1) + [b"\0\0"]
    (error,) = caller.ask(multipart(12, bad, flags=1, xid=6), multipart(12, good, xid=6))
    assert "OFPTFFC_BAD_TABLE" in str(error)


@pytest.mark.parametrize(
    ("hello", "agreed"),
    [
        (message(c.HELLO, version=6), True),
        (message(c.HELLO, tlv(9) + tlv(1, pack("I", 0b1010010)), version=6), True),
        (message(c.HELLO, tlv(1, pack("I", 0b1100010)), version=6), False),
        (message(c.HELLO, version=1), False),
        (c.numbered_flow(1), False),
    ],
)
def test_hello_agrees_on_1_3_or_ends_the_connection(switch, site, hello, agreed):
    caller = site.call(hello=hello)
    if agreed:
        assert caller.ask() == []
    else:
        (error,) = caller
        assert "OFPHFC_INCOMPATIBLE" in str(error)


def test_a_length_that_is_less_than_a_header_ends_the_connection(switch, site):
    caller = site.call()
    caller.send(pack("BBHI", 4, c.BARRIER, 4, 1), c.numbered_flow(1))
    (error,) = caller
    assert ("OFPBRC_BAD_LEN" in str(error), switch.flows.count()) == (True, 0)

# cython: language_level=3, auto_pickle=False
"""FPM frames to packed records.

A table has a million prefixes and few ways to route them. So a route message is only split, in C, into
its prefix and the rest, and the rest becomes a Python value the first time that it is seen.
Every byte of a frame is reached through `take`, which is the one bounds check.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t, uint16_t, uint32_t
from libc.string cimport memcmp, memcpy, memset

from netlink cimport *

from collections import Counter
from ipaddress import ip_network

from routelet._engine.fpm import Decoded, Hop, NextHopMessage, RouteMessage

cdef enum:
    FRAME_HEADER = 4
    FRAME_MAX = 0xFFFF
    FPM_VERSION = 1
    FPM_NETLINK = 1
    RECENT_BITS = 10


cdef struct Span:
    const uint8_t *data
    size_t size


cdef struct Record:  # routelet._protocol.batch.RECORD
    uint8_t address[16]
    uint8_t version
    uint8_t length
    uint32_t target


cdef struct Member:  # nexthop_grp, whose high byte of weight older headers lack
    uint32_t id
    uint8_t weight
    uint8_t weight_high


class Malformed(Exception):
    pass


cdef inline const uint8_t *take(Span *span, size_t size) except NULL:
    if size > span.size:
        raise Malformed
    span.data += size
    span.size -= size
    return span.data - size


cdef inline int read(Span *span, void *value, size_t size) except -1:
    memcpy(value, take(span, size), size)  # nothing in a stream is aligned
    return 0


cdef inline int take_body(Span *span, Span *body, size_t length, size_t header) except -1:
    """Takes what follows a header whose `length` counts the header too, and the padding after it."""
    if length < header:
        raise Malformed
    body.size = length - header
    body.data = take(span, body.size)
    take(span, min(-length & 3, span.size))
    return 0


cdef inline int take_attribute(Span *span, Span *value) except -1:
    cdef rtattr header
    read(span, &header, sizeof(header))
    take_body(span, value, header.rta_len, sizeof(header))
    return header.rta_type & NLA_TYPE_MASK


cdef inline Span span_of(bytes data) noexcept:
    return Span(<const uint8_t *>PyBytes_AS_STRING(data), len(data))


cdef dict attributes_of(Span span):
    cdef Span value
    cdef dict attributes = {}
    while span.size:
        kind = take_attribute(&span, &value)
        attributes[kind] = value.data[:value.size]
    return attributes


cdef object number(dict attributes, int kind, default):
    cdef uint32_t value
    if kind not in attributes:
        return default
    cdef Span span = span_of(attributes[kind])
    read(&span, &value, sizeof(value))
    return value


cdef bytes address(bytes value):
    if len(value) not in (0, 4, 16):
        raise Malformed
    return value


cdef object encapsulation(dict attributes, int kind, int payload):
    cdef uint16_t value
    if kind not in attributes:
        return 0 if payload in attributes else None
    cdef Span span = span_of(attributes[kind])
    read(&span, &value, sizeof(value))
    return value


cdef object inline_hop(dict attributes, ifindex, int weight, uint32_t flags):
    # RTA_VIA is a gateway behind its two-byte family, which its length already tells.
    gateway = attributes[RTA_VIA][2:] if RTA_VIA in attributes else attributes.get(RTA_GATEWAY, b"")
    tunnel = encapsulation(attributes, RTA_ENCAP_TYPE, RTA_ENCAP)
    return Hop(address(gateway), ifindex, weight, flags & RTNH_F_ONLINK != 0, tunnel)


cdef tuple inline_hops(dict attributes, uint32_t flags):
    cdef rtnexthop header
    cdef Span body
    if RTA_MULTIPATH not in attributes:
        if not attributes.keys() & {RTA_OIF, RTA_GATEWAY, RTA_VIA}:
            return ()
        return (inline_hop(attributes, number(attributes, RTA_OIF, 0), 1, flags),)

    cdef Span span = span_of(attributes[RTA_MULTIPATH])
    cdef list hops = []
    # zebra puts a VXLAN encapsulation beside the paths, not in them.
    shared = {kind: attributes[kind] for kind in (RTA_ENCAP_TYPE, RTA_ENCAP) if kind in attributes}
    while span.size:
        read(&span, &header, sizeof(header))
        take_body(&span, &body, header.rtnh_len, sizeof(header))
        own = shared | attributes_of(body)
        hops.append(inline_hop(own, header.rtnh_ifindex, header.rtnh_hops + 1, header.rtnh_flags))
    return tuple(hops)


cdef object source_prefix(dict attributes, const rtmsg *header):
    cdef Py_ssize_t size = 4 if header.rtm_family == AF_INET else 16
    if not header.rtm_src_len:
        return None
    source = attributes.get(RTA_SRC, b"")
    if len(source) != size or header.rtm_src_len > 8 * size:
        raise Malformed
    return ip_network((source, header.rtm_src_len), strict=False)


cdef object route_message(Span key):
    cdef bint delete
    cdef rtmsg header
    read(&key, &delete, sizeof(delete))
    read(&key, &header, sizeof(header))
    attributes = attributes_of(key)
    cdef bytes metrics = attributes.get(RTA_METRICS, b"")
    return RouteMessage(
        delete,
        4 if header.rtm_family == AF_INET else 6,
        number(attributes, RTA_TABLE, header.rtm_table),
        header.rtm_protocol,
        header.rtm_type,
        number(attributes, RTA_NH_ID, 0),
        inline_hops(attributes, header.rtm_flags),
        address(attributes.get(RTA_PREFSRC, b"")),
        number(attributes_of(span_of(metrics)), RTAX_MTU, 0),
        header.rtm_dst_len == 0,
        source_prefix(attributes, &header),
        header.rtm_tos,
    )


cdef object nexthop_message(Span body, bint delete):
    cdef nhmsg header
    cdef Member member
    cdef Span group
    read(&body, &header, sizeof(header))
    attributes = attributes_of(body)
    identifier = number(attributes, NHA_ID, 0)
    hop, members = None, []
    if not identifier:
        raise Malformed
    if NHA_GROUP in attributes:
        group = span_of(attributes[NHA_GROUP])
        while group.size or not members:
            read(&group, &member, sizeof(member))
            members.append((member.id, (member.weight_high << 8 | member.weight) + 1))
    elif not delete and NHA_BLACKHOLE not in attributes:
        hop = Hop(
            address(attributes.get(NHA_GATEWAY, b"")),
            number(attributes, NHA_OIF, 0),
            1,
            header.nh_flags & RTNH_F_ONLINK != 0,
            encapsulation(attributes, NHA_ENCAP_TYPE, NHA_ENCAP),
        )
    return NextHopMessage(delete, identifier, hop, tuple(members))


cdef inline int set_prefix(Record *record, const rtmsg *header, Span destination) except -1:
    cdef size_t size = (header.rtm_dst_len + 7) // 8
    record.version = 4 if header.rtm_family == AF_INET else 6
    record.length = header.rtm_dst_len
    if record.length > (32 if record.version == 4 else 128):
        raise Malformed
    if size:
        read(&destination, record.address, size)
        record.address[size - 1] &= 0xFF << (-record.length & 7)
    return 0


cdef inline uint32_t slot_of(Span key) noexcept:
    cdef uint32_t word, mixed = 0
    cdef size_t index
    for index in range(key.size // sizeof(word)):
        memcpy(&word, key.data + index * sizeof(word), sizeof(word))
        mixed = (mixed ^ word) * 0x9E3779B1U
    return mixed >> (32 - RECENT_BITS)


@cython.final
@cython.internal
cdef class Reader:
    """What one call of `decode` has found so far."""

    cdef bytes storage  # room for a record from each message that the input could hold
    cdef bytes offsets  # likewise
    cdef const uint8_t *start
    cdef size_t records, messages
    cdef uint32_t pid
    cdef list routes, nexthops
    cdef object skipped

    # A key is a route message without its prefix. `recent` spares most routes a dictionary's key object.
    cdef dict targets
    cdef list keys
    cdef uint32_t recent[1 << RECENT_BITS]
    cdef uint8_t key[FRAME_MAX]

    def __cinit__(self, bytes data):
        cdef size_t most = len(data) // (sizeof(nlmsghdr) + sizeof(rtmsg))
        self.storage = PyBytes_FromStringAndSize(NULL, most * sizeof(Record))
        self.offsets = PyBytes_FromStringAndSize(NULL, most * sizeof(uint32_t))
        self.start = span_of(data).data
        self.routes, self.nexthops, self.keys, self.targets = [], [], [], {}
        self.skipped = Counter()

    cdef inline Record *record(self, size_t index) noexcept:
        return <Record *>PyBytes_AS_STRING(self.storage) + index

    cdef inline long target_of(self, Span key) except -1:
        cdef uint32_t *recent = &self.recent[slot_of(key)]
        cdef Span known
        if self.keys:
            known = span_of(self.keys[recent[0]])
            if known.size == key.size and memcmp(known.data, key.data, key.size) == 0:
                return recent[0]
        cdef bytes copy = key.data[:key.size]
        if copy not in self.targets:
            self.routes.append(route_message(key))
            self.targets[copy] = len(self.keys)
            self.keys.append(copy)
        recent[0] = self.targets[copy]
        return recent[0]

    cdef inline void extend_key(self, Span *key, const void *data, size_t size) noexcept:
        # A key always fits: it is shorter than its message, which is shorter than a frame.
        memcpy(self.key + key.size, data, size)
        key.size += size

    cdef inline int read_route(self, Span body, bint delete) except -1:
        cdef rtmsg header
        cdef Record record
        cdef Span value, destination = Span(NULL, 0), key = Span(&self.key[0], 0)
        cdef const uint8_t *start
        cdef uint32_t offset = body.data - self.start - sizeof(nlmsghdr)
        read(&body, &header, sizeof(header))
        if header.rtm_family != AF_INET and header.rtm_family != AF_INET6:
            if not delete:
                self.skipped["mpls" if header.rtm_family == AF_MPLS else "address_family"] += 1
            return 0

        cdef rtmsg common = header
        common.rtm_dst_len = header.rtm_dst_len != 0  # a default route has a key of its own
        self.extend_key(&key, &delete, sizeof(delete))
        self.extend_key(&key, &common, sizeof(common))
        while body.size:
            start = body.data
            if take_attribute(&body, &value) == RTA_DST:
                destination = value
            else:
                self.extend_key(&key, start, body.data - start)

        memset(&record, 0, sizeof(record))
        set_prefix(&record, &header, destination)
        record.target = self.target_of(key)
        memcpy(self.record(self.records), &record, sizeof(record))
        memcpy(PyBytes_AS_STRING(self.offsets) + self.records * sizeof(offset), &offset, sizeof(offset))
        self.records += 1
        return 0

    cdef inline int read_message(self, Span *frame) except -1:
        cdef nlmsghdr header
        cdef Span body
        read(frame, &header, sizeof(header))
        take_body(frame, &body, header.nlmsg_len, sizeof(header))
        if header.nlmsg_type in (RTM_NEWROUTE, RTM_DELROUTE):
            self.read_route(body, header.nlmsg_type == RTM_DELROUTE)
        elif header.nlmsg_type in (RTM_NEWNEXTHOP, RTM_DELNEXTHOP):
            self.nexthops.append(nexthop_message(body, header.nlmsg_type == RTM_DELNEXTHOP))
        elif header.nlmsg_type == RTM_NEWNEIGH:
            self.skipped["evpn"] += 1
        elif header.nlmsg_type != RTM_DELNEIGH:
            self.skipped["message_type"] += 1
        self.messages += 1
        self.pid = header.nlmsg_pid
        return 0

    cdef int read_frame(self, Span frame) except -1:
        """Takes all of a frame or none, since a delete and an add in one frame are one change."""
        cdef size_t records = self.records, nexthops = len(self.nexthops)
        try:
            while frame.size:
                self.read_message(&frame)
        except Malformed:
            self.records = records
            del self.nexthops[nexthops:]
            self.skipped["malformed"] += 1
        return 0

    cdef object result(self, size_t consumed, str error):
        cdef size_t index
        cdef bytearray counts = bytearray(len(self.routes) * sizeof(uint32_t))
        cdef uint32_t *uses = <uint32_t *><char *>counts
        for index in range(self.records):
            uses[self.record(index).target] += 1
        return Decoded(
            consumed,
            self.messages,
            self.pid if self.messages else None,
            self.storage[:self.records * sizeof(Record)],
            self.offsets[:self.records * sizeof(uint32_t)],
            self.routes,
            memoryview(counts).cast("I").tolist(),
            self.nexthops,
            self.skipped,
            error,
        )


def decode(bytes data not None):
    cdef size_t length
    cdef Span rest = span_of(data)
    cdef Reader reader = Reader(data)
    cdef str error = None
    while rest.size >= FRAME_HEADER:
        length = rest.data[2] << 8 | rest.data[3]
        if rest.data[0] != FPM_VERSION or length < FRAME_HEADER:
            error = "the stream is not FPM version 1"
            break
        if rest.data[1] != FPM_NETLINK:
            error = "the stream is not netlink; start zebra with -M dplane_fpm_nl"
            break
        if length > rest.size:
            break
        reader.read_frame(Span(take(&rest, length) + FRAME_HEADER, length - FRAME_HEADER))
    return reader.result(len(data) - rest.size, error)


def split_except(bytes data not None, ignored):
    """The netlink messages of a datagram, less the routes of these protocols."""
    cdef nlmsghdr header
    cdef rtmsg route
    cdef Span body, rest = span_of(data)
    cdef const uint8_t *start
    cdef list messages = []
    while rest.size:
        start = rest.data
        read(&rest, &header, sizeof(header))
        take_body(&rest, &body, header.nlmsg_len, sizeof(header))
        if header.nlmsg_type == RTM_NEWROUTE:
            read(&body, &route, sizeof(route))
            if route.rtm_protocol in ignored:
                continue
        messages.append(start[:header.nlmsg_len])
    return messages

/* A packet's metadata: what the firewall has learned about it, and done to it, since it arrived. */
#pragma once

#include "features/firewall/tuple.h"
#include "pipeline/core.h"

/* Linux's bits, as `ct state` has them. */
enum rl_ct_state {
    RL_CT_INVALID = 0x1,
    RL_CT_ESTABLISHED = 0x2,
    RL_CT_RELATED = 0x4,
    RL_CT_NEW = 0x8,
    RL_CT_UNTRACKED = 0x40,
};

enum rl_passage_flag {
    RL_BOUND = 0x1,       /* shifted by a side: a NAT rule has decided it */
    RL_TRANSLATED = 0x4,  /* shifted by a side: the packet has been rewritten there */
    RL_REMARKED = 0x10,   /* its DSCP has been set */
    RL_CLAMPED = 0x20,    /* its MSS has */
    RL_FOR_KERNEL = 0x40, /* its flow is the kernel's, so it meets no chain here */
    RL_STRAY =
        0x80, /* it is invalid in its connection, which the kernel does not know, and so might let in */
    RL_HEAD = 0x100,       /* the first fragment, which stands for its whole datagram */
    RL_TAIL = 0x200,       /* a later one, which shares the head's fate */
    RL_DEFERRED = 0x400,   /* until an earlier packet has made its connection */
    RL_REENTERING = 0x800, /* it is coming through prerouting again, as a head, a tail or a deferred packet */
    RL_EXEMPT = 0x1000,    /* its VRF has a namespace, and so a ruleset, of its own */
    RL_ANSWER = 0x2000,    /* the router's error or reset, which has the addresses that its receiver knows */
};

struct rl_passage {
    struct rl_flow flow;    /* a copy of its connection's, or what a new one is to have */
    uint32_t entry, serial; /* of its connection; 0 until there is one */
    uint32_t mark;
    uint16_t length; /* of the whole datagram */
    uint16_t flags;
    struct rl_transport transport;
    uint8_t state, direction;
    uint16_t zone;
    uint16_t least_port, greatest_port; /* that SNAT may use, if a rule said */

    uint8_t dsfield;         /* as it arrived */
    uint16_t mss;            /* likewise */
    uint16_t rest_sum;       /* of the tails' payloads */
    uint32_t datagram;       /* the serial number of a fragment's */
    struct rl_origin origin; /* if its mark has been set */
};

_Static_assert(sizeof(struct rl_passage) <= RL_PACKET_METADATA, "a passage fits a packet's metadata");

RL_INLINE struct rl_passage *rl_passage_of(struct rte_mbuf *packet)
{
    return rl_packet_metadata(packet);
}

RL_INLINE struct rl_passage *rl_passage_begin(struct rte_mbuf *packet, const uint8_t *ip,
                                              enum rl_family family, uint32_t mark)
{
    struct rl_passage *passage = rl_passage_of(packet);

    packet->ol_flags = (packet->ol_flags & ~RL_REASSEMBLED) | RL_HAS_METADATA;
    passage->serial = passage->flags = passage->zone = 0;
    passage->mark = mark;
    passage->length = rl_ip_length(ip, family);
    passage->transport = rl_ip_transport(ip, family);
    passage->state = RL_CT_INVALID;
    return passage;
}

/* As rules and counters see it: Linux's reassembly removes IPv6's fragment header. */
RL_INLINE unsigned rl_seen_length(const struct rl_passage *passage, enum rl_family family)
{
    return passage->length - (family == RL_IP6 && passage->flags & RL_HEAD ? RTE_IPV6_FRAG_HDR_SIZE : 0);
}

RL_INLINE bool rl_has_flow(const struct rl_passage *passage)
{
    return passage->state & (RL_CT_NEW | RL_CT_ESTABLISHED | RL_CT_RELATED);
}

/* Whether it is the first of its connection. */
RL_INLINE bool rl_is_unconfirmed(const struct rl_passage *passage)
{
    return passage->state == RL_CT_NEW && !passage->serial;
}

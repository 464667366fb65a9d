/* What all kinds of tunnel do alike with their outer packets. */
#pragma once

#include "pipeline/vector.h"

#include <netinet/ip.h>

#define RL_LEAST_MTU 68
#define RL_ROOM_FOR_TAGS (RL_MOST_TAGS * RL_VLAN_SIZE)
#define RL_LEARNED_MTU_TIME (600 * RL_SECOND) /* RFC 1191 6.3 */

/* Makes it that of packets bound to `dev`. Field by field, since copying a structure just written stalls. */
RL_INLINE void rl_set_outer_origin(struct rl_origin *origin, const struct rl_core *core, uint16_t dev)
{
    const struct rl_origin *bound = &rl_core_interface(core, dev)->origin;

    memset(origin, 0, sizeof(*origin));
    origin->table = bound->table;
    origin->oif = dev;
    origin->vrf = bound->vrf;
}

/* `id_and_flags` and `ttl_and_protocol` are as they lie in a header. The addresses are those of `model`. */
RL_INLINE void rl_write_outer_ip4(uint8_t *ip, const uint8_t *model, unsigned length, uint8_t dsfield,
                                  uint32_t id_and_flags, uint16_t ttl_and_protocol)
{
    const uint32_t front = RTE_IPV4_VHL_DEF | dsfield << 8 | (uint32_t)rte_cpu_to_be_16(length) << 16;
    const uint64_t ends = rl_load64(model + RL_IP4(src_addr));
    const uint32_t checksum =
        rl_checksum_of_sum((uint64_t)front + id_and_flags + ttl_and_protocol + (uint32_t)ends + (ends >> 32));

    rl_store64(ip, front | (uint64_t)id_and_flags << 32);
    rl_store32(ip + RL_IP4(time_to_live), ttl_and_protocol | checksum << 16);
    rl_store64(ip + RL_IP4(src_addr), ends);
}

/* UDP over IPv6 must have a checksum. Its field is 0 until this. */
RL_INLINE void rl_set_outer_udp6_checksum(uint8_t *ip)
{
    const unsigned length = rl_ip_length(ip, RL_IP6) - RL_IP6_SIZE;
    const uint16_t sum = rl_checksum(ip + RL_IP6_SIZE, length, rl_ip_pseudo_sum(ip, IPPROTO_UDP, length));

    rl_store16(ip + RL_IP6_SIZE + RL_UDP_CHECKSUM, sum ? sum : UINT16_MAX);
}

/* As in Linux; RFC 3168 9.1.1. */
RL_INLINE uint8_t rl_outer_ecn(uint8_t dsfield)
{
    return IPTOS_ECN(dsfield) == IPTOS_ECN_CE ? IPTOS_ECN_ECT0 : IPTOS_ECN(dsfield);
}

/*
 * RFC 6040 4.2, for an outer ECT(1) or CE, which both have the bit IPTOS_ECN_ECT1. Returns false for
 * congestion that the inner packet has no way to report.
 */
bool rl_carry_ecn(uint8_t outside, uint8_t *inner);

/* Moves past `size` bytes of outer headers, to an inner packet of `length` with an Ethernet header's room. */
RL_INLINE void rl_strip_outer(struct rte_mbuf *packet, unsigned size, unsigned length)
{
    packet->data_off += size;
    rl_packet_set_length(packet, RL_ETHER_SIZE + length);
    packet->ol_flags = 0; /* what a NIC has verified, and a firewall noted, is of the outer packet */
}

/* For an inner packet that had no Ethernet header. It is to pass for unicast. */
RL_INLINE void rl_frame_inner(uint8_t *ip, uint16_t type)
{
    rl_store64(ip - RL_ETHER_SIZE, 0);
    rl_store_be16(ip - sizeof(type), type);
}

/*
 * At [prerouting]: whether a packet for a local address, outside any VRF, may be unwrapped without being
 * routed. It may if the local table is the first to be asked, and no other feature is waiting to see it.
 */
RL_INLINE bool rl_may_unwrap_early(const struct rl_core *core, enum rl_family family)
{
    const struct rl_plane *plane = core->plane;
    const uint32_t features =
        rl_attached(&plane->features, RL_POINT_PREROUTING) | rl_attached(&plane->features, RL_POINT_FORWARD);

    return !core->trace && !(features & (features - 1)) &&
           rl_acquire(plane->state.policies[family])->local_first;
}

/* Counts such packets for the rule that would have routed them. */
RL_INLINE void rl_count_unwrapped_early(struct rl_core *core, const struct rl_vector *vector,
                                        enum rl_family family, rl_packet_set packets)
{
    const struct rl_policy *policy = rl_acquire(core->plane->state.policies[family]);

    rl_vector_tally(vector, packets, &core->rules[policy->rules[0].counter]);
}

/* At [forward]: the packets that are for the router itself. */
RL_INLINE rl_packet_set rl_vector_local(const struct rl_core *core, const struct rl_vector *vector)
{
    void *const *targets = core->plane->state.nexthops.targets;
    const size_t count = vector->count;
    rl_packet_set local = 0;

    RL_UNROLL
    for (size_t i = 0; i < count; i++)
        if (unlikely(rl_target_kind(rl_acquire(targets[rl_leaf_value(vector->leaves[i])])) ==
                     RL_ADJACENCY_LOCAL))
            local |= (rl_packet_set)1 << i;
    return local;
}

/* An ICMP error that says a packet was too big. The quote has a whole base header of the error's family. */
struct rl_too_big {
    const uint8_t *quote; /* NULL if the packet is no such error */
    unsigned length, mtu;
};

struct rl_too_big rl_read_too_big(const uint8_t *ip);

static inline void rl_trace_tunnel(const struct rl_core *core, uint16_t id, enum rl_outcome outcome,
                                   uint32_t spi)
{
    if (unlikely(core->trace))
        core->trace->on_step(core->trace->context, &(struct rl_trace_step){id, outcome, spi});
}

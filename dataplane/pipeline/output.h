/* The last stage: from the leaf to an adjacency, and out with a new TTL and Ethernet header. */
#pragma once

#include "pipeline/vector.h"

/* Forwards a routed packet whatever its adjacency, TTL and size. */
void rl_forward_carefully(struct rl_core *core, struct rte_mbuf *packet, uint16_t iif,
                          struct rl_adjacency *adjacency);

/* Sends a packet whose TTL is right already. `iif` is RL_LOOPBACK if it is the router's own. */
void rl_output(struct rl_core *core, struct rte_mbuf *packet, uint16_t iif, struct rl_adjacency *adjacency);

RL_INLINE struct rl_adjacency *rl_choose_adjacency(const struct rl_plane *plane, uint32_t leaf,
                                                   const uint8_t *ip, enum rl_family family)
{
    void *target = rl_group_target(&plane->state.nexthops, leaf);
    const struct rl_ecmp *ecmp = rl_target_ecmp(target);

    return ecmp ? rl_ecmp_pick(ecmp, rl_ip_flow_hash(ip, family, plane->seed)) : target;
}

RL_INLINE void rl_decrement_ttl(uint8_t *ip, enum rl_family family)
{
    if (family == RL_IP6) {
        ip[RL_IP6(hop_limits)]--;
        return;
    }
    /* RFC 1624: the word that holds the TTL falls by 0x0100, so the checksum rises by it. */
    const uint32_t sum = rl_load16(ip + RL_IP4(hdr_checksum)) + RTE_BE16(0x0100);

    ip[RL_IP4(time_to_live)]--;
    rl_store16(ip + RL_IP4(hdr_checksum), (uint16_t)(sum + (sum >= 0xffff)));
}

RL_INLINE void rl_output_stage(struct rl_core *core, const struct rl_vector *vector, enum rl_family family)
{
    const struct rl_plane *plane = core->plane;
    const unsigned count = vector->count;
    const bool tracing = core->trace != NULL;
    unsigned forwarded = 0;

    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *packet = vector->packets[i];
        uint8_t *ip = vector->headers[i];
        struct rl_adjacency *adjacency = rl_choose_adjacency(plane, vector->leaves[i], ip, family);
        const uint64_t to = rl_acquire(adjacency->to);

        if (unlikely(rl_ip_length(ip, family) > rl_adjacency_mtu(to) || rl_ip_ttl(ip, family) <= 1 ||
                     (family == RL_IP6 && rl_ip_src(ip, family)[0] == 0xfe) || tracing)) {
            rl_forward_carefully(core, packet, vector->origins[i]->iif, adjacency);
            continue;
        }
        rl_decrement_ttl(ip, family);
        rl_transmit_to(core, packet, family, adjacency, to);
        forwarded++;
    }
    core->counters.forwarded += forwarded;
}

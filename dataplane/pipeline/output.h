/* The last stage: from the leaf to an adjacency, and out with a new TTL and Ethernet header. */
#pragma once

#include "pipeline/route.h"

/* The stage for packets that have their `adjacencies`, whatever those, their TTLs and their sizes. */
void rl_output(struct rl_core *core, struct rl_vector *vector, enum rl_family family);

/* Its two halves. The first takes over the packets that are not to leave, and runs [postrouting]. */
void rl_output_judge(struct rl_core *core, struct rl_vector *vector, enum rl_family family);
void rl_output_send(struct rl_core *core, const struct rl_vector *vector, unsigned i);

/* The whole for one routed packet. */
void rl_output_one(struct rl_core *core, struct rte_mbuf *packet, const struct rl_origin *origin,
                   uint32_t leaf, struct rl_adjacency *adjacency);

/* The same for the router's own packet, whose `iif` is RL_LOOPBACK, and whose route's MTU does not apply. */
static inline void rl_output_own(struct rl_core *core, struct rte_mbuf *packet,
                                 const struct rl_origin *origin, struct rl_adjacency *adjacency)
{
    rl_output_one(core, packet, origin, RL_GROUP_MISS, adjacency);
}

/* Sends a packet that has waited for its neighbour. */
void rl_output_held(struct rl_core *core, struct rte_mbuf *packet, struct rl_adjacency *neighbour);

/* Sends a frame from a tunnel's twin into the tunnel, whose path may be narrower than the twin knows. */
void rl_output_from_twin(struct rl_core *core, struct rte_mbuf *packet, const struct rl_interface *tunnel);

/* The stage for routed packets that are all the router's own, as a tunnel's outer ones are. */
void rl_output_own_many(struct rl_core *core, struct rl_vector *vector, enum rl_family family);

/* Sends rewritten frames, of which some or all are for tunnels. */
void rl_transmit_with_tunnels(struct rl_core *core, struct rte_mbuf *const *frames,
                              const union rl_egress *egresses, unsigned count);

RL_INLINE void rl_decrement_ttl(uint8_t *ip, enum rl_family family)
{
    uint8_t *word = rl_ip_ttl_word(ip, family);

    rl_store32(word, rl_ttl_word_decrement(rl_load32(word), family));
}

/* Rewrites packets from `first` on, and returns the place of the first that is not ordinary. */
RL_INLINE size_t rl_rewrite_run(const struct rl_core *core, const struct rl_vector *vector,
                                enum rl_family family, struct rl_adjacency *const *adjacencies,
                                union rl_egress *egresses, size_t first, size_t count)
{
    const size_t limit = likely(!core->trace) ? count : 0;
    size_t i = first;

    RL_UNROLL
    for (; i < limit; i++) {
        uint8_t *ip = vector->headers[i];
        struct rl_adjacency *adjacency = adjacencies[i];
        const uint64_t to = rl_acquire(adjacency->to);

        if (unlikely(vector->lengths[i] > rl_adjacency_mtu(to)))
            break;
        rl_store32(rl_ip_ttl_word(ip, family), vector->ttl_words[i]);
        rl_adjacency_use(adjacency);
        egresses[i] = rl_address_to(ip - RL_ETHER_SIZE, family, adjacency, to);
    }
    return i;
}

/* Most runs leave by one port, and are then queued at once; by one interface, they are counted so too. */
RL_INLINE void rl_transmit_run(struct rl_core *core, const struct rl_vector *vector,
                               const union rl_egress *egresses, size_t first, size_t end)
{
    const unsigned count = end - first;
    const union rl_egress egress = egresses[first];
    union rl_egress difference = {.word = 0};

    for (size_t i = first; i < end; i++)
        difference.word |= egresses[i].word ^ egress.word;
    if (unlikely((difference.port | egress.port) == RL_NO_PORT)) {
        rl_transmit_with_tunnels(core, vector->packets + first, egresses + first, count);
        return;
    }
    if (difference.word || egress.vlan) {
        for (size_t i = first; i < end; i++)
            rl_leave_interface(core, vector->packets[i], egresses[i]);
    } else {
        rl_tally_add(&core->interfaces[egress.interface].tx, count,
                     rl_vector_bytes(vector, first, end) + count * RL_ETHER_SIZE);
    }
    if (!difference.port)
        rl_transmit_many(core, vector->packets + first, count, egress.port);
    for (size_t i = first; difference.port && i < end; i++)
        rl_transmit(core, vector->packets[i], egresses[i].port);
}

/* Returns how many there are. */
RL_INLINE size_t rl_choose_adjacencies(const struct rl_plane *plane, const struct rl_vector *vector,
                                       enum rl_family family, struct rl_adjacency **adjacencies)
{
    void *const *targets = plane->state.nexthops.targets;
    const uint64_t seed = plane->seed;
    const size_t count = vector->count;
    uintptr_t all = 0;

    RL_UNROLL
    for (size_t i = 0; i < count; i++)
        all |= (uintptr_t)(adjacencies[i] = rl_acquire(targets[rl_leaf_value(vector->leaves[i])]));
    for (size_t i = 0; all & RL_TARGET_ECMP && i < count; i++)
        adjacencies[i] = rl_target_pick(adjacencies[i], vector->headers[i], family, seed);
    return count;
}

/* A run is queued before the packet that ends it, so that no flow is reordered. */
RL_INLINE void rl_output_runs(struct rl_core *core, struct rl_vector *vector, enum rl_family family,
                              struct rl_adjacency *const *adjacencies, bool judged)
{
    union rl_egress egresses[RL_BURST];

    for (size_t first = 0, count = vector->count; first < count;) {
        const size_t end = rl_rewrite_run(core, vector, family, adjacencies, egresses, first, count);

        for (size_t i = first; judged && i < end; i++)
            vector->packets[i]->ol_flags &= ~RL_HAS_METADATA;
        core->counters.forwarded += end - first;
        if (end > first)
            rl_transmit_run(core, vector, egresses, first, end);
        if (end < count && judged)
            rl_output_send(core, vector, end);
        else if (end < count)
            rl_output_one(core, vector->packets[end], vector->origins[end], vector->leaves[end],
                          adjacencies[end]);
        first = end + 1;
    }
}

RL_INLINE void rl_output_stage(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    struct rl_adjacency *adjacencies[RL_BURST];
    const size_t count = rl_choose_adjacencies(core->plane, vector, family, adjacencies);

    if (likely(!rl_attached(&core->plane->features, RL_POINT_POSTROUTING))) {
        rl_output_runs(core, vector, family, adjacencies, false);
        return;
    }
    memcpy(vector->adjacencies, adjacencies, count * sizeof(void *));
    rl_output_judge(core, vector, family);
    rl_output_runs(core, vector, family, vector->adjacencies, true);
}

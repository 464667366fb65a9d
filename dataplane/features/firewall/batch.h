/* One router's firewall, and some packets on their way through one of its hooks. */
#pragma once

#include "features/firewall/connections.h"
#include "features/firewall/passage.h"
#include "features/firewall/ruleset.h"
#include "pipeline/vector.h"

#define RL_JOURNAL_SIZE 1024

/* What prerouting has counted, and would take back if the kernel were to get the packet and count it too. */
struct rl_journal {
    unsigned count;
    struct {
        const struct rte_mbuf *packet; /* NULL once it has been taken back */
        uint32_t slot, bytes;
    } entries[RL_JOURNAL_SIZE];
};

struct rl_firewall {
    /* The writer swaps these with the staged ones while the cores pause. */
    struct rl_firewall_parts {
        struct rl_ruleset *ruleset;
        struct rl_names *names; /* by interface */
        struct rl_connections *connections;
    } now, staged;
    struct rl_fragments *fragments;
    bool stages_ruleset, stages_connections, stages_sets, checks_masquerades;

    int log; /* a pipe that never blocks; 0 until a ruleset needs it */
    uint64_t log_allowance, unlogged;

    struct rl_firewall_core {
        uint64_t draws;
        struct rl_journal journal;
    } __rte_cache_aligned cores[RL_MAX_WORKERS + 2];
};

extern const struct rl_feature rl_firewall_feature;

static inline struct rl_firewall *rl_firewall_of(const struct rl_plane *plane)
{
    return rl_feature_state(&plane->features, &rl_firewall_feature);
}

struct rl_batch {
    struct rl_core *core;
    struct rl_firewall *firewall;
    struct rl_ruleset *ruleset;
    const struct rl_program *program;
    struct rl_vector *vector;
    enum rl_family family;
    enum rl_chain_hook hook;
    bool again;          /* a VRF's packets pass prerouting a second time, as arriving on the VRF */
    rl_packet_set live;  /* those that the hook is still to judge */
    rl_packet_set taken; /* those that have left the vector */
    rl_packet_set
        established; /* those known to be so, which may skip a chain that begins by accepting them */
};

RL_INLINE struct rl_passage *rl_passage_at(const struct rl_batch *batch, unsigned i)
{
    return rl_passage_of(batch->vector->packets[i]);
}

RL_INLINE struct rl_firewall_core *rl_own_part(const struct rl_batch *batch)
{
    return &batch->firewall->cores[batch->core->index];
}

/* Returns the packet, which is now the caller's. */
RL_INLINE struct rte_mbuf *rl_batch_take(struct rl_batch *batch, unsigned i)
{
    batch->live &= ~((rl_packet_set)1 << i);
    batch->taken |= (rl_packet_set)1 << i;
    return batch->vector->packets[i];
}

static inline void rl_batch_drop(struct rl_batch *batch, unsigned i, enum rl_drop reason)
{
    rl_drop(batch->core, rl_batch_take(batch, i), reason);
}

/* The packet's connection, locked, to be changed. NULL if it has none any more, and in a trace. */
static inline struct rl_connection *rl_batch_connection(const struct rl_batch *batch, unsigned i)
{
    const struct rl_passage *passage = rl_passage_at(batch, i);

    return batch->core->trace
               ? NULL
               : rl_connection_revisit(batch->firewall->now.connections, passage->entry, passage->serial);
}

/* The interface that the packet is to leave by, or RL_LOOPBACK if that is not known yet. */
RL_INLINE uint16_t rl_batch_oif(const struct rl_batch *batch, unsigned i)
{
    return batch->hook >= RL_FORWARD ? batch->vector->adjacencies[i]->interface : RL_LOOPBACK;
}

/* Whether rules see a VRF's member by its own name. */
RL_INLINE bool rl_batch_sees_member(const struct rl_batch *batch)
{
    return batch->hook == RL_PREROUTING && !batch->again;
}

/* The side that the hook's NAT translates. */
RL_INLINE enum rl_side rl_batch_side(const struct rl_batch *batch)
{
    return batch->hook == RL_PREROUTING || batch->hook == RL_OUTPUT ? RL_DESTINATION : RL_SOURCE;
}

static inline uint64_t rl_batch_random(const struct rl_batch *batch)
{
    const uint64_t seed = rl_hash_word(batch->core->plane->seed, batch->core->index);

    return rl_hash_word(rl_hash_word(seed, rl_own_part(batch)->draws++), seed);
}

RL_INLINE rl_value rl_load_value(const uint8_t *bytes, unsigned size)
{
    rl_value value = 0;

    switch (size) {
    case 2:
        return rl_load_be16(bytes);
    case 4:
        return rl_load_be32(bytes);
    case 16:
        return (rl_value)rl_load_be64(bytes) << 64 | rl_load_be64(bytes + 8);
    default:
        for (unsigned i = 0; i < size; i++)
            value = value << 8 | bytes[i];
        return value;
    }
}

static inline void rl_store_value(uint8_t *bytes, unsigned size, rl_value value)
{
    for (; size--; value >>= 8)
        bytes[size] = (uint8_t)value;
}

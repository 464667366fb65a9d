/*
 * Takes a burst from the root's entries down through 256-way nodes.
 *
 * It goes level by level, so that the cache misses of a level overlap, and with no branch that depends on
 * an address: a key that has reached its leaf goes on reading entry 0, and keeps what it had. The
 * arithmetic is in loops of its own, which the compiler turns into vector code.
 */
#pragma once

#include "lookup/fib.h"

/* With at most one key in this many still on its way, each goes on by itself. */
#define RL_STRAGGLERS 16

struct rl_descent {
    const uint32_t *nodes;
    const union rl_keys *keys;
    const uint32_t *starts; /* if not NULL, each key sits out the levels before this byte of it */
    uint32_t *leaves;       /* each key's entry so far */
    size_t count;
    unsigned byte; /* that indexes the next level */
};

RL_INLINE uint32_t rl_descent_slot(const struct rl_descent *descent, enum rl_family family, size_t i,
                                   unsigned byte)
{
    const uint32_t index = family == RL_IP4 ? descent->keys->ip4[i] >> (24 - 8 * byte)
                                            : descent->keys->ip6[i][byte / 4] >> byte % 4 * 8;

    return descent->leaves[i] * RL_NODE_ENTRIES | rl_node_index(descent->leaves[i], index, family);
}

/* All ones if the key goes on to the next level. */
RL_INLINE uint32_t rl_descent_mask(const struct rl_descent *descent, size_t i)
{
    const uint32_t started = !descent->starts || descent->starts[i] <= descent->byte;

    return -(descent->leaves[i] / RL_LEAF_CHILD & started);
}

RL_INLINE void rl_descent_aim(const struct rl_descent *descent, enum rl_family family,
                              uint32_t *restrict slots)
{
    for (size_t i = 0; i < descent->count; i++)
        slots[i] = rl_descent_slot(descent, family, i, descent->byte) & rl_descent_mask(descent, i);
}

/* Reads the entries that were aimed at. */
RL_INLINE void rl_descent_take(struct rl_descent *descent, uint32_t *restrict slots)
{
    const struct rl_descent local = *descent;

    RL_UNROLL
    for (size_t i = 0; i < local.count; i++)
        slots[i] = rl_acquire(local.nodes[slots[i]]);
    for (size_t i = 0; i < local.count; i++)
        local.leaves[i] ^= (local.leaves[i] ^ slots[i]) & rl_descent_mask(&local, i);
    descent->byte++;
}

/* Prefetches leave the processor's pipeline at once, so more of them are under way than loads would be. */
RL_INLINE void rl_descent_step(struct rl_descent *descent, enum rl_family family)
{
    uint32_t slots[RL_BURST];

    rl_descent_aim(descent, family, slots);
    RL_UNROLL
    for (size_t i = 0; i < descent->count; i++)
        rte_prefetch0(&descent->nodes[slots[i]]);
    rl_descent_take(descent, slots);
}

/* For a caller that has other work to do before it takes them. */
RL_INLINE void rl_descent_aim_ahead(const struct rl_descent *descent, enum rl_family family,
                                    uint32_t *restrict slots)
{
    rl_descent_aim(descent, family, slots);
    RL_PREFETCH_ALL(i, descent->count, &descent->nodes[slots[i]]);
}

RL_INLINE unsigned rl_descent_left(const struct rl_descent *descent)
{
    unsigned left = 0;

    for (size_t i = 0; i < descent->count; i++)
        left += descent->leaves[i] / RL_LEAF_CHILD & 1;
    return left;
}

RL_INLINE void rl_descent_finish(struct rl_descent descent, enum rl_family family)
{
    unsigned left;

    while ((left = rl_descent_left(&descent)) > descent.count / RL_STRAGGLERS)
        rl_descent_step(&descent, family);
    for (size_t i = 0; left; i++) {
        if (likely(!(descent.leaves[i] & RL_LEAF_CHILD)))
            continue;
        for (unsigned byte = descent.starts ? RTE_MAX(descent.byte, descent.starts[i]) : descent.byte;
             descent.leaves[i] & RL_LEAF_CHILD; byte++)
            descent.leaves[i] = rl_acquire(descent.nodes[rl_descent_slot(&descent, family, i, byte)]);
        left--;
    }
}

/* Reads the root's entries. */
RL_INLINE struct rl_descent rl_descent_begin(const struct rl_fib *fib, enum rl_family family,
                                             const union rl_keys *keys, uint32_t *restrict leaves,
                                             size_t count)
{
    const uint32_t *root = fib->root;
    const unsigned shift = 32 - fib->root_bits;

    RL_UNROLL
    for (size_t i = 0; i < count; i++)
        leaves[i] = rl_acquire(root[rl_key_head(family, keys, i) >> shift]);
    return (struct rl_descent){fib->nodes->entries, keys, NULL, leaves, count, fib->root_bits / 8};
}

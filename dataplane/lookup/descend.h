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

RL_INLINE uint32_t rl_node_slot(uint32_t entry, uint32_t word, unsigned byte)
{
    return entry * RL_NODE_ENTRIES | (word >> (24 - byte % 4 * 8) & 0xff);
}

/* `byte` indexes the first level. With `starts`, each key sits out the levels before its own first byte. */
RL_INLINE void rl_descend(const uint32_t *nodes, enum rl_family family, const union rl_keys *keys,
                          uint32_t *restrict leaves, unsigned count, unsigned byte, const uint32_t *starts)
{
    uint32_t words[RL_BURST], masks[RL_BURST], slots[RL_BURST];
    unsigned left;

    for (const unsigned first = byte;; byte++) {
        left = 0;
        for (unsigned i = 0; i < count; i++)
            left += (leaves[i] & RL_LEAF_CHILD) / RL_LEAF_CHILD;
        if (left <= count / RL_STRAGGLERS)
            break;
        if (byte == first || byte % 4 == 0)
            RL_UNROLL
            for (size_t i = 0; i < count; i++)
                words[i] = rl_key_word(family, keys, i, byte);
        for (unsigned i = 0; i < count; i++) {
            masks[i] =
                -(uint32_t)((leaves[i] & RL_LEAF_CHILD) != 0) & -(uint32_t)(!starts || starts[i] <= byte);
            slots[i] = rl_node_slot(leaves[i], words[i], byte) & masks[i];
        }

        /* Prefetches leave the pipeline at once, so more of them are under way than loads would be. */
        RL_UNROLL
        for (size_t i = 0; i < count; i++)
            rte_prefetch0(&nodes[slots[i]]);
        RL_UNROLL
        for (size_t i = 0; i < count; i++)
            slots[i] = rl_acquire(nodes[slots[i]]);
        for (unsigned i = 0; i < count; i++)
            leaves[i] = (slots[i] & masks[i]) | (leaves[i] & ~masks[i]);
    }
    for (unsigned i = 0; left; i++) {
        if (likely(!(leaves[i] & RL_LEAF_CHILD)))
            continue;
        for (unsigned at = starts ? RTE_MAX(byte, starts[i]) : byte; leaves[i] & RL_LEAF_CHILD; at++)
            leaves[i] = rl_acquire(nodes[rl_node_slot(leaves[i], rl_key_word(family, keys, i, at), at)]);
        left--;
    }
}

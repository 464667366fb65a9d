/*
 * A copy of DIR-24-8's root with a byte for each entry: the leaf's value, if that fits.
 *
 * Traffic to a full table spends more time waiting for the root than on anything else. At a quarter of the
 * size, far more of it stays in the caches and the TLB.
 */
#pragma once

#include "lookup/fib.h"

#define RL_BYTE_VALUES 255 /* and as an entry, this says to read the root */

RL_INLINE uint8_t rl_byte_root_entry(uint32_t entry)
{
    return entry & RL_LEAF_CHILD || rl_leaf_value(entry) > RL_BYTE_VALUES ? RL_BYTE_VALUES : (uint8_t)entry;
}

RL_INLINE const uint8_t *rl_byte_root_at(const uint8_t *byte_root, uint32_t key)
{
    return &byte_root[key >> (32 - RL_DIR24_BITS)];
}

/* Looks up in the root the keys whose `leaves` say so. */
void rl_byte_root_look_further(const struct rl_fib *fib, const union rl_keys *keys, uint32_t *leaves,
                               unsigned count);

/* As an engine's lookup, except that a byte has no room for a length: its leaf claims to be a /24's. */
RL_INLINE void rl_byte_root_lookup(const struct rl_fib *fib, const union rl_keys *keys,
                                   uint32_t *restrict leaves, size_t count)
{
    const uint8_t *byte_root = fib->byte_root;
    uint32_t most = 0;

    RL_UNROLL
    for (size_t i = 0; i < count; i++)
        leaves[i] = rl_acquire(*rl_byte_root_at(byte_root, keys->ip4[i]));
    for (size_t i = 0; i < count; i++) {
        most = leaves[i] > most ? leaves[i] : most;
        leaves[i] = leaves[i] ? rl_leaf(leaves[i], RL_DIR24_BITS) : 0;
    }
    if (unlikely(most == RL_BYTE_VALUES))
        rl_byte_root_look_further(fib, keys, leaves, count);
}

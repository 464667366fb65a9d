/*
 * A copy of DIR-24-8's root with a byte for each entry: the leaf's value, if that fits.
 *
 * Traffic to a full table spends more time waiting for the root than on anything else. At a quarter of the
 * size, far more of it stays in the caches and the TLB. A value that does not fit costs a second wait, so
 * readers use the copy only while at most one entry in eight has such a value.
 */
#pragma once

#include "lookup/fib.h"

#define RL_BYTE_VALUES 255 /* and as an entry, this says to read the root */

RL_INLINE uint8_t rl_byte_root_entry(uint32_t entry)
{
    return entry & RL_LEAF_CHILD || rl_leaf_value(entry) > RL_BYTE_VALUES ? RL_BYTE_VALUES : (uint8_t)entry;
}

/* Whichever of the two roots an IPv4 lookup will read first, for prefetching. */
struct rl_first_root {
    const uint8_t *bytes; /* NULL unless the FIB is DIR-24-8 */
    unsigned shift;       /* turns a key into an offset within its entry */
};

RL_INLINE struct rl_first_root rl_first_root_of(const struct rl_fib *fib)
{
    if (!fib->byte_root || rl_acquire(fib->reads_bytes))
        return (struct rl_first_root){fib->byte_root, 32 - RL_DIR24_BITS};
    return (struct rl_first_root){(const uint8_t *)fib->root, 32 - RL_DIR24_BITS - 2};
}

RL_INLINE const uint8_t *rl_first_root_at(struct rl_first_root root, uint32_t key)
{
    return &root.bytes[key >> root.shift];
}

RL_INLINE void rl_first_root_prefetch(const struct rl_fib *fib, const union rl_keys *keys, size_t count)
{
    const struct rl_first_root root = rl_first_root_of(fib);

    if (root.bytes)
        RL_PREFETCH_ALL(i, count, rl_first_root_at(root, keys->ip4[i]));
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
        leaves[i] = rl_acquire(byte_root[keys->ip4[i] >> (32 - RL_DIR24_BITS)]);
    for (size_t i = 0; i < count; i++) {
        most = leaves[i] > most ? leaves[i] : most;
        leaves[i] = leaves[i] ? rl_leaf(leaves[i], RL_DIR24_BITS) : 0;
    }
    if (unlikely(most == RL_BYTE_VALUES))
        rl_byte_root_look_further(fib, keys, leaves, count);
}

/*
 * A 256-way trie, one byte of the address to a level.
 *
 * A burst is walked level by level, so that its cache misses overlap, and without a branch that depends
 * on an address: each level writes the next one's work list, and advances it by a comparison's result.
 */
#include "base/memory.h"
#include "lookup/stride.h"

#include <errno.h>
#include <stdlib.h>

static int trie_init(struct rl_fib *fib)
{
    fib->root = rl_allocate(sizeof(*fib->root) << fib->root_bits, "a table");
    return fib->root ? 0 : -ENOMEM;
}

static void trie_release(struct rl_fib *fib)
{
    rl_stride_release(fib);
    free(fib->root);
}

RL_INLINE uint32_t key_head(enum rl_family family, const void *keys, unsigned i)
{
    return family == RL_IP4 ? ((const uint32_t *)keys)[i] : rl_load_be32(((const uint8_t *const *)keys)[i]);
}

RL_INLINE uint8_t key_byte(enum rl_family family, const void *keys, unsigned i, unsigned byte)
{
    if (family == RL_IP4)
        return (uint8_t)(key_head(family, keys, i) >> (24 - 8 * byte));
    return ((const uint8_t *const *)keys)[i][byte];
}

RL_INLINE void trie_lookup(const struct rl_fib *fib, enum rl_family family, const void *keys,
                           uint32_t *restrict leaves, unsigned count)
{
    const uint32_t *root = fib->root;
    uint32_t *nodes = fib->nodes->entries;
    const unsigned root_bits = fib->root_bits;
    uint16_t walking[RL_BURST];
    unsigned left = 0;

    for (unsigned i = 0; i < count; i++) {
        const uint32_t entry = rl_acquire(root[key_head(family, keys, i) >> (32 - root_bits)]);

        leaves[i] = entry;
        walking[left] = (uint16_t)i;
        left += (entry & RL_LEAF_CHILD) != 0;
    }
    for (unsigned byte = root_bits / 8; left; byte++) {
        const unsigned level_count = left;

        /* The next list's stores depend on these loads, so the loads have a loop of their own. */
        for (unsigned k = 0; k < level_count; k++) {
            const unsigned i = walking[k];

            leaves[i] = rl_acquire(rl_node_at(nodes, leaves[i])[key_byte(family, keys, i, byte)]);
        }
        left = 0;
        for (unsigned k = 0; k < level_count; k++) {
            const unsigned i = walking[k];

            walking[left] = (uint16_t)i;
            left += (leaves[i] & RL_LEAF_CHILD) != 0;
        }
    }
}

static void trie_lookup4(const struct rl_fib *fib, const uint32_t *keys, uint32_t *leaves, unsigned count)
{
    trie_lookup(fib, RL_IP4, keys, leaves, count);
}

static void trie_lookup6(const struct rl_fib *fib, const uint8_t *const *keys, uint32_t *leaves,
                         unsigned count)
{
    trie_lookup(fib, RL_IP6, keys, leaves, count);
}

#define TRIE256(bits)                                                                       \
    {                                                                                       \
        .name = "trie256", .root_bits = (bits), .init = trie_init, .release = trie_release, \
        .insert = rl_stride_insert, .remove = rl_stride_remove, .lookup4 = trie_lookup4,    \
        .lookup6 = trie_lookup6,                                                            \
    }

const struct rl_engine rl_trie256 = TRIE256(8);
const struct rl_engine rl_trie256_wide = TRIE256(16);

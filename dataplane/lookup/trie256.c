/* A 256-way trie, one byte of the address to a level. */
#include "base/memory.h"
#include "lookup/descend.h"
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

RL_INLINE void trie_lookup(const struct rl_fib *fib, enum rl_family family, const void *keys,
                           uint32_t *restrict leaves, unsigned count)
{
    const struct rl_fib_root root = rl_fib_root_of(fib);

    RL_UNROLL
    for (unsigned i = 0; i < count; i++)
        leaves[i] = rl_acquire(root.entries[rl_key_word(family, keys, i, 0) >> root.shift]);
    rl_descend(fib->nodes->entries, family, keys, leaves, count, fib->root_bits / 8, NULL);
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

/* A 256-way trie, one byte of the address to a level. */
#include "base/memory.h"
#include "lookup/descend.h"
#include "lookup/stride.h"

#include <errno.h>
#include <stdlib.h>

static size_t root_size(const struct rl_fib *fib)
{
    return sizeof(*fib->root) << fib->root_bits;
}

/* Of a mapped root, only the pages that routes fall in are ever touched. */
static int trie_init(struct rl_fib *fib)
{
    const size_t size = root_size(fib);

    fib->root = size < RL_HUGE_PAGE ? rl_allocate(size, "a table") : rl_map(size, 0, "a table");
    return fib->root ? 0 : -ENOMEM;
}

static void trie_release(struct rl_fib *fib)
{
    rl_stride_release(fib);
    if (root_size(fib) < RL_HUGE_PAGE)
        free(fib->root);
    else
        rl_unmap(fib->root, root_size(fib));
}

static void trie_lookup4(const struct rl_fib *fib, const union rl_keys *keys, uint32_t *leaves,
                         unsigned count)
{
    rl_descent_finish(rl_descent_begin(fib, RL_IP4, keys, leaves, count), RL_IP4);
}

static void trie_lookup6(const struct rl_fib *fib, const union rl_keys *keys, uint32_t *leaves,
                         unsigned count)
{
    rl_descent_finish(rl_descent_begin(fib, RL_IP6, keys, leaves, count), RL_IP6);
}

#define TRIE256(bits)                                                                                   \
    {                                                                                                   \
        .name = "trie256", .root_bits = (bits), .init = trie_init, .release = trie_release,             \
        .bytes_needed = rl_stride_bytes_needed, .insert = rl_stride_insert, .remove = rl_stride_remove, \
        .lookup = {trie_lookup4, trie_lookup6}, .measure = rl_stride_measure,                           \
    }

const struct rl_engine rl_trie256 = TRIE256(8);
const struct rl_engine rl_trie256_wide = TRIE256(16);
const struct rl_engine rl_trie256_dir24 = TRIE256(RL_DIR24_BITS);

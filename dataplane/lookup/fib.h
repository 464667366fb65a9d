/*
 * Longest-prefix match behind one interface. A FIB maps one family's prefixes to leaves.
 *
 * One writer changes it while any number of readers look up, with no locks: each address gives its
 * old or its new leaf, provided that a grace period lies between additions and the removals that they make
 * up for. Nodes that the writer gives up are retired, and it is the writer's job to
 * recycle them after a grace period.
 */
#pragma once

#include "lookup/engine.h"

extern const struct rl_engine rl_dir24_8;
extern const struct rl_engine rl_lpc;
extern const struct rl_engine rl_trie256;       /* with an 8-bit root */
extern const struct rl_engine rl_trie256_wide;  /* with a 16-bit root */
extern const struct rl_engine rl_trie256_dir24; /* with a 24-bit root, for IPv6 */

enum rl_engine_choice {
    RL_ENGINE_AUTO,
    RL_ENGINE_DIR24_8,
    RL_ENGINE_TRIE256,
    RL_ENGINE_LPC,
    RL_ENGINE_GPU,
};

/* By the name that users write. Any other is `auto`. */
enum rl_engine_choice rl_engine_choice_named(const char *name);

/* The engine for a table of this size. It keeps `current`, which may be NULL, until it is well outgrown. */
const struct rl_engine *rl_engine_for(enum rl_engine_choice choice, enum rl_family family, size_t routes,
                                      const struct rl_engine *current);

/* What `auto` means for a table of this size, among so many others. */
enum rl_engine_choice rl_engine_choice_among(size_t tables, size_t routes, const struct rl_engine *current);

struct rl_fib *rl_fib_create(const struct rl_engine *engine, enum rl_family family, struct rl_nodes *nodes);
void rl_fib_destroy(struct rl_fib *fib);

/* For the writer. `count_by_length` has how many routes there are of each length. */
struct rl_fib_stats rl_fib_measure(const struct rl_fib *fib, const uint32_t *count_by_length);

/* The most of `nodes` that adding a prefix of this length can take. Give it to rl_nodes_reserve() first. */
size_t rl_fib_bytes_needed(const struct rl_fib *fib, unsigned length);

/* Adds the prefix, or changes its value, which is not 0. */
void rl_fib_insert(struct rl_fib *fib, const struct rl_prefix *prefix, uint32_t value);

/* Removes the prefix if it is there. `cover` is the leaf of the longest that contains it, or 0. */
void rl_fib_remove(struct rl_fib *fib, const struct rl_prefix *prefix, uint32_t cover);

/* A grace period after changes. With `among_many`, a small table gets a range index for lookup/mixed.h. */
void rl_fib_commit(struct rl_fib *fib, bool among_many);

uint32_t rl_fib_lookup_one(const struct rl_fib *fib, const struct rl_addr *addr);

static inline void rl_fib_stats_add(struct rl_fib_stats *stats, size_t routes, unsigned depth)
{
    stats->routes += routes;
    stats->total_depth += routes * depth;
    if (routes && depth > stats->max_depth)
        stats->max_depth = depth;
}

RL_INLINE void rl_keys_set(union rl_keys *keys, enum rl_family family, size_t i, const uint8_t *address)
{
    if (family == RL_IP4)
        keys->ip4[i] = rl_load_be32(address);
    else
        memcpy(keys->ip6[i], address, sizeof(keys->ip6[i]));
}

/* A key's first 32 bits. */
RL_INLINE uint32_t rl_key_head(enum rl_family family, const union rl_keys *keys, size_t i)
{
    return family == RL_IP4 ? keys->ip4[i] : __builtin_bswap32(keys->ip6[i][0]);
}

/*
 * Starts to fetch `address` for each `i` below `count`, into the second-level cache. That can wait for a
 * whole burst's lines at once, whereas the first level stalls, or drops the request, at some twenty.
 */
#define RL_PREFETCH_ALL(i, count, address) \
    RL_UNROLL for (size_t i = 0; (i) < (count); (i)++) rte_prefetch1(address)

/* Starts to fetch the root's entry for one address. */
RL_INLINE void rl_fib_prefetch(const struct rl_fib *fib, const uint8_t *address)
{
    if (fib->root)
        rte_prefetch1(&fib->root[rl_load_be32(address) >> (32 - fib->root_bits)]);
    if (fib->byte_root)
        rte_prefetch1(&fib->byte_root[rl_load_be32(address) >> (32 - RL_DIR24_BITS)]);
}

/* The leaf of every address, if the FIB has only a default route; or else 0. */
RL_INLINE uint32_t rl_fib_only_leaf(const struct rl_fib *fib)
{
    const uint32_t leaf = (uint32_t)rl_acquire(fib->fallback);

    return rl_acquire(fib->bare) ? leaf : 0;
}

/* Gives the misses the default route. Returns false if that has changed since `fallback` was read. */
RL_INLINE bool rl_fib_fall_back(const struct rl_fib *fib, uint64_t fallback, uint32_t *leaves, size_t count)
{
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    if (unlikely(fallback != rl_acquire(fib->fallback)))
        return false;
    for (size_t i = 0; (uint32_t)fallback && i < count; i++)
        leaves[i] = leaves[i] ? leaves[i] : (uint32_t)fallback;
    return true;
}

RL_INLINE void rl_fib_lookup(const struct rl_fib *fib, enum rl_family family, const union rl_keys *keys,
                             uint32_t *leaves, unsigned count)
{
    uint64_t fallback;

    do {
        fallback = rl_acquire(fib->fallback);
        fib->engine->lookup[family](fib, keys, leaves, count);
    } while (!rl_fib_fall_back(fib, fallback, leaves, count));
}

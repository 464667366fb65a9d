/* One descent serves every table that is a root over 256-way nodes. Other engines answer for themselves. */
#include "lookup/mixed.h"

#include "lookup/range_index.h"

#define INDEXED_BYTES 4

static const uint32_t miss; /* where a rootless key sits out the descent */

RL_INLINE void begin(struct rl_mixed *mixed, enum rl_family family, const union rl_keys *keys, size_t count)
{
    const struct rl_range_index *indexes[RL_BURST];
    size_t branches[RL_BURST];

    mixed->rootless = 0;
    for (size_t i = 0; i < count; i++) {
        mixed->fallbacks[i] = rl_acquire(mixed->fibs[i]->fallback);
        indexes[i] = rl_acquire(mixed->fibs[i]->range_index);
        rl_range_index_prefetch(indexes[i]);
    }
    for (size_t i = 0; i < count; i++)
        branches[i] =
            likely(indexes[i]) ? rl_range_index_find_branch(indexes[i], rl_key_head(family, keys, i)) : 0;
    for (size_t i = 0; i < count; i++) {
        const uint32_t key = rl_key_head(family, keys, i);
        const struct rl_fib *fib = mixed->fibs[i];

        if (likely(indexes[i])) {
            mixed->places[i] = rl_range_index_find_line(indexes[i], branches[i], key);
            mixed->starts[i] = INDEXED_BYTES;
        } else if (!fib->root) {
            mixed->places[i] = &miss;
            mixed->starts[i] = INDEXED_BYTES + 1;
            mixed->rootless |= (rl_packet_set)1 << i;
        } else {
            mixed->places[i] = &fib->root[key >> (32 - fib->root_bits)];
            mixed->starts[i] = fib->root_bits / 8;
        }
        rte_prefetch1(mixed->places[i]);
    }
}

static void look_up_rootless(const struct rl_mixed *mixed, enum rl_family family, const union rl_keys *keys,
                             uint32_t *leaves)
{
    for (rl_packet_set left = mixed->rootless, same; left; left &= ~same) {
        const struct rl_engine *engine = mixed->fibs[__builtin_ctzll(left)]->engine;

        same = 0;
        for (rl_packet_set rest = left; rest;) {
            const unsigned i = rl_packet_set_pop(&rest);

            same |= (rl_packet_set)(mixed->fibs[i]->engine == engine) << i;
        }
        engine->lookup_each[family](mixed->fibs, keys, leaves, same);
    }
}

/* Gives misses their default routes. Returns false if one of those has changed meanwhile. */
RL_INLINE bool fall_back(const struct rl_mixed *mixed, uint32_t *restrict leaves, size_t count)
{
    uint32_t least = UINT32_MAX;
    uint64_t changes = 0;

    for (size_t i = 0; i < count; i++)
        least = RTE_MIN(least, leaves[i]);
    for (size_t i = 0; !least && i < count; i++) {
        changes |= mixed->fallbacks[i] ^ rl_acquire(mixed->fibs[i]->fallback);
        leaves[i] |= (uint32_t)mixed->fallbacks[i] & -(uint32_t)!leaves[i];
    }
    return !changes;
}

/* Reads what was fetched last: at first the places, and then a level of nodes. */
RL_INLINE struct rl_descent take(struct rl_mixed *mixed, enum rl_family family)
{
    struct rl_descent descent = mixed->descent;
    uint32_t *restrict leaves = descent.leaves;

    descent.starts = mixed->starts; /* as it was, but now the compiler knows */
    if (descent.byte) {
        rl_descent_take(&descent, mixed->slots);
        return descent;
    }
    descent.byte = INDEXED_BYTES;
    for (size_t i = 0; i < descent.count; i++) {
        if (likely(mixed->starts[i] == INDEXED_BYTES)) {
            leaves[i] = rl_range_index_find_entry(mixed->places[i], rl_key_head(family, descent.keys, i));
        } else {
            leaves[i] = rl_acquire(*(const uint32_t *)mixed->places[i]);
            descent.byte = RTE_MIN(descent.byte, mixed->starts[i]);
        }
    }
    return descent;
}

RL_INLINE bool finish(struct rl_mixed *mixed, enum rl_family family)
{
    const struct rl_descent descent = take(mixed, family);

    rl_descent_finish(descent, family);
    if (unlikely(mixed->rootless))
        look_up_rootless(mixed, family, descent.keys, descent.leaves);
    return fall_back(mixed, descent.leaves, descent.count);
}

void rl_mixed_begin(struct rl_mixed *mixed, enum rl_family family, const union rl_keys *keys,
                    uint32_t *leaves, unsigned count)
{
    mixed->descent =
        (struct rl_descent){mixed->fibs[0]->nodes->entries, keys, mixed->starts, leaves, count, 0};
    if (family == RL_IP4)
        begin(mixed, RL_IP4, keys, count);
    else
        begin(mixed, RL_IP6, keys, count);
}

void rl_mixed_advance(struct rl_mixed *mixed)
{
    const struct rl_descent descent = take(mixed, RL_IP6);

    rl_descent_aim_ahead(&descent, RL_IP6, mixed->slots);
    mixed->descent = descent;
}

void rl_mixed_finish(struct rl_mixed *mixed, enum rl_family family)
{
    while (family == RL_IP4 ? !finish(mixed, RL_IP4) : !finish(mixed, RL_IP6))
        rl_mixed_begin(mixed, family, mixed->descent.keys, mixed->descent.leaves, mixed->descent.count);
}

void rl_mixed_lookup(struct rl_mixed *mixed, enum rl_family family, const union rl_keys *keys,
                     uint32_t *leaves, unsigned count)
{
    uintptr_t difference = 0;

    for (unsigned i = 0; i < count; i++)
        difference |= (uintptr_t)mixed->fibs[i] ^ (uintptr_t)mixed->fibs[0];
    if (difference) {
        rl_mixed_begin(mixed, family, keys, leaves, count);
        rl_mixed_finish(mixed, family);
    } else if (count) {
        rl_fib_lookup(mixed->fibs[0], family, keys, leaves, count);
    }
}

/*
 * A small table's first 32 bits, flattened to sorted ranges under a search tree of cache lines.
 *
 * A sparse trie gives nearly every prefix a page of its own. That is harmless for one table, but traffic
 * that is spread over hundreds would miss the cache and the TLB at each level. A range index takes about 16
 * bytes a prefix. It never changes: the writer withdraws it before changing the trie, and later makes
 * another.
 */
#pragma once

#include "lookup/engine.h"

#include <emmintrin.h>

#define RL_RANGE_INDEX_FAN_OUT 16
#define RL_RANGE_INDEX_RANGES 8

/* An end is the last key of a range or of a subtree, biased so that it compares as a signed number. */
union __attribute__((aligned(64))) rl_range_index_line {
    int32_t ends[RL_RANGE_INDEX_FAN_OUT];
    struct {
        int32_t ends[RL_RANGE_INDEX_FAN_OUT - 1]; /* no key is beyond a line's last, so that place is spare */
        uint32_t levels;                          /* above the bottom; at least one */
    } top;
    struct {
        int32_t ends[RL_RANGE_INDEX_RANGES];
        uint32_t
            entries[RL_RANGE_INDEX_RANGES]; /* leaves, or the trie's pointers to its fifth byte's nodes */
    } bottom;
};

/* The children of line n start at 16n + 1. */
struct rl_range_index {
    size_t bytes; /* of it all */
    union rl_range_index_line lines[];
};

/* Returns NULL if there is no memory. Give it to free(). */
struct rl_range_index *rl_range_index_create(const struct rl_fib *fib);

RL_INLINE int32_t rl_range_index_bias(uint32_t key)
{
    return (int32_t)(key ^ 0x80000000U);
}

/* Which of eight ends are below the key, as 16-bit lanes. */
RL_INLINE __m128i rl_range_index_compare(const int32_t *ends, uint32_t key)
{
    const __m128i keys = _mm_set1_epi32(rl_range_index_bias(key));
    const __m128i *quarters = (const __m128i *)ends;

    return _mm_packs_epi32(_mm_cmpgt_epi32(keys, quarters[0]), _mm_cmpgt_epi32(keys, quarters[1]));
}

/* `range_index` may be NULL. */
RL_INLINE void rl_range_index_prefetch(const struct rl_range_index *range_index)
{
    // NOLINTNEXTLINE(*-int-to-ptr)
    rte_prefetch0((const void *)((uintptr_t)range_index + offsetof(struct rl_range_index, lines)));
}

RL_INLINE size_t rl_range_index_child(const struct rl_range_index *range_index, size_t line, uint32_t key)
{
    const int32_t *ends = range_index->lines[line].ends;
    const __m128i below =
        _mm_packs_epi16(rl_range_index_compare(ends, key), rl_range_index_compare(ends + 8, key));

    return line * RL_RANGE_INDEX_FAN_OUT + 1 + __builtin_popcount(_mm_movemask_epi8(below) & INT16_MAX);
}

/* A search has three parts, so that a line can be prefetched between them. This one reads the top line. */
RL_INLINE size_t rl_range_index_find_branch(const struct rl_range_index *range_index, uint32_t key)
{
    const size_t branch = rl_range_index_child(range_index, 0, key);

    rte_prefetch0(&range_index->lines[branch]);
    return branch;
}

RL_INLINE const union rl_range_index_line *rl_range_index_find_line(const struct rl_range_index *range_index,
                                                                    size_t branch, uint32_t key)
{
    size_t line = branch;

    for (unsigned level = 1; level < range_index->lines[0].top.levels; level++)
        line = rl_range_index_child(range_index, line, key);
    return &range_index->lines[line];
}

RL_INLINE uint32_t rl_range_index_find_entry(const union rl_range_index_line *line, uint32_t key)
{
    const unsigned below = _mm_movemask_epi8(rl_range_index_compare(line->bottom.ends, key));

    return line->bottom.entries[__builtin_popcount(below) / 2];
}

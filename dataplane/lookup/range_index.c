#include "lookup/range_index.h"

#include <stdlib.h>

/* The trie is walked twice: with no `bottom`, only to count its ranges. */
struct walk {
    const struct rl_fib *fib;
    union rl_range_index_line *bottom;
    size_t count;   /* of ranges that have ended */
    uint32_t entry; /* of the one that has not */
};

static void end_range(struct walk *walk, uint32_t last)
{
    if (walk->bottom) {
        union rl_range_index_line *line = &walk->bottom[walk->count / RL_RANGE_INDEX_RANGES];

        line->bottom.ends[walk->count % RL_RANGE_INDEX_RANGES] = rl_range_index_bias(last);
        line->bottom.entries[walk->count % RL_RANGE_INDEX_RANGES] = walk->entry;
    }
    walk->count++;
}

/* The entry differs from the one before. It stands for 2 to the `shift` keys, from `first` on. */
static void walk_entry(struct walk *walk, uint32_t entry, uint32_t first, unsigned shift)
{
    if (!(entry & RL_LEAF_CHILD) || !shift) {
        if (first)
            end_range(walk, first - 1);
        walk->entry = entry;
        return;
    }
    const uint32_t *node = rl_node_at(walk->fib->nodes->entries, entry);
    const uint32_t order = rl_node_index(entry, 0, walk->fib->family);

    for (uint32_t byte = 0; byte < RL_NODE_ENTRIES; byte++)
        if (node[byte ^ order] != walk->entry)
            walk_entry(walk, node[byte ^ order], first + (byte << (shift - 8)), shift - 8);
}

static void walk_range(void *walk, uint32_t first, uint32_t leaf)
{
    if (leaf != ((struct walk *)walk)->entry)
        walk_entry(walk, leaf, first, 0);
}

static size_t walk_trie(struct walk walk)
{
    const unsigned shift = 32 - walk.fib->root_bits;

    if (walk.fib->root) {
        for (uint32_t i = 0; i < 1U << walk.fib->root_bits; i++)
            if (walk.fib->root[i] != walk.entry)
                walk_entry(&walk, walk.fib->root[i], i << shift, shift);
    } else {
        walk.fib->engine->list_ranges(walk.fib, walk_range, &walk);
    }
    end_range(&walk, UINT32_MAX);
    return walk.count;
}

struct rl_range_index *rl_range_index_create(const struct rl_fib *fib)
{
    const size_t ranges = walk_trie((struct walk){.fib = fib});
    const size_t bottom_count = (ranges + RL_RANGE_INDEX_RANGES - 1) / RL_RANGE_INDEX_RANGES;
    size_t upper_count = 0;
    unsigned levels = 0;

    for (size_t width = 1; width < bottom_count || !levels; width *= RL_RANGE_INDEX_FAN_OUT, levels++)
        upper_count += width;

    const size_t count = upper_count + bottom_count;
    const size_t bytes = sizeof(struct rl_range_index) + count * sizeof(union rl_range_index_line);
    struct rl_range_index *range_index = aligned_alloc(sizeof(*range_index), bytes);

    if (!range_index)
        return NULL;
    range_index->bytes = bytes;
    for (size_t line = 0; line < count; line++)
        for (unsigned i = 0; i < RL_RANGE_INDEX_FAN_OUT; i++)
            range_index->lines[line].ends[i] = INT32_MAX;
    walk_trie((struct walk){.fib = fib, .bottom = range_index->lines + upper_count});
    for (size_t line = count - 1; line; line--) {
        const unsigned last = (line < upper_count ? RL_RANGE_INDEX_FAN_OUT : RL_RANGE_INDEX_RANGES) - 1;

        range_index->lines[(line - 1) / RL_RANGE_INDEX_FAN_OUT].ends[(line - 1) % RL_RANGE_INDEX_FAN_OUT] =
            range_index->lines[line].ends[last];
    }
    range_index->lines[0].top.levels = levels;
    return range_index;
}

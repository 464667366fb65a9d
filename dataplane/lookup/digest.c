#include "lookup/digest.h"

#include <stdlib.h>

/* The trie is walked twice: with no `bottom`, only to count its ranges. */
struct walk {
    uint32_t *nodes;
    union rl_digest_line *bottom;
    size_t count;   /* of ranges that have ended */
    uint32_t entry; /* of the one that has not */
};

static void end_range(struct walk *walk, uint32_t last)
{
    if (walk->bottom) {
        union rl_digest_line *line = &walk->bottom[walk->count / RL_DIGEST_RANGES];

        line->bottom.ends[walk->count % RL_DIGEST_RANGES] = rl_digest_bias(last);
        line->bottom.entries[walk->count % RL_DIGEST_RANGES] = walk->entry;
    }
    walk->count++;
}

/* The entries stand for the keys from `first` on, 2 to the `shift` each. */
static void walk_entries(struct walk *walk, const uint32_t *entries, size_t count, uint32_t first, unsigned shift)
{
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t key = first + (i << shift);

        if (entries[i] == walk->entry)
            continue;
        if (entries[i] & RL_LEAF_CHILD && shift) {
            walk_entries(walk, rl_node_at(walk->nodes, entries[i]), RL_NODE_ENTRIES, key, shift - 8);
            continue;
        }
        if (key)
            end_range(walk, key - 1);
        walk->entry = entries[i];
    }
}

static size_t walk_trie(struct walk walk, const uint32_t *root, unsigned root_bits)
{
    walk_entries(&walk, root, (size_t)1 << root_bits, 0, 32 - root_bits);
    end_range(&walk, UINT32_MAX);
    return walk.count;
}

struct rl_digest *rl_digest_create(const uint32_t *root, unsigned root_bits, uint32_t *nodes)
{
    const size_t ranges = walk_trie((struct walk){.nodes = nodes}, root, root_bits);
    const size_t bottom_count = (ranges + RL_DIGEST_RANGES - 1) / RL_DIGEST_RANGES;
    size_t upper_count = 0;
    unsigned levels = 0;

    for (size_t width = 1; width < bottom_count; width *= RL_DIGEST_FAN_OUT, levels++)
        upper_count += width;

    const size_t count = upper_count + bottom_count;
    struct rl_digest *digest = aligned_alloc(sizeof(*digest), sizeof(*digest) + count * sizeof(*digest->lines));

    if (!digest)
        return NULL;
    digest->levels = levels;
    for (size_t line = 0; line < count; line++)
        for (unsigned i = 0; i < RL_DIGEST_FAN_OUT; i++)
            digest->lines[line].ends[i] = INT32_MAX;
    walk_trie((struct walk){.nodes = nodes, .bottom = digest->lines + upper_count}, root, root_bits);
    for (size_t line = count - 1; line; line--) {
        const unsigned last = (line < upper_count ? RL_DIGEST_FAN_OUT : RL_DIGEST_RANGES) - 1;

        digest->lines[(line - 1) / RL_DIGEST_FAN_OUT].ends[(line - 1) % RL_DIGEST_FAN_OUT] =
            digest->lines[line].ends[last];
    }
    return digest;
}

/* Reads a whole LPC-trie in the order of addresses, for its statistics and for its range index. */
#include "lookup/lpc.h"

/* Each prefix is counted where it first gives an answer. */
struct survey {
    struct rl_fib_stats *stats;
    rl_lpc_key last[129]; /* an address of the last prefix that was counted, by its length */
    bool any[129];
};

static void survey_leaf(struct survey *survey, uint32_t leaf, rl_lpc_key key, unsigned level)
{
    const unsigned length = rl_leaf_length(leaf);

    if (!leaf || (survey->any[length] && rl_lpc_common(survey->last[length], key) >= length))
        return;
    survey->any[length] = true;
    survey->last[length] = key;
    rl_fib_stats_add(survey->stats, 1, level);
}

static void survey_node(struct survey *survey, const struct rl_lpc_node *node, unsigned depth, unsigned level)
{
    survey->stats->nodes++;
    survey->stats->bytes += node->is_cell ? RL_CELL_BYTES : rl_lpc_bytes(node->bits);
    if (node->position > depth)
        survey_leaf(survey, node->outside, node->key, level);
    for (size_t i = 0; i < rl_lpc_size(node); i++) {
        if (node->slots[i] & RL_LPC_CHILD)
            survey_node(survey, rl_lpc_child(node->slots[i]), rl_lpc_depth(node), level + 1);
        else
            survey_leaf(survey, node->slots[i], rl_lpc_slot_key(node, i), level);
    }
}

void rl_lpc_measure(const struct rl_fib *fib, const uint32_t *count_by_length __rte_unused,
                    struct rl_fib_stats *stats)
{
    const struct rl_lpc *trie = fib->state;

    if (trie->root & RL_LPC_CHILD)
        survey_node(&(struct survey){.stats = stats}, rl_lpc_child(trie->root), 0, 1);
}

/* The entry stands for the IPv4 addresses from `first` up to `end`. */
static void list_entry(rl_lpc_entry entry, uint64_t first, uint64_t end, rl_range_visitor *visitor,
                       void *context)
{
    if (!(entry & RL_LPC_CHILD)) {
        visitor(context, first, entry);
        return;
    }
    const struct rl_lpc_node *node = rl_lpc_child(entry);
    const uint64_t step = UINT64_C(1) << (32 - rl_lpc_depth(node));
    uint64_t next = rl_lpc_slot_key(node, 0) >> 96;

    if (first < next)
        visitor(context, first, node->outside);
    for (size_t i = 0; i < rl_lpc_size(node); i++, next += step)
        list_entry(node->slots[i], next, next + step, visitor, context);
    if (next < end)
        visitor(context, next, node->outside);
}

void rl_lpc_list_ranges(const struct rl_fib *fib, rl_range_visitor *visitor, void *context)
{
    list_entry(((const struct rl_lpc *)fib->state)->root, 0, UINT64_C(1) << 32, visitor, context);
}

/* The LPC-trie as an engine: its writer, and the freeing of its nodes. */
#include "lookup/lpc.h"

#include "base/memory.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>

/* So many slots take about as long to index as one 256-way node. */
#define SLOTS_PER_NODE 16

/* After freeing this many slots at once, it is worth the time to give their pages back. */
#define SLOTS_TO_TRIM (1U << 20)

_Static_assert(sizeof(struct rl_lpc_node) + 2 * sizeof(rl_lpc_entry) <= RL_CELL_BYTES, "a fork fits a cell");

/* Within the prefix, `leaf` is to replace those that are no longer than it. */
struct change {
    const struct rl_fib *fib;
    rl_lpc_key key;
    unsigned length;
    uint32_t leaf;
    bool adds;
};

static int lpc_init(struct rl_fib *fib)
{
    fib->state = rl_allocate(sizeof(struct rl_lpc), "a table");
    return fib->state ? 0 : -ENOMEM;
}

static void free_node(struct rl_fib *fib, struct rl_lpc_node *node)
{
    if (node->is_cell)
        rl_nodes_give_cell(fib->nodes, node);
    else
        free(node);
}

static void lpc_commit(struct rl_fib *fib)
{
    struct rl_lpc *trie = fib->state;
    size_t freed = 0;

    while (trie->retired) {
        struct rl_lpc_node *node = trie->retired;

        trie->retired = node->next;
        freed += rl_lpc_size(node);
        free_node(fib, node);
    }
    if (freed >= SLOTS_TO_TRIM)
        malloc_trim(0);
    trie->starved = false;
    fib->node_count = trie->slots / SLOTS_PER_NODE;
}

static void free_below(struct rl_fib *fib, rl_lpc_entry entry)
{
    struct rl_lpc_node *node = rl_lpc_child(entry);

    if (!(entry & RL_LPC_CHILD))
        return;
    for (size_t i = 0; node->children && i < rl_lpc_size(node); i++)
        free_below(fib, node->slots[i]);
    free_node(fib, node);
}

static void lpc_release(struct rl_fib *fib)
{
    struct rl_lpc *trie = fib->state;

    lpc_commit(fib);
    free_below(fib, trie->root);
    free(trie);
}

/* A fork where the prefix leaves the trie, and a node of its own. */
static size_t lpc_bytes_needed(const struct rl_fib *fib __rte_unused, unsigned length)
{
    return length ? 2 * RL_CELL_BYTES : 0;
}

/* Puts a node above the entry that says the same, so that readers notice nothing. */
static void interpose(const struct change *change, rl_lpc_entry *slot, unsigned position)
{
    const struct rl_lpc_node *child = *slot & RL_LPC_CHILD ? rl_lpc_child(*slot) : NULL;
    struct rl_lpc_node *node = rl_nodes_take_cell(change->fib->nodes);
    struct rl_lpc *trie = change->fib->state;

    *node = (struct rl_lpc_node){.position = position,
                                 .bits = position < change->length,
                                 .is_cell = true,
                                 .outside = child ? child->outside : *slot,
                                 .key = child ? child->key : change->key};
    node->slots[0] = node->slots[1] = node->outside;

    rl_lpc_entry *below = &node->slots[rl_lpc_index(node->key, position, node->bits)];

    *below = *slot;
    trie->slots += rl_lpc_size(node);
    rl_lpc_reshape(trie, below, rl_lpc_depth(node));
    for (size_t i = 0; i < rl_lpc_size(node); i++)
        rl_lpc_count(node, i, 1);
    rl_publish(*slot, rl_lpc_entry_of(node));
}

static bool gives_way(const struct change *change, uint32_t leaf)
{
    return leaf != change->leaf && rl_leaf_length(leaf) <= change->length;
}

/* Returns whether the prefix leads on into the slot's child, which it makes so if the prefix is added. */
static bool make_way(const struct change *change, rl_lpc_entry *slot)
{
    const struct rl_lpc_node *node = rl_lpc_child(*slot);
    unsigned parting = change->length;

    if (*slot & RL_LPC_CHILD) {
        parting = RTE_MIN(parting, rl_lpc_common(node->key, change->key));
        if (parting >= node->position)
            return true;
    }
    if (change->adds)
        interpose(change, slot, parting);
    return change->adds;
}

/* The slot lies within the prefix, or the prefix within the slot. */
static void apply(const struct change *change, rl_lpc_entry *slot, unsigned depth)
{
    if (change->length > depth) {
        if (!make_way(change, slot))
            return;
    } else if (!(*slot & RL_LPC_CHILD)) {
        if (gives_way(change, *slot))
            rl_publish(*slot, change->leaf);
        return;
    } else if (gives_way(change, rl_lpc_child(*slot)->outside)) {
        rl_publish(rl_lpc_child(*slot)->outside, change->leaf);
    }
    struct rl_lpc_node *node = rl_lpc_child(*slot);
    const unsigned below = rl_lpc_depth(node);
    const unsigned spanned = change->length < below ? RTE_MIN(below - change->length, node->bits) : 0;
    const size_t first = rl_lpc_index(change->key, node->position, node->bits) >> spanned << spanned;

    for (size_t i = first; i < first + ((size_t)1 << spanned); i++) {
        rl_lpc_count(node, i, -1);
        apply(change, &node->slots[i], below);
        rl_lpc_count(node, i, 1);
    }
    rl_lpc_reshape(change->fib->state, slot, depth);
}

static void change_prefix(struct rl_fib *fib, const struct rl_prefix *prefix, uint32_t leaf, bool adds)
{
    struct rl_lpc *trie = fib->state;

    apply(&(struct change){fib, rl_lpc_key_of(prefix->addr.bytes), prefix->length, leaf, adds}, &trie->root,
          0);
}

static void lpc_insert(struct rl_fib *fib, const struct rl_prefix *prefix, uint32_t leaf)
{
    change_prefix(fib, prefix, leaf, true);
}

static void lpc_remove(struct rl_fib *fib, const struct rl_prefix *prefix, uint32_t cover)
{
    change_prefix(fib, prefix, cover, false);
}

const struct rl_engine rl_lpc = {
    .name = "lpc",
    .init = lpc_init,
    .release = lpc_release,
    .bytes_needed = lpc_bytes_needed,
    .insert = lpc_insert,
    .remove = lpc_remove,
    .lookup = {rl_lpc_lookup4, rl_lpc_lookup6},
    .measure = rl_lpc_measure,
    .commit = lpc_commit,
    .lookup_each = {rl_lpc_lookup_each4, rl_lpc_lookup_each6},
    .list_ranges = rl_lpc_list_ranges,
};

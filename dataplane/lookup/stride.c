#include "lookup/stride.h"

#define MAX_LEVELS 16

static uint32_t *child_of(const struct rl_fib *fib, uint32_t entry)
{
    return rl_node_at(fib->nodes->entries, entry);
}

static uint32_t *root_entry(const struct rl_fib *fib, const struct rl_prefix *prefix)
{
    return &fib->root[rl_load_be32(prefix->addr.bytes) >> (32 - fib->root_bits)];
}

/* The first of a node's entries that the prefix covers or passes through. `bits` lead to the node. */
static uint32_t *entry_below(const struct rl_fib *fib, uint32_t pointer, const struct rl_prefix *prefix,
                             unsigned bits)
{
    const unsigned spanned = prefix->length < bits + 8 ? bits + 8 - prefix->length : 0;

    return child_of(fib, pointer) +
           (rl_node_index(pointer, prefix->addr.bytes[bits / 8], fib->family) >> spanned << spanned);
}

static void paint(const struct rl_fib *fib, uint32_t *entries, size_t count, unsigned length, uint32_t leaf)
{
    for (size_t i = 0; i < count; i++) {
        if (entries[i] & RL_LEAF_CHILD)
            paint(fib, child_of(fib, entries[i]), RL_NODE_ENTRIES, length, leaf);
        else if (entries[i] != leaf && rl_leaf_length(entries[i]) <= length)
            rl_publish(entries[i], leaf);
    }
}

/* Replaces a leaf by a node that says the same, so that readers notice nothing. */
static void expand(struct rl_fib *fib, uint32_t *entry)
{
    const uint32_t pointer = rl_ids_take(&fib->nodes->ids) | RL_LEAF_VALID | RL_LEAF_CHILD;
    uint32_t *node = child_of(fib, pointer);
    const uint32_t leaf = *entry;

    for (unsigned i = 0; i < RL_NODE_ENTRIES; i++)
        node[i] = leaf;
    fib->node_count++;
    rl_publish(*entry, pointer);
}

static void retire(struct rl_fib *fib, uint32_t pointer)
{
    rl_ids_retire(&fib->nodes->ids, pointer & RL_LEAF_NODE_BITS);
    fib->node_count--;
}

/* Undoes expand() if the node holds nothing longer than the `bits` that lead to it. */
static bool collapse(struct rl_fib *fib, uint32_t *entry, unsigned bits)
{
    const uint32_t pointer = *entry;
    const uint32_t *node = child_of(fib, pointer);

    for (unsigned i = 0; i < RL_NODE_ENTRIES; i++)
        if (node[i] & RL_LEAF_CHILD || rl_leaf_length(node[i]) > bits)
            return false;
    rl_publish(*entry, node[0]);
    retire(fib, pointer);
    return true;
}

/* How many nodes lie between the root and a prefix of this length. */
static unsigned levels_to(const struct rl_fib *fib, unsigned length)
{
    return length > fib->root_bits ? (length - fib->root_bits + 7) / 8 : 0;
}

size_t rl_stride_bytes_needed(const struct rl_fib *fib, unsigned length)
{
    return levels_to(fib, length) * RL_NODE_BYTES;
}

void rl_stride_insert(struct rl_fib *fib, const struct rl_prefix *prefix, uint32_t leaf)
{
    uint32_t *entry = root_entry(fib, prefix);
    unsigned bits = fib->root_bits;

    for (; bits < prefix->length; bits += 8) {
        if (!(*entry & RL_LEAF_CHILD))
            expand(fib, entry);
        entry = entry_below(fib, *entry, prefix, bits);
    }
    paint(fib, entry, (size_t)1 << (bits - prefix->length), prefix->length, leaf);
}

void rl_stride_remove(struct rl_fib *fib, const struct rl_prefix *prefix, uint32_t cover)
{
    uint32_t *path[MAX_LEVELS];
    uint32_t *entry = root_entry(fib, prefix);
    unsigned bits = fib->root_bits;
    unsigned depth = 0;

    for (; bits < prefix->length; bits += 8) {
        if (!(*entry & RL_LEAF_CHILD))
            return;
        path[depth++] = entry;
        entry = entry_below(fib, *entry, prefix, bits);
    }
    paint(fib, entry, (size_t)1 << (bits - prefix->length), prefix->length, cover);
    while (depth && collapse(fib, path[depth - 1], fib->root_bits + 8 * (depth - 1)))
        depth--;
}

void rl_stride_measure(const struct rl_fib *fib, const uint32_t *count_by_length, struct rl_fib_stats *stats)
{
    stats->nodes = 1 + fib->node_count;
    stats->bytes += (sizeof(*fib->root) << fib->root_bits) + fib->node_count * RL_NODE_BYTES;
    for (unsigned length = 1; length <= 8 * rl_addr_size(fib->family); length++)
        rl_fib_stats_add(stats, count_by_length[length], 1 + levels_to(fib, length));
}

static void retire_below(struct rl_fib *fib, const uint32_t *entries, size_t count)
{
    for (size_t i = 0; i < count && fib->node_count; i++) {
        if (entries[i] & RL_LEAF_CHILD) {
            retire_below(fib, child_of(fib, entries[i]), RL_NODE_ENTRIES);
            retire(fib, entries[i]);
        }
    }
}

void rl_stride_release(struct rl_fib *fib)
{
    retire_below(fib, fib->root, (size_t)1 << fib->root_bits);
}

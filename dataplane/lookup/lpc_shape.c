/*
 * Keeps the LPC-trie compressed. A node takes another bit when it would stay over 50% full, and gives one up
 * under 25%. One that no longer tells any addresses apart is cut out of the path.
 */
#include "lookup/lpc.h"

#include "base/memory.h"

#include <stdlib.h>

/* A prefix fills at most this many of the slots that it spans, or a short one would justify any size. */
#define MOST_FILLED 4

/* Whether a leaf fills the slot `index` of a node with this position and depth. */
static bool fills(uint32_t leaf, unsigned position, unsigned depth, size_t index)
{
    const unsigned length = rl_leaf_length(leaf);

    return leaf && length >= position && (index & (((size_t)1 << (depth - length)) - 1)) < MOST_FILLED;
}

/* Which half of a slot at this depth holds a child that skips bits. */
static unsigned side_of(const struct rl_lpc_node *child, unsigned depth)
{
    return rl_lpc_index(child->key, depth, 1);
}

void rl_lpc_count(struct rl_lpc_node *node, size_t index, int sign)
{
    const rl_lpc_entry entry = node->slots[index];
    const unsigned position = node->position, depth = rl_lpc_depth(node);

    if (!(entry & RL_LPC_CHILD)) {
        node->filled += sign * fills(entry, position, depth, index);
        node->filled_if_doubled += sign * (fills(entry, position, depth + 1, 2 * index) +
                                           fills(entry, position, depth + 1, 2 * index + 1));
        node->exact += sign * (rl_leaf_length(entry) == depth);
        return;
    }
    const struct rl_lpc_node *child = rl_lpc_child(entry);
    const bool fills_both = child->position == depth ||
                            fills(child->outside, position, depth + 1, 2 * index + !side_of(child, depth));

    node->filled += sign;
    node->filled_if_doubled += sign * (1 + fills_both);
    node->children += sign;
}

static void retire(struct rl_lpc *trie, struct rl_lpc_node *node)
{
    trie->slots -= rl_lpc_size(node);
    if (node->draft == trie->draft) {
        free(node);
        return;
    }
    node->next = trie->retired;
    trie->retired = node;
}

/* The node's slots are the caller's to fill. */
static struct rl_lpc_node *make(struct rl_lpc *trie, rl_lpc_key key, unsigned position, unsigned bits,
                                uint32_t outside)
{
    struct rl_lpc_node *node = malloc(rl_lpc_bytes(bits));

    if (node) {
        rl_advise_huge(node, rl_lpc_bytes(bits));
        *node = (struct rl_lpc_node){
            .next = trie->unfinished, .position = position, .bits = bits, .outside = outside, .key = key};
        trie->unfinished = node;
        trie->slots += rl_lpc_size(node);
    }
    return node;
}

/* Puts a resize off. No reader has seen what it made. */
static struct rl_lpc_node *abandon(struct rl_lpc *trie)
{
    for (struct rl_lpc_node *node; (node = trie->unfinished);) {
        trie->unfinished = node->next;
        trie->slots -= rl_lpc_size(node);
        free(node);
    }
    trie->starved = true;
    return NULL;
}

static rl_lpc_entry fill(struct rl_lpc_node *node, const rl_lpc_entry *slots)
{
    for (size_t i = 0; i < rl_lpc_size(node); i++) {
        node->slots[i] = slots[i];
        rl_lpc_count(node, i, 1);
    }
    return rl_lpc_entry_of(node);
}

/* Whether the entry is a child that branches on the very next bit. */
static bool branches_at(rl_lpc_entry entry, unsigned depth)
{
    return entry & RL_LPC_CHILD && rl_lpc_position(entry) == depth;
}

/* Writes the two halves of an entry. Returns false if there is no memory. */
static bool split(struct rl_lpc *trie, rl_lpc_entry entry, unsigned depth, rl_lpc_entry *halves)
{
    const struct rl_lpc_node *child = rl_lpc_child(entry);

    if (!(entry & RL_LPC_CHILD)) {
        halves[0] = halves[1] = entry;
    } else if (!branches_at(entry, depth)) {
        halves[side_of(child, depth)] = entry;
        halves[!side_of(child, depth)] = child->outside;
    } else if (child->bits == 1) {
        memcpy(halves, child->slots, 2 * sizeof(*halves));
    } else {
        const size_t size = rl_lpc_size(child) / 2;

        for (size_t side = 0; side < 2; side++) {
            struct rl_lpc_node *half =
                make(trie, rl_lpc_slot_key(child, side * size), depth + 1, child->bits - 1, 0);

            if (!half)
                return false;
            halves[side] = fill(half, &child->slots[side * size]);
        }
    }
    return true;
}

static struct rl_lpc_node *doubled(struct rl_lpc *trie, const struct rl_lpc_node *old)
{
    const unsigned depth = rl_lpc_depth(old);
    struct rl_lpc_node *node = make(trie, old->key, old->position, old->bits + 1, old->outside);

    if (!node)
        return abandon(trie);
    for (size_t i = 0; i < rl_lpc_size(old); i++)
        if (!split(trie, old->slots[i], depth, &node->slots[2 * i]))
            return abandon(trie);
    for (size_t i = 0; i < rl_lpc_size(old); i++)
        if (branches_at(old->slots[i], depth))
            retire(trie, rl_lpc_child(old->slots[i]));
    return node;
}

/* Whether an entry is the leaf of a prefix that is wider than its slot. */
static bool is_wider(rl_lpc_entry entry, unsigned depth)
{
    return !(entry & RL_LPC_CHILD) && rl_leaf_length(entry) < depth;
}

/* Whether an entry at this depth can also answer for addresses around it, whose leaf is `around`. */
static bool stretches(rl_lpc_entry entry, unsigned depth, rl_lpc_entry around)
{
    if (!(entry & RL_LPC_CHILD))
        return entry == around;
    return branches_at(entry, depth) || rl_lpc_child(entry)->outside == around;
}

/* Makes it do so. Where it is now, no reader can tell. */
static rl_lpc_entry stretch(rl_lpc_entry entry, uint32_t around)
{
    if (entry & RL_LPC_CHILD)
        rl_publish(rl_lpc_child(entry)->outside, around);
    return entry;
}

/* Writes one entry for the slots `index` and the next. Returns false if there is no memory. */
static bool join(struct rl_lpc *trie, const struct rl_lpc_node *old, size_t index, rl_lpc_entry *joined)
{
    const unsigned depth = rl_lpc_depth(old);
    const bool first_is_wide = is_wider(old->slots[index], depth);
    const size_t kept = index + first_is_wide;
    const rl_lpc_entry other = old->slots[kept ^ 1];
    const bool forks = !is_wider(other, depth);

    if (!forks && stretches(old->slots[kept], depth, other)) {
        *joined = stretch(old->slots[kept], other);
        return true;
    }
    struct rl_lpc_node *node =
        make(trie, rl_lpc_slot_key(old, kept), depth - forks, forks, forks ? 0 : other);

    if (node)
        *joined = fill(node, &old->slots[kept]);
    return node != NULL;
}

static struct rl_lpc_node *halved(struct rl_lpc *trie, const struct rl_lpc_node *old)
{
    struct rl_lpc_node *node = make(trie, old->key, old->position, old->bits - 1, old->outside);

    if (!node)
        return abandon(trie);
    for (size_t i = 0; i < rl_lpc_size(node); i++)
        if (!join(trie, old, 2 * i, &node->slots[i]))
            return abandon(trie);
    return node;
}

static void reshape(struct rl_lpc *trie, rl_lpc_entry *slot, unsigned depth);

/* Puts a resized node, unless it is NULL, in the place of the one in `slot`. */
static void swap_in(struct rl_lpc *trie, rl_lpc_entry *slot, struct rl_lpc_node *node)
{
    if (!node)
        return;
    for (struct rl_lpc_node *made; (made = trie->unfinished);) {
        trie->unfinished = made->next;
        made->draft = trie->draft;
    }
    for (size_t i = 0; i < rl_lpc_size(node); i++) {
        reshape(trie, &node->slots[i], rl_lpc_depth(node));
        rl_lpc_count(node, i, 1);
    }
    retire(trie, rl_lpc_child(*slot));
    *slot = rl_lpc_entry_of(node);
}

/* With no child, there is no lookup to shorten. */
static bool is_crowded(const struct rl_lpc_node *node)
{
    return node->children && node->filled_if_doubled > rl_lpc_size(node);
}

/* Or else it has but one way to go, or a last bit that decides nothing. */
static bool is_sparse(const struct rl_lpc_node *node)
{
    return node->bits && (4 * (size_t)node->filled < rl_lpc_size(node) || node->filled < 2 ||
                          !(node->children + node->exact));
}

/* Needs no memory, so split() never meets a child that neither skips nor branches. */
static void cut_out(struct rl_lpc *trie, rl_lpc_entry *slot, unsigned depth)
{
    struct rl_lpc_node *node = rl_lpc_child(*slot);
    const rl_lpc_entry only = node->slots[0];
    const bool skips = node->position > depth;

    if (node->bits || (skips && !stretches(only, node->position, node->outside)))
        return;
    *slot = skips ? stretch(only, node->outside) : only;
    retire(trie, node);
}

/* No reader can reach the slot. */
static void reshape(struct rl_lpc *trie, rl_lpc_entry *slot, unsigned depth)
{
    if (!(*slot & RL_LPC_CHILD))
        return;
    while (!trie->starved && is_sparse(rl_lpc_child(*slot)))
        swap_in(trie, slot, halved(trie, rl_lpc_child(*slot)));
    cut_out(trie, slot, depth);
    while (!trie->starved && *slot & RL_LPC_CHILD && is_crowded(rl_lpc_child(*slot)))
        swap_in(trie, slot, doubled(trie, rl_lpc_child(*slot)));
}

/* Routes that come in order can double a node many times in a row, and only the last is shown to readers. */
void rl_lpc_reshape(struct rl_lpc *trie, rl_lpc_entry *slot, unsigned depth)
{
    rl_lpc_entry entry = *slot;

    trie->draft++;
    reshape(trie, &entry, depth);
    if (entry != *slot)
        rl_publish(*slot, entry);
}

/*
 * The nodes of the LPC-trie, after Nilsson and Karlsson, and Nilsson and Tikkanen.
 *
 * Path compression: a node stands for the first `position` bits of its key, however few of them its parent
 * has used. Level compression: it then branches on the next `bits`, as many as its contents warrant.
 *
 * Unlike theirs it never backtracks, because leaves are pushed down. A slot holds a child, or else the answer
 * for all of its addresses; and an address that parts from the skipped bits gets the node's `outside`. A
 * prefix that lies alone is thus a node of no bits, and one slot. An entry's depth is how many bits lead to
 * it.
 *
 * No leaf ever stands for more than one prefix. So changing or removing a prefix only overwrites leaves, and
 * needs no memory. A node that changes size is built aside, swapped in by one store, and retired.
 */
#pragma once

#include "lookup/fib.h"

/* An address of either family, in the high bits. */
__extension__ typedef unsigned __int128 rl_lpc_key;

/* A leaf; or a child's address, position and bits, so that its slot can be fetched along with its key. */
typedef uint64_t rl_lpc_entry;

#define RL_LPC_CHILD (UINT64_C(1) << 63)

struct rl_lpc_node {
    /* The writer's own. */
    union {
        struct rl_lpc_node *next; /* on a list of retired or of unfinished nodes */
        uint64_t draft;           /* otherwise: which one made it, or 0 */
    };
    uint32_t filled; /* slots */
    uint32_t filled_if_doubled;
    uint32_t children;
    uint32_t exact; /* leaves whose prefixes end with the node's last bit */
    uint8_t position, bits;
    bool is_cell; /* of the pool, and not from malloc() */

    uint32_t outside; /* means nothing while no bit is skipped */
    rl_lpc_key key;   /* only its first `position` bits count */
    rl_lpc_entry slots[];
};

struct rl_lpc {
    rl_lpc_entry root;
    struct rl_lpc_node *retired;    /* until no reader can have them */
    struct rl_lpc_node *unfinished; /* what the resize under way has made */
    size_t slots;                   /* of the nodes that are not retired */
    uint64_t draft; /* counts the reshapings. No reader has seen what the present one has made. */
    bool starved;   /* a resize has found no memory, so none is tried until the changes are committed */
};

RL_INLINE rl_lpc_key rl_lpc_key_of(const void *bytes)
{
    return (rl_lpc_key)rl_load_be64(bytes) << 64 | rl_load_be64((const char *)bytes + 8);
}

/* How many leading bits the two share. */
RL_INLINE unsigned rl_lpc_common(rl_lpc_key a, rl_lpc_key b)
{
    const uint64_t high = (a ^ b) >> 64, low = a ^ b;

    return high ? __builtin_clzll(high) : low ? 64 + __builtin_clzll(low) : 128;
}

/* The key's `bits` from `position` on. There may be none, and then the position may be the key's end. */
RL_INLINE size_t rl_lpc_index(rl_lpc_key key, unsigned position, unsigned bits)
{
    return (uint64_t)(key << position % 128 >> 65) >> (63 - bits);
}

RL_INLINE rl_lpc_entry rl_lpc_entry_of(const struct rl_lpc_node *node)
{
    return RL_LPC_CHILD | (rl_lpc_entry)node->bits << 56 | (rl_lpc_entry)node->position << 48 |
           (uintptr_t)node;
}

RL_INLINE struct rl_lpc_node *rl_lpc_child(rl_lpc_entry entry)
{
    return (struct rl_lpc_node *)(entry << 16 >> 16); // NOLINT(performance-no-int-to-ptr)
}

RL_INLINE unsigned rl_lpc_position(rl_lpc_entry entry)
{
    return entry >> 48 & 0xff;
}

RL_INLINE unsigned rl_lpc_bits(rl_lpc_entry entry)
{
    return entry >> 56 & 0x3f;
}

static inline size_t rl_lpc_size(const struct rl_lpc_node *node)
{
    return (size_t)1 << node->bits;
}

/* Of its slots. */
static inline unsigned rl_lpc_depth(const struct rl_lpc_node *node)
{
    return node->position + node->bits;
}

/* The first address of a slot. */
static inline rl_lpc_key rl_lpc_slot_key(const struct rl_lpc_node *node, size_t index)
{
    const rl_lpc_key prefix = node->position ? node->key & ~(rl_lpc_key)0 << (128 - node->position) : 0;

    return index ? prefix | (rl_lpc_key)index << (128 - rl_lpc_depth(node)) : prefix;
}

static inline size_t rl_lpc_bytes(unsigned bits)
{
    return sizeof(struct rl_lpc_node) + (sizeof(rl_lpc_entry) << bits);
}

/* Adds a slot to the node's counts, or with a `sign` of -1 takes it out, as it must be while it changes. */
void rl_lpc_count(struct rl_lpc_node *node, size_t index, int sign);

/* Gives the child in `slot` the shape that its counts call for, or leaves it be if there is no memory. */
void rl_lpc_reshape(struct rl_lpc *trie, rl_lpc_entry *slot, unsigned depth);

void rl_lpc_measure(const struct rl_fib *fib, const uint32_t *count_by_length, struct rl_fib_stats *stats);
void rl_lpc_list_ranges(const struct rl_fib *fib, rl_range_visitor *visitor, void *context);

void rl_lpc_lookup4(const struct rl_fib *fib, const union rl_keys *keys, uint32_t *leaves, unsigned count);
void rl_lpc_lookup6(const struct rl_fib *fib, const union rl_keys *keys, uint32_t *leaves, unsigned count);
void rl_lpc_lookup_each4(const struct rl_fib *const *fibs, const union rl_keys *keys, uint32_t *leaves,
                         rl_packet_set which);
void rl_lpc_lookup_each6(const struct rl_fib *const *fibs, const union rl_keys *keys, uint32_t *leaves,
                         rl_packet_set which);

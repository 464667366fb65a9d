/*
 * The 256-entry nodes that a router's tables share. They sit in one reserved range that never moves,
 * so a reader turns a node's number into its address with no lock and no further load.
 */
#pragma once

#include "base/addr.h"
#include "base/ids.h"
#include "lookup/leaf.h"

#define RL_NODE_ENTRIES 256
#define RL_NODE_BYTES (RL_NODE_ENTRIES * sizeof(uint32_t))
#define RL_CELL_BYTES ((size_t)64)
#define RL_MAX_NODES (RL_LEAF_NODE_BITS + 1)

struct rl_nodes {
    uint32_t *entries;
    size_t enabled; /* how many nodes the memory is ready for */
    struct rl_ids ids;
    struct rl_gpu *gpu; /* where the `gpu` engine mirrors them, or NULL */
    void *free_cells;   /* each starts with the address of the next */
    size_t free_cell_count;
    size_t least_spare; /* the fewest bytes that have been unused since the last trim */
};

int rl_nodes_init(struct rl_nodes *nodes, uint32_t capacity);
void rl_nodes_release(struct rl_nodes *nodes);

/* After this, taking cells, and nodes from `ids`, cannot fail until they add up to `bytes`. */
int rl_nodes_reserve(struct rl_nodes *nodes, size_t bytes);

/* Frees the retired nodes, which no reader may have. When much is unused, gives that back to the system. */
void rl_nodes_recycle(struct rl_nodes *nodes);

/* Cache lines that are cut from nodes. Give one back only when no reader has it. */
void *rl_nodes_take_cell(struct rl_nodes *nodes);
void rl_nodes_give_cell(struct rl_nodes *nodes, void *cell);

/* The node that the pointer `entry` leads to. */
RL_INLINE uint32_t *rl_node_at(uint32_t *entries, uint32_t entry)
{
    return entries + (size_t)(entry & RL_LEAF_NODE_BITS) * RL_NODE_ENTRIES;
}

/*
 * Where in that node a byte's entry is. Most IPv6 prefixes have small numbers in them, so the nodes' first
 * cache lines would crowd a few of the cache's sets. Each node therefore has its lines in another order.
 */
RL_INLINE uint32_t rl_node_index(uint32_t entry, uint32_t byte, enum rl_family family)
{
    return (family == RL_IP4 ? byte : byte ^ (entry << 2 & 0xf0)) & 0xff;
}

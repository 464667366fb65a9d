#include "lookup/nodes.h"

#include "base/error.h"
#include "base/memory.h"

#include <rte_common.h>

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#define CELLS (RL_NODE_BYTES / RL_CELL_BYTES) /* in a node */
#define PAGE_NODES (4096 / RL_NODE_BYTES)
#define LEAST_TRIM ((size_t)4 << 20)

int rl_nodes_init(struct rl_nodes *nodes, uint32_t capacity)
{
    /* The first nodes stay on small pages, or each router of a lab would cost a huge one. */
    *nodes = (struct rl_nodes){.entries = rl_map_reserve(capacity * RL_NODE_BYTES, RL_HUGE_PAGE, "tables")};
    if (nodes->entries && rl_ids_init(&nodes->ids, capacity) == 0)
        return 0;
    rl_unmap(nodes->entries, capacity * RL_NODE_BYTES);
    nodes->entries = NULL;
    return -ENOMEM;
}

void rl_nodes_release(struct rl_nodes *nodes)
{
    rl_unmap(nodes->entries, nodes->ids.capacity * RL_NODE_BYTES);
    rl_ids_release(&nodes->ids);
}

int rl_nodes_reserve(struct rl_nodes *nodes, size_t bytes)
{
    const size_t needed = 1 + nodes->ids.busy + (bytes + RL_NODE_BYTES - 1) / RL_NODE_BYTES;

    if (needed <= nodes->enabled)
        return 0;
    if (needed > nodes->ids.capacity)
        return rl_fail(ENOSPC,
                       "these routes could need more than the %u table nodes that a router has; "
                       "add them in smaller transactions",
                       nodes->ids.capacity);
    if (rl_map_enable(nodes->entries, needed * RL_NODE_BYTES, "tables"))
        return -ENOMEM;
    nodes->enabled = needed;
    return 0;
}

void *rl_nodes_take_cell(struct rl_nodes *nodes)
{
    void *cell = nodes->free_cells;

    if (cell) {
        memcpy(&nodes->free_cells, cell, sizeof(cell));
        nodes->free_cell_count--;
        return cell;
    }
    char *node = (char *)rl_node_at(nodes->entries, rl_ids_take(&nodes->ids));

    for (size_t offset = RL_NODE_BYTES; (offset -= RL_CELL_BYTES);)
        rl_nodes_give_cell(nodes, node + offset);
    return node;
}

void rl_nodes_give_cell(struct rl_nodes *nodes, void *cell)
{
    memcpy(cell, &nodes->free_cells, sizeof(cell));
    nodes->free_cells = cell;
    nodes->free_cell_count++;
}

static size_t node_of(const struct rl_nodes *nodes, const void *cell)
{
    return (size_t)((const char *)cell - (const char *)nodes->entries) / RL_NODE_BYTES;
}

/* Fills in how many of each node's cells are unused, and frees the nodes of which all are. */
static void count_unused(struct rl_nodes *nodes, uint8_t *unused)
{
    void *cell = nodes->free_cells;

    for (void *each = cell; each; memcpy(&each, each, sizeof(each)))
        unused[node_of(nodes, each)]++;
    nodes->free_cells = NULL;
    nodes->free_cell_count = 0;
    for (void *next; cell; cell = next) {
        memcpy(&next, cell, sizeof(next));
        if (unused[node_of(nodes, cell)] < CELLS)
            rl_nodes_give_cell(nodes, cell);
    }
    for (uint32_t id = nodes->ids.free; id; id = nodes->ids.next[id])
        unused[id] = CELLS;
}

/* The lowest nodes are then taken first, so that those in use gather on few pages. */
static void trim(struct rl_nodes *nodes)
{
    struct rl_ids *ids = &nodes->ids;
    uint8_t *unused = calloc(ids->fresh, 1);

    if (!unused)
        return;
    count_unused(nodes, unused);
    ids->free = ids->busy = 0;
    for (size_t id = ids->fresh, end = id; id--;) { /* node 0 is never free, and so ends the last run */
        const size_t first = RTE_ALIGN_CEIL(id + 1, PAGE_NODES);

        if (unused[id] == CELLS) {
            ids->next[id] = ids->free;
            ids->free = id;
            continue;
        }
        if (first + PAGE_NODES <= end)
            madvise(rl_node_at(nodes->entries, first),
                    RTE_ALIGN_FLOOR(end - first, PAGE_NODES) * RL_NODE_BYTES, MADV_DONTNEED);
        ids->busy += id != 0;
        end = id;
    }
    free(unused);
}

static size_t spare_bytes(const struct rl_nodes *nodes)
{
    return (nodes->ids.fresh - nodes->ids.busy) * RL_NODE_BYTES + nodes->free_cell_count * RL_CELL_BYTES;
}

void rl_nodes_recycle(struct rl_nodes *nodes)
{
    nodes->least_spare = RTE_MIN(nodes->least_spare, spare_bytes(nodes));
    rl_ids_recycle(&nodes->ids);

    /* A trim visits every node, so it waits until a fair part of them has been freed. */
    if (spare_bytes(nodes) - nodes->least_spare > LEAST_TRIM + nodes->ids.busy * RL_NODE_BYTES / 4) {
        trim(nodes);
        nodes->least_spare = spare_bytes(nodes);
    }
}

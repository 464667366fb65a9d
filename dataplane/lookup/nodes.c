#include "lookup/nodes.h"

#include "base/error.h"
#include "base/memory.h"

#include <errno.h>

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
}

#include "state/engine_choice.h"

#include "lookup/gpu/gpu.h"

#include <stdlib.h>

/* What `auto` lets an IPv6 table's 256-way nodes take. Scattered /48s stay within it, and hosts do not. */
#define NODES_FOR_ANY 1024
#define NODES_FOR_EACH_ROUTE 4
#define MOST_NODES_FOR_ONE 15

/* How many nodes the table would have below a root of so many bits. */
static size_t count_nodes(const struct rl_rib *rib, unsigned root_bits)
{
    const struct rl_rib_entry **sorted = rl_rib_sort(rib);
    const uint8_t *latest[MOST_NODES_FOR_ONE + 1] = {NULL}; /* the address of the last node at each depth */
    size_t nodes = 0;

    for (size_t i = 0; sorted && i < rib->count; i++) {
        for (unsigned bytes = root_bits / 8; 8 * bytes < sorted[i]->route.length; bytes++) {
            nodes += !latest[bytes] || memcmp(latest[bytes], sorted[i]->address, bytes) != 0;
            latest[bytes] = sorted[i]->address;
        }
    }
    free(sorted);
    return nodes;
}

/* Counting takes a sort, so it is done only when the answer may have changed. */
static bool is_scattered(struct rl_table *table, const struct rl_engine *trie)
{
    const struct rl_rib *rib = &table->ribs[RL_IP6];
    const struct rl_fib *fib = table->fibs[RL_IP6];
    const size_t allowed = NODES_FOR_ANY + NODES_FOR_EACH_ROUTE * rib->count;

    if (fib->engine != &rl_lpc) {
        if (fib->node_count + MOST_NODES_FOR_ONE * table->changes[RL_IP6] <= allowed)
            return false;
    } else if (rib->count > table->counted_at / 2 && rib->count / 2 < table->counted_at) {
        return true;
    }
    table->counted_at = rib->count;
    return count_nodes(rib, trie->root_bits) > allowed;
}

const struct rl_engine *rl_engine_due(const struct rl_tables *tables, struct rl_table *table,
                                      enum rl_family family)
{
    const struct rl_engine *current =
        table->staged_choice == table->choice ? table->fibs[family]->engine : NULL;
    const size_t routes = table->ribs[family].count;
    enum rl_engine_choice choice = table->staged_choice;

    if (choice == RL_ENGINE_GPU && !rl_gpu_works(tables->nodes.gpu))
        choice = RL_ENGINE_AUTO;
    /* These two may see every packet, and there are no more of them however many VRFs there are. */
    if (choice == RL_ENGINE_AUTO && table->id != RL_TABLE_MAIN && table->id != RL_TABLE_LOCAL)
        choice = rl_engine_choice_among(tables->count, routes, current);

    const struct rl_engine *engine = rl_engine_for(choice, family, routes, current);

    if (choice == RL_ENGINE_AUTO && family == RL_IP6)
        return is_scattered(table, engine) ? &rl_lpc : engine;
    if (family == RL_IP6)
        table->counted_at = 0;
    return engine;
}

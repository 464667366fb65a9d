#include "state/table.h"

#include "base/error.h"
#include "base/memory.h"

#include <errno.h>
#include <stdlib.h>

int rl_tables_init(struct rl_tables *tables)
{
    return rl_nodes_init(&tables->nodes, RL_MAX_NODES);
}

static void table_destroy(struct rl_table *table)
{
    RL_FOREACH_FAMILY(family) {
        rl_fib_destroy(table->fibs[family]);
        rl_rib_clear(&table->ribs[family]);
        rl_rib_clear(&table->committed[family]);
    }
    free(table);
}

void rl_tables_release(struct rl_tables *tables)
{
    while (tables->count)
        table_destroy(tables->all[--tables->count]);
    rl_nodes_release(&tables->nodes);
}

/* Where the table is, or would go. */
static unsigned place_of(const struct rl_tables *tables, uint32_t id)
{
    unsigned low = 0;

    for (unsigned high = tables->count; low < high;) {
        const unsigned middle = (low + high) / 2;

        if (tables->all[middle]->id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct rl_table *rl_table_find(const struct rl_tables *tables, uint32_t id)
{
    const unsigned place = place_of(tables, id);

    return place < tables->count && tables->all[place]->id == id ? tables->all[place] : NULL;
}

struct rl_table *rl_table_get(struct rl_tables *tables, uint32_t id)
{
    struct rl_table *table = rl_table_find(tables, id);

    if (table)
        return table;
    if (tables->count == RL_MAX_TABLES) {
        rl_fail(ENOSPC, "a router has at most %u tables", RL_MAX_TABLES);
        return NULL;
    }
    table = rl_allocate(sizeof(*table), "a table");
    if (!table)
        return NULL;
    table->id = id;
    RL_FOREACH_FAMILY(family) {
        table->ribs[family].family = table->committed[family].family = family;
        table->fibs[family] = rl_fib_create(&rl_trie256, family, &tables->nodes);
        if (!table->fibs[family]) {
            table_destroy(table);
            return NULL;
        }
    }
    const unsigned place = place_of(tables, id);

    for (unsigned i = tables->count++; i > place; i--)
        tables->all[i] = tables->all[i - 1];
    tables->all[place] = table;
    return table;
}

void rl_tables_prune(struct rl_tables *tables, const uint32_t *keep, size_t count)
{
    bool wanted[RL_MAX_TABLES] = {false};
    unsigned kept = 0;

    for (size_t i = 0; i < count; i++)
        if (rl_table_find(tables, keep[i]))
            wanted[place_of(tables, keep[i])] = true;
    for (unsigned i = 0; i < tables->count; i++) {
        struct rl_table *table = tables->all[i];

        if (wanted[i] || table->ribs[RL_IP4].count || table->ribs[RL_IP6].count)
            tables->all[kept++] = table;
        else
            table_destroy(table);
    }
    tables->count = kept;
}

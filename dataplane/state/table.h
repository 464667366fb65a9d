/* A routing table: for each family, the routes that were asked for and the FIB of those that won. */
#pragma once

#include "lookup/fib.h"
#include "state/rib.h"

struct rl_table {
    struct rl_fib *fibs[RL_FAMILIES]; /* published by the writer */
    uint32_t id;
    enum rl_engine_choice choice;
    enum rl_engine_choice staged_choice;
    size_t counted_at; /* how many IPv6 routes it had when their nodes were last counted */
    struct rl_rib ribs[RL_FAMILIES];
    struct rl_rib committed[RL_FAMILIES]; /* for state/fallback.h */

    /* During a commit that builds a FIB aside: first the new one, and once that is swapped in, the old. */
    struct rl_fib *spares[RL_FAMILIES];
    bool swapped[RL_FAMILIES];
    bool erased[RL_FAMILIES];    /* the transaction takes, or may take, a route out */
    size_t changes[RL_FAMILIES]; /* its entries in the journal */
};

/* In ascending order of id. Only the writer uses it; readers reach tables through rules and interfaces. */
struct rl_tables {
    struct rl_table *all[RL_MAX_TABLES];
    unsigned count;
    struct rl_nodes nodes;
};

int rl_tables_init(struct rl_tables *tables);
void rl_tables_release(struct rl_tables *tables);

struct rl_table *rl_table_find(const struct rl_tables *tables, uint32_t id);

/* Makes the table if it does not exist. */
struct rl_table *rl_table_get(struct rl_tables *tables, uint32_t id);

/* Frees the tables that are empty and not in `keep`, which must list all that readers can reach. */
void rl_tables_prune(struct rl_tables *tables, const uint32_t *keep, size_t count);

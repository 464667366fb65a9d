/*
 * Lookups in the RIB, for the time between a group's death and the rewriting of the FIBs.
 *
 * That rewriting needs the writer, who may be busy, and takes as long as the table is large. So a worker
 * whose lookup ends at a dead group asks the RIB, where every backup is. It must not see the open
 * transaction, so before that first changes a prefix, the prefix's routes are copied to the table's
 * `committed`.
 */
#pragma once

#include "state/nexthop.h"
#include "state/table.h"

/* Any core's. The leaf of the longest prefix that has a route with a live group, or 0. */
uint32_t rl_fallback_lookup(const struct rl_nexthops *nexthops, const struct rl_table *table,
                            const struct rl_addr *addr);

/* Whether the leaf's group has died. It is worth asking only while `nexthops->lagging`. */
RL_INLINE bool rl_leaf_is_dead(const struct rl_nexthops *nexthops, uint32_t leaf)
{
    const struct rl_group *group = rl_group_of(nexthops, leaf);

    return group && !rl_acquire(group->alive);
}

/* What the table's FIB will give for `addr` once it has caught up, where it now gives `leaf`. */
static inline uint32_t rl_live_leaf(const struct rl_nexthops *nexthops, const struct rl_table *table,
                                    const struct rl_addr *addr, uint32_t leaf)
{
    return rl_leaf_is_dead(nexthops, leaf) ? rl_fallback_lookup(nexthops, table, addr) : leaf;
}

static inline uint32_t rl_table_lookup(const struct rl_nexthops *nexthops, const struct rl_table *table,
                                       const struct rl_addr *addr)
{
    return rl_live_leaf(nexthops, table, addr,
                        rl_fib_lookup_one(rl_acquire(table->fibs[addr->family]), addr));
}

/* For the writer, before each change to a RIB. */
int rl_fallback_preserve(struct rl_table *table, const struct rl_prefix *prefix);

/* For the writer, when the transaction has been rolled back or is being published. */
void rl_fallback_release(struct rl_tables *tables);

#include "state/fallback.h"

#include <errno.h>

/* In `committed`, it shows that all of a prefix's routes have been copied, though there be none. */
#define COMPLETE RL_GROUP_CLAIMED

static bool is_preserved(const struct rl_rib *committed, const struct rl_prefix *prefix)
{
    RL_FOREACH_CANDIDATE(entry, committed, prefix)
        if (entry->route.group == COMPLETE)
            return true;
    return false;
}

static const struct rl_rib_route *best_alive(const struct rl_nexthops *nexthops, const struct rl_rib *rib,
                                             const struct rl_prefix *prefix)
{
    const struct rl_rib_route *best = NULL;

    RL_FOREACH_CANDIDATE(entry, rib, prefix) {
        const struct rl_rib_route *route = &entry->route;

        if (route->group != COMPLETE && rl_acquire(nexthops->groups[route->group]->alive) &&
            (!best || rl_rib_outranks(route, best)))
            best = route;
    }
    return best;
}

uint32_t rl_fallback_lookup(const struct rl_nexthops *nexthops, const struct rl_table *table,
                            const struct rl_addr *addr)
{
    const struct rl_rib *rib = &table->ribs[addr->family];
    const struct rl_rib *committed = &table->committed[addr->family];
    struct rl_prefix prefixes[RTE_DIM(rib->count_by_length)];
    unsigned count = 0;
    uint32_t leaf = 0;

    rl_rib_begin_reading(rib);
    rl_rib_begin_reading(committed);
    for (unsigned length = 0; length <= 8 * rl_addr_size(addr->family); length++) {
        if (rib->count_by_length[length] || committed->count_by_length[length]) {
            prefixes[count] = rl_prefix_of(addr, length);
            rl_rib_prefetch(rib, &prefixes[count++]);
        }
    }
    while (!leaf && count--) {
        const struct rl_prefix *prefix = &prefixes[count];
        const struct rl_rib_route *route =
            best_alive(nexthops, is_preserved(committed, prefix) ? committed : rib, prefix);

        leaf = route ? rl_leaf(route->group, prefix->length) : 0;
    }
    rl_rib_end_reading(committed);
    rl_rib_end_reading(rib);
    return leaf;
}

static int copy(struct rl_rib *committed, const struct rl_prefix *prefix, struct rl_rib_route route)
{
    if (rl_rib_reserve(committed, route.owner))
        return -ENOMEM;
    rl_rib_insert(committed, prefix, route);
    return 0;
}

int rl_fallback_preserve(struct rl_table *table, const struct rl_prefix *prefix)
{
    struct rl_rib *committed = &table->committed[prefix->addr.family];

    if (is_preserved(committed, prefix))
        return 0;
    RL_FOREACH_CANDIDATE(entry, &table->ribs[prefix->addr.family], prefix)
        if (copy(committed, prefix, entry->route))
            return -ENOMEM;
    return copy(committed, prefix, (struct rl_rib_route){.group = COMPLETE, .length = prefix->length});
}

void rl_fallback_release(struct rl_tables *tables)
{
    for (unsigned i = 0; i < tables->count; i++)
        RL_FOREACH_FAMILY(family)
            if (tables->all[i]->committed[family].share_count)
                rl_rib_clear(&tables->all[i]->committed[family]);
}

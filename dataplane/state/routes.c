/* Changes and queries of the RIBs. */
#include "state/routes.h"
#include "state/fallback.h"
#include "state/journal.h"

#include "base/error.h"

#include <errno.h>
#include <stdlib.h>

int rl_journal_add(struct rl_routes *routes, struct rl_table *table, const struct rl_prefix *prefix,
                   struct rl_rib_route route, enum rl_journal_event event)
{
    if (event != RL_JOURNAL_TOUCHED && rl_fallback_preserve(table, prefix))
        return -ENOMEM;
    if (routes->journal_count == routes->journal_capacity) {
        const size_t capacity = routes->journal_capacity * 2 + 64;
        void *grown = reallocarray(routes->journal, capacity, sizeof(*routes->journal));

        if (!grown)
            return rl_fail_memory("the transaction");
        routes->journal = grown;
        routes->journal_capacity = capacity;
    }
    routes->journal[routes->journal_count++] = (struct rl_journal_entry){table, *prefix, route, event, false};
    table->erased[prefix->addr.family] |= event != RL_JOURNAL_INSERTED;
    table->changes[prefix->addr.family]++;
    routes->local_changed |= table->id == RL_TABLE_LOCAL;
    return 0;
}

const struct rl_rib_entry *rl_routes_winner(const struct rl_routes *routes, const struct rl_rib *rib,
                                            const struct rl_prefix *prefix)
{
    const struct rl_rib_entry *best = NULL;

    RL_FOREACH_CANDIDATE(entry, rib, prefix)
        if (routes->nexthops->groups[entry->route.group]->routable &&
            (!best || rl_rib_outranks(&entry->route, &best->route)))
            best = entry;
    return best;
}

/* The entry that has this route's identity. */
static struct rl_rib_entry *find(const struct rl_rib *rib, const struct rl_prefix *prefix,
                                 const struct rl_rib_route *route)
{
    RL_FOREACH_CANDIDATE(entry, rib, prefix)
        if (entry->route.metric == route->metric && entry->route.owner == route->owner &&
            (route->owner != RL_OWNER_SYSTEM || entry->route.group == route->group))
            return entry;
    return NULL;
}

/* Does what a journal entry says, or with `undo` the opposite. */
static void play(struct rl_routes *routes, const struct rl_journal_entry *step, bool undo)
{
    struct rl_rib *rib = &step->table->ribs[step->prefix.addr.family];

    if (step->event == (undo ? RL_JOURNAL_ERASED : RL_JOURNAL_INSERTED)) {
        rl_rib_insert(rib, &step->prefix, step->route);
        rl_group_hold(routes->nexthops, step->route.group);
    } else if (step->event != RL_JOURNAL_TOUCHED) {
        rl_rib_erase(rib, find(rib, &step->prefix, &step->route));
        rl_group_drop(routes->nexthops, step->route.group);
    }
}

static int record_and_play(struct rl_routes *routes, struct rl_table *table, const struct rl_prefix *prefix,
                           struct rl_rib_route route, enum rl_journal_event event)
{
    if (rl_journal_add(routes, table, prefix, route, event))
        return -ENOMEM;
    play(routes, &routes->journal[routes->journal_count - 1], false);
    return 0;
}

int rl_routes_change(struct rl_routes *routes, enum rl_route_verb verb, const struct rl_route *route)
{
    const struct rl_prefix *prefix = &route->prefix;
    const struct rl_rib_route new = {
        .metric = route->metric,
        .group = route->group,
        .exported = route->exported,
        .protocol = route->protocol,
        .owner = route->owner,
        .length = prefix->length,
    };
    struct rl_table *table = rl_table_find(&routes->tables, route->table);

    if (!table && verb >= RL_ROUTE_DELETE)
        return 0;
    if (!table && !(table = rl_table_get(&routes->tables, route->table)))
        return -rl_error_code();

    struct rl_rib *rib = &table->ribs[prefix->addr.family];
    struct rl_rib_entry *old = find(rib, prefix, &new);
    const bool replaces = old != NULL;

    if (old && verb == RL_ROUTE_ADD)
        return rl_fail(EEXIST, "the route exists");
    if (verb == RL_ROUTE_KEEP ||
        (old && verb == RL_ROUTE_REPLACE && old->route.group == new.group &&
         old->route.protocol == new.protocol && old->route.exported == new.exported)) {
        if (old)
            old->route.stale = false;
        return 0;
    }
    if (old && record_and_play(routes, table, prefix, old->route, RL_JOURNAL_ERASED))
        return -ENOMEM;
    if (verb == RL_ROUTE_DELETE)
        return 0;
    if (rl_rib_reserve(rib, new.owner))
        return -ENOMEM;
    return record_and_play(routes, table, prefix, new, RL_JOURNAL_INSERTED) ? -ENOMEM : 1 + replaces;
}

void rl_routes_expect(const struct rl_routes *routes, uint32_t table, const struct rl_prefix *prefix)
{
    const struct rl_table *found = rl_table_find(&routes->tables, table);

    if (found)
        rl_rib_prefetch(&found->ribs[prefix->addr.family], prefix);
}

void rl_routes_roll_back(struct rl_routes *routes)
{
    while (routes->journal_count)
        play(routes, &routes->journal[--routes->journal_count], true);
    for (unsigned i = 0; i < routes->tables.count; i++)
        routes->tables.all[i]->staged_choice = routes->tables.all[i]->choice;
    rl_fallback_release(&routes->tables);
    rl_routes_finish(routes);
}

/* Queries. */

struct visit {
    const struct rl_route_filter *filter;
    void (*call)(struct visit *visit, struct rl_table *table, const struct rl_prefix *prefix,
                 struct rl_rib_entry *entry);
    void *context;
};

static int by_id(const void *left, const void *right)
{
    return (int)*(const uint32_t *)left - (int)*(const uint32_t *)right;
}

static void offer(struct visit *visit, struct rl_table *table, const struct rl_rib *rib,
                  struct rl_rib_entry *entry)
{
    const struct rl_route_filter *filter = visit->filter;
    const struct rl_rib_route *route = &entry->route;
    const uint32_t group = route->group;

    if (route->owner < filter->first_owner || route->owner > filter->last_owner ||
        (filter->metric != RL_ANY && filter->metric != route->metric) ||
        (filter->protocol != RL_ANY && filter->protocol != route->protocol) ||
        (filter->only_stale && !route->stale) || (filter->only_exported && !route->exported) ||
        (filter->groups && !bsearch(&group, filter->groups, filter->group_count, sizeof(group), by_id)))
        return;

    const struct rl_prefix prefix = rl_rib_prefix(rib, entry);

    if (filter->relation != RL_PREFIX_WITHIN ||
        (prefix.length >= filter->prefix.length && rl_prefix_contains(&filter->prefix, &prefix.addr)))
        visit->call(visit, table, &prefix, entry);
}

static void visit_rib(struct visit *visit, struct rl_table *table, const struct rl_rib *rib)
{
    const struct rl_route_filter *filter = visit->filter;
    const unsigned longest = filter->prefix.length;

    if ((filter->family != RL_ANY && filter->family != rib->family) ||
        (filter->relation != RL_PREFIX_ANY && filter->prefix.addr.family != rib->family))
        return;
    if (filter->relation == RL_PREFIX_ANY || filter->relation == RL_PREFIX_WITHIN) {
        RL_FOREACH_ROUTE(entry, rib)
            offer(visit, table, rib, entry);
        return;
    }
    for (unsigned length = filter->relation == RL_PREFIX_EQUAL ? longest : 0; length <= longest; length++) {
        const struct rl_prefix prefix = rl_prefix_of(&filter->prefix.addr, length);

        RL_FOREACH_CANDIDATE(entry, rib, &prefix)
            offer(visit, table, rib, entry);
    }
}

static void visit_routes(const struct rl_routes *routes, struct visit *visit)
{
    for (unsigned i = 0; i < routes->tables.count; i++) {
        struct rl_table *table = routes->tables.all[i];

        if (visit->filter->table == RL_ANY || visit->filter->table == table->id)
            RL_FOREACH_FAMILY(family)
                visit_rib(visit, table, &table->ribs[family]);
    }
}

struct flush {
    struct rl_routes *routes;
    bool failed;
};

static void journal_erasure(struct visit *visit, struct rl_table *table, const struct rl_prefix *prefix,
                            struct rl_rib_entry *entry)
{
    struct flush *flush = visit->context;

    flush->failed =
        flush->failed || rl_journal_add(flush->routes, table, prefix, entry->route, RL_JOURNAL_ERASED);
}

int64_t rl_routes_flush(struct rl_routes *routes, const struct rl_route_filter *filter)
{
    const size_t first = routes->journal_count;
    struct flush flush = {.routes = routes};

    /* Erasing moves entries, so it waits until the visit is over. */
    visit_routes(routes, &(struct visit){filter, journal_erasure, &flush});
    if (flush.failed) {
        routes->journal_count = first;
        return -ENOMEM;
    }
    for (size_t i = first; i < routes->journal_count; i++)
        play(routes, &routes->journal[i], false);
    return (int64_t)(routes->journal_count - first);
}

static void make_stale(struct visit *visit __rte_unused, struct rl_table *table __rte_unused,
                       const struct rl_prefix *prefix __rte_unused, struct rl_rib_entry *entry)
{
    entry->route.stale = true;
}

void rl_routes_mark(struct rl_routes *routes, const struct rl_route_filter *filter)
{
    visit_routes(routes, &(struct visit){filter, make_stale, NULL});
}

static struct rl_route describe(const struct rl_table *table, const struct rl_prefix *prefix,
                                const struct rl_rib_route *route)
{
    return (struct rl_route){*prefix,      table->id,       route->metric,  route->group,
                             route->owner, route->protocol, route->exported};
}

struct listing {
    rl_route_visitor *visitor;
    void *context;
};

static void report(struct visit *visit, struct rl_table *table, const struct rl_prefix *prefix,
                   struct rl_rib_entry *entry)
{
    const struct listing *listing = visit->context;
    const struct rl_route route = describe(table, prefix, &entry->route);

    listing->visitor(listing->context, &route);
}

void rl_routes_list(const struct rl_routes *routes, const struct rl_route_filter *filter,
                    rl_route_visitor *visitor, void *context)
{
    visit_routes(routes, &(struct visit){filter, report, &(struct listing){visitor, context}});
}

void rl_routes_list_staged(const struct rl_routes *routes,
                           void (*visitor)(void *context, const struct rl_route_step *step), void *context)
{
    for (size_t i = 0; i < routes->journal_count; i++) {
        const struct rl_journal_entry *entry = &routes->journal[i];

        if (entry->event != RL_JOURNAL_TOUCHED)
            visitor(context, &(struct rl_route_step){describe(entry->table, &entry->prefix, &entry->route),
                                                     entry->event == RL_JOURNAL_INSERTED});
    }
}

bool rl_routes_explain(const struct rl_routes *routes, const struct rl_table *table,
                       const struct rl_addr *addr, uint32_t leaf, struct rl_route *route)
{
    if (!leaf)
        return false;

    const struct rl_prefix prefix = rl_prefix_of(addr, rl_leaf_length(leaf));
    const struct rl_rib_entry *entry = rl_routes_winner(routes, &table->ribs[addr->family], &prefix);

    /* Only a bug leaves a leaf without a route. It still forwards, so it must not pass for a miss. */
    *route = describe(table, &prefix, entry ? &entry->route : &(struct rl_rib_route){0});
    route->group = rl_leaf_value(leaf); /* what packets really get */
    return true;
}

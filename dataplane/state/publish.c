/* Carries a transaction's journal from the RIBs to the FIBs, which it rebuilds if need be. */
#include "state/engine_choice.h"
#include "state/journal.h"
#include "state/routes.h"

#include <errno.h>
#include <stdlib.h>

#define JOURNAL_KEPT 4096 /* a larger one's memory is given back */
#define SCRAP_STEPS 4096  /* between two collections of what a rootless engine has outgrown */
#define STEPS_AHEAD 8     /* whose memory is on its way while one is published */
#define PAUSE_STEPS 1024  /* the most that one FIB takes in place while the readers wait */

int rl_routes_reconsider(struct rl_routes *routes, const bool *running)
{
    struct rl_nexthops *nexthops = routes->nexthops;
    bool any = false;

    rl_publish(nexthops->flapped, running != NULL); /* a forecast is checked afterwards */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    for (uint32_t id = RL_FIXED_GROUPS; id < nexthops->ids.fresh; id++) {
        struct rl_group *group = nexthops->groups[id];

        if (group && group->routable != rl_group_is_alive(group, running)) {
            group->routable = !group->routable;
            group->flapped = true;
        }
        any |= group && group->flapped;
    }
    for (unsigned i = 0; any && i < routes->tables.count; i++) {
        struct rl_table *table = routes->tables.all[i];

        RL_FOREACH_FAMILY(family) {
            RL_FOREACH_ROUTE(entry, &table->ribs[family]) {
                if (!nexthops->groups[entry->route.group]->flapped)
                    continue;

                const struct rl_prefix prefix = rl_rib_prefix(&table->ribs[family], entry);

                if (rl_journal_add(routes, table, &prefix, entry->route, RL_JOURNAL_TOUCHED))
                    return -ENOMEM;
            }
        }
    }
    return 0;
}

static size_t bytes_for_all(const struct rl_fib *fib, const struct rl_rib *rib)
{
    size_t bytes = 0;

    for (unsigned length = 0; length < RTE_DIM(rib->count_by_length); length++)
        bytes += rib->count_by_length[length] * rl_fib_bytes_needed(fib, length);
    return bytes;
}

/*
 * A move carries all of a table's changes at once. So it is made with the additions if there are only
 * additions or the readers are paused, and otherwise with the deletions, after the old engine has taken the
 * additions.
 */
static bool moves_early(const struct rl_routes *routes, const struct rl_table *table, enum rl_family family)
{
    return table->spares[family] && (!table->erased[family] || routes->commit == RL_COMMIT_PAUSED);
}

/* A long journal would make a long pause. A FIB that takes much of it, or is mostly new, is built aside. */
static bool is_rebuilt(const struct rl_routes *routes, const struct rl_table *table, enum rl_family family)
{
    const size_t changes = table->changes[family];

    return routes->commit == RL_COMMIT_PAUSED && routes->journal_count > PAUSE_STEPS &&
           (changes > PAUSE_STEPS || 16 * changes > table->ribs[family].count);
}

int rl_routes_prepare(struct rl_routes *routes, enum rl_commit commit)
{
    struct rl_tables *tables = &routes->tables;
    size_t bytes = 0;

    routes->commit = commit;
    for (unsigned i = 0; i < tables->count; i++) {
        struct rl_table *table = tables->all[i];

        RL_FOREACH_FAMILY(family) {
            const struct rl_engine *engine = rl_engine_due(tables, table, family);

            if (engine == table->fibs[family]->engine && !is_rebuilt(routes, table, family))
                continue;
            table->spares[family] = rl_fib_create(engine, family, &tables->nodes);
            if (!table->spares[family])
                return -ENOMEM;
            bytes += bytes_for_all(table->spares[family], &table->ribs[family]);
        }
    }
    for (size_t i = 0; i < routes->journal_count; i++) {
        const struct rl_journal_entry *step = &routes->journal[i];
        const enum rl_family family = step->prefix.addr.family;

        /* The route that succeeds an erased one finds its nodes in place. */
        if (step->event != RL_JOURNAL_ERASED && !moves_early(routes, step->table, family))
            bytes += rl_fib_bytes_needed(step->table->fibs[family], step->prefix.length);
    }
    return rl_nodes_reserve(&tables->nodes, bytes);
}

/* An LPC-trie retires most of the nodes that it makes as it grows, and should not hold them all. */
static bool has_scrap(const struct rl_fib *fib, size_t steps)
{
    return steps % SCRAP_STEPS == 0 && !fib->root;
}

/* The FIB has no readers yet. */
static void insert_if_winner(const struct rl_routes *routes, const struct rl_rib *rib,
                             const struct rl_rib_entry *entry, struct rl_fib *fib, size_t steps)
{
    const struct rl_prefix prefix = rl_rib_prefix(rib, entry);

    if (rl_routes_winner(routes, rib, &prefix) == entry)
        rl_fib_insert(fib, &prefix, entry->route.group);
    if (has_scrap(fib, steps))
        rl_fib_commit(fib, false);
}

/* IPv6 goes in by address if there is memory to sort it, so that a node and its children share a page. */
static void fill(const struct rl_routes *routes, const struct rl_rib *rib, struct rl_fib *fib)
{
    const struct rl_rib_entry **sorted = rib->family == RL_IP6 ? rl_rib_sort(rib) : NULL;
    size_t count = 0;

    if (!sorted)
        RL_FOREACH_ROUTE(entry, rib)
            insert_if_winner(routes, rib, entry, fib, ++count);
    for (size_t i = 0; sorted && i < rib->count; i++)
        insert_if_winner(routes, rib, sorted[i], fib, i + 1);
    free(sorted);
}

static int longest_first(const void *left, const void *right)
{
    const struct rl_prefix *a = &((const struct rl_journal_entry *)left)->prefix;
    const struct rl_prefix *b = &((const struct rl_journal_entry *)right)->prefix;

    return a->length != b->length ? b->length - a->length
                                  : memcmp(a->addr.bytes, b->addr.bytes, sizeof(a->addr.bytes));
}

/*
 * Leaves in the journal only what is to be written in place. Longest first, an addition is hidden wherever a
 * longer one is due, and so is seen only where it is the final answer.
 */
void rl_routes_build(struct rl_routes *routes)
{
    size_t kept = 0;

    for (unsigned i = 0; i < routes->tables.count; i++) {
        struct rl_table *table = routes->tables.all[i];

        RL_FOREACH_FAMILY(family)
            if (table->spares[family])
                fill(routes, &table->ribs[family], table->spares[family]);
    }
    for (size_t i = 0; i < routes->journal_count; i++) {
        const struct rl_journal_entry *step = &routes->journal[i];

        if (step->event == RL_JOURNAL_TOUCHED)
            routes->nexthops->groups[step->route.group]->flapped = false;
        if (!moves_early(routes, step->table, step->prefix.addr.family))
            routes->journal[kept++] = *step;
    }
    routes->journal_count = kept;
    if (routes->commit == RL_COMMIT_ORDERED && kept > 1)
        qsort(routes->journal, kept, sizeof(*routes->journal), longest_first);
}

static void move_tables(const struct rl_routes *routes, bool early)
{
    for (unsigned i = 0; i < routes->tables.count; i++) {
        struct rl_table *table = routes->tables.all[i];

        RL_FOREACH_FAMILY(family) {
            struct rl_fib *fib = table->spares[family];

            if (fib && moves_early(routes, table, family) == early) {
                table->spares[family] = table->fibs[family];
                table->swapped[family] = true;
                rl_publish(table->fibs[family], fib);
            }
        }
    }
}

static const struct rl_journal_entry *step_ahead_of(const struct rl_routes *routes, size_t index)
{
    return &routes->journal[RTE_MIN(index + STEPS_AHEAD, routes->journal_count - 1)];
}

static void prefetch_step(const struct rl_journal_entry *step)
{
    const enum rl_family family = step->prefix.addr.family;

    rl_rib_prefetch(&step->table->ribs[family], &step->prefix);
    rl_fib_prefetch(step->table->fibs[family], step->prefix.addr.bytes);
}

void rl_routes_publish_additions(struct rl_routes *routes, struct rte_rcu_qsbr *rcu)
{
    move_tables(routes, true);
    for (size_t i = 0; i < routes->journal_count; i++) {
        struct rl_journal_entry *step = &routes->journal[i];
        const enum rl_family family = step->prefix.addr.family;

        prefetch_step(step_ahead_of(routes, i));

        const struct rl_rib_entry *winner =
            rl_routes_winner(routes, &step->table->ribs[family], &step->prefix);

        if (winner)
            rl_fib_insert(step->table->fibs[family], &step->prefix, winner->route.group);
        step->published = winner != NULL;
        if (routes->commit != RL_COMMIT_PAUSED && has_scrap(step->table->fibs[family], i + 1)) {
            rl_rcu_wait(rcu);
            rl_fib_commit(step->table->fibs[family], false);
        }
    }
}

/* The leaf of the longest prefix that has a winner and contains this one. */
static uint32_t cover_of(const struct rl_routes *routes, const struct rl_rib *rib,
                         const struct rl_prefix *prefix)
{
    for (unsigned length = prefix->length; length--;) {
        if (!rib->count_by_length[length])
            continue;

        const struct rl_prefix shorter = rl_prefix_of(&prefix->addr, length);
        const struct rl_rib_entry *winner = rl_routes_winner(routes, rib, &shorter);

        if (winner)
            return rl_leaf(winner->route.group, length);
    }
    return 0;
}

/* The search for a cover visits each shorter length in turn, and would wait for memory at every one. */
static void prefetch_removal(const struct rl_journal_entry *step)
{
    const enum rl_family family = step->prefix.addr.family;
    const struct rl_rib *rib = &step->table->ribs[family];

    if (step->published || step->table->swapped[family])
        return;
    rl_fib_prefetch(step->table->fibs[family], step->prefix.addr.bytes);
    for (unsigned length = step->prefix.length; length--;) {
        if (rib->count_by_length[length]) {
            const struct rl_prefix shorter = rl_prefix_of(&step->prefix.addr, length);

            rl_rib_prefetch(rib, &shorter);
        }
    }
}

/* Backwards, so that in an ordered commit the default route goes before those that it would stand in for. */
void rl_routes_publish_deletions(struct rl_routes *routes)
{
    move_tables(routes, false);
    for (size_t i = routes->journal_count; i--;) {
        const struct rl_journal_entry *step = &routes->journal[i];
        const enum rl_family family = step->prefix.addr.family;

        prefetch_removal(&routes->journal[i - RTE_MIN(i, (size_t)STEPS_AHEAD)]);
        if (!step->published && !step->table->swapped[family])
            rl_fib_remove(step->table->fibs[family], &step->prefix,
                          cover_of(routes, &step->table->ribs[family], &step->prefix));
    }
}

void rl_routes_finish(struct rl_routes *routes)
{
    routes->journal_count = 0;
    routes->local_changed = false;
    if (routes->journal_capacity > JOURNAL_KEPT) {
        free(routes->journal);
        routes->journal = NULL;
        routes->journal_capacity = 0;
    }
    for (unsigned i = 0; i < routes->tables.count; i++) {
        struct rl_table *table = routes->tables.all[i];

        table->choice = table->staged_choice;
        RL_FOREACH_FAMILY(family) {
            rl_fib_commit(table->fibs[family], routes->tables.count > 2); /* main and local */
            rl_fib_destroy(table->spares[family]);
            table->spares[family] = NULL;
            table->swapped[family] = table->erased[family] = false;
            table->changes[family] = 0;
            rl_rib_shrink(&table->ribs[family]);
        }
    }
    rl_nodes_recycle(&routes->tables.nodes);
}

/*
 * The writer's route changes, as a transaction.
 *
 * A change goes into the RIB at once, and into a journal. The FIBs know nothing until the commit, which
 * then picks the winner for each prefix in the journal; so a delete followed by an add is one change.
 * Rolling back plays the journal backwards.
 *
 * A commit is prepare, which may fail, and then build, publish_additions, publish_deletions and, after a
 * grace period, finish, none of which can.
 */
#pragma once

#include "base/rcu.h"
#include "state/nexthop.h"

/* How a commit reaches the packets. */
enum rl_commit {
    RL_COMMIT_LOOSE,   /* prefix by prefix, as a routing daemon's changes do in Linux */
    RL_COMMIT_ORDERED, /* to one table, in an order that changes each address's answer at most once */
    RL_COMMIT_PAUSED,  /* while no packet is being routed */
};

struct rl_routes {
    struct rl_tables tables;
    struct rl_nexthops *nexthops;
    struct rl_journal_entry *journal;
    size_t journal_count, journal_capacity;
    enum rl_commit commit;
    bool local_changed; /* the journal touches the local table */
};

int rl_routes_change(struct rl_routes *routes, enum rl_route_verb verb, const struct rl_route *route);

/* A hint that this prefix will be changed a few changes from now. */
void rl_routes_expect(const struct rl_routes *routes, uint32_t table, const struct rl_prefix *prefix);

/* Deletes the routes that pass the filter, and returns how many there were. */
int64_t rl_routes_flush(struct rl_routes *routes, const struct rl_route_filter *filter);

/* Makes them stale, until they are replaced. This is not rolled back. */
void rl_routes_mark(struct rl_routes *routes, const struct rl_route_filter *filter);

typedef void rl_route_visitor(void *context, const struct rl_route *route);
void rl_routes_list(const struct rl_routes *routes, const struct rl_route_filter *filter,
                    rl_route_visitor *visitor, void *context);

void rl_routes_list_staged(const struct rl_routes *routes,
                           void (*visitor)(void *context, const struct rl_route_step *step), void *context);

/* The route behind the leaf that a lookup of `addr` gave. If there is none, its owner and protocol are 0. */
bool rl_routes_explain(const struct rl_routes *routes, const struct rl_table *table,
                       const struct rl_addr *addr, uint32_t leaf, struct rl_route *route);

/*
 * Journals the routes whose groups have died or revived, so that a commit picks their winners again.
 * `running` is as for rl_group_is_alive().
 */
int rl_routes_reconsider(struct rl_routes *routes, const bool *running);

int rl_routes_prepare(struct rl_routes *routes, enum rl_commit commit);
void rl_routes_build(struct rl_routes *routes); /* does all that no reader can see */
void rl_routes_publish_additions(struct rl_routes *routes, struct rte_rcu_qsbr *rcu);
void rl_routes_publish_deletions(struct rl_routes *routes);
void rl_routes_finish(struct rl_routes *routes);
void rl_routes_roll_back(struct rl_routes *routes);

/*
 * Next-hop groups: what a table's leaves name. A failed member or a redefined group is one store here,
 * however many routes use it.
 *
 * The writer says who a group's members are, and the service thread which are alive. They meet under
 * `lock`, which is held for work on groups and neighbours alone, and never while a table changes.
 */
#pragma once

#include "base/ids.h"
#include "lookup/byte_root.h"
#include "state/adjacency.h"

#include <pthread.h>

/* Groups that always exist. A lookup that gives one of the first two goes on to the next rule. */
enum {
    RL_GROUP_MISS,
    RL_GROUP_THROW,
    RL_GROUP_BLACKHOLE_RULE,
    RL_GROUP_UNREACHABLE_RULE,
    RL_GROUP_PROHIBIT_RULE,
    RL_GROUP_CLAIMED,
    RL_FIXED_GROUPS,
};

#define RL_ECMP_BUCKETS 1024
#define RL_TARGET_ECMP 1 /* added to the address of an rl_ecmp, to tell it from an adjacency */

/* A group's live members, when there are several. It is replaced, never changed. */
struct rl_ecmp {
    struct rl_retired retired;
    unsigned count;
    uint8_t buckets[RL_ECMP_BUCKETS];
    struct rl_adjacency *members[];
};

struct rl_member {
    struct rl_adjacency *adjacency;
    uint32_t weight;
    bool alive;
};

struct rl_group {
    enum rl_route_type type;
    struct rl_addr source;
    struct rl_member *members;
    unsigned member_count;

    /* Workers read these four, and nothing else of a group. */
    bool alive;
    const struct rl_table *onward; /* where the lookup goes on, or NULL */
    uint16_t mtu;
    bool kernel_lacks;

    /* The writer's own. */
    bool routable; /* `alive` as the tables have it, which lags until the writer has caught up */
    bool admitted; /* `routable` has been set for the first time */
    bool flapped;
    bool suspect; /* on the list of those that may have no routes */
    uint32_t next_suspect;
    size_t routes;
};

struct rl_nexthops {
    void **targets;   /* by group, for workers: an adjacency or an rl_ecmp */
    unsigned refined; /* how many groups have an MTU or an onward table */
    unsigned lacking; /* how many the kernel lacks the routes of */
    bool lagging;     /* the FIBs may have routes whose groups are dead */
    pthread_mutex_t lock;
    struct rl_group **groups;
    struct rl_ids ids;
    uint8_t small_ids[RL_BYTE_VALUES]; /* the free ones below those of `ids` */
    unsigned small_id_count;
    uint32_t suspects;
    bool flapped; /* some group has died or revived */
    const struct rl_interfaces *interfaces;
    struct rl_defer_queue deferred;
    struct rl_adjacencies adjacencies;
};

int rl_nexthops_init(struct rl_nexthops *nexthops, const struct rl_interfaces *interfaces,
                     struct rte_rcu_qsbr *rcu, uint64_t seed);

/* No reader may be left, nor any held packet. */
void rl_nexthops_release(struct rl_nexthops *nexthops);

/* Catches up with changed interfaces or carriers. The caller holds the lock. */
void rl_nexthops_refresh(struct rl_nexthops *nexthops);

/* The rest is for the writer. A group lasts until the first rl_group_collect() that finds it unused. */
int64_t rl_group_create(struct rl_nexthops *nexthops, const struct rl_group_spec *spec,
                        const struct rl_table *onward);
int rl_group_redefine(struct rl_nexthops *nexthops, uint32_t id, const struct rl_group_spec *spec,
                      const struct rl_table *onward);
void rl_group_hold(struct rl_nexthops *nexthops, uint32_t id);
void rl_group_drop(struct rl_nexthops *nexthops, uint32_t id);

/* Whether it will be alive when just these interfaces are `running`; with NULL, whether it is now. */
bool rl_group_is_alive(const struct rl_group *group, const bool *running);

/* Makes the new groups routable, if they are alive in that sense. */
void rl_groups_admit(struct rl_nexthops *nexthops, const bool *running);

/* Frees one group that has no routes and returns its id, or 0. Readers must no longer see its routes. */
uint32_t rl_group_collect(struct rl_nexthops *nexthops);

/* NULL for a miss, and for what a rule decided. */
RL_INLINE const struct rl_group *rl_group_of(const struct rl_nexthops *nexthops, uint32_t leaf)
{
    return nexthops->groups[rl_leaf_value(leaf)];
}

RL_INLINE unsigned rl_route_mtu(const struct rl_nexthops *nexthops, uint32_t leaf)
{
    const struct rl_group *group = rl_group_of(nexthops, leaf);
    const unsigned mtu = group ? rl_acquire(group->mtu) : 0;

    return mtu ? mtu : RL_MAX_MTU;
}

RL_INLINE bool rl_leaf_is_rejecting_rule(uint32_t leaf)
{
    return leaf >= RL_GROUP_BLACKHOLE_RULE && leaf <= RL_GROUP_PROHIBIT_RULE;
}

RL_INLINE void *rl_group_target(const struct rl_nexthops *nexthops, uint32_t leaf)
{
    return rl_acquire(nexthops->targets[rl_leaf_value(leaf)]);
}

RL_INLINE bool rl_target_is_ecmp(const void *target)
{
    return (uintptr_t)target & RL_TARGET_ECMP;
}

/* The members behind a target, or NULL if it is a single adjacency. */
RL_INLINE const struct rl_ecmp *rl_target_ecmp(const void *target)
{
    return rl_target_is_ecmp(target) ? (const struct rl_ecmp *)((const char *)target - RL_TARGET_ECMP) : NULL;
}

RL_INLINE struct rl_adjacency *rl_ecmp_pick(const struct rl_ecmp *ecmp, uint64_t flow_hash)
{
    return ecmp->members[ecmp->buckets[flow_hash % RL_ECMP_BUCKETS]];
}

RL_INLINE const struct rl_adjacency *rl_target_first(const void *target)
{
    return rl_target_is_ecmp(target) ? rl_target_ecmp(target)->members[0]
                                     : (const struct rl_adjacency *)target;
}

RL_INLINE unsigned rl_target_count(const void *target)
{
    return rl_target_is_ecmp(target) ? rl_target_ecmp(target)->count : 1;
}

RL_INLINE struct rl_adjacency *rl_target_member(void *target, unsigned place)
{
    return rl_target_is_ecmp(target) ? rl_target_ecmp(target)->members[place] : (struct rl_adjacency *)target;
}

RL_INLINE enum rl_adjacency_kind rl_target_kind(const void *target)
{
    return rl_target_is_ecmp(target) ? RL_ADJACENCY_NEIGHBOUR : ((const struct rl_adjacency *)target)->kind;
}

RL_INLINE bool rl_leaf_is_local(const struct rl_nexthops *nexthops, uint32_t leaf)
{
    return rl_target_kind(rl_group_target(nexthops, leaf)) == RL_ADJACENCY_LOCAL;
}

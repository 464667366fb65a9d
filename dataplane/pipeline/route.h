/*
 * The third stage: the rules and the tables, which give every packet a leaf.
 *
 * Most packets match no conditional rule, and are decided by one and the same lookup. That is tried for
 * the whole burst at once, and only the packets that it cannot decide walk the list.
 */
#pragma once

#include "pipeline/walk.h"

/* The stage for callers that are not in a hurry. With `quietly`, no rule counts or traces the packets. */
void rl_route(struct rl_core *core, struct rl_vector *vector, enum rl_family family, bool quietly);

/* Follows the routes that lead to another VRF, and sets aside the packets that exceed their route's MTU. */
void rl_route_refine(struct rl_core *core, struct rl_vector *vector, bool quietly);

/* rl_route_look_ahead(), for callers that are not in a hurry. */
void rl_route_look_anew(struct rl_vector *vector, enum rl_family family, const struct rl_policy *policy);

/* The packets whose leaves name a dead group. */
rl_packet_set rl_route_find_dead(const struct rl_core *core, const struct rl_vector *vector);

/* Routes one packet that need not have a buffer. As in any vector, the leaf's length may be too great. */
uint32_t rl_route_one(struct rl_core *core, uint8_t *ip, const struct rl_origin *origin, bool quietly);

RL_INLINE struct rl_adjacency *rl_target_pick(void *target, const uint8_t *ip, enum rl_family family,
                                              uint64_t seed)
{
    return rl_target_is_ecmp(target) ? rl_ecmp_pick(rl_target_ecmp(target), rl_ip_flow_hash(ip, family, seed))
                                     : target;
}

static inline bool rl_target_leaves_by(const void *target, uint16_t interface)
{
    const struct rl_ecmp *ecmp = rl_target_ecmp(target);

    for (unsigned m = 1; ecmp && m < ecmp->count; m++)
        if (ecmp->members[m]->interface == interface)
            return true;
    return rl_target_first(target)->interface == interface;
}

RL_INLINE struct rl_adjacency *rl_choose_adjacency(const struct rl_plane *plane, uint32_t leaf,
                                                   const uint8_t *ip, enum rl_family family)
{
    return rl_target_pick(rl_group_target(&plane->state.nexthops, leaf), ip, family, plane->seed);
}

/* The packets whose lookup sends them on to the next rule. There seldom are any, so that is asked first. */
RL_INLINE rl_packet_set rl_vector_misses(const struct rl_vector *vector)
{
    uint32_t least = UINT32_MAX;
    rl_packet_set misses = 0;

    for (unsigned i = 0; i < vector->count; i++)
        least = RTE_MIN(least, rl_leaf_value(vector->leaves[i]));
    for (unsigned i = 0; least <= RL_GROUP_THROW && i < vector->count; i++)
        misses |= (rl_packet_set)(rl_leaf_value(vector->leaves[i]) <= RL_GROUP_THROW) << i;
    return misses;
}

RL_INLINE const struct rl_fib *rl_shortcut_fib(const struct rl_policy *policy, enum rl_family family,
                                               const struct rl_origin *origin)
{
    return rl_acquire(rl_rule_table(policy->shortcuts[origin->vrf != 0], origin)->fibs[family]);
}

RL_INLINE void rl_route_look_nowhere(struct rl_vector *vector)
{
    vector->ahead.fib = NULL;
    vector->mixed.descent.count = 0;
}

/* Begins the shortcut's lookup. The stage does that itself, unless it was done some time before. */
RL_INLINE void rl_route_look_ahead(struct rl_vector *vector, enum rl_family family,
                                   const struct rl_policy *policy)
{
    const size_t count = vector->count;

    vector->ahead_policy = policy;
    rl_route_look_nowhere(vector);
    if (!count || !policy->shortcuts[false])
        return;
    if (vector->one_table) {
        rl_lookahead_begin(&vector->ahead, rl_shortcut_fib(policy, family, vector->origins[0]), family,
                           &vector->destinations, vector->leaves, count);
        return;
    }
    vector->answered = false;
    for (size_t i = 0; i < count; i++)
        vector->mixed.fibs[i] = rl_shortcut_fib(policy, family, vector->origins[i]);
    rl_mixed_begin(&vector->mixed, family, &vector->destinations, vector->leaves, count);
}

/* Takes an IPv6 vector's lookup down a level, if one has been begun. IPv4 seldom has a second. */
RL_INLINE void rl_route_look_further(struct rl_vector *vector)
{
    rl_lookahead_advance(&vector->ahead, RL_IP6);
    if (vector->mixed.descent.count)
        rl_mixed_advance(&vector->mixed);
}

/* Returns the packets that the shortcut does not decide, which include those in `undecided`. */
RL_INLINE rl_packet_set rl_route_shortcut(const struct rl_walk *walk, enum rl_family family,
                                          rl_packet_set undecided)
{
    const struct rl_policy *policy = walk->policy;
    struct rl_vector *vector = walk->vector;
    const unsigned count = vector->count;
    const rl_packet_set all = rl_packet_set_of(count);
    rl_packet_set in_vrfs = 0;

    /* What was read under other rules may lack the routes that were added for these. */
    if (unlikely(vector->ahead_policy != policy))
        rl_route_look_anew(vector, family, policy);
    undecided |= rl_vector_maybe_local(vector, family, &walk->core->plane->state.local_filters[family]);
    if (vector->one_table) {
        in_vrfs = vector->origins[0]->vrf ? all : 0; /* no VRF has the main table */
        rl_lookahead_finish(&vector->ahead, rl_shortcut_fib(policy, family, vector->origins[0]), family,
                            &vector->destinations, vector->leaves, count);
    } else {
        in_vrfs = vector->all_in_vrfs ? all : 0;
        for (size_t i = 0; in_vrfs != all && i < count; i++)
            in_vrfs |= (rl_packet_set)(vector->origins[i]->vrf != 0) << i;
        if (likely(!vector->answered))
            rl_mixed_finish(&vector->mixed, family);
    }
    undecided |= rl_vector_misses(vector);
    if (unlikely(rl_acquire(walk->core->plane->state.nexthops.lagging)))
        undecided |= rl_route_find_dead(walk->core, vector);
    if (!walk->quietly) {
        struct rl_tally *tallies = walk->core->rules;

        rl_vector_tally(vector, all & ~undecided & ~in_vrfs, &tallies[policy->shortcuts[false]->counter]);
        rl_vector_tally(vector, ~undecided & in_vrfs, &tallies[policy->shortcuts[true]->counter]);
    }
    return undecided;
}

/* Returns whether conditional rules matched all the packets. */
RL_INLINE bool rl_route_stage(struct rl_core *core, struct rl_vector *vector, enum rl_family family,
                              bool quietly)
{
    const struct rl_policy *policy = rl_acquire(core->plane->state.policies[family]);
    const rl_packet_set all = rl_packet_set_of(vector->count);
    struct rl_walk walk;

    if (!all)
        return false;
    rl_walk_init(&walk, core, policy, vector, quietly);

    rl_packet_set undecided = policy->plain ? 0 : rl_walk_classify(&walk, family);
    const bool steered = undecided == all;

    if (policy->shortcuts[false] && !steered && likely(!core->trace))
        undecided = rl_route_shortcut(&walk, family, undecided);
    else
        undecided = all;
    if (undecided) {
        if (policy->plain)
            rl_walk_classify(&walk, family);
        rl_walk_rules(&walk, family, undecided);
    }
    if (unlikely(rl_acquire(core->plane->state.nexthops.refined)))
        rl_route_refine(core, vector, quietly);
    return steered;
}

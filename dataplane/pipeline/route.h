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

/* Routes one packet that need not have a buffer. */
uint32_t rl_route_one(struct rl_core *core, uint8_t *ip, const struct rl_origin *origin, bool quietly);

/* Returns the packets that the shortcut does not decide, which include those in `undecided`. */
RL_INLINE rl_packet_set rl_route_shortcut(const struct rl_walk *walk, enum rl_family family,
                                          rl_packet_set undecided)
{
    struct rl_vector *vector = walk->vector;
    const struct rl_sieve *sieve = &walk->core->plane->state.sieves[family];
    const unsigned count = vector->count;

    for (unsigned first = 0, end = 0; first < count; first = end) {
        const struct rl_origin *origin = vector->origins[first];
        const struct rl_rule *rule = walk->policy->shortcuts[origin->vrf != 0];
        struct rl_tally decided = {0};

        while (++end < count && vector->origins[end] == origin)
            continue;
        rl_fib_lookup(rl_acquire(rl_rule_table(rule, origin)->fibs[family]), family, &vector->destinations,
                      vector->leaves, first, end);
        for (unsigned i = first; i < end; i++) {
            const uint8_t *ip = vector->headers[i];

            if (unlikely(undecided >> i & 1 || rl_leaf_value(vector->leaves[i]) <= RL_GROUP_THROW ||
                         rl_sieve_may_hold(sieve, family, rl_ip_dst(ip, family))))
                undecided |= (rl_packet_set)1 << i;
            else
                rl_tally_add(&decided, 1, rl_ip_length(ip, family));
        }
        if (!walk->quietly)
            rl_tally_add(&walk->core->rules[rule->counter], decided.packets, decided.bytes);
    }
    return undecided;
}

RL_INLINE void rl_route_stage(struct rl_core *core, struct rl_vector *vector, enum rl_family family,
                              bool quietly)
{
    const struct rl_policy *policy = rl_acquire(core->plane->state.policies[family]);
    const rl_packet_set all = rl_packet_set_of(vector->count);
    struct rl_walk walk;

    if (!all)
        return;
    walk.core = core;
    walk.policy = policy;
    walk.vector = vector;
    walk.quietly = quietly;

    rl_packet_set undecided = policy->plain ? 0 : rl_walk_classify(&walk, family);

    if (policy->shortcuts[false] && undecided != all && likely(!core->trace))
        undecided = rl_route_shortcut(&walk, family, undecided);
    else
        undecided = all;
    if (!undecided)
        return;
    if (policy->plain)
        rl_walk_classify(&walk, family);
    rl_walk_rules(&walk, family, undecided);
}

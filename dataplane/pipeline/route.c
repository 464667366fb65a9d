#include "pipeline/route.h"

#define MAX_VRF_HOPS 4 /* after which routes are taken to be leading round in a circle */

_Static_assert(RL_GROUP_PROHIBIT_RULE - RL_GROUP_BLACKHOLE_RULE == RL_ACTION_PROHIBIT - RL_ACTION_BLACKHOLE,
               "the rejecting actions and their groups are in the same order");

void rl_route(struct rl_core *core, struct rl_vector *vector, enum rl_family family, bool quietly)
{
    const bool one_origin = rl_vector_has_one_origin(vector);

    vector->one_table = true;
    for (unsigned i = 1; !one_origin && i < vector->count; i++)
        vector->one_table &= vector->origins[i]->table == vector->origins[0]->table;
    vector->all_in_vrfs = false;
    vector->ahead_policy = NULL;
    if (family == RL_IP4)
        rl_route_stage(core, vector, RL_IP4, quietly);
    else
        rl_route_stage(core, vector, RL_IP6, quietly);
}

void rl_route_look_anew(struct rl_vector *vector, enum rl_family family, const struct rl_policy *policy)
{
    rl_route_look_ahead(vector, family, policy);
}

rl_packet_set rl_route_find_dead(const struct rl_core *core, const struct rl_vector *vector)
{
    rl_packet_set dead = 0;

    for (unsigned i = 0; i < vector->count; i++)
        dead |= (rl_packet_set)rl_leaf_is_dead(&core->plane->state.nexthops, vector->leaves[i]) << i;
    return dead;
}

uint32_t rl_route_one(struct rl_core *core, uint8_t *ip, const struct rl_origin *origin, bool quietly)
{
    const enum rl_family family = rl_ip_family(ip);
    struct rl_vector vector;

    vector.count = 0;
    rl_vector_add(&vector, family, NULL, ip, origin);
    rl_route(core, &vector, family, quietly);
    return vector.leaves[0];
}

static uint32_t follow_vrfs(struct rl_core *core, const uint8_t *ip, uint32_t leaf, bool quietly)
{
    const struct rl_addr dst = rl_ip_destination(ip);

    for (unsigned hops = 0; hops <= MAX_VRF_HOPS; hops++) {
        const struct rl_group *group = rl_group_of(&core->plane->state.nexthops, leaf);
        const struct rl_table *table = group ? rl_acquire(group->onward) : NULL;

        if (!table)
            return leaf;
        leaf = rl_table_lookup(&core->plane->state.nexthops, table, &dst);
        if (core->trace && !quietly) {
            const struct rl_rule rule = {.counter = core->trace->rule, .suppress = -1};

            rl_walk_trace(core, &rule, rl_walk_judge(core, &rule, leaf), table, ip, leaf);
        }
    }
    return RL_GROUP_MISS;
}

void rl_route_refine(struct rl_core *core, struct rl_vector *vector, bool quietly)
{
    const struct rl_nexthops *nexthops = &core->plane->state.nexthops;

    for (unsigned i = 0; i < vector->count; i++) {
        const struct rl_group *group = rl_group_of(nexthops, vector->leaves[i]);

        if (group && rl_acquire(group->onward))
            vector->leaves[i] = follow_vrfs(core, vector->headers[i], vector->leaves[i], quietly);
        if ((vector->lengths[i] & RL_LENGTH_BITS) > rl_route_mtu(nexthops, vector->leaves[i]))
            vector->lengths[i] |= RL_LENGTH_EXCEPTION;
    }
}

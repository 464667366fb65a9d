#include "pipeline/route.h"

_Static_assert(RL_GROUP_PROHIBIT_RULE - RL_GROUP_BLACKHOLE_RULE == RL_ACTION_PROHIBIT - RL_ACTION_BLACKHOLE,
               "the rejecting actions and their groups are in the same order");

void rl_route(struct rl_core *core, struct rl_vector *vector, enum rl_family family, bool quietly)
{
    vector->one_table = vector->count == 1;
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

uint32_t rl_route_one(struct rl_core *core, uint8_t *ip, const struct rl_origin *origin, bool quietly)
{
    const enum rl_family family = rl_ip_family(ip);
    struct rl_vector vector;

    vector.count = 0;
    rl_vector_add(&vector, family, NULL, ip, origin);
    rl_route(core, &vector, family, quietly);
    return vector.leaves[0];
}

/* A trace runs with the writer's lock held, so it may read the RIB. */
void rl_walk_trace(const struct rl_core *core, const struct rl_rule *rule, enum rl_outcome outcome,
                   const struct rl_table *table, const uint8_t *ip, uint32_t leaf)
{
    const enum rl_family family = rl_ip_family(ip);
    const struct rl_addr dst = rl_addr_from(family, rl_ip_dst(ip, family));
    struct rl_trace_step step = {.rule = rule->counter, .outcome = outcome, .table = table ? table->id : 0};

    step.has_route = table && rl_routes_explain(&core->plane->state.routes, table, &dst, leaf, &step.route);
    core->trace->on_step(core->trace->context, &step);
}

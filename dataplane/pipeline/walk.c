#include "pipeline/walk.h"

static uint32_t walk_with_ports(const struct rl_walk *walk, enum rl_family family, unsigned i, bool quietly)
{
    const struct rl_vector *from = walk->vector;
    struct rl_vector vector;
    struct rl_walk opened;

    vector.count = 0;
    rl_vector_add(&vector, family, from->packets[i], from->headers[i], from->origins[i]);
    rl_walk_init(&opened, walk->core, walk->policy, &vector, quietly);
    opened.opens_fragments = true;
    opened.positions[0] = walk->positions[i];
    rl_walk_classify(&opened, family);
    while (rl_walk_round(&opened, family, 1))
        continue;
    return vector.leaves[0];
}

rl_packet_set rl_walk_reject_fragments(struct rl_walk *walk, enum rl_family family, rl_packet_set fragments)
{
    rl_packet_set rejected = 0;

    while (fragments) {
        const unsigned i = rl_packet_set_pop(&fragments);

        if (rl_leaf_is_rejecting_rule(walk_with_ports(walk, family, i, true))) {
            walk->vector->leaves[i] = walk_with_ports(walk, family, i, walk->quietly);
            rejected |= (rl_packet_set)1 << i;
        }
    }
    return rejected;
}

/* A trace runs with the writer's lock held, so it may read the RIB. */
void rl_walk_trace(const struct rl_core *core, const struct rl_rule *rule, enum rl_outcome outcome,
                   const struct rl_table *table, const uint8_t *ip, uint32_t leaf)
{
    const enum rl_family family = rl_ip_family(ip);
    const struct rl_addr dst = rl_addr_from(family, rl_ip_dst(ip, family));
    struct rl_trace_step step = {.rule = rule->counter, .outcome = outcome, .table = table ? table->id : 0};

    step.has_route = table && rl_routes_explain(&core->plane->state.routes, table, &dst, leaf, &step.route);
    core->trace->rule = rule->counter;
    core->trace->on_step(core->trace->context, &step);
}

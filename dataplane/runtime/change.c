/* The writer's changes to a router. */
#include "runtime/internal.h"
#include "runtime/router.h"

#include "base/error.h"
#include "pipeline/paths.h"

#include <errno.h>

void rl_router_synchronise(struct rl_router *router)
{
    rl_rcu_wait(router->plane.state.rcu);
}

void rl_router_set_starting(struct rl_router *router, bool starting)
{
    rl_publish(router->plane.starting, starting);
}

static const struct rl_table *onward_table(struct rl_router *router, const struct rl_group_spec *spec)
{
    return spec->type == RL_ROUTE_VRF ? rl_table_get(&router->plane.state.routes.tables, spec->table) : NULL;
}

int64_t rl_router_create_group(struct rl_router *router, const struct rl_group_spec *spec)
{
    const struct rl_table *onward = onward_table(router, spec);

    if (spec->type == RL_ROUTE_VRF && !onward)
        return -rl_error_code();
    return rl_group_create(&router->plane.state.nexthops, spec, onward);
}

int rl_router_redefine_group(struct rl_router *router, uint32_t id, const struct rl_group_spec *spec)
{
    struct rl_nexthops *nexthops = &router->plane.state.nexthops;
    const struct rl_table *before = nexthops->groups[id]->onward;
    const struct rl_table *onward = onward_table(router, spec);

    if ((spec->type == RL_ROUTE_VRF && !onward) || rl_group_redefine(nexthops, id, spec, onward))
        return -rl_error_code();
    if (before)
        rl_router_synchronise(router); /* so that its table may be pruned */
    return 0;
}

uint32_t rl_router_collect_group(struct rl_router *router)
{
    return rl_group_collect(&router->plane.state.nexthops);
}

void rl_router_prune_tables(struct rl_router *router, const uint32_t *keep, size_t count)
{
    rl_tables_prune(&router->plane.state.routes.tables, keep, count);
}

static const struct rl_interface_type *type_named(const char *name)
{
    static const struct rl_interface_type own[] = {{"port", .ethernet = true},
                                                   {"macvlan", .ethernet = true, .macvlan = true},
                                                   {"loopback", .loopback = true}};

    for (size_t i = 0; i < RTE_DIM(own); i++)
        if (strcmp(own[i].name, name) == 0)
            return &own[i];
    RL_FOREACH_FEATURE(feature)
        for (size_t i = 0; feature->types && feature->types[i]; i++)
            if (strcmp(feature->types[i]->name, name) == 0)
                return feature->types[i];
    rl_fail(EINVAL, "there is no interface type %s", name);
    return NULL;
}

int rl_router_stage_interface(struct rl_router *router, const struct rl_interface_spec *spec)
{
    struct rl_state *state = &router->plane.state;
    const struct rl_interface_type *type = type_named(spec->type);
    const struct rl_table *table = type ? rl_table_get(&state->routes.tables, spec->table) : NULL;

    if (table && (type->ethernet && !type->output) != (spec->port != RL_NO_PORT))
        return rl_fail(EINVAL, "an interface has a port if, and only if, it is Ethernet and no tunnel");
    if (table && !type->loopback && !rl_pool_provide_for_mtu(spec->mtu))
        return -ENOMEM;
    return table ? rl_interfaces_stage(&state->interfaces, spec, type, table) : -rl_error_code();
}

int rl_router_stage_interface_removal(struct rl_router *router, uint16_t id)
{
    return rl_interfaces_stage_removal(&router->plane.state.interfaces, id);
}

int rl_router_stage_rules(struct rl_router *router, const struct rl_rule_spec *specs, unsigned count)
{
    return rl_state_stage_rules(&router->plane.state, specs, count);
}

int rl_router_stage_diversions(struct rl_router *router, const struct rl_rule_spec *specs, unsigned count,
                               bool kernel_lacks_rules)
{
    return rl_state_stage_diversions(&router->plane.state, specs, count, kernel_lacks_rules);
}

int rl_router_stage_neighbour(struct rl_router *router, uint16_t interface, const struct rl_addr *addr,
                              const uint8_t *mac, bool learned)
{
    return rl_state_stage_neighbour(&router->plane.state, interface, addr, mac, learned);
}

int rl_router_stage_engine(struct rl_router *router, uint32_t id, const char *engine)
{
    struct rl_table *table = rl_table_get(&router->plane.state.routes.tables, id);

    if (!table)
        return -rl_error_code();
    table->staged_choice = rl_engine_choice_named(engine);
    return 0;
}

void rl_router_expect_route(const struct rl_router *router, uint32_t table, const struct rl_prefix *prefix)
{
    rl_routes_expect(&router->plane.state.routes, table, prefix);
}

int rl_router_stage_route(struct rl_router *router, enum rl_route_verb verb, const struct rl_route *route)
{
    return rl_routes_change(&router->plane.state.routes, verb, route);
}

int64_t rl_router_stage_flush(struct rl_router *router, const struct rl_route_filter *filter)
{
    return rl_routes_flush(&router->plane.state.routes, filter);
}

void rl_router_mark_routes(struct rl_router *router, const struct rl_route_filter *filter)
{
    rl_routes_mark(&router->plane.state.routes, filter);
}

static void attach_for_interfaces(struct rl_plane *plane)
{
    RL_FOREACH_FEATURE(feature)
        if (feature->wanted_by)
            rl_feature_attach_all(&plane->features, feature,
                                  rl_interfaces_any(&plane->state.interfaces, feature->wanted_by));
}

static void publish_features(struct rl_state *state)
{
    RL_FOREACH_FEATURE(feature)
        if (feature->publish)
            feature->publish(container_of(state, struct rl_plane, state));
}

int rl_router_prepare(struct rl_router *router, bool atomic)
{
    struct rl_plane *plane = &router->plane;

    if (plane->state.interfaces.staged_count)
        attach_for_interfaces(plane);
    RL_FOREACH_FEATURE(feature) {
        const int result = feature->prepare ? feature->prepare(plane) : 0;

        if (result < 0)
            return -rl_error_code();
        if (result)
            plane->state.staged.more = publish_features;
    }
    return rl_state_prepare(&plane->state, atomic);
}

void rl_router_follow_groups(struct rl_router *router)
{
    struct rl_state *state = &router->plane.state;
    unsigned round = 0;

    /* A tunnel's carrier follows the routes, and other routes follow that carrier. */
    do {
        rl_state_reselect(state);
        rl_follow_paths(router->plane.service_core);
    } while (state->interfaces.tunnel_count && rl_acquire(state->nexthops.flapped) && round++ < RL_MAX_DEPTH);
    if (rl_acquire(state->interfaces.any_flipped))
        rl_router_check_links(router);
}

/* Returns whether the transaction had interfaces. */
static bool end_transaction(struct rl_router *router, void (*end)(struct rl_state *state))
{
    struct rl_plane *plane = &router->plane;
    const bool had_interfaces = plane->state.interfaces.staged_count != 0;

    end(&plane->state);
    rl_router_follow_groups(router); /* even after a roll-back, which leaves a redefined group as it is */
    if (had_interfaces)
        attach_for_interfaces(plane);
    RL_FOREACH_FEATURE(feature)
        if (feature->finish)
            feature->finish(plane);
    return had_interfaces;
}

void rl_router_publish(struct rl_router *router)
{
    if (end_transaction(router, rl_state_publish))
        rl_router_check_links(router);
    else if (rl_acquire(router->plane.state.nexthops.adjacencies.deadline) == 0)
        rl_core_wake(router->plane.service_core);
}

void rl_router_roll_back(struct rl_router *router)
{
    end_transaction(router, rl_state_roll_back);
}

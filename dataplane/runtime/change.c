/* The writer's changes to a router. */
#include "runtime/internal.h"

#include "base/error.h"

#include <errno.h>
#include <sys/epoll.h>

void rl_router_add_port(struct rl_router *router, uint16_t number, struct rl_port *port)
{
    struct rl_plane *plane = &router->plane;

    rl_publish(plane->state.interfaces.carriers[number], port->driver->has_carrier(port));
    rl_publish(plane->ports[number], port);
    if (number >= plane->port_limit)
        rl_publish(plane->port_limit, number + 1);
    rl_router_wake_all(router);
}

void rl_router_synchronise(struct rl_router *router)
{
    rl_rcu_wait(router->plane.state.rcu);
}

/* Returns once no core is using what was at `place`. */
static struct rl_port *withdraw(struct rl_router *router, struct rl_port **place)
{
    struct rl_port *port = *place;

    rl_publish(*place, NULL);
    rl_router_synchronise(router);
    rl_router_wake_all(router); /* a sleeper's poll would keep the descriptor's device alive */
    return port;
}

static void close_port(struct rl_router *router, struct rl_port *port)
{
    for (unsigned reason = 0; reason < RL_DROP_COUNT; reason++)
        router->closed_port_drops[reason] += port->drops[reason];
    rl_port_close(port);
}

void rl_router_remove_port(struct rl_router *router, uint16_t number)
{
    close_port(router, withdraw(router, &router->plane.ports[number]));
}

/* The carrier stays as it was until the service thread reads the new port's, and so acts on any change. */
void rl_router_replace_port(struct rl_router *router, uint16_t number, struct rl_port *port)
{
    rl_router_remove_port(router, number);
    rl_publish(router->plane.ports[number], port);
    rl_router_wake_all(router);
}

int rl_router_set_mtu(struct rl_router *router, uint16_t number, uint16_t mtu)
{
    struct rl_port *port = router->plane.ports[number];

    if (!port->driver->set_mtu)
        return 0;
    withdraw(router, &router->plane.ports[number]);
    const int result = port->driver->set_mtu(port, mtu);

    rl_publish(router->plane.ports[number], port);
    rl_router_wake_all(router);
    return result;
}

int rl_router_set_twin(struct rl_router *router, uint16_t interface, int descriptor)
{
    struct rl_port **place = &router->plane.twins[interface];

    if (*place) {
        struct rl_port *old = withdraw(router, place);

        epoll_ctl(router->twin_poll, EPOLL_CTL_DEL, old->descriptor, NULL);
        close_port(router, old);
        rl_publish(router->twin_count, router->twin_count - 1);
    }
    if (descriptor < 0)
        return 0;

    struct rl_port *twin = rl_port_adopt_tap(descriptor);

    if (!twin)
        return -ENODEV;
    if (epoll_ctl(router->twin_poll, EPOLL_CTL_ADD, twin->descriptor,
                  &(struct epoll_event){EPOLLIN, {.u32 = interface}})) {
        rl_fail(ENODEV, "cannot watch a twin: %s", strerror(errno));
        rl_port_close(twin);
        return -ENODEV;
    }
    rl_tap_set_carrier(twin, rl_interface_is_running(&router->plane.state.interfaces, interface));
    rl_publish(*place, twin);
    rl_publish(router->twin_count, router->twin_count + 1);
    rl_router_check_links(router);
    return 0;
}

/* Only the entry's state changes here. The service thread then sends or drops what it holds, or frees it. */
int rl_router_set_neighbour(struct rl_router *router, uint16_t interface, const struct rl_addr *addr,
                            const uint8_t *mac)
{
    struct rl_state *state = &router->plane.state;
    struct rl_adjacencies *adjacencies = &state->nexthops.adjacencies;

    pthread_mutex_lock(&state->nexthops.lock);
    struct rl_adjacency *neighbour = mac ? rl_adjacency_get(adjacencies, &state->interfaces, interface, addr)
                                         : rl_adjacency_find(adjacencies, interface, addr);

    if (neighbour) {
        neighbour->state = mac ? RL_NEIGHBOUR_PERMANENT : RL_NEIGHBOUR_NONE;
        neighbour->mac = mac ? rl_load_mac(mac) : 0;
        rl_adjacency_refresh(neighbour, &state->interfaces);
        rl_publish(adjacencies->deadline, 0);
    }
    pthread_mutex_unlock(&state->nexthops.lock);
    return mac && !neighbour ? -ENOMEM : 0;
}

int64_t rl_router_create_group(struct rl_router *router, const struct rl_group_spec *spec)
{
    return rl_group_create(&router->plane.state.nexthops, spec);
}

int rl_router_redefine_group(struct rl_router *router, uint32_t id, const struct rl_group_spec *spec)
{
    return rl_group_redefine(&router->plane.state.nexthops, id, spec);
}

uint32_t rl_router_collect_group(struct rl_router *router)
{
    return rl_group_collect(&router->plane.state.nexthops);
}

void rl_router_prune_tables(struct rl_router *router, const uint32_t *keep, size_t count)
{
    rl_tables_prune(&router->plane.state.routes.tables, keep, count);
}

int rl_router_stage_interface(struct rl_router *router, const struct rl_interface_spec *spec)
{
    struct rl_state *state = &router->plane.state;
    const struct rl_table *table = rl_table_get(&state->routes.tables, spec->table);

    return table ? rl_interfaces_stage(&state->interfaces, spec, table) : -rl_error_code();
}

int rl_router_stage_interface_removal(struct rl_router *router, uint16_t id)
{
    return rl_interfaces_stage_removal(&router->plane.state.interfaces, id);
}

int rl_router_stage_rules(struct rl_router *router, const struct rl_rule_spec *specs, unsigned count)
{
    return rl_state_stage_rules(&router->plane.state, specs, count);
}

int rl_router_stage_engine(struct rl_router *router, uint32_t id, const char *engine)
{
    struct rl_table *table = rl_table_get(&router->plane.state.routes.tables, id);

    if (!table)
        return -rl_error_code();
    table->staged_choice = rl_engine_choice_named(engine);
    return table->staged_choice == RL_ENGINE_GPU ? rl_router_open_gpu(router) : 0;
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

int rl_router_prepare(struct rl_router *router)
{
    return rl_routes_prepare(&router->plane.state.routes);
}

void rl_router_publish(struct rl_router *router)
{
    struct rl_state *state = &router->plane.state;
    const bool interfaces_changed = state->interfaces.staged_count != 0;

    rl_state_publish(state);
    rl_state_settle(state);
    rl_router_review_gpu(router);
    if (interfaces_changed)
        rl_router_check_links(router);
    else if (rl_acquire(state->nexthops.adjacencies.deadline) == 0)
        rl_core_wake(router->plane.service);
}

void rl_router_roll_back(struct rl_router *router)
{
    rl_state_roll_back(&router->plane.state);
    rl_state_settle(&router->plane.state); /* a redefined group is not rolled back */
    rl_router_review_gpu(router);
}

/* What the writer may read of a router. */
#include "runtime/internal.h"
#include "runtime/router.h"

#include "base/memory.h"
#include "pipeline/trace.h"

#include <errno.h>
#include <stdlib.h>

void rl_router_list_routes(struct rl_router *router, const struct rl_route_filter *filter,
                           void (*visitor)(void *context, const struct rl_route *route), void *context)
{
    rl_routes_list(&router->plane.state.routes, filter, visitor, context);
}

void rl_router_list_staged(struct rl_router *router,
                           void (*visitor)(void *context, const struct rl_route_step *step), void *context)
{
    rl_routes_list_staged(&router->plane.state.routes, visitor, context);
}

void rl_router_list_neighbours(struct rl_router *router,
                               void (*visitor)(void *context, const struct rl_neighbour *neighbour),
                               void *context)
{
    struct rl_nexthops *nexthops = &router->plane.state.nexthops;

    pthread_mutex_lock(&nexthops->lock);
    RL_FOREACH_NEIGHBOUR(adjacency, &nexthops->adjacencies) {
        const struct rl_neighbour neighbour = rl_adjacency_describe(adjacency);

        if (neighbour.state != RL_NEIGHBOUR_NONE)
            visitor(context, &neighbour);
    }
    pthread_mutex_unlock(&nexthops->lock);
}

void rl_router_list_tables(struct rl_router *router,
                           void (*visitor)(void *context, const struct rl_table_status *status),
                           void *context)
{
    const struct rl_tables *tables = &router->plane.state.routes.tables;

    for (unsigned i = 0; i < tables->count; i++) {
        const struct rl_table *table = tables->all[i];

        RL_FOREACH_FAMILY(family) {
            const struct rl_rib *rib = &table->ribs[family];
            const struct rl_fib *fib = table->fibs[family];

            visitor(context, &(struct rl_table_status){table->id, family, fib->engine->name, rib->count,
                                                       rib->shares, rib->share_count});
        }
    }
}

struct rl_table_shape rl_router_measure_table(struct rl_router *router, uint32_t id, enum rl_family family)
{
    const struct rl_table *table = rl_table_find(&router->plane.state.routes.tables, id);
    const struct rl_fib_stats stats =
        rl_fib_measure(table->fibs[family], table->ribs[family].count_by_length);
    const double mean_depth = stats.routes ? (double)stats.total_depth / (double)stats.routes : 0;

    return (struct rl_table_shape){stats.nodes, stats.bytes, mean_depth, stats.max_depth};
}

bool rl_router_lookup(struct rl_router *router, uint32_t id, const struct rl_addr *addr,
                      struct rl_route *route)
{
    const struct rl_routes *routes = &router->plane.state.routes;
    const struct rl_table *table = rl_table_find(&routes->tables, id);

    return table &&
           rl_routes_explain(routes, table, addr, rl_fib_lookup_one(table->fibs[addr->family], addr), route);
}

int rl_router_lookup_many(struct rl_router *router, uint32_t id, const struct rl_addr *addrs, size_t count,
                          void (*visitor)(void *context, const struct rl_route *route), void *context)
{
    const struct rl_routes *routes = &router->plane.state.routes;
    const struct rl_table *table = rl_table_find(&routes->tables, id);
    uint32_t *leaves = rl_allocate(count * sizeof(*leaves), "lookups");
    bool answered[RL_FAMILIES] = {false};

    if (!leaves)
        return -ENOMEM;
    RL_FOREACH_FAMILY(family)
        RL_FOREACH_FEATURE(feature)
            if (table && feature->look_up && !answered[family])
                answered[family] =
                    feature->look_up(&router->plane, table->fibs[family], addrs, leaves, count);
    for (size_t i = 0; i < count; i++) {
        struct rl_route route;
        const bool found = answered[addrs[i].family]
                               ? rl_routes_explain(routes, table, &addrs[i], leaves[i], &route)
                               : rl_router_lookup(router, id, &addrs[i], &route);

        visitor(context, found ? &route : NULL);
    }
    free(leaves);
    return 0;
}

int rl_router_trace(struct rl_router *router, struct rl_trace *trace, const uint8_t *frame, size_t length)
{
    router->tracer->now = rl_router_now(router);
    return rl_trace_run(router->tracer, trace, frame, length);
}

bool rl_router_is_running(struct rl_router *router, uint16_t interface)
{
    return rl_interface_is_running(&router->plane.state.interfaces, interface);
}

struct rl_port *rl_router_port(struct rl_router *router, uint16_t number)
{
    return router->plane.ports[number];
}

/* Each counter has one writer and is a single aligned word, so a reader sees some recent value of it. */
static const struct rl_core *core_at(const struct rl_plane *plane, unsigned index)
{
    if (index < plane->worker_count)
        return plane->workers[index];
    return index == plane->worker_count ? plane->service_core : NULL;
}

static void add_drops(struct rl_counters *total, const uint64_t *drops)
{
    for (unsigned reason = 0; reason < RL_DROP_COUNT; reason++)
        total->drops[reason] += rl_acquire(drops[reason]);
}

static void add_tally(struct rl_tally *total, const struct rl_tally *tally)
{
    rl_tally_add(total, rl_acquire(tally->packets), rl_acquire(tally->bytes));
}

struct rl_counters rl_router_counters(struct rl_router *router)
{
    const struct rl_plane *plane = &router->plane;
    struct rl_counters total = {0};
    const struct rl_core *core;

    for (unsigned index = 0; (core = core_at(plane, index)); index++) {
        total.forwarded += rl_acquire(core->counters.forwarded);
        total.delivered += rl_acquire(core->counters.delivered);
        total.slow_path += rl_acquire(core->counters.slow_path);
        add_drops(&total, core->counters.drops);
    }
    for (unsigned number = 0; number < plane->port_limit; number++) {
        struct rl_port *port = plane->ports[number];

        if (port && port->driver->update_drops)
            port->driver->update_drops(port);
        if (port)
            add_drops(&total, port->drops);
    }
    for (unsigned id = 0; id < plane->state.interfaces.limit; id++)
        if (plane->twins[id])
            add_drops(&total, plane->twins[id]->drops);
    add_drops(&total, router->closed_port_drops);
    return total;
}

uint64_t rl_router_worker_packets(struct rl_router *router, unsigned worker)
{
    return rl_acquire(router->plane.workers[worker]->counters.processed);
}

struct rl_interface_counters rl_router_interface_counters(struct rl_router *router, uint16_t interface)
{
    struct rl_interface_counters total = {0};
    const struct rl_core *core;

    for (unsigned index = 0; (core = core_at(&router->plane, index)); index++) {
        add_tally(&total.rx, &core->interfaces[interface].rx);
        add_tally(&total.tx, &core->interfaces[interface].tx);
    }
    return total;
}

struct rl_counters rl_router_interface_drops(struct rl_router *router, uint16_t id)
{
    const struct rl_plane *plane = &router->plane;
    const struct rl_interface *interface = rl_interface_get(&plane->state.interfaces, id);
    struct rl_counters total = {0};
    const struct rl_core *core;

    for (unsigned index = 0; (core = core_at(plane, index)); index++)
        add_drops(&total, core->drops[id]);
    if (interface && interface->port != RL_NO_PORT && !interface->parent && plane->ports[interface->port])
        add_drops(&total, plane->ports[interface->port]->drops);
    if (plane->twins[id])
        add_drops(&total, plane->twins[id]->drops);
    add_drops(&total, router->closed_drops_by_interface[id]);
    return total;
}

struct rl_tally rl_router_rule_counters(struct rl_router *router, uint32_t counter)
{
    struct rl_tally total = {0};
    const struct rl_core *core;

    for (unsigned index = 0; (core = core_at(&router->plane, index)); index++)
        add_tally(&total, &core->rules[counter]);
    return total;
}

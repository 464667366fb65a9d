/* The writer's changes to a router's ports and twins, and what it asks about their links. */
#include "runtime/ports.h"

#include "base/error.h"
#include "runtime/internal.h"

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

/* Returns once no core is using what was at `place`. */
static struct rl_port *withdraw(struct rl_router *router, struct rl_port **place)
{
    struct rl_port *port = *place;

    rl_publish(*place, NULL);
    rl_router_synchronise(router);
    rl_router_wake_all(router); /* a sleeper's poll would keep the descriptor's device alive */
    return port;
}

/* Its drops stay counted, for the router and for the interface. */
static void close_port(struct rl_router *router, struct rl_port *port, const struct rl_interface *interface)
{
    for (unsigned reason = 0; reason < RL_DROP_COUNT; reason++) {
        router->closed_port_drops[reason] += port->drops[reason];
        if (interface && port->drops[reason])
            router->closed_drops_by_interface[interface->origin.iif][reason] += port->drops[reason];
    }
    rl_port_close(port);
}

void rl_router_remove_port(struct rl_router *router, uint16_t number)
{
    close_port(router, withdraw(router, &router->plane.ports[number]),
               rl_interface_on(&router->plane.state.interfaces, number, 0));
}

/* The carrier stays as it was until the service thread reads the new port's, and so acts on any change. */
void rl_router_replace_port(struct rl_router *router, uint16_t number, struct rl_port *port)
{
    rl_router_remove_port(router, number);
    rl_publish(router->plane.ports[number], port);
    rl_router_wake_all(router);
}

int rl_router_configure_port(struct rl_router *router, uint16_t number, uint16_t mtu,
                             const struct rl_link_settings *link)
{
    struct rl_port *port = withdraw(router, &router->plane.ports[number]);
    const int result = rl_port_set_mtu(port, mtu) ? -rl_error_code() : rl_port_set_link(port, link);

    rl_publish(router->plane.ports[number], port);
    rl_router_wake_all(router);
    rl_router_check_links(router);
    return result;
}

const char *rl_router_port_failure(struct rl_router *router, uint16_t number)
{
    struct rl_port *port = router->plane.ports[number];

    if (rl_acquire(port->gone))
        return RL_DEVICE_DELETED;
    return port->driver->failure ? port->driver->failure(port) : NULL;
}

void rl_router_list_duplicates(struct rl_router *router,
                               void (*visitor)(void *context, const struct rl_duplicate *duplicate),
                               void *context)
{
    const struct rl_announcer *announcer = &router->plane.service->announcer;

    if (!rl_acquire(announcer->duplicates))
        return;
    pthread_mutex_lock(&router->plane.state.nexthops.lock);
    for (unsigned id = 0; id < announcer->limit; id++) {
        const struct rl_claims *link = announcer->links[id];

        for (unsigned i = 0; link && i < link->count; i++) {
            struct rl_duplicate duplicate = {id, link->claims[i].addr};

            rl_store_mac(duplicate.rival, link->claims[i].rival);
            if (link->claims[i].rival)
                visitor(context, &duplicate);
        }
    }
    pthread_mutex_unlock(&router->plane.state.nexthops.lock);
}

int rl_router_set_twin(struct rl_router *router, uint16_t interface, int descriptor)
{
    struct rl_port **place = &router->plane.twins[interface];

    if (*place) {
        struct rl_port *old = withdraw(router, place);

        epoll_ctl(router->twin_poll, EPOLL_CTL_DEL, old->descriptor, NULL);
        close_port(router, old, rl_interface_get(&router->plane.state.interfaces, interface));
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

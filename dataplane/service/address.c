#include "service/address.h"

enum holding {
    NOT_HELD,
    DUPLICATE,
    HELD,
};

/* The best that any interface can say of it, in the VRF of `origin`, or with NULL in any. */
static enum holding find(const struct rl_plane *plane, const struct rl_origin *origin,
                         const struct rl_addr *addr)
{
    const struct rl_interfaces *interfaces = &plane->state.interfaces;
    enum holding best = NOT_HELD;

    if (!rl_local_filter_may_hold(&plane->state.local_filters[addr->family], addr->family, addr->bytes))
        return NOT_HELD;
    for (unsigned id = 0, limit = rl_acquire(interfaces->limit); best != HELD && id < limit; id++) {
        const struct rl_interface *other = rl_interface_get(interfaces, id);

        if (other && (!origin || other->origin.vrf == origin->vrf) && rl_interface_has(other, addr))
            best = rl_is_duplicate(&plane->service->announcer, id, addr) ? DUPLICATE : HELD;
    }
    return best;
}

bool rl_address_is_yielded(const struct rl_plane *plane, const struct rl_interface *interface,
                           const struct rl_addr *dst)
{
    if (!plane->service->announcer.duplicates || rl_addr_is_link_local(dst))
        return rl_is_duplicate(&plane->service->announcer, interface->origin.iif, dst);
    return find(plane, &interface->origin, dst) == DUPLICATE;
}

bool rl_address_is_own(const struct rl_plane *plane, const struct rl_addr *addr)
{
    return find(plane, NULL, addr) == HELD;
}

bool rl_address_is_in_vrf(const struct rl_plane *plane, const struct rl_interface *interface,
                          const struct rl_addr *addr)
{
    return find(plane, &interface->origin, addr) == HELD;
}

const struct rl_interface *rl_address_answerer(const struct rl_plane *plane,
                                               const struct rl_interface *interface,
                                               const struct rl_addr *target)
{
    const struct rl_interfaces *interfaces = &plane->state.interfaces;
    const bool shared = rl_interface_has(interface, target);
    bool silenced = false;

    /* A VRRP backup's macvlan may be up, and have its parent's link-local address. */
    if (shared && rl_addr_is_link_local(target))
        return interface;
    RL_FOREACH_MACVLAN(id, interfaces, interface->origin.iif) {
        const struct rl_interface *macvlan = rl_interface_get(interfaces, id);

        if (!rl_interface_has(macvlan, target))
            continue;
        /* At a start, the kernel has yet to say which are backups. */
        if (macvlan->up && !rl_acquire(plane->starting))
            return macvlan;
        silenced = !shared;
    }
    return silenced ? NULL : interface;
}

const struct rl_addr *rl_address_on_link(const struct rl_plane *plane, const struct rl_interface *interface,
                                         const struct rl_addr *peer)
{
    const struct rl_addr *any = NULL;

    for (unsigned i = 0; i < interface->address_count; i++) {
        const struct rl_prefix *address = &interface->addresses[i];

        if (address->addr.family != peer->family ||
            rl_addr_is_link_local(&address->addr) != rl_addr_is_link_local(peer) ||
            rl_is_duplicate(&plane->service->announcer, interface->origin.iif, &address->addr))
            continue;
        if (rl_prefix_contains(address, peer))
            return &address->addr;
        if (!any)
            any = &address->addr;
    }
    return any;
}

const struct rl_addr *rl_address_towards(const struct rl_plane *plane, const struct rl_interface *interface,
                                         const struct rl_addr *gateway, const struct rl_addr *dst)
{
    const struct rl_interfaces *interfaces = &plane->state.interfaces;
    const bool by_gateway = gateway && gateway->family == dst->family && !rl_addr_is_unspecified(gateway) &&
                            !rl_addr_is_link_local(gateway);
    const struct rl_addr *peer = by_gateway ? gateway : dst;
    const struct rl_addr *source = rl_address_on_link(plane, interface, peer);

    if (source || rl_addr_is_link_local(peer))
        return source;
    for (unsigned id = 0, limit = rl_acquire(interfaces->limit); id < limit; id++) {
        const struct rl_interface *other = rl_interface_get(interfaces, id);
        const bool eligible = other && other->up && other->origin.vrf == interface->origin.vrf;
        const struct rl_addr *borrowed = eligible ? rl_address_on_link(plane, other, peer) : NULL;

        if (borrowed && other->type->loopback)
            return borrowed;
        if (!source)
            source = borrowed;
    }
    return source;
}

/* A tunnel's way to its remote end, which gives it its carrier and its MTU. */
#include "features/tunnel/index.h"
#include "pipeline/paths.h"
#include "pipeline/route.h"

static bool is_home(const struct rl_interfaces *interfaces, uint16_t id, const struct rl_addr *local,
                    uint16_t vrf)
{
    const struct rl_interface *interface = rl_interface_get(interfaces, id);

    return rl_interface_is_running(interfaces, id) && interface->origin.vrf == vrf &&
           rl_interface_has(interface, local);
}

/* Whether a running interface has the local address. */
static bool has_home(const struct rl_interfaces *interfaces, const struct rl_tunnel *tunnel,
                     struct rl_underlay *underlay)
{
    const uint16_t vrf = rl_outer_vrf(interfaces, tunnel);
    const struct rl_addr local = rl_ip_source(tunnel->header);
    const unsigned limit = rl_acquire(interfaces->limit);

    for (unsigned tried = 0; tried < limit; tried++, underlay->home = (underlay->home + 1) % limit)
        if (is_home(interfaces, underlay->home, &local, vrf))
            return true;
    return false;
}

/* The narrowest of the route's next hops, or 0 if it leads nowhere. Sets `depth` and `multipath`. */
static unsigned outer_mtu(struct rl_core *core, const struct rl_interface *interface, unsigned *depth,
                          bool *multipath)
{
    const struct rl_tunnel *tunnel = rl_tunnel_of(interface);
    const struct rl_state *state = &core->plane->state;
    const struct rl_tunnels *tunnels = rl_tunnels_of(core->plane);
    const bool bound = !rl_core_interface(core, tunnel->dev)->type->loopback;
    struct rl_tunnel probe = *tunnel;
    struct rl_origin origin;

    rl_set_outer_origin(&origin, core, tunnel->dev);

    const uint32_t leaf = rl_route_one(core, probe.header, &origin, true);
    void *target = rl_group_target(&state->nexthops, leaf);
    unsigned mtu = rl_route_mtu(&state->nexthops, leaf);

    *multipath = rl_target_is_ecmp(target);
    /* Its packets are then dropped by name, where without carrier a wider route would take them. */
    if (rl_target_kind(target) == RL_ADJACENCY_KERNEL)
        return mtu;
    for (unsigned m = 0; m < rl_target_count(target); m++) {
        const struct rl_adjacency *way = rl_target_member(target, m);
        const struct rl_interface *link = rl_core_interface(core, way->interface);
        const bool astray = bound && way->interface != tunnel->dev;

        if (way->kind > RL_ADJACENCY_CONNECTED || !link || (astray && !link->type->output))
            return 0;
        mtu = RTE_MIN(mtu, rl_interface_mtu(&state->interfaces, link, rl_ip_family(tunnel->header)));
        /* Losing carrier could withdraw this very route, and so bring the carrier back, without end. */
        if (astray || link == interface)
            *depth = RL_MAX_DEPTH + 1;
        else if (link->type->output)
            *depth = RTE_MAX(*depth, 1U + RTE_MAX(tunnels->underlays[way->interface].depth, 1));
    }
    return mtu;
}

static unsigned inner_mtu(struct rl_core *core, const struct rl_interface *interface,
                          struct rl_underlay *underlay)
{
    const struct rl_tunnel *tunnel = rl_tunnel_of(interface);
    const unsigned learned = rl_acquire(underlay->learned_mtu);
    const unsigned overhead = tunnel->size + (interface->type->ethernet ? RL_ETHER_SIZE : 0);
    unsigned depth = 1;
    bool multipath;
    unsigned mtu = outer_mtu(core, interface, &depth, &multipath);

    rl_publish(underlay->multipath, multipath);
    rl_publish(underlay->depth, RTE_MIN(depth, RL_MAX_DEPTH + 1U));
    if (!mtu || !has_home(&core->plane->state.interfaces, tunnel, underlay))
        return 0;
    if (depth > RL_MAX_DEPTH)
        return RL_MAX_MTU;
    if (learned)
        mtu = RTE_MIN(mtu, learned);
    return RTE_MAX(mtu, overhead + RL_LEAST_MTU) - overhead;
}

/* It holds for all the tunnel's packets unless some rule is conditional, or the local table may have a say.
 */
static uint32_t main_leaf(const struct rl_core *core, const struct rl_tunnel *tunnel)
{
    const struct rl_state *state = &core->plane->state;
    const struct rl_addr remote = rl_ip_destination(tunnel->header);
    const struct rl_policy *policy = rl_acquire(state->policies[remote.family]);

    if (tunnel->dev != RL_LOOPBACK || !policy->plain || !policy->shortcuts[false] ||
        rl_local_filter_may_hold(&state->local_filters[remote.family], remote.family, remote.bytes))
        return RL_GROUP_MISS;
    return rl_fib_lookup_one(
        rl_shortcut_fib(policy, remote.family, &rl_core_interface(core, RL_LOOPBACK)->origin), &remote);
}

unsigned rl_underlay_mtu(struct rl_core *core, const struct rl_interface *interface)
{
    const struct rl_tunnel *tunnel = rl_tunnel_of(interface);
    struct rl_underlay *underlay = &rl_tunnels_of(core->plane)->underlays[interface->origin.iif];
    const unsigned mtu = inner_mtu(core, interface, underlay);
    const bool plain = rl_is_plain_gre(tunnel->header) && tunnel->dev == RL_LOOPBACK && interface->up &&
                       mtu && !underlay->multipath && underlay->depth <= RL_MAX_DEPTH;

    rl_publish(underlay->leaf, main_leaf(core, tunnel));
    rl_publish(underlay->longest_plain, plain ? RL_ETHER_SIZE + mtu : 0);
    return mtu;
}

/* RFC 2003 5.1 and RFC 2473 6.7: it is the sender's next long packet that draws an error from us. */
void rl_underlay_hear(struct rl_core *core, const uint8_t *ip, const struct rl_origin *origin)
{
    struct rl_tunnels *tunnels = rl_tunnels_of(core->plane);
    const enum rl_family family = rl_ip_family(ip);
    const struct rl_too_big error = rl_read_too_big(ip);

    if (!error.quote)
        return;

    const struct rl_transport transport = rl_quoted_transport(error.quote, error.length);
    const struct rl_tunnel_key key = {rl_ip_src(error.quote, family), rl_ip_dst(error.quote, family),
                                      rl_packet_label(error.quote, transport, error.length),
                                      transport.protocol == IPPROTO_IPV6};
    const struct rl_interface *interface = rl_tunnel_find(tunnels, core->plane->seed, family, key, origin);

    if (!interface)
        return;

    struct rl_underlay *underlay = &tunnels->underlays[interface->origin.iif];
    const unsigned known = rl_acquire(underlay->learned_mtu);

    if (known && known <= error.mtu)
        return;
    rl_publish(underlay->learned_until, core->now + RL_LEARNED_MTU_TIME);
    rl_publish(underlay->learned_mtu, error.mtu);
    rl_publish(tunnels->heard, true); /* the error itself goes on to wake the service thread */
}

unsigned rl_underlay_tick(struct rl_core *core, uint64_t *deadline)
{
    struct rl_tunnels *tunnels = rl_tunnels_of(core->plane);

    if (core != core->plane->service_core)
        return 0;
    if (__atomic_exchange_n(&tunnels->heard, false, __ATOMIC_ACQ_REL) || core->now >= tunnels->expiry) {
        tunnels->expiry = RL_NEVER;
        for (unsigned id = 0, limit = rl_acquire(core->plane->state.interfaces.limit); id < limit; id++) {
            struct rl_underlay *underlay = &tunnels->underlays[id];

            if (rl_acquire(underlay->learned_mtu) && rl_acquire(underlay->learned_until) <= core->now)
                rl_publish(underlay->learned_mtu, 0);
            if (rl_acquire(underlay->learned_mtu))
                tunnels->expiry = RTE_MIN(tunnels->expiry, rl_acquire(underlay->learned_until));
        }
        rl_follow_paths(core);
    }
    *deadline = RTE_MIN(*deadline, tunnels->expiry);
    return 0;
}

#include "pipeline/output.h"

#include "pipeline/divert.h"
#include "pipeline/punt.h"
#include "pipeline/reject.h"

#include <rte_ip_frag.h>

/* What the longest packet makes at the least MTU, when it has no options. */
#define MAX_FRAGMENTS (RL_MAX_MTU / 48 + 1)

static bool may_fragment(const uint8_t *ip)
{
    return rl_ip_family(ip) == RL_IP4 && !(rl_load_be16(ip + RL_IP4(fragment_offset)) & RTE_IPV4_HDR_DF_FLAG);
}

/* The way out: to a resolved neighbour, whose `to` has been read, or with no `to` into a tunnel. */
struct way {
    const struct rl_interface *interface;
    struct rl_adjacency *neighbour;
    uint64_t to;
};

static void transmit(struct rl_core *core, struct rte_mbuf *packet, struct way way)
{
    packet->ol_flags &= ~RL_HAS_METADATA;
    if (way.to)
        rl_transmit_to(core, packet, rl_ip_family(rl_packet_ip(packet)), way.neighbour, way.to);
    else
        rl_enter_tunnel(core, packet, way.interface->origin.iif);
}

/* RFC 791 section 3.2. Returns whether it could. */
static bool fragment(struct rl_core *core, struct rte_mbuf *packet, struct way way, uint16_t mtu)
{
    struct rte_mempool *pool = rl_pool_shared(mtu);
    struct rte_mbuf *fragments[MAX_FRAGMENTS];

    rte_pktmbuf_adj(packet, RL_ETHER_SIZE);
    const int count =
        pool ? rte_ipv4_fragment_copy_nonseg_packet(packet, fragments, MAX_FRAGMENTS, mtu, pool) : -ENOMEM;

    if (count < 0) {
        rte_pktmbuf_prepend(packet, RL_ETHER_SIZE); /* for the drop point */
        rl_drop(core, packet, count == -ENOMEM ? RL_DROP_NO_BUFFER : RL_DROP_TOO_BIG);
        return false;
    }
    rte_pktmbuf_free(packet);
    for (int i = 0; i < count; i++) {
        rl_ip4_set_checksum(rl_packet_data(fragments[i]));
        fragments[i]->data_off -= RL_ETHER_SIZE;
        rl_packet_set_length(fragments[i], fragments[i]->data_len + RL_ETHER_SIZE);
        transmit(core, fragments[i], way);
    }
    return true;
}

/* Takes the packet over if the adjacency leads to no link. */
static bool ends_here(struct rl_core *core, struct rte_mbuf *packet, uint16_t iif,
                      const struct rl_adjacency *adjacency)
{
    if (adjacency->kind >= RL_ADJACENCY_REJECT && adjacency->kind != RL_ADJACENCY_KERNEL) {
        rl_reject(core, packet, iif, adjacency->reason, 0);
        return true;
    }
    if (adjacency->kind != RL_ADJACENCY_LOCAL)
        return false;

    /* RFC 2644: a directed broadcast is heard on its own network, and not forwarded to it from others. */
    const struct rl_interface *interface = rl_core_interface(core, iif);
    const uint8_t *ip = rl_packet_ip(packet);
    const struct rl_addr dst = rl_ip_destination(ip);

    if (adjacency->reason && !(interface && rl_interface_has_broadcast(interface, &dst)))
        rl_drop(core, packet, adjacency->reason);
    else
        rl_punt_local(core, packet, iif);
    return true;
}

static void trace_next_hop(struct rl_trace *trace, const struct rl_adjacency *adjacency,
                           const struct rl_addr *addr, struct way way)
{
    if (!trace->has_member) /* or the packet has entered a tunnel, which stays its next hop */
        trace->member =
            (struct rl_member_spec){.interface = adjacency->interface, .gateway = adjacency->addr};
    trace->has_member = true;
    trace->has_neighbour = way.interface->type->ethernet;
    trace->neighbour = way.neighbour
                           ? rl_adjacency_describe(way.neighbour)
                           : (struct rl_neighbour){.interface = adjacency->interface, .addr = *addr};
}

static unsigned mtu_through(struct rl_core *core, const struct rl_interface *interface, enum rl_family family,
                            unsigned route_mtu)
{
    return RTE_MIN(route_mtu, rl_interface_mtu(&core->plane->state.interfaces, interface, family));
}

/* Returns whether it left. The size is checked before the TTL falls, so an error quotes it as it came. */
static bool send_on_link(struct rl_core *core, struct rte_mbuf *packet, uint16_t iif,
                         struct rl_adjacency *adjacency, unsigned route_mtu, bool decrement)
{
    const struct rl_state *state = &core->plane->state;
    const struct rl_interface *interface = rl_interface_get(&state->interfaces, adjacency->interface);
    uint8_t *ip = rl_packet_ip(packet);
    const enum rl_family family = rl_ip_family(ip);
    const bool connected = adjacency->kind == RL_ADJACENCY_CONNECTED;
    const struct rl_addr addr = connected ? rl_addr_from(family, rl_ip_dst(ip, family)) : adjacency->addr;

    if (!interface || interface->type->loopback) {
        rl_drop(core, packet, interface ? RL_DROP_LOOPBACK_ROUTE : RL_DROP_NEXTHOP_DOWN);
        return false;
    }
    if (connected && rl_local_filter_may_hold(&state->local_filters[family], family, addr.bytes) &&
        rl_interface_has(interface, &addr)) {
        rl_reject(core, packet, iif, RL_DROP_OWN_ADDRESS, 0);
        return false;
    }
    struct way way = {interface};
    const unsigned mtu = mtu_through(core, interface, family, route_mtu);

    if (interface->type->ethernet) {
        way.neighbour = connected
                            ? rl_adjacency_find(&state->nexthops.adjacencies, adjacency->interface, &addr)
                            : adjacency;
        way.to = way.neighbour ? rl_acquire(way.neighbour->to) : 0;
    }
    const bool fits = rl_ip_length(ip, family) <= mtu;

    if (core->trace)
        trace_next_hop(core->trace, adjacency, &addr, way);
    if (!fits && !may_fragment(ip)) {
        rl_reject(core, packet, iif, RL_DROP_TOO_BIG, mtu);
        return false;
    }
    if (decrement)
        rl_decrement_ttl(ip, family);
    if (interface->type->ethernet && !way.to) {
        *rl_packet_notes(packet) = (struct rl_notes){
            .neighbour = addr, .detail = route_mtu, .iif = iif, .oif = adjacency->interface};
        rl_punt(core, packet, RL_PUNT_UNRESOLVED);
        return false;
    }
    if (fits)
        transmit(core, packet, way);
    return fits || fragment(core, packet, way, mtu);
}

void rl_output_held(struct rl_core *core, struct rte_mbuf *packet, struct rl_adjacency *neighbour)
{
    const struct rl_notes notes = *rl_packet_notes(packet);

    if (send_on_link(core, packet, notes.iif, neighbour, notes.detail, false))
        core->counters.forwarded += notes.iif != RL_LOOPBACK;
}

void rl_output_from_twin(struct rl_core *core, struct rte_mbuf *packet, const struct rl_interface *tunnel)
{
    const uint16_t id = tunnel->origin.iif;
    const uint8_t *ip = rl_packet_ip(packet);
    const unsigned mtu = mtu_through(core, tunnel, rl_ip_family(ip), RL_MAX_MTU);

    if (!tunnel->type->ethernet)
        send_on_link(core, packet, id, &(struct rl_adjacency){.interface = id}, RL_MAX_MTU, false);
    else if (rl_packet_holds_ip(packet) && rl_ip_length(ip, rl_ip_family(ip)) > mtu && !may_fragment(ip))
        rl_reject(core, packet, id, RL_DROP_TOO_BIG, mtu);
    else
        rl_enter_tunnel(core, packet, id);
}

void rl_transmit_with_tunnels(struct rl_core *core, struct rte_mbuf *const *frames,
                              const union rl_egress *egresses, unsigned count)
{
    const struct rl_interface_type *type = NULL;
    struct rte_mbuf *run[RL_BURST];
    unsigned size = 0;

    for (unsigned i = 0; i < count; i++) {
        if (egresses[i].port != RL_NO_PORT) {
            rl_transmit_on(core, frames[i], egresses[i]);
            continue;
        }
        const struct rl_interface_type *next = rl_leave_by_tunnel(core, frames[i], egresses[i].interface);

        if (unlikely(next != type) && size && next->output != type->output) {
            type->output(core, run, size);
            size = 0;
        }
        type = next;
        run[size++] = frames[i];
    }
    if (size)
        type->output(core, run, size);
}

/* A twin takes only what has arrived, so the router's own packets have no slow path. */
static bool own_leaves(struct rl_core *core, struct rte_mbuf *packet, const struct rl_adjacency *adjacency)
{
    const struct rl_origin own = {.iif = RL_LOOPBACK};

    if (ends_here(core, packet, RL_LOOPBACK, adjacency))
        return false;
    if (adjacency->kind != RL_ADJACENCY_KERNEL && !rl_is_diverted(core, packet, &own, adjacency))
        return true;
    if (core->trace && !core->depth) /* a program on the twin could send it, but not a tunnel */
        rl_punt(core, packet, RL_PUNT_KERNEL);
    else
        rl_reject(core, packet, RL_LOOPBACK, RL_DROP_UNSUPPORTED, 0);
    return false;
}

/* Takes over a packet that is not to go out on a link. As in Linux, the route is judged before the TTL. */
static bool leaves(struct rl_core *core, struct rte_mbuf *packet, const struct rl_origin *origin,
                   uint32_t leaf, const struct rl_adjacency *adjacency)
{
    const uint8_t *ip = rl_packet_ip(packet);
    const enum rl_family family = rl_ip_family(ip);
    const struct rl_addr src = rl_addr_from(family, rl_ip_src(ip, family));

    if (origin->iif == RL_LOOPBACK)
        return own_leaves(core, packet, adjacency);
    if (adjacency->kind == RL_ADJACENCY_KERNEL)
        rl_divert(core, packet, origin, leaf);
    else if (ends_here(core, packet, origin->iif, adjacency))
        return false;
    else if (rl_ip_ttl(ip, family) <= 1)
        rl_reject(core, packet, origin->iif, RL_DROP_TTL_EXPIRED, 0); /* RFC 1812 5.3.1, RFC 8200 section 3 */
    else if (rl_addr_is_link_local(&src))
        rl_reject(core, packet, origin->iif, RL_DROP_BEYOND_SCOPE, 0); /* RFC 4291 2.5.6 */
    else
        return true;
    return false;
}

/* As in Linux, a packet that is too big is refused before a firewall has had its say. */
static bool fits_or_fragments(struct rl_core *core, const struct rl_vector *vector, enum rl_family family,
                              unsigned i)
{
    const struct rl_interface *interface = rl_core_interface(core, vector->adjacencies[i]->interface);
    const unsigned route_mtu = rl_route_mtu(&core->plane->state.nexthops, vector->leaves[i]);
    const unsigned mtu = interface ? mtu_through(core, interface, family, route_mtu) : route_mtu;

    if (rl_ip_length(vector->headers[i], family) <= mtu || may_fragment(vector->headers[i]))
        return true;
    rl_reject(core, vector->packets[i], vector->origins[i]->iif, RL_DROP_TOO_BIG, mtu);
    return false;
}

void rl_output_judge(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    const bool attached = rl_attached(&core->plane->features, RL_POINT_POSTROUTING);
    rl_packet_set taken = 0;

    for (unsigned i = 0; i < vector->count; i++) {
        const struct rl_adjacency *adjacency = vector->adjacencies[i];
        const bool ordinary = vector->lengths[i] <= rl_adjacency_mtu(rl_acquire(adjacency->to));

        if (!ordinary &&
            !(leaves(core, vector->packets[i], vector->origins[i], vector->leaves[i], adjacency) &&
              (!attached || fits_or_fragments(core, vector, family, i))))
            taken |= (rl_packet_set)1 << i;
    }
    rl_vector_remove(vector, family, taken);
    rl_packet_point(core, RL_POINT_POSTROUTING, vector, family);
}

void rl_output_send(struct rl_core *core, const struct rl_vector *vector, unsigned i)
{
    const uint16_t iif = vector->origins[i]->iif;
    const unsigned mtu = rl_route_mtu(&core->plane->state.nexthops, vector->leaves[i]);

    if (send_on_link(core, vector->packets[i], iif, vector->adjacencies[i], mtu, iif != RL_LOOPBACK))
        core->counters.forwarded += iif != RL_LOOPBACK;
}

void rl_output(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    rl_output_judge(core, vector, family);
    for (unsigned i = 0; i < vector->count; i++)
        rl_output_send(core, vector, i);
}

/* The neighbour to which the router's own packet can go at once, if it fits; or NULL. */
RL_INLINE struct rl_adjacency *neighbour_for(const struct rl_nexthops *nexthops,
                                             const struct rl_vector *vector, unsigned i)
{
    struct rl_adjacency *adjacency = vector->adjacencies[i];

    if (unlikely(rl_acquire(nexthops->refined)) &&
        (vector->lengths[i] & RL_LENGTH_BITS) > rl_route_mtu(nexthops, vector->leaves[i]))
        return NULL;
    if (adjacency->kind != RL_ADJACENCY_CONNECTED)
        return adjacency;

    const struct rl_addr dst = rl_ip_destination(vector->headers[i]);

    return rl_adjacency_find(&nexthops->adjacencies, adjacency->interface, &dst);
}

void rl_output_own_many(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    const struct rl_plane *plane = core->plane;
    const unsigned count = vector->count;
    union rl_egress egresses[RL_BURST];

    for (unsigned i = 0; i < count; i++) {
        void *target = rl_group_target(&plane->state.nexthops, vector->leaves[i]);

        vector->adjacencies[i] = rl_target_is_ecmp(target)
                                     ? rl_ecmp_pick(rl_target_ecmp(target), vector->origins[i]->flow)
                                     : target;
    }
    if (core->trace || rl_acquire(plane->state.diversions[family]) ||
        rl_attached(&plane->features, RL_POINT_POSTROUTING)) {
        rl_output(core, vector, family);
        return;
    }
    for (unsigned first = 0, end; first < count; first = end + 1) {
        for (end = first; end < count; end++) {
            struct rl_adjacency *neighbour = neighbour_for(&plane->state.nexthops, vector, end);
            const uint64_t to = neighbour ? rl_acquire(neighbour->to) : 0;

            if (unlikely(!to || (vector->lengths[end] & RL_LENGTH_BITS) > rl_adjacency_mtu(to)))
                break;
            rl_adjacency_use(neighbour);
            egresses[end] = rl_address_to(vector->headers[end] - RL_ETHER_SIZE, family, neighbour, to);
        }
        if (end > first)
            rl_transmit_run(core, vector, egresses, first, end);
        if (end < count)
            rl_output_one(core, vector->packets[end], vector->origins[end], vector->leaves[end],
                          vector->adjacencies[end]);
    }
}

void rl_output_one(struct rl_core *core, struct rte_mbuf *packet, const struct rl_origin *origin,
                   uint32_t leaf, struct rl_adjacency *adjacency)
{
    uint8_t *ip = rl_packet_ip(packet);
    struct rl_vector vector;

    vector.count = 0;
    rl_vector_add(&vector, rl_ip_family(ip), packet, ip, origin);
    vector.leaves[0] = leaf;
    vector.adjacencies[0] = adjacency;
    rl_output(core, &vector, rl_ip_family(ip));
}

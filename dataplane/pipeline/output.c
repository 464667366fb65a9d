#include "pipeline/output.h"

#include "pipeline/divert.h"
#include "pipeline/icmp.h"

#include <rte_ip_frag.h>

/* What the longest packet makes at the least MTU, when it has no options. */
#define MAX_FRAGMENTS (RL_MAX_MTU / 48 + 1)

static bool may_fragment(const uint8_t *ip)
{
    return rl_ip_family(ip) == RL_IP4 && !(rl_load_be16(ip + RL_IP4(fragment_offset)) & RTE_IPV4_HDR_DF_FLAG);
}

/* RFC 791 section 3.2. Returns whether it could. */
static bool fragment(struct rl_core *core, struct rte_mbuf *packet, struct rl_adjacency *neighbour,
                     uint64_t to, uint16_t mtu)
{
    struct rte_mempool *pool = rl_pool_shared(mtu);
    struct rte_mbuf *fragments[MAX_FRAGMENTS];

    rte_pktmbuf_adj(packet, RL_ETHER_SIZE);
    const int count =
        pool ? rte_ipv4_fragment_copy_nonseg_packet(packet, fragments, MAX_FRAGMENTS, mtu, pool) : -ENOMEM;

    if (count < 0) {
        rte_pktmbuf_prepend(packet, RL_ETHER_SIZE); /* for captures */
        rl_drop(core, packet, count == -ENOMEM ? RL_DROP_NO_BUFFER : RL_DROP_TOO_BIG);
        return false;
    }
    rte_pktmbuf_free(packet);
    for (int i = 0; i < count; i++) {
        rl_ip4_set_checksum(rl_packet_data(fragments[i]));
        fragments[i]->data_off -= RL_ETHER_SIZE;
        rl_packet_set_length(fragments[i], fragments[i]->data_len + RL_ETHER_SIZE);
        rl_transmit_to(core, fragments[i], RL_IP4, neighbour, to);
    }
    return true;
}

/* Takes the packet over if the adjacency leads to no link. */
static bool ends_here(struct rl_core *core, struct rte_mbuf *packet, uint16_t iif,
                      const struct rl_adjacency *adjacency)
{
    if (adjacency->kind == RL_ADJACENCY_REJECT || adjacency->kind == RL_ADJACENCY_VRF) {
        rl_reject(core, packet, iif, adjacency->reason, 0);
        return true;
    }
    if (adjacency->kind == RL_ADJACENCY_HOOK) {
        rl_hook_offer(core, packet);
        return true;
    }
    if (adjacency->kind != RL_ADJACENCY_LOCAL)
        return false;

    /* RFC 2644: a directed broadcast is heard on its own network, and not forwarded to it from others. */
    const struct rl_interface *interface = rl_interface_get(&core->plane->state.interfaces, iif);
    const uint8_t *ip = rl_packet_ip(packet);
    const struct rl_addr dst = rl_addr_from(rl_ip_family(ip), rl_ip_dst(ip, rl_ip_family(ip)));

    if (adjacency->reason && !(interface && rl_interface_has_broadcast(interface, &dst)))
        rl_drop(core, packet, adjacency->reason);
    else
        rl_punt_local(core, packet, iif);
    return true;
}

static void trace_next_hop(struct rl_trace *trace, const struct rl_adjacency *adjacency,
                           const struct rl_addr *addr, const struct rl_adjacency *neighbour)
{
    trace->has_member = true;
    trace->member = (struct rl_member_spec){.interface = adjacency->interface, .gateway = adjacency->addr};
    trace->has_neighbour = true;
    trace->neighbour = neighbour ? rl_adjacency_describe(neighbour)
                                 : (struct rl_neighbour){.interface = adjacency->interface, .addr = *addr};
}

/* The size is checked before the TTL falls, so that an error quotes the packet as it came. */
static void send_on_link(struct rl_core *core, struct rte_mbuf *packet, uint16_t iif,
                         struct rl_adjacency *adjacency, unsigned route_mtu, bool decrement)
{
    const struct rl_state *state = &core->plane->state;
    const struct rl_interface *interface = rl_interface_get(&state->interfaces, adjacency->interface);
    uint8_t *ip = rl_packet_ip(packet);
    const enum rl_family family = rl_ip_family(ip);
    const bool connected = adjacency->kind == RL_ADJACENCY_CONNECTED;
    const struct rl_addr addr = connected ? rl_addr_from(family, rl_ip_dst(ip, family)) : adjacency->addr;

    if (!interface || interface->port == RL_NO_PORT) {
        rl_drop(core, packet, interface ? RL_DROP_LOOPBACK_ROUTE : RL_DROP_NEXTHOP_DOWN);
        return;
    }
    if (connected && rl_sieve_may_hold(&state->sieves[family], family, addr.bytes) &&
        rl_interface_has(interface, &addr)) {
        rl_reject(core, packet, iif, RL_DROP_OWN_ADDRESS, 0);
        return;
    }
    struct rl_adjacency *neighbour =
        connected ? rl_adjacency_find(&state->nexthops.adjacencies, adjacency->interface, &addr) : adjacency;
    const uint64_t to = neighbour ? rl_acquire(neighbour->to) : 0;
    const unsigned mtu = RTE_MIN(route_mtu, to ? rl_adjacency_mtu(to) : rl_interface_mtu(interface, family));
    const bool fits = rl_ip_length(ip, family) <= mtu;

    if (core->trace)
        trace_next_hop(core->trace, adjacency, &addr, neighbour);
    if (!fits && !may_fragment(ip)) {
        rl_reject(core, packet, iif, RL_DROP_TOO_BIG, mtu);
        return;
    }
    if (decrement)
        rl_decrement_ttl(ip, family);
    if (!to) {
        *rl_packet_notes(packet) = (struct rl_notes){
            .neighbour = addr, .detail = route_mtu, .iif = iif, .oif = adjacency->interface};
        rl_punt(core, packet, RL_PUNT_UNRESOLVED);
        return;
    }
    if (fits)
        rl_transmit_to(core, packet, family, neighbour, to);
    if (fits || fragment(core, packet, neighbour, to, mtu))
        core->counters.forwarded += iif != RL_LOOPBACK;
}

/* A twin takes only what has arrived, so the router's own packets have no slow path. */
void rl_output(struct rl_core *core, struct rte_mbuf *packet, uint16_t iif, struct rl_adjacency *adjacency)
{
    const struct rl_origin own = {.iif = RL_LOOPBACK};

    if (iif != RL_LOOPBACK)
        send_on_link(core, packet, iif, adjacency, rl_packet_notes(packet)->detail, false);
    else if (ends_here(core, packet, iif, adjacency))
        return;
    else if (adjacency->kind != RL_ADJACENCY_KERNEL && !rl_is_diverted(core, packet, &own, adjacency))
        send_on_link(core, packet, iif, adjacency, RL_MAX_MTU, false);
    else if (core->trace)
        rl_punt(core, packet, RL_PUNT_KERNEL);
    else
        rl_reject(core, packet, iif, RL_DROP_UNSUPPORTED, 0);
}

/* As in Linux, the routing verdict comes before the TTL check. */
void rl_forward_carefully(struct rl_core *core, struct rte_mbuf *packet, const struct rl_origin *origin,
                          uint32_t leaf, struct rl_adjacency *adjacency)
{
    const uint8_t *ip = rl_packet_ip(packet);
    const enum rl_family family = rl_ip_family(ip);
    const struct rl_addr src = rl_addr_from(family, rl_ip_src(ip, family));
    const uint16_t iif = origin->iif;

    if (adjacency->kind == RL_ADJACENCY_KERNEL) {
        rl_divert(core, packet, origin, leaf);
        return;
    }
    if (ends_here(core, packet, iif, adjacency))
        return;
    if (rl_ip_ttl(ip, family) <= 1)
        rl_reject(core, packet, iif, RL_DROP_TTL_EXPIRED, 0); /* RFC 1812 5.3.1, RFC 8200 section 3 */
    else if (rl_addr_is_link_local(&src))
        rl_reject(core, packet, iif, RL_DROP_BEYOND_SCOPE, 0); /* RFC 4291 2.5.6 */
    else
        send_on_link(core, packet, iif, adjacency, rl_route_mtu(&core->plane->state.nexthops, leaf), true);
}

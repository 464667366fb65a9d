/* Unwraps the packets that are for the router itself, if they come from a tunnel's remote end. */
#include "features/tunnel/index.h"
#include "pipeline/divert.h"
#include "pipeline/ether.h"
#include "pipeline/forward.h"
#include "pipeline/route.h"

#define VXLAN_FLAGS 0x08000000 /* only the VNI is valid; an extension would set others */

/* Only in IPv4 may UDP do without a checksum. */
static bool is_sound_vxlan(const uint8_t *ip, const uint8_t *udp, unsigned length)
{
    if (rl_load_be16(udp + RL_UDP_LENGTH) != length || rl_load_be32(udp + RL_UDP_SIZE) != VXLAN_FLAGS)
        return false;
    if (!rl_load16(udp + RL_UDP_CHECKSUM))
        return rl_ip_family(ip) == RL_IP4;
    return !rl_checksum(udp, length, rl_ip_pseudo_sum(ip, IPPROTO_UDP, length));
}

/* Leaves the inner frame, or the inner packet behind an Ethernet header. Or else says why not. */
RL_INLINE enum rl_drop unwrap(struct rte_mbuf *packet, const struct rl_tunnel *tunnel, enum rl_family outer)
{
    uint8_t *ip = rl_packet_ip(packet);
    const struct rl_transport transport = rl_ip_transport(ip, outer);
    const uint8_t *header = ip + transport.offset;
    const uint8_t *own = tunnel->header + rl_ip_base_size(outer);
    const unsigned length = rl_ip_length(ip, outer) - transport.offset;
    const bool framed = transport.protocol == IPPROTO_UDP;
    const unsigned size = tunnel->size - rl_ip_base_size(outer) + (framed ? RL_ETHER_SIZE : 0);
    const uint8_t ecn = IPTOS_ECN(rl_ip_dsfield(ip, outer));
    uint8_t *inner = ip + transport.offset + size;

    if (unlikely(transport.fragment))
        return RL_DROP_TUNNEL_FRAGMENT;
    if (unlikely(length < size + RL_IP4_SIZE) || (framed && !is_sound_vxlan(ip, header, length)) ||
        (transport.protocol == IPPROTO_GRE && rl_load16(header) != rl_load16(own)))
        return RL_DROP_BAD_TUNNEL;

    const uint16_t type = framed                               ? rl_load_be16(inner - 2)
                          : transport.protocol == IPPROTO_GRE  ? rl_load_be16(header + RL_GRE_TYPE)
                          : transport.protocol == IPPROTO_IPV6 ? RTE_ETHER_TYPE_IPV6
                                                               : RTE_ETHER_TYPE_IPV4;
    const bool is_ip = type == RTE_ETHER_TYPE_IPV4 || type == RTE_ETHER_TYPE_IPV6;

    if (!framed && unlikely(!is_ip || !(tunnel->families >> (type == RTE_ETHER_TYPE_IPV6) & 1)))
        return RL_DROP_TUNNEL_FAMILY;
    if (unlikely(ecn & IPTOS_ECN_ECT1) && is_ip && !rl_carry_ecn(ecn, inner))
        return RL_DROP_BAD_TUNNEL;
    if (!framed) {
        rl_store64(inner - RL_ETHER_SIZE, 0); /* so that it passes for unicast */
        rl_store_be16(inner - 2, type);
    }
    packet->data_off += transport.offset + size;
    rl_packet_set_length(packet, RL_ETHER_SIZE + length - size);
    packet->ol_flags = 0; /* what a NIC has verified, and a firewall noted, is of the outer packet */
    return RL_DROP_NONE;
}

RL_INLINE void receive(struct rl_core *core, struct rte_mbuf *packet, const struct rl_interface *interface,
                       enum rl_family outer, uint16_t vrf, struct rl_vector inners[RL_FAMILIES])
{
    enum rl_drop reason;

    if (unlikely(!interface->up))
        reason = RL_DROP_INTERFACE_DOWN;
    else if (unlikely(rl_acquire(core->plane->state.diversions[outer])) &&
             rl_is_diverted(core, packet, &(struct rl_origin){.vrf = vrf}, &(struct rl_adjacency){0}))
        reason = RL_DROP_UNSUPPORTED; /* an XFRM policy forbids it to come in clear */
    else
        reason = unwrap(packet, rl_tunnel_of(interface), outer);
    if (unlikely(reason)) {
        rl_packet_stamp(packet, interface->origin.iif);
        rl_drop(core, packet, reason);
        return;
    }
    uint8_t *ip = rl_packet_ip(packet);
    const bool for_us = !interface->type->ethernet || rl_frame_is_for(rl_packet_data(packet), interface->mac);

    rl_trace_tunnel(core, interface->origin.iif, RL_OUTCOME_DECAPSULATE, 0);
    if (for_us && rl_type_precedes(ip, RTE_ETHER_TYPE_IPV4))
        rl_vector_receive(&inners[RL_IP4], RL_IP4, inners[RL_IP4].count++, packet, ip, &interface->origin);
    else if (for_us && rl_type_precedes(ip, RTE_ETHER_TYPE_IPV6))
        rl_vector_receive(&inners[RL_IP6], RL_IP6, inners[RL_IP6].count++, packet, ip, &interface->origin);
    else
        rl_ether_other(core, RL_NO_PORT, packet, interface);
}

/* Takes over those of these packets that are a tunnel's. Unless they are `routed`, see the short cut below.
 */
RL_INLINE void decapsulate(struct rl_core *core, struct rl_vector *vector, enum rl_family family,
                           rl_packet_set packets, bool routed)
{
    if (!packets)
        return;

    const uint16_t *index = rl_tunnel_index(rl_tunnels_of(core->plane));
    const struct rl_state *state = &core->plane->state;
    struct rl_tunnel_key keys[RL_BURST];
    struct rl_vector inners[RL_FAMILIES];
    rl_packet_set taken = 0;

    for (rl_packet_set rest = packets; rest;) {
        const unsigned i = rl_packet_set_pop(&rest);
        const uint8_t *ip = vector->headers[i];

        keys[i] = rl_tunnel_key_of(core->plane, family, ip, rl_ip_length(ip, family), false);

        const char *likeliest = (const char *)rl_core_interface(core, index[keys[i].slot]);

        rte_prefetch0(likeliest);
        rte_prefetch0(likeliest + RTE_CACHE_LINE_SIZE);
    }
    inners[RL_IP4].count = inners[RL_IP6].count = 0;
    while (packets) {
        const unsigned i = rl_packet_set_pop(&packets);
        const struct rl_origin *origin = vector->origins[i];
        const struct rl_interface *interface = rl_tunnel_find(core, index, family, &keys[i], origin);

        if (interface &&
            (routed || (!origin->vrf && rl_acquire(state->interfaces.path_mtus[interface->origin.iif])))) {
            taken |= (rl_packet_set)1 << i;
            if (rl_frame_point(core, RL_POINT_INPUT, origin->iif, &vector->packets[i], 1))
                receive(core, vector->packets[i], interface, family, origin->vrf, inners);
        } else if (routed && !core->trace) {
            rl_underlay_hear(core, vector->headers[i], origin);
        }
    }
    if (!routed)
        rl_count_unwrapped_early(core, vector, family, taken);
    rl_vector_remove(vector, family, taken);
    rl_forward_received(core, inners);
}

/* A short cut. A tunnel that has carrier has a local address, so its packets may need no routing. */
void rl_decapsulate_early(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    const struct rl_local_filter *filter = &core->plane->state.local_filters[family];

    if (!rl_may_unwrap_early(core, family))
        return;
    if (family == RL_IP4)
        decapsulate(core, vector, RL_IP4, rl_vector_maybe_local(vector, RL_IP4, filter), false);
    else
        decapsulate(core, vector, RL_IP6, rl_vector_maybe_local(vector, RL_IP6, filter), false);
}

void rl_decapsulate(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    decapsulate(core, vector, family, rl_vector_local(core, vector), true);
}

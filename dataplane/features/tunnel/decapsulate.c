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

/* Adds the inner packet to `inners`, or passes on an inner frame that is not IP for us. Or says why not. */
RL_INLINE enum rl_drop unwrap(struct rl_core *core, struct rte_mbuf *packet, uint8_t *ip,
                              enum rl_family outer, struct rl_transport transport,
                              const struct rl_interface *interface, struct rl_vector inners[RL_FAMILIES])
{
    const struct rl_tunnel *tunnel = rl_tunnel_of(interface);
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
    if (!framed)
        rl_frame_inner(inner, type);
    rl_strip_outer(packet, transport.offset + size, length - size);
    rl_trace_tunnel(core, interface->origin.iif, RL_OUTCOME_DECAPSULATE, 0);
    if (framed && !(is_ip && rl_frame_is_for(inner - RL_ETHER_SIZE, interface->mac))) {
        rl_ether_other(core, RL_NO_PORT, packet, interface);
    } else if (type == RTE_ETHER_TYPE_IPV4) {
        rl_vector_receive(&inners[RL_IP4], RL_IP4, inners[RL_IP4].count++, packet, inner, &interface->origin);
    } else {
        rl_vector_receive(&inners[RL_IP6], RL_IP6, inners[RL_IP6].count++, packet, inner, &interface->origin);
    }
    return RL_DROP_NONE;
}

/* Takes the packet over if it is a tunnel's. Unless it has been `routed`, see the short cut below. */
RL_INLINE bool take(struct rl_core *core, const struct rl_tunnels *tunnels, const struct rl_vector *vector,
                    unsigned i, enum rl_family outer, struct rl_transport transport, bool routed,
                    struct rl_vector inners[RL_FAMILIES])
{
    const struct rl_state *state = &core->plane->state;
    const struct rl_origin *origin = vector->origins[i];
    struct rte_mbuf *packet = vector->packets[i];
    uint8_t *ip = vector->headers[i];
    const struct rl_tunnel_key key = {rl_ip_dst(ip, outer), rl_ip_src(ip, outer),
                                      rl_packet_label(ip, transport, rl_ip_length(ip, outer)),
                                      transport.protocol == IPPROTO_IPV6};
    const struct rl_interface *interface = rl_tunnel_find(tunnels, core->plane->seed, outer, key, origin);
    enum rl_drop reason;

    if (!interface ||
        (!routed && (origin->vrf || !rl_acquire(state->interfaces.path_mtus[interface->origin.iif]))))
        return false;
    if (routed && !rl_frame_point(core, RL_POINT_INPUT, origin->iif, &packet, 1))
        return true;
    if (unlikely(!interface->up))
        reason = RL_DROP_INTERFACE_DOWN;
    else if (routed &&
             rl_is_diverted(core, packet, &(struct rl_origin){.vrf = origin->vrf}, &(struct rl_adjacency){0}))
        reason = RL_DROP_UNSUPPORTED; /* an XFRM policy forbids it to come in clear */
    else
        reason = unwrap(core, packet, ip, outer, transport, interface, inners);
    if (unlikely(reason)) {
        rl_packet_stamp(packet, interface->origin.iif);
        rl_drop(core, packet, reason);
    }
    return true;
}

RL_INLINE size_t next_maybe_local(const struct rl_local_filter *filter, const struct rl_vector *vector,
                                  enum rl_family family, size_t i, size_t count)
{
    while (i < count &&
           likely(!rl_local_filter_may_hold(filter, family, rl_ip_dst(vector->headers[i], family))))
        i++;
    return i;
}

/* As the ether stage does, so that they arrive while the packets are validated. */
static void prefetch_routes(const struct rl_vector *inners)
{
    if (inners->count)
        rl_first_root_prefetch(rl_acquire(inners->origins[0]->table->fibs[RL_IP4]), &inners->destinations,
                               inners->count);
}

RL_INLINE void take_early(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    const struct rl_local_filter *filter = &core->plane->state.local_filters[family];
    const struct rl_tunnels *tunnels = rl_tunnels_of(core->plane);
    const struct rl_transport gre = {RL_IP4_SIZE, IPPROTO_GRE};
    const size_t count = vector->count;
    struct rl_vector inners[RL_FAMILIES];
    rl_packet_set taken = 0;

    inners[RL_IP4].count = inners[RL_IP6].count = 0;
    for (size_t i = next_maybe_local(filter, vector, family, 0, count); i < count;) {
        const uint8_t *ip = vector->headers[i];
        const bool ours =
            family == RL_IP4 && rl_is_plain_gre(ip)
                ? take(core, tunnels, vector, i, family, gre, false, inners)
                : take(core, tunnels, vector, i, family, rl_ip_transport(ip, family), false, inners);

        taken |= (rl_packet_set)ours << i++;
        if (!ours) /* or else the next is likely to be a tunnel's too */
            i = next_maybe_local(filter, vector, family, i, count);
    }
    if (!taken)
        return;
    prefetch_routes(&inners[RL_IP4]);
    rl_count_unwrapped_early(core, vector, family, taken);
    rl_vector_remove(vector, family, taken);
    rl_forward_received(core, inners);
}

/*
 * A short cut. A tunnel that has carrier has a local address, so its packets need no routing, unless an input
 * chain or an XFRM policy is to judge them.
 */
void rl_decapsulate_early(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    if (!rl_may_unwrap_early(core, family) || rl_attached(&core->plane->features, RL_POINT_INPUT) ||
        rl_acquire(core->plane->state.diversions[family]))
        return;
    if (family == RL_IP4)
        take_early(core, vector, RL_IP4);
    else
        take_early(core, vector, RL_IP6);
}

void rl_decapsulate(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    const struct rl_tunnels *tunnels = rl_tunnels_of(core->plane);
    struct rl_vector inners[RL_FAMILIES];
    rl_packet_set taken = 0;

    inners[RL_IP4].count = inners[RL_IP6].count = 0;
    for (rl_packet_set rest = rl_vector_local(core, vector); rest;) {
        const unsigned i = rl_packet_set_pop(&rest);

        if (take(core, tunnels, vector, i, family, rl_ip_transport(vector->headers[i], family), true, inners))
            taken |= (rl_packet_set)1 << i;
        else if (!core->trace)
            rl_underlay_hear(core, vector->headers[i], vector->origins[i]);
    }
    rl_vector_remove(vector, family, taken);
    rl_forward_received(core, inners);
}

/* Wraps the frames that are routed to a tunnel. They then go on as the router's own packets. */
#include "features/tunnel/tunnel.h"
#include "pipeline/forward.h"

#define PLAIN_HEADROOM (RL_IP4_SIZE + 2 * RL_GRE_SIZE + RL_ETHER_SIZE + RL_ROOM_FOR_TAGS)
#define DYNAMIC_PORTS 0xc000 /* RFC 7348 section 5 */

/* The outer header's fields that depend on the packet. */
struct fields {
    uint8_t *ip;
    unsigned length;
    uint32_t flow;
    uint8_t protocol, ttl, ecn;
    bool fits; /* the tunnel's path */
};

RL_INLINE void write_ip4(uint8_t *ip, const uint8_t *header, struct fields fields)
{
    /* RFC 4213 3.2.2: what the path is too narrow for, but IPv6 must carry, goes without DF and with an id.
     */
    const uint32_t flags = likely(fields.fits) ? rl_load32(header + RL_IP4(packet_id))
                                               : (uint16_t)rl_hash_word(fields.flow, rte_rdtsc());

    rl_write_outer_ip4(ip, header, fields.length, fields.ecn, flags, fields.ttl | fields.protocol << 8);
}

/* RFC 6438: the flow label stands for the inner flow. */
RL_INLINE void write_ip6(uint8_t *ip, const uint8_t *header, struct fields fields)
{
    const unsigned payload = fields.length - RL_IP6_SIZE;

    memcpy(ip, header, RL_IP6_SIZE);
    rl_store_be32(ip, 6U << 28 | fields.ecn << RTE_IPV6_HDR_TC_SHIFT | (fields.flow & RTE_IPV6_HDR_FL_MASK));
    rl_store_be32(ip + RL_IP6(payload_len), payload << 16 | fields.protocol << 8 | fields.ttl);
    if (fields.protocol == IPPROTO_UDP)
        rl_set_outer_udp6_checksum(ip);
}

/* Takes what the outer header needs of an inner IP header. */
RL_INLINE void read_inner(struct fields *fields, const uint8_t *ip, enum rl_family family,
                          const uint64_t *seed)
{
    if (seed)
        fields->flow = rl_ip_flow_hash(ip, family, *seed) >> 32; /* the low half has chosen among tunnels */
    fields->ttl = fields->ttl ? fields->ttl : rl_ip_ttl(ip, family);
    fields->ecn = rl_outer_ecn(rl_ip_dsfield(ip, family));
}

/* Returns the outer header's fields. They have the inner flow's hash if the header or the path needs one. */
RL_INLINE struct fields wrap(const struct rl_core *core, struct rte_mbuf *frame,
                             const struct rl_tunnel *tunnel, enum rl_family outer, enum rl_family family,
                             uint8_t protocol, bool multipath, bool fits)
{
    const uint8_t *inner = rl_packet_ip(frame);
    const unsigned base = rl_ip_base_size(outer);
    const bool framed = protocol == IPPROTO_UDP;
    const unsigned added = tunnel->size + (framed ? RL_ETHER_SIZE : 0);
    const uint64_t *seed = multipath || framed || outer == RL_IP6 ? &core->plane->seed : NULL;
    uint8_t *ip = (uint8_t *)inner - added;
    struct fields fields = {
        .ip = ip,
        .length = frame->data_len - RL_ETHER_SIZE + added,
        .protocol = protocol == IPPROTO_IPIP && family == RL_IP6 ? IPPROTO_IPV6 : protocol,
        .ttl = rl_ip_ttl(tunnel->header, outer),
        .fits = fits,
    };

    if (framed && !rl_packet_holds_ip(frame))
        fields.ttl = fields.ttl ? fields.ttl : RL_DEFAULT_TTL;
    else if (family == RL_IP4)
        read_inner(&fields, inner, RL_IP4, seed);
    else
        read_inner(&fields, inner, RL_IP6, seed);
    frame->data_off -= added;
    rl_packet_set_length(frame, RL_ETHER_SIZE + fields.length);
    rl_store_be16(ip - 2, rl_ether_type_of(outer));
    if (protocol == IPPROTO_GRE) {
        rl_store32(ip + added - 4, rl_load32(tunnel->header + added - 4)); /* any key */
        rl_store_be32(ip + base, rl_load_be32(tunnel->header + base) | rl_ether_type_of(family));
    } else if (framed) {
        memcpy(ip + base, tunnel->header + base, RL_VXLAN_SIZE);
        rl_store_be16(ip + base, DYNAMIC_PORTS | fields.flow >> 18);
        rl_store_be16(ip + base + RL_UDP_LENGTH, fields.length - base);
    }
    if (outer == RL_IP4)
        write_ip4(ip, tunnel->header, fields);
    else
        write_ip6(ip, tunnel->header, fields);
    return fields;
}

RL_INLINE enum rl_drop refusal(const struct rl_tunnel *tunnel, const struct rl_underlay *underlay,
                               const struct rte_mbuf *frame, enum rl_family family, unsigned mtu)
{
    if (unlikely(!mtu))
        return RL_DROP_NEXTHOP_DOWN;
    if (unlikely(rl_acquire(underlay->depth) > RL_MAX_DEPTH))
        return RL_DROP_TUNNEL_LOOP;
    if (unlikely(!(tunnel->families >> family & 1)))
        return RL_DROP_TUNNEL_FAMILY;
    return unlikely(frame->data_off < tunnel->size + RL_ETHER_SIZE + RL_ROOM_FOR_TAGS) ? RL_DROP_TOO_DEEP
                                                                                       : RL_DROP_NONE;
}

/* Any frame. Its outer packet is to have `origin`. */
static void wrap_one(struct rl_core *core, const struct rl_underlay *underlays, struct rte_mbuf *frame,
                     struct rl_origin *origin, struct rl_vector outers[RL_FAMILIES])
{
    const uint16_t id = rl_stamp_of(frame);
    const struct rl_interface *interface = rl_core_interface(core, id);
    const struct rl_tunnel *tunnel = rl_tunnel_of(interface);
    const enum rl_family outer = rl_ip_family(tunnel->header);
    const enum rl_family family = rl_ip_family(rl_packet_ip(frame));
    const unsigned mtu = interface->up ? rl_acquire(core->plane->state.interfaces.path_mtus[id]) : 0;
    const bool fits = frame->data_len <= RL_ETHER_SIZE + mtu;
    const bool multipath = rl_acquire(underlays[id].multipath);
    const uint8_t protocol = rl_ip_protocol(tunnel->header, outer);
    const enum rl_drop reason = refusal(tunnel, &underlays[id], frame, family, mtu);

    if (unlikely(reason)) {
        rl_drop(core, frame, reason);
        return;
    }
    rl_set_outer_origin(origin, core, tunnel->dev);
    outers[outer].leaves[outers[outer].count] = rl_acquire(underlays[id].leaf);
    if (outer == RL_IP4) {
        origin->flow = wrap(core, frame, tunnel, RL_IP4, family, protocol, multipath, fits).flow;
        rl_vector_add(&outers[RL_IP4], RL_IP4, frame, rl_packet_ip(frame), origin);
    } else {
        origin->flow = wrap(core, frame, tunnel, RL_IP6, family, protocol, multipath, fits).flow;
        rl_vector_add(&outers[RL_IP6], RL_IP6, frame, rl_packet_ip(frame), origin);
    }
    rl_trace_tunnel(core, id, RL_OUTCOME_ENCAPSULATE, 0);
}

/* Takes frames for as long as they are within `longest_plain`. Returns how many. Inlined, it would lack
 * registers. */
static __rte_noinline size_t wrap_plain(const struct rl_core *core, const struct rl_underlay *underlays,
                                        struct rte_mbuf *const *frames, size_t count,
                                        const struct rl_origin *origin, struct rl_vector *outers)
{
    struct rl_interface *const *interfaces = core->plane->state.interfaces.by_id;
    size_t at = outers->count;
    size_t i = 0;

    for (; i < count; i++, at++) {
        struct rte_mbuf *frame = frames[i];
        const uint16_t id = rl_stamp_of(frame);
        const struct rl_tunnel *tunnel = rl_tunnel_of(interfaces[id]);
        struct fields fields;

        if (unlikely(frame->data_len > rl_acquire(underlays[id].longest_plain) ||
                     frame->data_off < PLAIN_HEADROOM))
            break;
        if (rl_ip_family(rl_packet_ip(frame)) == RL_IP4)
            fields = wrap(core, frame, tunnel, RL_IP4, RL_IP4, IPPROTO_GRE, false, true);
        else
            fields = wrap(core, frame, tunnel, RL_IP4, RL_IP6, IPPROTO_GRE, false, true);
        outers->lengths[at] = fields.length | RL_LENGTH_EXCEPTION; /* so its TTL word is never read */
        outers->leaves[at] = rl_acquire(underlays[id].leaf);
        rl_vector_put(outers, RL_IP4, at, frame, fields.ip, origin);
    }
    outers->count = at;
    return i;
}

void rl_encapsulate(struct rl_core *core, struct rte_mbuf *const *frames, unsigned count)
{
    const struct rl_tunnels *tunnels = rl_tunnels_of(core->plane);
    const struct rl_underlay *underlays = tunnels->underlays;
    const bool leaves_hold = !core->trace && !rl_acquire(tunnels->changing); /* read before any of them */
    struct rl_vector outers[RL_FAMILIES];
    struct rl_origin origins[RL_BURST], unbound;

    outers[RL_IP4].count = outers[RL_IP6].count = 0;
    rl_set_outer_origin(&unbound, core, RL_LOOPBACK);
    for (size_t i = 0; i < count; i++) {
        if (likely(!core->trace) && rl_acquire(underlays[rl_stamp_of(frames[i])].longest_plain))
            i += wrap_plain(core, underlays, frames + i, count - i, &unbound, &outers[RL_IP4]);
        if (i < count)
            wrap_one(core, underlays, frames[i], &origins[i], outers);
    }
    if (leaves_hold)
        rl_forward_own_routed(core, outers);
    else
        rl_forward_own(core, outers);
}

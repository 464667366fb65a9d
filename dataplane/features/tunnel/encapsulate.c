/* Wraps the frames that are routed to a tunnel. They then go on as the router's own packets. */
#include "features/tunnel/tunnel.h"
#include "pipeline/forward.h"

#include <netinet/ip.h>

#define ROOM_FOR_TAGS (2 * RL_VLAN_SIZE)
#define DYNAMIC_PORTS 0xc000 /* RFC 7348 section 5 */

/* What the outer header takes from the inner. */
struct inner {
    uint32_t flow;
    uint8_t ttl, ecn;
};

RL_INLINE struct inner read_ip(const uint8_t *ip, enum rl_family family, uint64_t seed)
{
    const uint8_t ecn = IPTOS_ECN(rl_ip_dsfield(ip, family));

    return (struct inner){
        .flow = rl_ip_flow_hash(ip, family, seed) >> 32, /* the low half has chosen among the tunnels */
        .ttl = rl_ip_ttl(ip, family),
        .ecn = ecn == IPTOS_ECN_CE ? IPTOS_ECN_ECT0 : ecn, /* as in Linux; RFC 3168 9.1.1 */
    };
}

RL_INLINE void finish_ip4(uint8_t *ip, unsigned length, struct inner inner)
{
    const uint8_t ttl = ip[RL_IP4(time_to_live)] ? ip[RL_IP4(time_to_live)] : inner.ttl;
    const uint32_t front = RTE_IPV4_VHL_DEF | inner.ecn << 8 | (uint32_t)rte_cpu_to_be_16(length) << 16;
    const uint32_t middle = ttl | ip[RL_IP4(next_proto_id)] << 8;
    const uint64_t wide = (uint64_t)front + rl_load32(ip + RL_IP4(packet_id)) + middle +
                          rl_load32(ip + RL_IP4(src_addr)) + rl_load32(ip + RL_IP4(dst_addr));
    const uint32_t sum = (wide + (wide << 32 | wide >> 32)) >> 32; /* adding the halves, with their carry */

    rl_store32(ip, front);
    rl_store32(ip + RL_IP4(time_to_live), middle | (~(sum + (sum << 16 | sum >> 16)) & 0xffff0000));
}

/* RFC 6438: the flow label stands for the inner flow. */
RL_INLINE void finish_ip6(uint8_t *ip, unsigned length, struct inner inner)
{
    const unsigned payload = length - RL_IP6_SIZE;

    rl_store_be32(ip, 6U << 28 | inner.ecn << RTE_IPV6_HDR_TC_SHIFT | (inner.flow & RTE_IPV6_HDR_FL_MASK));
    rl_store_be16(ip + RL_IP6(payload_len), payload);
    if (!ip[RL_IP6(hop_limits)])
        ip[RL_IP6(hop_limits)] = inner.ttl;
    if (ip[RL_IP6(proto)] == IPPROTO_UDP) {
        const uint16_t sum =
            rl_checksum(ip + RL_IP6_SIZE, payload, rl_ip_pseudo_sum(ip, IPPROTO_UDP, payload));

        rl_store16(ip + RL_IP6_SIZE + RL_UDP_CHECKSUM, sum ? sum : UINT16_MAX);
    }
}

/* `kept` is how much of the frame's Ethernet header stays inside. */
RL_INLINE void wrap(struct rte_mbuf *frame, const struct rl_tunnel *tunnel, enum rl_family outer,
                    unsigned kept, struct inner inner, bool fits)
{
    const uint16_t type = rl_load_be16(rl_packet_data(frame) + RL_ETHER_TYPE);
    const uint8_t protocol = *rl_protocol_field(tunnel->header, outer);
    const unsigned base = rl_ip_base_size(outer);

    frame->data_off -= tunnel->size + kept;
    rl_packet_set_length(frame, frame->data_len + tunnel->size + kept);

    uint8_t *ip = rl_packet_ip(frame);
    const unsigned length = frame->data_len - RL_ETHER_SIZE;

    rl_store_be16(ip - 2, rl_ether_type_of(outer));
    memcpy(ip, tunnel->header, base);
    for (unsigned at = base; at < tunnel->size; at += 4)
        rl_store32(ip + at, rl_load32(tunnel->header + at));
    if (protocol == IPPROTO_GRE) {
        rl_store_be16(ip + base + RL_GRE_TYPE, type);
    } else if (protocol == IPPROTO_UDP) {
        rl_store_be16(ip + base, DYNAMIC_PORTS | inner.flow >> 18);
        rl_store_be16(ip + base + RL_UDP_LENGTH, length - base);
    } else if (type == RTE_ETHER_TYPE_IPV6) {
        *rl_protocol_field(ip, outer) = IPPROTO_IPV6;
    }
    /* RFC 4213 3.2.2: what the path is too narrow for, but IPv6 must carry, goes without DF and with an id.
     */
    if (outer == RL_IP4 && unlikely(!fits))
        rl_store32(ip + RL_IP4(packet_id), (uint16_t)rl_hash_word(inner.flow, rte_rdtsc()));
    if (outer == RL_IP4)
        finish_ip4(ip, length, inner);
    else
        finish_ip6(ip, length, inner);
}

RL_INLINE void encapsulate(struct rl_core *core, const struct rl_interface *interface, enum rl_family outer,
                           struct rte_mbuf *const *frames, unsigned count)
{
    const struct rl_tunnel *tunnel = rl_tunnel_of(interface);
    const unsigned kept = interface->type->ethernet ? RL_ETHER_SIZE : 0;
    const unsigned mtu = rl_acquire(core->plane->state.interfaces.path_mtus[interface->origin.iif]);
    const uint64_t seed = core->plane->seed;
    struct rl_origin origin = rl_underlay_origin(core, tunnel);

    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *frame = frames[i];
        const uint8_t *ip = rl_packet_ip(frame);
        const enum rl_family family = rl_ip_family(ip);
        struct inner inner = {.ttl = RL_DEFAULT_TTL};

        if (!kept || rl_packet_holds_ip(frame))
            inner = family == RL_IP4 ? read_ip(ip, RL_IP4, seed) : read_ip(ip, RL_IP6, seed);
        if (!kept)
            rl_store_be16(rl_packet_data(frame) + RL_ETHER_TYPE, rl_ether_type_of(family));
        if (unlikely(!(tunnel->families >> family & 1))) {
            rl_drop(core, frame, RL_DROP_TUNNEL_FAMILY);
        } else if (unlikely(frame->data_off < tunnel->size + kept + ROOM_FOR_TAGS)) {
            rl_drop(core, frame, RL_DROP_TOO_DEEP);
        } else {
            wrap(frame, tunnel, outer, kept, inner, frame->data_len <= RL_ETHER_SIZE + mtu);
            rl_tunnel_trace(core, interface, RL_OUTCOME_ENCAPSULATE);
            origin.flow = inner.flow;
            rl_reenter(core, frame, &origin);
        }
    }
}

void rl_encapsulate(struct rl_core *core, const struct rl_interface *interface,
                    struct rte_mbuf *const *frames, unsigned count)
{
    const uint16_t id = interface->origin.iif;

    if (unlikely(!rl_interface_is_running(&core->plane->state.interfaces, id)))
        rl_drop_many(core, (struct rte_mbuf **)frames, count, RL_DROP_NEXTHOP_DOWN);
    else if (unlikely(rl_acquire(rl_tunnels_of(core->plane)->underlays[id].depth) > RL_MAX_DEPTH))
        rl_drop_many(core, (struct rte_mbuf **)frames, count, RL_DROP_TUNNEL_LOOP);
    else if (rl_ip_family(rl_tunnel_of(interface)->header) == RL_IP4)
        encapsulate(core, interface, RL_IP4, frames, count);
    else
        encapsulate(core, interface, RL_IP6, frames, count);
}

/* Finds an outer packet's tunnel. */
#pragma once

#include "features/tunnel/tunnel.h"

#define RL_GRE_HAS_SUM 0xc000 /* a checksum or routing, either of which puts a word before the key */
#define RL_GRE_HAS_KEY 0x2000
#define RL_GRE_VERSION 0x0007

static inline bool rl_is_tunnel(const struct rl_interface *interface)
{
    return interface && interface->type->output == rl_encapsulate;
}

/* What tells apart the tunnels between two addresses: the protocol, and any key, port or VNI. 0 for none. */
RL_INLINE uint64_t rl_label_of(uint8_t protocol, const uint8_t *header, unsigned size)
{
    const uint64_t label = (uint64_t)protocol << 56;

    if (protocol == IPPROTO_IPIP || protocol == IPPROTO_IPV6)
        return (uint64_t)IPPROTO_IPIP << 56;
    if (protocol == IPPROTO_UDP && size >= RL_VXLAN_SIZE)
        return label | (uint64_t)rl_load16(header + 2) << 32 | rl_load_be32(header + RL_UDP_SIZE + 4) >> 8;
    if (protocol != IPPROTO_GRE || size < RL_GRE_SIZE || rl_load_be16(header) & RL_GRE_VERSION)
        return 0;
    if (!(rl_load_be16(header) & RL_GRE_HAS_KEY))
        return label;

    const unsigned at = rl_load_be16(header) & RL_GRE_HAS_SUM ? 2 * RL_GRE_SIZE : RL_GRE_SIZE;

    return at + 4 <= size ? label | UINT64_C(1) << 32 | rl_load32(header + at) : 0;
}

/* Of an outer packet of which there are `length` bytes. */
RL_INLINE uint64_t rl_packet_label(const uint8_t *ip, struct rl_transport transport, unsigned length)
{
    return rl_label_of(transport.protocol, ip + transport.offset,
                       transport.later_fragment || transport.offset > length ? 0 : length - transport.offset);
}

struct rl_tunnel_key {
    const uint8_t *local, *remote;
    uint64_t label;
    bool holds_ip6; /* in IP in IP */
};

RL_INLINE unsigned rl_first_slot(const struct rl_tunnels *tunnels, uint64_t seed, enum rl_family family,
                                 struct rl_tunnel_key key)
{
    return rl_hash_addr(seed ^ key.label, family, key.remote) & tunnels->mask;
}

RL_INLINE bool rl_slot_matches(const struct rl_tunnel_slot *slot, enum rl_family family,
                               struct rl_tunnel_key key, uint16_t vrf)
{
    const uint8_t *header = rl_tunnel_of(slot->interface)->header;

    return slot->label == key.label && slot->family == family && slot->vrf == vrf &&
           memcmp(rl_ip_dst(header, family), key.remote, rl_addr_size(family)) == 0 &&
           memcmp(rl_ip_src(header, family), key.local, rl_addr_size(family)) == 0;
}

RL_INLINE const struct rl_interface *rl_tunnel_find(const struct rl_tunnels *tunnels, uint64_t seed,
                                                    enum rl_family family, struct rl_tunnel_key key,
                                                    const struct rl_origin *origin)
{
    const struct rl_interface *found = NULL;
    unsigned best = 0;

    for (unsigned at = rl_first_slot(tunnels, seed, family, key); tunnels->slots[at].interface;
         at = (at + 1) & tunnels->mask) {
        const struct rl_tunnel_slot *slot = &tunnels->slots[at];

        if (unlikely(!rl_slot_matches(slot, family, key, origin->vrf)))
            continue;
        if (likely(!slot->shared && !found))
            return slot->interface;

        /* Tunnels may share their ends, with a family each, or with a `dev` each. */
        const struct rl_tunnel *tunnel = rl_tunnel_of(slot->interface);
        const unsigned by_dev = tunnel->dev == origin->iif ? 3 : 1 + (tunnel->dev == RL_LOOPBACK);
        const unsigned fit = (tunnel->families >> key.holds_ip6 & 1) << 2 | by_dev;

        if (fit > best) {
            best = fit;
            found = slot->interface;
        }
    }
    return found;
}

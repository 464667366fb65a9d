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

RL_INLINE uint64_t rl_tunnel_label(const struct rl_tunnel *tunnel, enum rl_family family)
{
    return rl_label_of(*rl_protocol_field(tunnel->header, family), tunnel->header + rl_ip_base_size(family),
                       RL_VXLAN_SIZE);
}

RL_INLINE unsigned rl_first_slot(const struct rl_plane *plane, enum rl_family family, const uint8_t *remote,
                                 uint64_t label)
{
    return rl_hash_addr(plane->seed ^ label, family, remote) % RL_TUNNEL_SLOTS;
}

RL_INLINE const uint16_t *rl_tunnel_index(const struct rl_tunnels *tunnels)
{
    return tunnels->tables[rl_acquire(tunnels->current)];
}

struct rl_tunnel_key {
    const uint8_t *local, *remote;
    uint64_t label;
    unsigned slot;
    bool holds_ip6; /* in IP in IP */
};

/* Of a packet of `length` bytes that has been received, or with `sent` of an ICMP error's quote. */
RL_INLINE struct rl_tunnel_key rl_tunnel_key_of(const struct rl_plane *plane, enum rl_family family,
                                                const uint8_t *ip, unsigned length, bool sent)
{
    const struct rl_transport transport =
        family == RL_IP6 && sent ? rl_ip6_skip_extensions(ip, length) : rl_ip_transport(ip, family);
    const unsigned size =
        transport.later_fragment || transport.offset > length ? 0 : length - transport.offset;
    const uint64_t label = rl_label_of(transport.protocol, ip + transport.offset, size);
    const uint8_t *remote = sent ? rl_ip_dst(ip, family) : rl_ip_src(ip, family);

    return (struct rl_tunnel_key){sent ? rl_ip_src(ip, family) : rl_ip_dst(ip, family), remote, label,
                                  rl_first_slot(plane, family, remote, label),
                                  transport.protocol == IPPROTO_IPV6};
}

RL_INLINE const struct rl_interface *rl_tunnel_find(const struct rl_core *core, const uint16_t *index,
                                                    enum rl_family family, const struct rl_tunnel_key *key,
                                                    const struct rl_origin *origin)
{
    const struct rl_interface *found = NULL;
    unsigned best = 0;

    for (unsigned slot = key->slot; key->label && index[slot]; slot = (slot + 1) % RL_TUNNEL_SLOTS) {
        const struct rl_interface *interface = rl_core_interface(core, index[slot]);
        const struct rl_tunnel *tunnel = rl_is_tunnel(interface) ? rl_tunnel_of(interface) : NULL;

        if (!tunnel || rl_ip_family(tunnel->header) != family ||
            rl_tunnel_label(tunnel, family) != key->label ||
            memcmp(rl_ip_src(tunnel->header, family), key->local, rl_addr_size(family)) != 0 ||
            memcmp(rl_ip_dst(tunnel->header, family), key->remote, rl_addr_size(family)) != 0 ||
            rl_dev_origin(core, tunnel)->vrf != origin->vrf)
            continue;

        /* Tunnels may share their ends, with a family each, or with a `dev` each. */
        const unsigned fit =
            (tunnel->families >> key->holds_ip6 & 1) << 2 | (tunnel->dev == origin->iif   ? 3
                                                             : tunnel->dev == RL_LOOPBACK ? 2
                                                                                          : 1);

        if (fit > best) {
            best = fit;
            found = interface;
        }
    }
    return found;
}

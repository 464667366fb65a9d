/* The feature, and the index that finds an outer packet's tunnel. */
#include "features/tunnel/tunnel.h"

#define GRE_HAS_SUM 0xc000 /* a checksum or routing, either of which puts a word before the key */
#define GRE_HAS_KEY 0x2000
#define GRE_VERSION 0x0007

_Static_assert(sizeof(struct rl_tunnel) <= RL_MAX_SETTINGS, "a tunnel fits an interface's settings");

static const struct rl_interface_type ip_tunnel = {"tunnel", .output = rl_encapsulate,
                                                   .path_mtu = rl_underlay_mtu};
static const struct rl_interface_type vxlan = {"vxlan", .ethernet = true, .output = rl_encapsulate,
                                               .path_mtu = rl_underlay_mtu};

static bool is_tunnel(const struct rl_interface *interface)
{
    return interface && interface->type->output == rl_encapsulate;
}

/* What tells apart the tunnels between two addresses: the protocol, and any key, port or VNI. 0 for none. */
RL_INLINE uint64_t label_of(uint8_t protocol, const uint8_t *header, unsigned size)
{
    const uint64_t label = (uint64_t)protocol << 56;

    if (protocol == IPPROTO_IPIP || protocol == IPPROTO_IPV6)
        return (uint64_t)IPPROTO_IPIP << 56;
    if (protocol == IPPROTO_UDP && size >= RL_VXLAN_SIZE)
        return label | (uint64_t)rl_load16(header + 2) << 32 | rl_load_be32(header + RL_UDP_SIZE + 4) >> 8;
    if (protocol != IPPROTO_GRE || size < RL_GRE_SIZE || rl_load_be16(header) & GRE_VERSION)
        return 0;
    if (!(rl_load_be16(header) & GRE_HAS_KEY))
        return label;

    const unsigned at = rl_load_be16(header) & GRE_HAS_SUM ? 2 * RL_GRE_SIZE : RL_GRE_SIZE;

    return at + 4 <= size ? label | UINT64_C(1) << 32 | rl_load32(header + at) : 0;
}

RL_INLINE uint64_t own_label(const struct rl_tunnel *tunnel, enum rl_family family)
{
    return label_of(*rl_protocol_field(tunnel->header, family), tunnel->header + rl_ip_base_size(family),
                    RL_VXLAN_SIZE);
}

RL_INLINE unsigned first_slot(const struct rl_plane *plane, enum rl_family family, const uint8_t *remote,
                              uint64_t label)
{
    return rl_hash_addr(plane->seed ^ label, family, remote) % RL_TUNNEL_SLOTS;
}

RL_INLINE const struct rl_interface *find(const struct rl_core *core, const struct rl_tunnels *tunnels,
                                          enum rl_family family, const uint8_t *ip, unsigned length,
                                          uint16_t vrf, bool sent)
{
    const struct rl_transport transport =
        family == RL_IP4 ? rl_ip_transport(ip, family) : rl_ip6_skip_extensions(ip, length);
    const unsigned size =
        transport.later_fragment || transport.offset > length ? 0 : length - transport.offset;
    const uint64_t label = label_of(transport.protocol, ip + transport.offset, size);
    const uint8_t *local = sent ? rl_ip_src(ip, family) : rl_ip_dst(ip, family);
    const uint8_t *remote = sent ? rl_ip_dst(ip, family) : rl_ip_src(ip, family);
    const uint16_t *table = tunnels->tables[rl_acquire(tunnels->current)];
    const struct rl_interface *found = NULL;

    for (unsigned slot = first_slot(core->plane, family, remote, label); label && table[slot];
         slot = (slot + 1) % RL_TUNNEL_SLOTS) {
        const struct rl_interface *interface = rl_core_interface(core, table[slot]);
        const struct rl_tunnel *tunnel = is_tunnel(interface) ? rl_tunnel_of(interface) : NULL;

        if (!tunnel || rl_ip_family(tunnel->header) != family || own_label(tunnel, family) != label ||
            memcmp(rl_ip_src(tunnel->header, family), local, rl_addr_size(family)) != 0 ||
            memcmp(rl_ip_dst(tunnel->header, family), remote, rl_addr_size(family)) != 0 ||
            rl_underlay_origin(core, tunnel).vrf != vrf)
            continue;
        /* Two IP-in-IP tunnels may share their ends, with a family each. */
        if (tunnel->families >> (transport.protocol == IPPROTO_IPV6 ? RL_IP6 : RL_IP4) & 1)
            return interface;
        found = interface;
    }
    return found;
}

const struct rl_interface *rl_tunnel_find(const struct rl_core *core, const struct rl_tunnels *tunnels,
                                          const uint8_t *ip, unsigned length, uint16_t vrf, bool sent)
{
    return rl_ip_family(ip) == RL_IP4 ? find(core, tunnels, RL_IP4, ip, length, vrf, sent)
                                      : find(core, tunnels, RL_IP6, ip, length, vrf, sent);
}

static void index_tunnel(const struct rl_plane *plane, uint16_t *table, const struct rl_interface *interface)
{
    if (!is_tunnel(interface))
        return;

    const struct rl_tunnel *tunnel = rl_tunnel_of(interface);
    const enum rl_family family = rl_ip_family(tunnel->header);
    unsigned slot = first_slot(plane, family, rl_ip_dst(tunnel->header, family), own_label(tunnel, family));

    while (table[slot])
        slot = (slot + 1) % RL_TUNNEL_SLOTS;
    table[slot] = interface->origin.iif;
}

static int prepare(struct rl_plane *plane)
{
    struct rl_tunnels *tunnels = rl_tunnels_of(plane);
    const struct rl_interfaces *interfaces = &plane->state.interfaces;
    uint16_t *table = tunnels->tables[!tunnels->current];

    if (!interfaces->staged_count || !rl_interfaces_any(interfaces, is_tunnel))
        return 0;
    rl_rcu_wait(plane->state.rcu);
    memset(table, 0, sizeof(tunnels->tables[0]));
    for (unsigned id = 0; id < interfaces->limit; id++)
        index_tunnel(plane, table, interfaces->by_id[id]);
    for (size_t i = 0; i < interfaces->staged_count; i++) {
        const struct rl_staged_interface *staged = &interfaces->staged[i];

        index_tunnel(plane, table, staged->new);
        if (!is_tunnel(staged->old) || !staged->new ||
            memcmp(staged->old->settings, staged->new->settings, RL_MAX_SETTINGS) != 0)
            rl_publish(tunnels->underlays[staged->id].learned_mtu, 0);
    }
    rl_publish(tunnels->current, !tunnels->current);
    return 0;
}

const struct rl_feature rl_tunnel_feature = {
    .at[RL_POINT_FORWARD].packets = rl_decapsulate,
    .at[RL_POINT_TIMER].timer = rl_underlay_tick,
    .state_size = sizeof(struct rl_tunnels),
    .types = (const struct rl_interface_type *const[]){&ip_tunnel, &vxlan, NULL},
    .wanted_by = is_tunnel,
    .prepare = prepare,
};

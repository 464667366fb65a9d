/* IPv4 in IPv4 (RFC 2003), with the defaults of Linux's ipip. The outer packets are in the main table. */
#include "pipeline/divert.h"
#include "pipeline/forward.h"
#include "pipeline/route.h"
#include "pipeline/source.h"

#include <netinet/ip.h>

#define LEAST_MTU 68
#define SLOTS (4 * RL_MAX_INTERFACES) /* so that the tunnels in force and those staged fill half at most */

struct settings {
    uint8_t local[4], remote[4];
    uint8_t ttl; /* 0 to copy the inner packet's */
};

/*
 * Tunnels' ids, hashed by their two ends; a free slot is 0. An id is only a hint, which readers check against
 * the interface. The writer fills the table that is not in use, and then swaps.
 */
struct tunnels {
    uint16_t tables[2][SLOTS];
    bool current;
};

extern const struct rl_feature rl_tunnel_feature;
static const struct rl_interface_type ipip;

static const struct settings *settings_of(const struct rl_interface *tunnel)
{
    return (const struct settings *)tunnel->settings;
}

static bool is_tunnel(const struct rl_interface *interface)
{
    return interface && interface->type == &ipip;
}

static unsigned first_slot(const struct rl_plane *plane, const uint8_t *local, const uint8_t *remote)
{
    return rl_hash_word(plane->seed, (uint64_t)rl_load32(local) << 32 | rl_load32(remote)) % SLOTS;
}

static void index_tunnel(const struct rl_plane *plane, uint16_t *table, const struct rl_interface *tunnel)
{
    if (!is_tunnel(tunnel))
        return;
    unsigned slot = first_slot(plane, settings_of(tunnel)->local, settings_of(tunnel)->remote);

    while (table[slot])
        slot = (slot + 1) % SLOTS;
    table[slot] = tunnel->origin.iif;
}

static int index_tunnels(struct rl_plane *plane)
{
    struct tunnels *tunnels = rl_feature_state(&plane->features, &rl_tunnel_feature);
    const struct rl_interfaces *interfaces = &plane->state.interfaces;
    uint16_t *table = tunnels->tables[!tunnels->current];

    if (!interfaces->staged_count || !rl_interfaces_any(interfaces, is_tunnel))
        return 0;
    rl_rcu_wait(plane->state.rcu);
    memset(table, 0, sizeof(tunnels->tables[0]));
    for (unsigned id = 0; id < interfaces->limit; id++)
        index_tunnel(plane, table, interfaces->by_id[id]);
    for (size_t i = 0; i < interfaces->staged_count; i++)
        index_tunnel(plane, table, interfaces->staged[i].new);
    rl_publish(tunnels->current, !tunnels->current);
    return 0;
}

static const struct rl_interface *find_tunnel(const struct rl_plane *plane, const uint8_t *outer)
{
    const struct tunnels *tunnels = rl_feature_state(&plane->features, &rl_tunnel_feature);
    const uint16_t *table = tunnels->tables[rl_acquire(tunnels->current)];
    const uint8_t *local = rl_ip_dst(outer, RL_IP4);
    const uint8_t *remote = rl_ip_src(outer, RL_IP4);

    for (unsigned slot = first_slot(plane, local, remote); table[slot]; slot = (slot + 1) % SLOTS) {
        const struct rl_interface *tunnel = rl_interface_get(&plane->state.interfaces, table[slot]);

        if (is_tunnel(tunnel) && rl_load32(settings_of(tunnel)->local) == rl_load32(local) &&
            rl_load32(settings_of(tunnel)->remote) == rl_load32(remote))
            return tunnel;
    }
    return NULL;
}

static void trace(const struct rl_core *core, const struct rl_interface *tunnel, enum rl_outcome outcome)
{
    if (core->trace)
        core->trace->on_step(core->trace->context,
                             &(struct rl_trace_step){.rule = tunnel->origin.iif, outcome});
}

/* Writes the outer header, and returns where the packet comes from as far as rules can tell. */
static struct rl_origin write_outer(const struct rl_core *core, const struct rl_interface *tunnel,
                                    uint8_t *outer, struct rl_ip_fields fields)
{
    fields.src = rl_addr_from(RL_IP4, settings_of(tunnel)->local);
    fields.dst = rl_addr_from(RL_IP4, settings_of(tunnel)->remote);
    fields.protocol = IPPROTO_IPIP;
    rl_ip_write(outer, &fields);
    rl_store_be16(outer + RL_IP4(fragment_offset), RTE_IPV4_HDR_DF_FLAG);
    rl_ip4_set_checksum(outer);
    return (struct rl_origin){.table = rl_core_interface(core, RL_LOOPBACK)->origin.table};
}

static unsigned path_mtu(struct rl_core *core, const struct rl_interface *tunnel)
{
    const struct rl_state *state = &core->plane->state;
    uint8_t outer[RL_IP4_SIZE];
    const struct rl_origin own = write_outer(core, tunnel, outer, (struct rl_ip_fields){0});
    const uint32_t leaf = rl_route_one(core, outer, &own, true);
    const struct rl_adjacency *way = rl_choose_adjacency(core->plane, leaf, outer, RL_IP4);
    const struct rl_interface *link = rl_interface_get(&state->interfaces, way->interface);
    unsigned mtu = RTE_MIN(rl_route_mtu(&state->nexthops, leaf), link ? link->mtu : (unsigned)RL_MAX_MTU);

    if (link && link->type->path_mtu && core->depth < RL_MAX_DEPTH) {
        core->depth++;
        mtu = RTE_MIN(mtu, link->type->path_mtu(core, link));
        core->depth--;
    }
    return mtu > LEAST_MTU + RL_IP4_SIZE ? mtu - RL_IP4_SIZE : LEAST_MTU;
}

/* Whether the router has the tunnel's local address, and not its remote one. */
static bool ends_are_apart(struct rl_core *core, const struct rl_interface *tunnel)
{
    const struct rl_nexthops *nexthops = &core->plane->state.nexthops;
    uint8_t outer[RL_IP4_SIZE];
    const struct rl_origin own = write_outer(core, tunnel, outer, (struct rl_ip_fields){0});

    return rl_target_kind(rl_group_target(nexthops, rl_route_back(core, outer, &own))) ==
               RL_ADJACENCY_LOCAL &&
           rl_target_kind(rl_group_target(nexthops, rl_route_one(core, outer, &own, true))) !=
               RL_ADJACENCY_LOCAL;
}

static void encapsulate(struct rl_core *core, struct rte_mbuf *packet, const struct rl_interface *tunnel)
{
    const uint8_t *inner = rl_packet_ip(packet);
    const uint8_t ecn = IPTOS_ECN(rl_ip_dsfield(inner, RL_IP4));
    const struct rl_ip_fields fields = {
        .payload_length = packet->data_len - RL_ETHER_SIZE,
        .ttl = settings_of(tunnel)->ttl ? settings_of(tunnel)->ttl : rl_ip_ttl(inner, RL_IP4),
        .dsfield = ecn == IPTOS_ECN_CE ? IPTOS_ECN_ECT0 : ecn, /* RFC 3168 9.1.1 */
    };

    if (rl_ip_family(inner) != RL_IP4) {
        rl_drop(core, packet, RL_DROP_TUNNEL_FAMILY);
    } else if (!ends_are_apart(core, tunnel)) {
        rl_drop(core, packet, RL_DROP_TUNNEL_ENDS);
    } else if (!rte_pktmbuf_prepend(packet, RL_IP4_SIZE)) {
        rl_drop(core, packet, RL_DROP_TOO_DEEP);
    } else {
        const struct rl_origin own = write_outer(core, tunnel, rl_packet_ip(packet), fields);

        rl_store_be16(rl_packet_data(packet) + RL_ETHER_TYPE, RTE_ETHER_TYPE_IPV4);
        trace(core, tunnel, RL_OUTCOME_ENCAPSULATE);
        rl_reenter(core, packet, &own);
    }
}

/* RFC 6040 4.2. Returns false for congestion that the inner packet has no way to report. */
static bool carry_ecn(const uint8_t *outer, uint8_t *inner)
{
    const uint8_t outside = IPTOS_ECN(rl_ip_dsfield(outer, RL_IP4));
    const uint8_t inside = IPTOS_ECN(rl_ip_dsfield(inner, RL_IP4));

    if (inside == IPTOS_ECN_NOT_ECT)
        return outside != IPTOS_ECN_CE;
    if (inside != IPTOS_ECN_CE && (outside == IPTOS_ECN_CE || outside == IPTOS_ECN_ECT1)) {
        const uint16_t rest = rl_checksum(inner, 2, rl_load16(inner + RL_IP4(hdr_checksum))); /* RFC 1624 */

        inner[RL_IP4(type_of_service)] ^= inside ^ outside;
        rl_store16(inner + RL_IP4(hdr_checksum), rl_checksum(inner, 2, rest)); /* a wrong one stays wrong */
    }
    return true;
}

static void decapsulate(struct rl_core *core, struct rte_mbuf *packet, const struct rl_interface *tunnel)
{
    uint8_t *outer = rl_packet_ip(packet);
    const struct rl_transport transport = rl_ip_transport(outer, RL_IP4);

    if (!tunnel->up) {
        rl_drop(core, packet, RL_DROP_INTERFACE_DOWN);
    } else if (rl_is_diverted(core, packet, &(struct rl_origin){0}, &(struct rl_adjacency){0})) {
        rl_drop(core, packet, RL_DROP_UNSUPPORTED); /* an XFRM policy forbids it to come in clear */
    } else if (transport.fragment || rl_ip_length(outer, RL_IP4) < transport.offset + (unsigned)RL_IP4_SIZE ||
               !carry_ecn(outer, outer + transport.offset)) {
        rl_drop(core, packet, RL_DROP_BAD_TUNNEL);
    } else {
        memmove(rl_packet_data(packet) + transport.offset, rl_packet_data(packet), RL_ETHER_SIZE);
        rte_pktmbuf_adj(packet, transport.offset);
        packet->ol_flags = 0; /* what a NIC has verified is the outer header */
        trace(core, tunnel, RL_OUTCOME_DECAPSULATE);
        rl_reenter(core, packet, &tunnel->origin);
    }
}

static void receive(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    rl_packet_set taken = 0;

    for (unsigned i = 0; family == RL_IP4 && i < vector->count; i++) {
        const bool ours = vector->headers[i][RL_IP4(next_proto_id)] == IPPROTO_IPIP &&
                          !vector->origins[i]->vrf &&
                          rl_vector_onward(core, vector, i)->kind == RL_ADJACENCY_LOCAL;
        const struct rl_interface *tunnel = ours ? find_tunnel(core->plane, vector->headers[i]) : NULL;

        if (tunnel) {
            if (rl_frame_point(core, RL_POINT_INPUT, vector->origins[i]->iif, &vector->packets[i], 1))
                decapsulate(core, vector->packets[i], tunnel);
            taken |= (rl_packet_set)1 << i;
        }
    }
    rl_vector_remove(vector, family, taken);
}

static const struct rl_interface_type ipip = {"ipip", .output = encapsulate, .path_mtu = path_mtu};

const struct rl_feature rl_tunnel_feature = {
    .at[RL_POINT_FORWARD].packets = receive,
    .state_size = sizeof(struct tunnels),
    .types = (const struct rl_interface_type *const[]){&ipip, NULL},
    .wanted_by = is_tunnel,
    .prepare = index_tunnels,
};

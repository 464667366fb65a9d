/* The feature, and the writer's side of its index. */
#include "features/tunnel/index.h"

_Static_assert(sizeof(struct rl_tunnel) <= RL_MAX_SETTINGS, "a tunnel fits an interface's settings");

static const struct rl_interface_type ip_tunnel = {"tunnel", .output = rl_encapsulate,
                                                   .path_mtu = rl_underlay_mtu};
static const struct rl_interface_type vxlan = {"vxlan", .ethernet = true, .output = rl_encapsulate,
                                               .path_mtu = rl_underlay_mtu};

static void index_tunnel(const struct rl_plane *plane, const struct rl_interface *interface)
{
    struct rl_tunnels *tunnels = rl_tunnels_of(plane);
    const struct rl_tunnel *tunnel = rl_tunnel_of(interface);
    const uint8_t *header = tunnel->header;
    const enum rl_family family = rl_ip_family(header);
    const uint16_t vrf = rl_outer_vrf(&plane->state.interfaces, tunnel);
    const struct rl_tunnel_key key = {rl_ip_src(header, family), rl_ip_dst(header, family),
                                      rl_packet_label(header, rl_ip_transport(header, family), tunnel->size)};
    unsigned at = rl_first_slot(tunnels, plane->seed, family, key);

    for (; tunnels->slots[at].interface; at = (at + 1) & tunnels->mask)
        tunnels->slots[at].shared |= rl_slot_matches(&tunnels->slots[at], family, key, vrf);
    tunnels->slots[at] = (struct rl_tunnel_slot){interface, key.label, vrf, family};
}

static int prepare(struct rl_plane *plane)
{
    rl_publish(rl_tunnels_of(plane)->changing, true);
    return plane->state.interfaces.staged_count && rl_interfaces_any(&plane->state.interfaces, rl_is_tunnel);
}

static void publish(struct rl_plane *plane)
{
    struct rl_tunnels *tunnels = rl_tunnels_of(plane);
    const struct rl_interfaces *interfaces = &plane->state.interfaces;

    if (!interfaces->staged_count)
        return;
    memset(tunnels->slots, 0, (tunnels->mask + 1) * sizeof(*tunnels->slots));
    tunnels->mask = rte_align32pow2(RL_SLOTS_FOR_EACH * interfaces->tunnel_count + 1) - 1;
    for (unsigned id = 0; id < interfaces->limit; id++)
        if (rl_is_tunnel(interfaces->by_id[id]))
            index_tunnel(plane, interfaces->by_id[id]);
    for (size_t i = 0; i < interfaces->staged_count; i++) {
        const struct rl_staged_interface *staged = &interfaces->staged[i];

        if (!rl_is_tunnel(staged->old))
            continue;
        tunnels->underlays[staged->id].longest_plain = 0; /* until its path has been followed again */
        if (!staged->new || memcmp(staged->old->settings, staged->new->settings, RL_MAX_SETTINGS) != 0)
            tunnels->underlays[staged->id].learned_mtu = 0;
    }
}

/* By now the paths have been followed. */
static void finish(struct rl_plane *plane)
{
    rl_publish(rl_tunnels_of(plane)->changing, false);
}

const struct rl_feature rl_tunnel_feature = {
    .at[RL_POINT_PREROUTING].packets = rl_decapsulate_early,
    .at[RL_POINT_FORWARD].packets = rl_decapsulate,
    .at[RL_POINT_TIMER].timer = rl_underlay_tick,
    .state_size = sizeof(struct rl_tunnels),
    .types = (const struct rl_interface_type *const[]){&ip_tunnel, &vxlan, NULL},
    .wanted_by = rl_is_tunnel,
    .prepare = prepare,
    .publish = publish,
    .finish = finish,
};

/* The feature, and the writer's side of its index. */
#include "features/tunnel/index.h"

_Static_assert(sizeof(struct rl_tunnel) <= RL_MAX_SETTINGS, "a tunnel fits an interface's settings");

static const struct rl_interface_type ip_tunnel = {"tunnel", .output = rl_encapsulate,
                                                   .path_mtu = rl_underlay_mtu};
static const struct rl_interface_type vxlan = {"vxlan", .ethernet = true, .output = rl_encapsulate,
                                               .path_mtu = rl_underlay_mtu};

static void index_tunnel(const struct rl_plane *plane, uint16_t *table, const struct rl_interface *interface)
{
    if (!rl_is_tunnel(interface))
        return;

    const struct rl_tunnel *tunnel = rl_tunnel_of(interface);
    const enum rl_family family = rl_ip_family(tunnel->header);
    unsigned slot =
        rl_first_slot(plane, family, rl_ip_dst(tunnel->header, family), rl_tunnel_label(tunnel, family));

    while (table[slot])
        slot = (slot + 1) % RL_TUNNEL_SLOTS;
    table[slot] = interface->origin.iif;
}

static int prepare(struct rl_plane *plane)
{
    struct rl_tunnels *tunnels = rl_tunnels_of(plane);
    const struct rl_interfaces *interfaces = &plane->state.interfaces;
    uint16_t *table = tunnels->tables[!tunnels->current];

    if (!interfaces->staged_count || !rl_interfaces_any(interfaces, rl_is_tunnel))
        return 0;
    rl_rcu_wait(plane->state.rcu);
    memset(table, 0, sizeof(tunnels->tables[0]));
    for (unsigned id = 0; id < interfaces->limit; id++)
        index_tunnel(plane, table, interfaces->by_id[id]);
    for (size_t i = 0; i < interfaces->staged_count; i++) {
        const struct rl_staged_interface *staged = &interfaces->staged[i];

        index_tunnel(plane, table, staged->new);
        if (!rl_is_tunnel(staged->old) || !staged->new ||
            memcmp(staged->old->settings, staged->new->settings, RL_MAX_SETTINGS) != 0)
            rl_publish(tunnels->underlays[staged->id].learned_mtu, 0);
    }
    rl_publish(tunnels->current, !tunnels->current);
    return 0;
}

const struct rl_feature rl_tunnel_feature = {
    .at[RL_POINT_PREROUTING].packets = rl_decapsulate_early,
    .at[RL_POINT_FORWARD].packets = rl_decapsulate,
    .at[RL_POINT_TIMER].timer = rl_underlay_tick,
    .state_size = sizeof(struct rl_tunnels),
    .types = (const struct rl_interface_type *const[]){&ip_tunnel, &vxlan, NULL},
    .wanted_by = rl_is_tunnel,
    .prepare = prepare,
};

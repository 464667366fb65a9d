#include "features/bond/bond.h"

/* The timer outlasts the last bond, until it has taken leave of the members' partners. */
static void keep_timer(struct rl_plane *plane)
{
    if (rl_acquire(rl_bonds_of(plane)->has_members))
        rl_feature_attach(&plane->features, &rl_bond_feature, RL_POINT_TIMER, true);
}

const struct rl_interface_type rl_bond_type = {"bond", .ethernet = true};

const struct rl_feature rl_bond_feature = {
    .at[RL_POINT_PORT_IN].frames = rl_bond_gather,
    .at[RL_POINT_PORT_OUT].frames = rl_bond_spread,
    .at[RL_POINT_TIMER].timer = rl_bonds_tick,
    .state_size = sizeof(struct rl_bonds),
    .types = (const struct rl_interface_type *const[]){&rl_bond_type, NULL},
    .wanted_by = rl_is_bond,
    .finish = keep_timer,
};

#include "pipeline/paths.h"

/* Each round settles the tunnels that run through those of the last, or takes a loop a step nearer its limit.
 */
#define MOST_ROUNDS (2 * RL_MAX_DEPTH)

void rl_follow_paths(struct rl_core *core)
{
    struct rl_interfaces *interfaces = &core->plane->state.interfaces;
    struct rl_nexthops *nexthops = &core->plane->state.nexthops;
    bool changed = true;

    if (!rl_acquire(interfaces->tunnel_count))
        return;
    pthread_mutex_lock(&nexthops->lock);
    for (unsigned round = 0; changed && round < MOST_ROUNDS; round++) {
        changed = false;
        for (unsigned id = 0; id < interfaces->limit; id++) {
            const struct rl_interface *tunnel = interfaces->by_id[id];

            if (!tunnel || !tunnel->type->output)
                continue;

            const unsigned mtu = tunnel->type->path_mtu(core, tunnel);

            changed |= mtu != interfaces->path_mtus[id];
            if (!mtu != !interfaces->path_mtus[id]) {
                rl_publish(interfaces->flipped[id], true);
                rl_publish(interfaces->any_flipped, true);
            }
            rl_publish(interfaces->path_mtus[id], mtu);
        }
        if (changed)
            rl_nexthops_refresh(nexthops);
    }
    pthread_mutex_unlock(&nexthops->lock);
}

#include "service/service.h"

#include "pipeline/forward.h"
#include "pipeline/paths.h"
#include "service/announce.h"
#include "service/icmp.h"
#include "service/local.h"
#include "service/neighbour.h"
#include "service/ping.h"

static void (*const handlers[RL_PUNT_KERNEL])(struct rl_core *, struct rte_mbuf *) = {
    [RL_PUNT_ROUTING] = rl_local_input,     [RL_PUNT_NEIGHBOUR] = rl_local_input,
    [RL_PUNT_ESTABLISHED] = rl_local_input, [RL_PUNT_ECHO] = rl_local_input,
    [RL_PUNT_LOCAL] = rl_local_input,       [RL_PUNT_UNRESOLVED] = rl_neighbour_hold,
    [RL_PUNT_TOO_BIG] = rl_icmp_send_error, [RL_PUNT_ERROR] = rl_icmp_send_error,
};

static unsigned serve_burst(struct rl_core *core, enum rl_punt_class class)
{
    struct rte_mbuf *packets[RL_BURST];
    const unsigned count = rl_ring_take(core->plane->punts[class], packets, RL_BURST);

    for (unsigned i = 0; i < count; i++)
        handlers[class](core, packets[i]);
    return count;
}

unsigned rl_service_step(struct rl_core *core)
{
    unsigned handled = rl_ping_send(core);

    rl_announcer_tick(core);
    rl_neighbours_tick(core);
    for (unsigned class = 0; class < RL_PUNT_KERNEL; class ++) {
        /* All that wait for neighbours go on together, or newer packets would overtake the rest. */
        const unsigned waiting = class == RL_PUNT_UNRESOLVED ? rte_ring_count(core->plane->punts[class]) : 1;

        for (unsigned taken = 0; taken < waiting; taken += RL_BURST)
            handled += serve_burst(core, class);
    }
    handled += rl_core_run_timers(core);
    handled += core->busy_count + core->reentries[0].count;
    rl_forward_flush(core);
    return handled;
}

/* Returns whether any has gained or lost its carrier. */
static bool tell_of_tunnels(struct rl_core *core)
{
    struct rl_interfaces *interfaces = &core->plane->state.interfaces;

    if (!__atomic_exchange_n(&interfaces->any_flipped, false, __ATOMIC_ACQ_REL))
        return false;
    for (unsigned id = 0, limit = rl_acquire(interfaces->limit); id < limit; id++)
        if (__atomic_exchange_n(&interfaces->flipped[id], false, __ATOMIC_ACQ_REL))
            rl_notice_carrier(&core->plane->service->notices, core->now, RL_MAX_PORTS + id,
                              rl_interface_is_running(interfaces, id));
    return true;
}

bool rl_service_check_links(struct rl_core *core, bool twins)
{
    struct rl_plane *plane = core->plane;
    struct rl_interfaces *interfaces = &plane->state.interfaces;
    uint16_t flipped[RL_MAX_PORTS];
    unsigned changed = 0;

    for (unsigned number = 0, limit = rl_acquire(plane->port_limit); number < limit; number++) {
        struct rl_port *port = rl_acquire(plane->ports[number]);
        const bool carrier = port && port->driver->has_carrier(port);

        /* A port that is out of use only while its MTU changes keeps its carrier. */
        if (port && carrier != rl_acquire(interfaces->carriers[number])) {
            rl_publish(interfaces->carriers[number], carrier);
            flipped[changed++] = number;
        }
    }
    if (changed) {
        pthread_mutex_lock(&plane->state.nexthops.lock);
        rl_nexthops_refresh(&plane->state.nexthops);
        pthread_mutex_unlock(&plane->state.nexthops.lock);
        rl_follow_paths(core);
    }
    for (unsigned i = 0; i < changed; i++)
        rl_notice_carrier(&plane->service->notices, core->now, flipped[i],
                          rl_acquire(interfaces->carriers[flipped[i]]));
    changed += tell_of_tunnels(core);
    for (unsigned id = 0, limit = rl_acquire(interfaces->limit); (changed || twins) && id < limit; id++) {
        struct rl_port *twin = rl_acquire(plane->twins[id]);

        if (twin)
            rl_tap_set_carrier(twin, rl_interface_is_running(interfaces, id));
    }
    if (changed || twins || plane->service->announcer.stale)
        rl_announcer_review(core);
    return rl_announcer_take_change(&plane->service->announcer) || changed;
}

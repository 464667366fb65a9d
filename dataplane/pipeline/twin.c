#include "pipeline/twin.h"

#include "pipeline/punt.h"

unsigned rl_twin_output(struct rl_core *core, uint16_t id)
{
    const struct rl_interface *interface = rl_interface_get(&core->plane->state.interfaces, id);
    struct rl_port *twin = rl_acquire(core->plane->twins[id]);
    struct rte_mbuf *packets[RL_BURST];
    const unsigned count = twin ? twin->driver->receive(twin, 0, packets, RL_BURST) : 0;

    for (unsigned i = 0; i < count; i++) {
        rl_punts_expect_answers(core->plane, id, packets[i]);
        if (!interface || interface->port == RL_NO_PORT)
            rl_drop(core, packets[i], RL_DROP_NO_INTERFACE);
        else if (!interface->up)
            rl_drop(core, packets[i], RL_DROP_INTERFACE_DOWN);
        else
            rl_transmit_on(core, packets[i], rl_egress_of(interface));
    }
    return count;
}

/* The service thread's step: carrier, punted packets, announcements, and the neighbours' timers. */
#pragma once

#include "service/context.h"

/* For both, the caller is online as reader `core->index`. */

/* Returns how many packets it handled. */
unsigned rl_service_step(struct rl_core *core);

/*
 * Reads the ports' carriers, and returns whether any has changed, or any address's being a duplicate. With
 * `twins`, interfaces may have changed too, so it tells the twins and the announcer in any case.
 */
bool rl_service_check_links(struct rl_core *core, bool twins);

/* When rl_service_step() next has something to do, if no packet comes first. */
static inline uint64_t rl_service_deadline(const struct rl_plane *plane)
{
    const uint64_t shared = RTE_MIN(rl_acquire(plane->state.nexthops.adjacencies.deadline),
                                    rl_acquire(plane->service_core->deadline));

    return RTE_MIN(shared, plane->service->announcer.deadline);
}

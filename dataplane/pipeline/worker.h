/* A worker's step: receive, hand off, forward, transmit. */
#pragma once

#include "pipeline/core.h"

/*
 * Polls every port once, and up to `rounds` times while they keep it busy. Returns how many packets it
 * handled. The caller is online as reader `core->index`.
 */
unsigned rl_worker_step(struct rl_core *core, unsigned rounds);

/* During that step: takes frames over, and on from [port in] as a port's. */
void rl_worker_input(struct rl_core *core, uint16_t port, struct rte_mbuf **packets, unsigned count);

/* The worker's receive queue on a port, if it is below the port's number of queues. */
static inline unsigned rl_worker_queue(const struct rl_core *core, unsigned port)
{
    const unsigned workers = core->plane->worker_count;

    /* Rotated by port, so that one-queue ports do not all fall to the first worker. */
    return workers == 1 ? 0 : (core->index + port) % workers;
}

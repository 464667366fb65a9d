/*
 * The router's own routing packets, which go out ahead of transit.
 *
 * The service thread marks them and passes them to the first worker. That sends them by the port's priority
 * queue if it has one, and keeps those that the port refuses. Meanwhile no worker gives that port anything
 * else, so the next room that it has is theirs.
 */
#pragma once

#include "pipeline/core.h"

int rl_priority_init(struct rl_priority *priority);
void rl_priority_release(struct rl_priority *priority);

/* For the first worker. Returns how many frames it has finished with. */
unsigned rl_priority_transmit(struct rl_core *core);

RL_INLINE bool rl_priority_has_work(const struct rl_priority *priority)
{
    return priority->waiting || !rte_ring_empty(priority->ring);
}

/* The stages in order, built once for each instruction set. */
#pragma once

#include "pipeline/vector.h"

/*
 * A large burst means that more are coming. So it is left waiting, with its lookups begun, while the worker
 * sends the one before and receives the next. A burst that waits holds pointers into the shared state.
 *
 * Two bursts overflow the first-level cache, so a `prefetched` one does not wait: its routes arrive while it
 * is validated. Nor does one that rules are likely to steer, for which no lookup is begun.
 */
struct rl_bursts {
    struct rl_vector vectors[2][RL_FAMILIES];
    unsigned turn; /* which of the two is the next to be filled */
    bool waiting;  /* the other is */
};

RL_INLINE void rl_bursts_init(struct rl_bursts *bursts)
{
    bursts->turn = 0;
    bursts->waiting = false;
}

rl_forward *rl_forward_for(enum rl_simd simd);

/* The stages after routing, for packets that a feature has routed itself. See `vouched` in vector.h. */
void rl_forward_routed(struct rl_core *core, struct rl_vector *vector, enum rl_family family, bool vouched);

/*
 * These take over a feature's new packets, and run the stages again at once, at most RL_MAX_DEPTH deep. The
 * first is for unwrapped ones, from rl_vector_receive(). The second is for wrapped ones, from
 * rl_vector_add(), which are the router's own, with RL_LOOPBACK as their `iif`, and start at the routing
 * stage.
 */
void rl_forward_received(struct rl_core *core, struct rl_vector vectors[RL_FAMILIES]);
void rl_forward_own(struct rl_core *core, struct rl_vector vectors[RL_FAMILIES]);

/*
 * For wrapped ones that have their `leaves` already, from the main table under rules that are `plain`. They
 * are routed after all unless each leaf leads to a link.
 */
void rl_forward_own_routed(struct rl_core *core, struct rl_vector vectors[RL_FAMILIES]);

/* The same for one packet of either kind, which waits until its burst is over. Its Ethernet type gives its
 * family. */
void rl_reenter(struct rl_core *core, struct rte_mbuf *packet, const struct rl_origin *origin);

/* Takes those packets on, and then does rl_core_flush(). Each core ends its step with this. */
void rl_forward_flush(struct rl_core *core);

/* The same during a worker's step, after finishing any burst that waits. */
static inline void rl_forward_finish(struct rl_core *core)
{
    if (core->bursts->waiting)
        core->plane->stages(core, core->bursts, 0, NULL, 0);
    rl_forward_flush(core);
}

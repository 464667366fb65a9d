/* The stages in order, built once for each instruction set. */
#pragma once

#include "pipeline/vector.h"

/*
 * A full burst means that more are coming. So it is left waiting, with its lookups begun, while the worker
 * sends the one before and receives the next. A burst that waits holds pointers into the shared state.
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

/*
 * Each takes the waiting burst through to the core's outboxes, and then this one from `port`, unless it is
 * to wait in its turn. `count` may be 0.
 */
void rl_forward_sse4(struct rl_core *core, struct rl_bursts *bursts, uint16_t port, struct rte_mbuf **packets,
                     unsigned count);
void rl_forward_avx2(struct rl_core *core, struct rl_bursts *bursts, uint16_t port, struct rte_mbuf **packets,
                     unsigned count);

bool rl_cpu_has_avx2(void);

/* The same from the IP stages on, for one packet that is to be seen as coming from `origin`. */
void rl_forward_one(struct rl_core *core, struct rte_mbuf *packet, enum rl_family family,
                    const struct rl_origin *origin);

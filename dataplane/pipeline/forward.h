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

/* The widest that this CPU runs well. */
enum rl_simd rl_cpu_simd(void);
rl_forward *rl_forward_for(enum rl_simd simd);

/* From the IP stages on, for one packet that is to be seen as coming from `origin`. */
void rl_forward_one(struct rl_core *core, struct rte_mbuf *packet, enum rl_family family,
                    const struct rl_origin *origin);

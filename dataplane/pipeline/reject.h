/* Drops that may draw an ICMP error, which the service thread then sends. */
#pragma once

#include "pipeline/core.h"

/*
 * Drops a validated packet, and has its sender told if the reason has an ICMP error and the RFCs and
 * the rate limit allow one. `detail` is the error's second word. Any core may call this.
 */
void rl_reject(struct rl_core *core, struct rte_mbuf *packet, uint16_t iif, enum rl_drop reason,
               uint32_t detail);

/* The same with the error that these notes describe, if its type is not 0. */
void rl_reject_with(struct rl_core *core, struct rte_mbuf *packet, enum rl_drop reason,
                    struct rl_notes error);

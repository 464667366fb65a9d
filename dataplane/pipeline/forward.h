/* The stages in order, built once for each instruction set. */
#pragma once

#include "pipeline/core.h"

/* Each takes a burst from one port through to the core's outboxes. */
void rl_forward_sse4(struct rl_core *core, uint16_t port, struct rte_mbuf **packets, unsigned count);
void rl_forward_avx2(struct rl_core *core, uint16_t port, struct rte_mbuf **packets, unsigned count);

bool rl_cpu_has_avx2(void);

/* The same from the IP stages on, for one packet that is to be seen as coming from `origin`. */
void rl_forward_one(struct rl_core *core, struct rte_mbuf *packet, enum rl_family family,
                    const struct rl_origin *origin);

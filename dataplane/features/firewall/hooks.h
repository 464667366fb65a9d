/* Netfilter's hooks, as handlers for the feature points. */
#pragma once

#include "features/firewall/batch.h"

void rl_firewall_prerouting(struct rl_core *core, struct rl_vector *vector, enum rl_family family);

/* Between routing and the rest: sends the kernel's flows to it, and keeps strays from it. */
void rl_firewall_routed(struct rl_core *core, struct rl_vector *vector, enum rl_family family);

/* Forward, or for the router's own packets output, and then postrouting. */
void rl_firewall_leaving(struct rl_core *core, struct rl_vector *vector, enum rl_family family);

/* It is given one frame at a time. */
unsigned rl_firewall_input(struct rl_core *core, uint16_t iif, struct rte_mbuf **frames, unsigned count);

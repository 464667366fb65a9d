/* Netfilter's hooks, as handlers for the feature points. */
#pragma once

#include "features/firewall/batch.h"

void rl_hook_prerouting(struct rl_firewall *firewall, struct rl_core *core, struct rl_vector *vector,
                        enum rl_family family);

/* Between routing and the rest: sends the kernel's flows to it, and keeps strays from it. */
void rl_hook_routed(struct rl_firewall *firewall, struct rl_core *core, struct rl_vector *vector,
                    enum rl_family family);

/* Forward, or for the router's own packets output, and then postrouting. */
void rl_hook_leaving(struct rl_firewall *firewall, struct rl_core *core, struct rl_vector *vector,
                     enum rl_family family);

/* Returns whether the packet is let in. If not, it has been taken over. */
bool rl_hook_input(struct rl_firewall *firewall, struct rl_core *core, struct rte_mbuf *packet, uint16_t iif);

/*
 * Hooks, as the control plane sees them. Each has one client, whose calls do not overlap. Only those that say
 * so need the writer's lock, so that a long transaction holds up no client.
 */
#pragma once

#include "features/hook/spec.h"

/* With the writer's lock. Attaching returns an eventfd that is signalled when there is more to read. */
int rl_router_attach_hook(struct rl_router *router, unsigned number, uint64_t patience);
void rl_router_detach_hook(struct rl_router *router, unsigned number);
void rl_router_hook_counters(struct rl_router *router, unsigned number, uint64_t fates[RL_FATES]);

/* The next packets, if any. The batch before them must have been decided. */
void rl_router_read_hook(struct rl_router *router, unsigned number, struct rl_hook_batch *batch);

/* Gives each packet of the last batch its fate, unless its deadline has passed. On an error none has one. */
int rl_router_decide_hook(struct rl_router *router, unsigned number, const uint8_t *fates, size_t count,
                          const struct rl_amendment *amendments, size_t amendment_count);

/*
 * Hooks and captures, as the control plane sees them. Each has one client, whose calls do not overlap.
 * Only those that say so need the writer's lock, so that a long transaction holds up no client.
 */
#pragma once

#include "pipeline/client.h"

struct rl_router;
struct rl_capture;

/* With the writer's lock. Attaching returns an eventfd that is signalled when there is more to read. */
int rl_router_attach_hook(struct rl_router *router, unsigned number, uint64_t patience);
void rl_router_detach_hook(struct rl_router *router, unsigned number);
void rl_router_hook_counters(struct rl_router *router, unsigned number, uint64_t fates[RL_FATES]);

/* The next packets, if any. The batch before them must have been decided. */
void rl_router_read_hook(struct rl_router *router, unsigned number, struct rl_hook_batch *batch);

/* Gives each packet of the last batch its fate, unless its deadline has passed. On an error none has one. */
int rl_router_decide_hook(struct rl_router *router, unsigned number, const uint8_t *fates, size_t count,
                          const struct rl_amendment *amendments, size_t amendment_count);

/* Compiling a filter may look up a host's name, so this needs no router and no lock. */
struct rl_capture *rl_capture_create(const struct rl_capture_spec *spec);
void rl_capture_destroy(struct rl_capture *capture);

/* With the writer's lock. Starting returns an eventfd, as above. What a stopped one holds can be read. */
int rl_router_start_capture(struct rl_router *router, struct rl_capture *capture);
void rl_router_stop_capture(struct rl_router *router, const struct rl_capture *capture);

/* Fills `buffer` with whole `rl_captured` records, and returns their size. */
size_t rl_capture_read(struct rl_capture *capture, uint8_t *buffer, size_t size);

/* How many copies there was no room for. */
uint64_t rl_capture_lost(const struct rl_capture *capture);

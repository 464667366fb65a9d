/* Captures, as the control plane sees them. Each has one client, whose calls do not overlap. */
#pragma once

#include "features/capture/spec.h"

/* Compiling a filter may look up a host's name, so this needs no router and no lock. */
struct rl_capture *rl_capture_create(const struct rl_capture_spec *spec);
void rl_capture_destroy(struct rl_capture *capture);

/* With the writer's lock. Starting returns an eventfd that is signalled when there is more to read.
 * What a stopped one holds can be read. */
int rl_router_start_capture(struct rl_router *router, struct rl_capture *capture);
void rl_router_stop_capture(struct rl_router *router, const struct rl_capture *capture);

/* Fills `buffer` with whole `rl_captured` records, and returns their size. */
size_t rl_capture_read(struct rl_capture *capture, uint8_t *buffer, size_t size);

/* How many copies there was no room for. */
uint64_t rl_capture_lost(const struct rl_capture *capture);

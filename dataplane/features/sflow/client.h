/* sFlow's flow samples, as the control plane sees them. Every call needs the writer's lock. */
#pragma once

#include "base/common.h"

#include <stddef.h>

struct rl_router;

/* Only this can fail, and it must have succeeded before a start. */
int rl_router_reserve_samples(struct rl_router *router);

/* Starts, or changes the settings. It copies one frame in `rate`, but no more than `per_second`. */
void rl_router_start_sampling(struct rl_router *router, uint32_t rate, uint32_t per_second,
                              uint16_t header_size);

/* Samples that have not been read are discarded. */
void rl_router_stop_sampling(struct rl_router *router);

/* By interface id. An interface's sequence starts afresh when its index changes, and with 0 it has no
 * samples. */
void rl_router_set_ifindexes(struct rl_router *router, const uint32_t *ifindexes, size_t count);

/* Fills `buffer` with whole samples, as a datagram has them. Returns how many, and sets `size` to what they
 * take. */
unsigned rl_router_read_samples(struct rl_router *router, uint8_t *buffer, size_t *size);

/* How many samples came too fast, or found the queue full. */
uint64_t rl_router_samples_lost(struct rl_router *router);

/*
 * A worker's use of the `gpu` engine, after PacketShader.
 *
 * Received bursts wait in a queue, untouched, while their destinations go to the device in large batches.
 * Each then takes the ordinary stages, in the order of arrival, and is spared the lookup if the device's
 * answers are there and still true. So the device can save work or waste it, but never changes what becomes
 * of a packet. Between steps the queue holds only packets, port numbers and stamps.
 */
#pragma once

#include "pipeline/core.h"

/* With `lockstep`, as in virtual time, each step waits for the device. */
struct rl_offload *rl_offload_create(const struct rl_plane *plane, struct rl_gpu *gpu, bool lockstep);
void rl_offload_destroy(struct rl_offload *offload);

/* For the writer. From a grace period after the first, a queue that is empty stays so. */
void rl_offload_drain(struct rl_offload *offload);
bool rl_offload_is_empty(const struct rl_offload *offload);

/* Stands in for the plane's `stages`. */
rl_forward rl_offload_forward;

/* Ends a worker's step. Returns how many packets it sent on, plus how many bursts it still holds. */
unsigned rl_offload_step(struct rl_core *core, struct rl_bursts *bursts);

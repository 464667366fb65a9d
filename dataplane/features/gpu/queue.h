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

struct rl_burst_queue;

/* With `lockstep`, as in virtual time, each step waits for the device. */
struct rl_burst_queue *rl_burst_queue_create(const struct rl_plane *plane, struct rl_gpu *gpu, bool lockstep);
void rl_burst_queue_destroy(struct rl_burst_queue *queue);

/* For the writer. From a grace period after the first, a queue that is empty stays so. */
void rl_burst_queue_drain(struct rl_burst_queue *queue);
bool rl_burst_queue_is_empty(const struct rl_burst_queue *queue);

/* Returns false if the burst has no need of the queue. Otherwise it takes the frames over. */
bool rl_burst_queue_add(struct rl_burst_queue *queue, struct rl_core *core, uint16_t port,
                        struct rte_mbuf **packets, unsigned count);

/* Ends a worker's step. Returns how many packets it sent on, plus how many bursts it still holds. */
unsigned rl_burst_queue_step(struct rl_burst_queue *queue, struct rl_core *core);

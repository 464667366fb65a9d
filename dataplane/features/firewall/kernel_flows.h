/*
 * The flows that the kernel tracks: its own, and those on the slow path. Each has an entry in our table,
 * under the tuple that arrives, so that its packets go to the twin and NAT here does not take its port.
 */
#pragma once

#include "features/firewall/batch.h"

/* For a frame that is leaving a twin: what answers it is for the kernel. */
void rl_track_kernels(struct rl_connections *table, struct rte_mbuf *packet, uint64_t now);

/* For a connection's first packet, which is bound for the slow path: the rest must follow it there. */
void rl_cede_to_kernel(struct rl_batch *batch, unsigned i);

/* For a packet that has found such an entry, which is locked. */
void rl_leave_to_kernel(struct rl_batch *batch, unsigned i, struct rl_connection *connection);

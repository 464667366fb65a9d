/* Connection tracking: gives each packet its connection and state, and enters new connections in the table.
 */
#pragma once

#include "features/firewall/batch.h"

/* The stage. Returns the packets that begin connections. It may just set aside those of the kernel's flows.
 */
rl_packet_set rl_track(struct rl_batch *batch, rl_packet_set packets, bool only_kernels);

/* After the last chain, so that a dropped packet leaves no connection. */
void rl_confirm(struct rl_batch *batch, rl_packet_set packets);

/* For a frame that is leaving a twin: what answers it is for the kernel. */
void rl_track_kernels(struct rl_connections *table, struct rte_mbuf *packet, uint64_t now);

/* For a connection's first packet, which is bound for the slow path: the rest must follow it there. */
void rl_cede_to_kernel(struct rl_batch *batch, unsigned i);

/* Sends a packet through the stages again, to go on from where prerouting left it. */
void rl_resume_later(struct rl_core *core, struct rte_mbuf *packet, const struct rl_origin *origin);

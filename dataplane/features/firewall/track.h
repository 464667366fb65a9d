/* Connection tracking: gives each packet its connection and state, and enters new connections in the table.
 */
#pragma once

#include "features/firewall/batch.h"

/* Returns the packets that begin connections. With `only_kernels`, it just sets aside the kernel's flows. */
rl_packet_set rl_track(struct rl_batch *batch, rl_packet_set packets, bool only_kernels);

/* After the last chain, so that a dropped packet leaves no connection. */
void rl_confirm(struct rl_batch *batch, rl_packet_set packets);

/* Sends a packet through the stages again, to go on from where prerouting left it. */
void rl_resume_later(struct rl_core *core, struct rte_mbuf *packet, const struct rl_origin *origin);

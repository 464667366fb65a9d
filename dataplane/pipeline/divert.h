/*
 * The slow path: packets that only the kernel can forward go to their twin as they arrived.
 *
 * A route sends them there, or a diversion does: a match for traffic that a firewall chain, an XFRM policy
 * or the like may bear on. We route every packet first, and give the kernel none whose way it cannot know.
 */
#pragma once

#include "pipeline/vector.h"

/* The stage after routing. It takes the diverted packets over. */
void rl_divert_stage(struct rl_core *core, struct rl_vector *vector, enum rl_family family);

/* The stage's question, for one packet that is to leave by `adjacency`. */
bool rl_is_diverted(struct rl_core *core, struct rte_mbuf *packet, const struct rl_origin *origin,
                    const struct rl_adjacency *adjacency);

/* Takes over a packet that the router gave this leaf, and sends it down the slow path or drops it. */
void rl_divert(struct rl_core *core, struct rte_mbuf *packet, const struct rl_origin *origin, uint32_t leaf);

/* For a frame that the interface's twin is sending: why the routes that the kernel lacks forbid it, if so. */
enum rl_drop rl_judge_kernel_output(struct rl_core *core, const struct rte_mbuf *packet,
                                    const struct rl_interface *interface);

/*
 * Reassembly, as far as a firewall needs it. Fragments are held until their datagram is whole and sound. Then
 * they go on as they are: the first, or head, meets the chains for all, and the tails share its fate.
 */
#pragma once

#include "features/firewall/batch.h"

struct rl_fragments *rl_fragments_create(void);
void rl_fragments_destroy(struct rl_fragments *fragments);

/* The stage. It takes over these packets, which are fragments. A whole datagram's come back to prerouting. */
void rl_fragments_hold(struct rl_batch *batch, rl_packet_set packets);

/* After a hook's stages, for the heads and tails among its packets. */
void rl_fragments_share_fate(struct rl_batch *batch, rl_packet_set packets);

/* Gives up the datagrams whose time has passed. Returns when it is next to be called. */
uint64_t rl_fragments_expire(struct rl_fragments *fragments, struct rl_core *core);

/* The actions that change a frame. One that finds no header to change does nothing. */
#pragma once

#include "features/openflow/key.h"

/* Runs one of them, and parses the frame again. Returns why the frame must be dropped, if it must. */
enum rl_drop rl_rewrite_frame(const struct rl_flow_op *op, struct rte_mbuf *packet, union rl_flow_key *key,
                              struct rl_layout *layout);

/* Raises the drop precedence of an assured-forwarding packet (RFC 2597), as far as it goes. */
void rl_raise_precedence(unsigned levels, struct rte_mbuf *packet, union rl_flow_key *key,
                         struct rl_layout *layout);

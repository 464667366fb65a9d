/*
 * A DHCP server may send its offer to the address that it offers (RFC 2131 section 4.1), which is not ours
 * yet. Workers look for such packets for a while after a twin's client has spoken.
 */
#pragma once

#include "pipeline/vector.h"

/* For the service thread, with each frame that a twin sends. */
void rl_expect_dhcp_answer(struct rl_core *core, const struct rte_mbuf *packet);

bool rl_is_dhcp_answer(const struct rl_core *core, const uint8_t *ip, uint16_t iif);
void rl_take_dhcp_answers(struct rl_core *core, struct rl_vector *vector);

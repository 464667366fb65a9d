/* Frames between the service thread and the kernel twins. */
#pragma once

#include "pipeline/vector.h"

/* Gives the twins a burst from the slow path's queue. Returns how many frames that was. */
unsigned rl_twins_input(struct rl_core *core);

/* Sends a burst of what the interface's twin has said out of its port. Returns how many frames it read. */
unsigned rl_twin_output(struct rl_core *core, uint16_t id);

/*
 * For any core. A DHCP server may send its offer to the address that it offers (RFC 2131 section 4.1), which
 * is not ours yet. Workers look for such packets for a while after a twin's client has spoken.
 */
bool rl_is_dhcp_answer(const struct rl_core *core, const uint8_t *ip, uint16_t iif);
void rl_take_dhcp_answers(struct rl_core *core, struct rl_vector *vector);

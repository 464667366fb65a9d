/* Chooses the addresses and ports of a new connection's translation. */
#pragma once

#include "features/firewall/batch.h"

/* Carries out a NAT statement. `range` is the least and greatest address, and then port. */
void rl_nat_bind(struct rl_batch *batch, unsigned i, uint32_t flags, const rl_value range[4]);

/* Gives the connection another source port, for a clash. Returns false once it has been tried often enough.
 */
bool rl_nat_try_another_port(const struct rl_batch *batch, struct rl_passage *passage, unsigned attempt);

/* Forgets the masqueraded connections whose interface is down, or has lost their address. */
void rl_nat_forget_masquerades(struct rl_connections *table, const struct rl_interfaces *interfaces,
                               uint64_t now);

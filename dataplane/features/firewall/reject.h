/* The `reject` statement. */
#pragma once

#include "features/firewall/batch.h"

/* Takes the packet over, and answers with this ICMP error, or if `type` is 0 with a TCP reset. */
void rl_firewall_reject(struct rl_batch *batch, unsigned i, uint8_t type, uint8_t code);

/* Whether the transport checksum of the packet's datagram is right, or its protocol has none that we know. */
bool rl_transport_checksum_holds(const uint8_t *ip, const struct rl_passage *passage);

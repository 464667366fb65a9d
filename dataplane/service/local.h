/* Traffic for the router itself. We answer ARP, ND and echo; the rest is the kernel twin's. */
#pragma once

#include "service/context.h"

/* Takes over a packet that was punted as local. */
void rl_local_input(struct rl_core *core, struct rte_mbuf *packet);

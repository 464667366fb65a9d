/*
 * The router's own echo requests. The control plane has routed each one, and keeps its time; the service
 * thread sends it, and writes what came of it to a pipe. Only answers to these are kept from the twins.
 */
#pragma once

#include "service/context.h"

/* Sends those that are wanted, and returns how many that was. */
unsigned rl_ping_send(struct rl_core *core);

/* Whether this intact ICMP message answers one of ours, which it then concludes. */
bool rl_ping_claim(struct rl_core *core, const uint8_t *ip, unsigned offset);

/* Hears that one of the router's own packets is being dropped. */
void rl_ping_dropped(struct rl_core *core, const uint8_t *ip, enum rl_drop reason);

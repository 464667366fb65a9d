/*
 * Multicast listener discovery, RFC 3810, for interfaces with no twin to do it. Without reports, a snooping
 * switch would keep solicitations from us. Our groups are all-routers and each address's solicited-node one.
 */
#pragma once

#include "service/context.h"

/* Types of record, 5.2.12: MODE_IS_EXCLUDE and CHANGE_TO_EXCLUDE_MODE, each with no sources. */
#define RL_MLD_LISTENING 2
#define RL_MLD_JOINED 4

/* Sends the records that `link` owes, within the announcer's allowance. Returns whether all have gone. */
bool rl_mld_report(struct rl_core *core, const struct rl_interface *interface, struct rl_claims *link);

/* Whether the ICMPv6 message at `offset` is sound MLD. A query is answered later. */
bool rl_mld_input(struct rl_core *core, const struct rl_interface *interface, const uint8_t *ip,
                  unsigned offset);

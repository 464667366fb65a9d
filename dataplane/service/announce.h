/*
 * What the router tells a link about its own addresses: gratuitous ARP, duplicate address detection (RFC 4862
 * 5.4), unsolicited neighbour advertisements, and the groups that ND needs.
 *
 * An address is in use from the start, as in RFC 4429. An IPv6 one is probed for, and announced only once
 * nobody has objected, so that a duplicate takes no traffic from its owner.
 */
#pragma once

#include "service/context.h"

/* After any change of interfaces or carriers. */
void rl_announcer_review(struct rl_core *core);

/* Announces the addresses on a port again, since its frames now take another way through the switches. */
void rl_announcer_repeat(struct rl_core *core, uint16_t port);

/* Sends what is due, as far as the allowance goes. */
void rl_announcer_tick(struct rl_core *core);

/* Whether the set of duplicates has changed since the last call. */
bool rl_announcer_take_change(struct rl_announcer *announcer);
void rl_announcer_release(struct rl_announcer *announcer);

/* Hears that the node at `mac` has, or wants, one of the interface's addresses. Returns whether we yield. */
bool rl_announcer_contest(struct rl_core *core, const struct rl_interface *interface,
                          const struct rl_addr *addr, uint64_t mac);

/*
 * Checks of a routed packet's source. As in Linux, the way back is that of the packet's reply: addresses and
 * ports swapped, and coming in by the interface that the packet is about to leave by. So the rules apply.
 */
#pragma once

#include "pipeline/vector.h"

/* The stage after routing: drops IPv4 packets that claim to come from one of the router's addresses. */
void rl_source_stage(struct rl_core *core, struct rl_vector *vector);
enum rl_drop rl_judge_own_source(const uint8_t *ip);

/* Why to drop packet `i`, whose reply would get the leaf `back`. */
typedef enum rl_drop rl_source_judge(const struct rl_core *core, const struct rl_vector *vector, unsigned i,
                                     uint32_t back);

/* Finds the way back for these packets, and drops those that the judge refuses. */
void rl_check_sources(struct rl_core *core, struct rl_vector *vector, enum rl_family family,
                      rl_packet_set packets, rl_source_judge *judge);

/* The leaf of one packet's reply, if that came from `origin`. */
uint32_t rl_route_back(struct rl_core *core, const uint8_t *ip, const struct rl_origin *origin);

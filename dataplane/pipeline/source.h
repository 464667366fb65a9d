/* The stage after routing, for the bursts that need it: judges sources by the way back to them. */
#pragma once

#include "pipeline/vector.h"

void rl_source_stage(struct rl_core *core, struct rl_vector *vector, enum rl_family family);

/* The leaf that this packet's reply would get, if it came from `origin`. No rule counts it. */
uint32_t rl_route_back(struct rl_core *core, const uint8_t *ip, const struct rl_origin *origin);

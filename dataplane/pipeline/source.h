/* The stage after routing, for the bursts that need it: judges sources by the way back to them. */
#pragma once

#include "pipeline/vector.h"

void rl_source_stage(struct rl_core *core, struct rl_vector *vector, enum rl_family family);

/* Runs one frame through the real stages, on a core whose work nobody else sees. */
#pragma once

#include "pipeline/core.h"

/* The caller holds the writer's lock. A frame whose destination MAC is zero is addressed to the interface. */
int rl_trace_run(struct rl_core *core, struct rl_trace *trace, const uint8_t *frame, size_t length);

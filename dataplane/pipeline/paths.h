/* Keeps each tunnel's carrier and MTU in line with the route under it. */
#pragma once

#include "pipeline/core.h"

/*
 * For the service thread, or for the writer with the service's core. The next hops follow a new carrier at
 * once. It is left to the writer to reselect routes, and to the service thread to tell of it.
 */
void rl_follow_paths(struct rl_core *core);

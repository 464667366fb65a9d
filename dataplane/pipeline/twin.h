/* Frames between the service thread and the kernel twins. */
#pragma once

#include "pipeline/core.h"

/* Sends a burst of what the interface's twin has said out of its port. Returns how many frames it read. */
unsigned rl_twin_output(struct rl_core *core, uint16_t id);

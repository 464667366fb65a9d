/* Frames between the service thread and the kernel twins. */
#pragma once

#include "pipeline/core.h"

/* Gives the twins a burst from the slow path's queue. Returns how many frames that was. */
unsigned rl_twins_input(struct rl_core *core);

/* Sends a burst of what the interface's twin has said out of its port. Returns how many frames it read. */
unsigned rl_twin_output(struct rl_core *core, uint16_t id);

/* The `gpu` engine's device, as the control plane sees it. */
#pragma once

#include "lookup/gpu/status.h"

struct rl_router;

/* With the writer's lock. Returns false unless a table asks for the `gpu` engine. */
bool rl_router_describe_gpu(struct rl_router *router, struct rl_gpu_status *status);

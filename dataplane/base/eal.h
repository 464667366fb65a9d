/* DPDK's environment. A process has one, which all its routers share and which lasts until it exits. */
#pragma once

#include "base/common.h"

enum rl_memory {
    RL_MEMORY_SMALL,
    RL_MEMORY_HUGE,
    RL_MEMORY_PHYSICAL, /* huge pages, which NICs are told the physical addresses of */
};

/* The first call starts it. A later one only checks that what was started will do. */
int rl_eal_start(enum rl_memory memory, unsigned mebibytes);
bool rl_eal_has_hugepages(void);

/* A forked child shares DPDK's memory and ports with its parent, and must leave them alone. */
bool rl_eal_is_inherited(void);

/* The first error that DPDK logged on this thread since the last call, or "". */
const char *rl_eal_take_complaint(void);

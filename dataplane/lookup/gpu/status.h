/* What the `gpu` engine reports of its device. The strings last until the device is closed. */
#pragma once

#include "base/common.h"

struct rl_gpu_counters {
    uint64_t batches;
    uint64_t lookups;  /* that the device answered, in time to be used */
    uint64_t uploaded; /* bytes of tables */
};

struct rl_gpu_status {
    const char *device; /* NULL if none was found */
    const char *error;  /* NULL while it works */
    bool is_gpu;        /* OpenCL runs on CPUs too */
    struct rl_gpu_counters counters;
};

/* Real time, for the threads and ports that live in it. The pipeline is told the time instead. */
#pragma once

#include "base/common.h"

#include <time.h>

static inline uint64_t rl_clock_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * RL_SECOND + now.tv_nsec;
}

static inline struct timespec rl_timespec(uint64_t time)
{
    return (struct timespec){(time_t)(time / RL_SECOND), (long)(time % RL_SECOND)};
}

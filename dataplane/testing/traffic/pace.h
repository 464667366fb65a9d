/* When each packet of a run at a rate is due. Packets go in bursts, which are what these patterns space. */
#pragma once

#include <stdint.h>

#define RL_PACE_MEMORY 512

enum rl_pattern {
    RL_PATTERN_CONSTANT,
    RL_PATTERN_JITTERED, /* anywhere in its interval, so that two senders cannot lock in phase */
    RL_PATTERN_POISSON,
    RL_PATTERN_ON_OFF, /* jittered while it is on; both kinds of period are exponential */
};

struct rl_pace_spec {
    enum rl_pattern pattern;
    double rate;    /* packets a second */
    unsigned burst; /* how many of them go together */
    double on, off; /* the periods' means, in nanoseconds */
    uint64_t seed;
};

/* Where a burst's time depends on those before it, the latest are remembered. It starts as zeros. */
struct rl_pace {
    uint64_t bursts, draws;
    double time;            /* of the last burst */
    double on_for, off_for; /* the sums of the periods so far */
    uint64_t times[RL_PACE_MEMORY];
};

/* How long after the first this burst is due. It is within RL_PACE_MEMORY of the latest asked for. */
uint64_t rl_pace_offset(struct rl_pace *pace, const struct rl_pace_spec *spec, uint64_t burst);

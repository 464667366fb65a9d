#include "testing/traffic/pace.h"

#include "base/clock.h"
#include "testing/lab/draw.h"

#include <math.h>

#define FURTHEST 0x1p62 /* nanoseconds, which leaves room for sums */

static uint64_t rounded(double time)
{
    return llround(fmin(time, FURTHEST));
}

static double time_for(const struct rl_pace_spec *spec, double bursts)
{
    return bursts * spec->burst * RL_SECOND / spec->rate;
}

static double in_its_interval(const struct rl_pace_spec *spec, uint64_t burst)
{
    const bool jitters = burst && spec->pattern != RL_PATTERN_CONSTANT;

    return time_for(spec, (double)burst + (jitters ? rl_draw(spec->seed, burst) : 0));
}

static double exponential(struct rl_pace *pace, const struct rl_pace_spec *spec, double mean)
{
    return -mean * log(1 - rl_draw(~spec->seed, ++pace->draws));
}

static double draw_next(struct rl_pace *pace, const struct rl_pace_spec *spec)
{
    if (spec->pattern == RL_PATTERN_POISSON)
        return pace->bursts ? pace->time + exponential(pace, spec, time_for(spec, 1)) : 0;

    const double time_on = in_its_interval(spec, pace->bursts);

    if (!pace->bursts)
        pace->on_for = exponential(pace, spec, spec->on);
    while (pace->on_for < time_on) {
        pace->off_for += exponential(pace, spec, spec->off);
        pace->on_for += exponential(pace, spec, spec->on);
    }
    return time_on + pace->off_for;
}

uint64_t rl_pace_offset(struct rl_pace *pace, const struct rl_pace_spec *spec, uint64_t burst)
{
    if (spec->pattern < RL_PATTERN_POISSON)
        return rounded(in_its_interval(spec, burst));
    for (; pace->bursts <= burst; pace->bursts++) {
        pace->time = draw_next(pace, spec);
        pace->times[pace->bursts % RL_PACE_MEMORY] = rounded(pace->time);
    }
    return pace->times[burst % RL_PACE_MEMORY];
}

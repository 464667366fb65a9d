/* Judges the arrivals of a run's numbered packets: duplicates, order, latency and the longest loss. */
#pragma once

#include "base/common.h"

struct rl_arrivals;

struct rl_arrivals_report {
    uint64_t reordered;
    uint64_t outage; /* the longest stretch of the run, in packets, that one flow or all of them lost */
    uint64_t least_latency, most_latency;
    double total_latency;
};

enum rl_arrival {
    RL_ARRIVAL_NEW,
    RL_ARRIVAL_DUPLICATE,
    RL_ARRIVAL_STRAY, /* not sent, or given up as lost */
};

/* `most` bounds the packets that the run will send. */
struct rl_arrivals *rl_arrivals_create(uint32_t flows, uint64_t most);
void rl_arrivals_destroy(struct rl_arrivals *arrivals);

/* Says how many have been sent in all. A packet that 2^24 others have followed is given up as lost. */
void rl_arrivals_sent(struct rl_arrivals *arrivals, uint64_t sent);
enum rl_arrival rl_arrivals_arrive(struct rl_arrivals *arrivals, uint64_t sequence, uint64_t latency);

/* Gives up all that is missing, which completes the report's outage. */
void rl_arrivals_finish(struct rl_arrivals *arrivals);
const struct rl_arrivals_report *rl_arrivals_read(const struct rl_arrivals *arrivals);

/* A latency that occurred, and is at most 1% above the one that `share` of the packets kept within. */
uint64_t rl_arrivals_percentile(const struct rl_arrivals *arrivals, double share);

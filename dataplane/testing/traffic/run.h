/* One run: when its packets go, and when it is over. Like a core, it is given the time. */
#pragma once

#include "port/port.h"
#include "testing/traffic/replay.h"

#define RL_MAX_ENDPOINTS 4096

/* With no `rate`, `speed` or `back_pressure`, packets go as fast as the port takes them. */
struct rl_schedule {
    uint64_t count;      /* sending ends after this many packets, */
    uint64_t time_limit; /* or after this long */
    uint64_t drain;      /* how long a missing packet is waited for */
    double rate;         /* packets a second */
    unsigned burst;      /* how many of them go together */
    double speed;        /* a replay's, as a multiple of the capture's own */
    bool back_pressure;  /* no more are in flight than a queue on the way can hold */
};

struct rl_run_counts {
    uint64_t sent, sent_bytes, received, duplicates;
    uint64_t duration; /* of the sending */
    bool done;
};

/* The tester's lock covers all of it. */
struct rl_run {
    struct rl_schedule schedule;
    struct rl_flows *flows; /* a run has these two, */
    struct rl_arrivals *arrivals;
    struct rl_replay *replay; /* or this */

    struct rl_tester *tester;
    struct rl_run *next;
    struct rl_port *port;
    uint64_t retry_time; /* for when its queue is full */
    uint16_t id;

    struct rl_run_counts counts;
    uint64_t received_by[RL_MAX_ENDPOINTS];

    bool sending, stop_asked;
    uint64_t began, origin; /* the schedule counts from the second, which slips if we fall behind it */
    uint64_t last_sent, last_arrival, refused_since;

    uint64_t written_off; /* missing packets that no longer count as in flight */
    unsigned stalls, silent_stalls;
    bool answered; /* something has arrived since the last packet went */
};

/* It takes over `flows` or `replay`, even if it fails. */
struct rl_run *rl_run_create(const struct rl_schedule *schedule, struct rl_flows *flows,
                             struct rl_replay *replay);
void rl_run_destroy(struct rl_run *run);

/* Sends at most a burst, and returns when it next has work. `runs` is how many share the network. */
uint64_t rl_run_step(struct rl_run *run, uint64_t now, unsigned runs);
void rl_run_count(struct rl_run *run, enum rl_arrival arrival, unsigned endpoint, uint64_t now);
void rl_run_finish(struct rl_run *run);

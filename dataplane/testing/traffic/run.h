/* One run: when its packets go, and when it is over. Like a core, it is given the time. */
#pragma once

#include "port/port.h"
#include "testing/lab/wire.h"
#include "testing/traffic/pace.h"
#include "testing/traffic/replay.h"

#define RL_MAX_ENDPOINTS 4096

/* With no rate, `speed` or `window`, packets go as fast as the port takes them. */
struct rl_schedule {
    uint64_t count;      /* sending ends after this many packets, */
    uint64_t span;       /* or with the last that is due within this time, */
    uint64_t time_limit; /* or after this long */
    uint64_t drain;      /* how long a missing packet is waited for, */
    bool patient;        /* and whether longer while packets still arrive, or a lab's links hold any */
    double speed;        /* a replay's, as a multiple of the capture's own */
    unsigned window;     /* back-pressure: no more are in flight, so that no queue on the way overflows */
    struct rl_pace_spec pace;
};

/* What an endpoint does with the runs' packets. */
enum rl_endpoint_role {
    RL_ENDPOINT_CONSUMES,
    RL_ENDPOINT_OBSERVES, /* it counts them, and its host gets them too */
    RL_ENDPOINT_IGNORES,  /* its host forwards them, so they have yet to arrive */
};

/* What the runs of a tester share. */
struct rl_network {
    unsigned runs;
    unsigned wire_count;
    struct rl_wire **wires; /* a lab's */
};

struct rl_run_counts {
    uint64_t sent, sent_bytes, received, duplicates;
    uint64_t duration; /* of the sending */
    bool done;
};

/* The tester's lock covers all of it. */
struct rl_run {
    struct rl_schedule schedule;
    struct rl_pace pace;
    struct rl_flows *flows; /* a run has these two, */
    struct rl_arrivals *arrivals;
    struct rl_replay *replay; /* or this */

    struct rl_tester *tester;
    struct rl_run *next;
    struct rl_port *port;
    const struct rl_network *network;
    uint64_t retry_time; /* for when its queue is full */
    uint16_t id;

    struct rl_run_counts counts;
    uint64_t received_by[RL_MAX_ENDPOINTS];

    bool sending, stop_asked;
    uint64_t began, origin; /* the schedule counts from the second, which slips if we fall behind it */
    uint64_t last_sent, last_arrival, refused_since;

    uint64_t links_clear; /* when the frames that the links last had will have arrived */
    unsigned link_waits;  /* since the last packet went */

    uint64_t written_off; /* missing packets that no longer count as in flight */
    unsigned stalls, silent_stalls;
    bool answered; /* something has arrived since the last packet went */
};

/* It takes over `flows` or `replay`, even if it fails. */
struct rl_run *rl_run_create(const struct rl_schedule *schedule, struct rl_flows *flows,
                             struct rl_replay *replay);
void rl_run_destroy(struct rl_run *run);

/* Sends at most a burst, and returns when it next has work. */
uint64_t rl_run_step(struct rl_run *run, uint64_t now);
void rl_run_count(struct rl_run *run, enum rl_arrival arrival, unsigned endpoint, uint64_t now);
void rl_run_finish(struct rl_run *run);

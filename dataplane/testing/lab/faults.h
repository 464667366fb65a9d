/*
 * One direction of a faulty wire: it decides each frame's fate, and holds frames until they are due.
 * It holds copies, because a long delay at speed would empty the pool of buffers. Its user serialises
 * all calls.
 */
#pragma once

#include "testing/lab/spec.h"

struct rl_held;
struct rl_departure;

/* When each frame that is leaving, or waits to, will have left. One that is lost on the way has its turn. */
struct rl_queue {
    struct rl_departure *first, *last;
    size_t count;
};

/* Frames in the order of their times. */
struct rl_lane {
    struct rl_held *first, *last;
    size_t count;
    struct rl_queue queue;
    double queued; /* how long it needed at `last_put` for the frames so far */
};

struct rl_faults {
    struct rl_wire_faults asked;
    uint64_t spare, lose; /* frames to let by, and then to lose */
    uint64_t seed, draws;
    uint64_t last_put;
    struct rl_wire_counters counters;

    struct rl_lane ordinary;
    struct rl_lane priority; /* these do not wait for the bandwidth that the others need */
    struct rl_held *aside;   /* waits for the next ordinary frame to overtake it */
    size_t count, bytes;     /* of them all; `count` may be read at any time */
};

/* The lane for a frame. Without a limit on bandwidth all keep their order. */
static inline struct rl_lane *rl_faults_lane(struct rl_faults *faults, bool priority)
{
    return priority && faults->asked.bandwidth > 0 ? &faults->priority : &faults->ordinary;
}

/* Whether a frame must come this way, to meet a fault or to stay behind those that did. */
bool rl_faults_apply(const struct rl_faults *faults);

/* Besides its queue, a lane holds `backlog` frames or, with a delay, any number. All share 64 MiB. */
bool rl_faults_have_room(struct rl_faults *faults, struct rl_lane *lane, uint64_t now, size_t backlog);

struct rl_wire_counters rl_faults_count(struct rl_faults *faults, uint64_t now);

/* The packet stays the caller's. */
enum rl_wire_fate rl_faults_put(struct rl_faults *faults, struct rl_lane *lane, const struct rte_mbuf *packet,
                                uint64_t now);

/* The same, but the frame is only delayed, or lost with all others. It is not counted, and draws no lots. */
enum rl_wire_fate rl_faults_pass(struct rl_faults *faults, struct rl_lane *lane,
                                 const struct rte_mbuf *packet, uint64_t now);

unsigned rl_faults_take(struct rl_faults *faults, struct rte_mbuf **packets, unsigned count, uint64_t now);

/* When the next frame arrives, or RL_NEVER. */
uint64_t rl_faults_due(const struct rl_faults *faults);

/* When the last frame arrives, or 0 if none is held. */
uint64_t rl_faults_last_due(const struct rl_faults *faults);

/* Loses every frame that is held. */
void rl_faults_empty(struct rl_faults *faults);

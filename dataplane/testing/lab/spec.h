/* What a test asks of a wire, and what the wire reports. */
#pragma once

#include "port/port.h"

struct rl_wire;

struct rl_wire_faults {
    double loss, duplicate, reorder; /* the chance of each, for a frame */
    uint64_t delay, jitter;          /* jitter is at most the delay, and keeps frames in order */
    double bandwidth;                /* bits a second as Ethernet counts them, or 0 for no limit */
    size_t queue;                    /* how many frames may wait for it, besides the one that is leaving */
};

/* Frames. Once none is on its way, sent - lost + duplicated have arrived. */
struct rl_wire_counters {
    uint64_t sent, lost, duplicated, reordered;
    uint64_t depth, max_depth; /* of the queue for bandwidth */
};

enum rl_wire_fate {
    RL_WIRE_CARRIED,
    RL_WIRE_LOST,
    RL_WIRE_DUPLICATED
};

/* A frame as it entered a wire. Its first `kept` bytes follow. */
struct rl_wire_record {
    uint64_t time;
    uint64_t order; /* rises across all wires, since virtual time gives many frames one moment */
    uint16_t length, kept;
    enum rl_wire_fate fate;
};

typedef void rl_wire_visitor(void *context, const struct rl_wire_record *record);

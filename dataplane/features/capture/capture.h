/*
 * Captures. The core that has a frame runs each capture's filter, and copies what matches into its queue.
 */
#pragma once

#include "base/record_queue.h"
#include "features/capture/spec.h"
#include "pipeline/core.h"

struct bpf_program;

/* The writer publishes it whole. After that only the counts and the queue change. */
struct rl_capture {
    struct bpf_program *filter;
    unsigned directions;
    uint32_t sample, count;
    uint16_t snaplen;
    bool interfaces[RL_MAX_INTERFACES];
    uint64_t matched __rte_cache_aligned;
    uint64_t copied, lost;
    struct rl_record_queue queue;
};

/* A router's. The writer publishes both. */
struct rl_captures {
    unsigned limit; /* no capture's slot has reached this */
    struct rl_capture *slots[RL_MAX_CAPTURES];
};

extern const struct rl_feature rl_capture_feature;

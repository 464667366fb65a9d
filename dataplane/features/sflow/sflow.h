/* What sFlow's workers share with the client that reads their samples. */
#pragma once

#include "base/record_queue.h"
#include "pipeline/core.h"

#define RL_MOST_OPEN_SAMPLES (2 * RL_BURST) /* the burst that waits, and the next */

/* Values of `output` that are no interface. */
#define RL_SAMPLE_UNKNOWN 0xffff
#define RL_SAMPLE_DROPPED 0xfffe

/* Followed by the frame's first `length` bytes as they arrived, and padding up to `size`. */
struct rl_sample {
    uint32_t size;
    uint32_t rate;
    uint32_t lost; /* of the same input, since its last sample */
    uint16_t input, output;
    uint16_t length, whole_length;
};

_Static_assert(sizeof(struct rl_sample) % 4 == 0, "a record's padding fills the frame's last word");

/* An interface, as collectors know it. */
struct rl_data_source {
    uint32_t ifindex; /* 0 if there is no such interface */
    uint32_t sequence, pool, drops;
};

/* One core's own. */
struct rl_sampler {
    uint32_t rate; /* for which `skip` was drawn */
    uint32_t skip; /* frames to pass before the next sample */
    uint64_t draws;
    unsigned open_count;
    struct rl_open_sample {
        const struct rte_mbuf *packet; /* only to compare, since the buffer may have been freed */
        struct rl_sample *sample;
        uint64_t position;
    } open[RL_MOST_OPEN_SAMPLES];
} __rte_cache_aligned;

struct rl_sflow {
    /* The writer publishes each of these by itself. */
    uint32_t rate;
    uint16_t header_size;
    uint64_t interval; /* the least time between samples, on average over a second */

    /* Any worker changes these, atomically. */
    uint64_t paid_until __rte_cache_aligned;
    uint64_t lost;
    uint32_t unreported[RL_MAX_INTERFACES]; /* losses, until the interface's next sample */

    struct rl_record_queue queue;
    struct rl_data_source sources[RL_MAX_INTERFACES]; /* the writer's own */
    struct rl_sampler samplers[RL_MAX_WORKERS + 2];   /* the service thread and traces send and drop too */
};

extern const struct rl_feature rl_sflow_feature;

static inline struct rl_sflow *rl_sflow_of(const struct rl_plane *plane)
{
    return rl_feature_state(&plane->features, &rl_sflow_feature);
}

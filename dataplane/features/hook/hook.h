/*
 * Packet hooks. A core copies the packet into the hook's queue and frees its buffer. The client reads the
 * copy and writes its verdict beside it. The service thread takes the records in order, each when it is
 * decided or overdue, and carries out the verdict or the rule's fallback.
 */
#pragma once

#include "base/record_queue.h"
#include "features/hook/spec.h"
#include "pipeline/core.h"

#include <pthread.h>

struct rl_hook {
    bool attached;
    uint64_t patience; /* how long a packet may wait for its verdict */
    struct rl_record_queue queue;

    /* The client and the service thread meet under this. Workers never take it. */
    pthread_mutex_t lock;
    uint64_t abandoned; /* the records before this position were a departed client's */
    unsigned batch_count;
    uint64_t batch[RL_HOOK_BATCH]; /* the positions of the packets that the client holds */
};

struct rl_hooks {
    struct rl_hook *all[RL_MAX_HOOKS]; /* each is published for its first client, and lasts */
    unsigned limit;                    /* no such hook's number has reached this */
    uint64_t fates[RL_MAX_WORKERS + 2][RL_MAX_HOOKS][RL_FATES]; /* by core; each writes its own */
};

/* The way back into the rules, as ids: the list may have changed by then. */
struct rl_bookmark {
    uint32_t priority, counter;
    uint32_t mark;
    uint16_t iif;
    uint8_t hook;
    bool drops : 1;      /* the fallback */
    bool new_source : 1; /* a client has set it, after the one that the packet came with was checked */
};

/* A record in a hook's queue. */
struct rl_away {
    struct rl_record record;
    uint16_t length;
    bool has_metadata; /* which follows the frame */
    bool decided;
    uint8_t fate;
    uint64_t deadline;
    struct rl_amendment *amendment; /* one allocation with its packet, or NULL */
    struct rl_bookmark bookmark;
    uint8_t frame[];
};

extern const struct rl_feature rl_hook_feature;

static inline struct rl_hooks *rl_hooks_of(const struct rl_plane *plane)
{
    return rl_feature_state(&plane->features, &rl_hook_feature);
}

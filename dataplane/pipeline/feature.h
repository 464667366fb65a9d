/*
 * Features, and the points at which they attach to a packet's path.
 *
 *   rx -> [receive] -> hand-off -> [port in] -> ether -> validate -> [prerouting] -> route -> [forward]
 *      -> output -> [postrouting] -> [port out] -> tx -> [sent]
 *
 * A point with nothing attached costs a branch for each burst. The router's own packets pass [postrouting]
 * and [port out]. A trace runs the features too, and they must then change nothing but the packet: see
 * `core->trace`. The core knows the features only as `rl_feature_list`, and they do not know each other.
 */
#pragma once

#include "base/drop.h"
#include "state/state.h"

#define RL_MAX_FEATURES 32

struct rl_core;
struct rl_plane;
struct rl_vector;
struct rte_mbuf;

enum rl_point {
    RL_POINT_RECEIVE,     /* frames, on the worker that read them */
    RL_POINT_PORT_IN,     /* frames, on the worker for their flow */
    RL_POINT_PREROUTING,  /* packets, which are sound */
    RL_POINT_FORWARD,     /* packets with their `leaves`, including those that are local or rejected */
    RL_POINT_POSTROUTING, /* packets that fit their `adjacencies`, before the TTL falls */
    RL_POINT_INPUT,       /* frames that the data plane itself takes in; `port` is their interface */
    RL_POINT_FROM_TWIN,   /* frames that the kernel sends; `port` is their interface */
    RL_POINT_PORT_OUT,    /* frames */
    RL_POINT_SENT,        /* copies of the frames that a port has taken, only to look at */
    RL_POINT_DROP,
    RL_POINT_TIMER,
    RL_POINTS,
};

union rl_handler {
    /* Returns how many frames it leaves at the start of `frames`, having taken the others over. */
    unsigned (*frames)(struct rl_core *core, uint16_t port, struct rte_mbuf **frames, unsigned count);

    /* It may take some over and rl_vector_remove() them, or if the feature `rewrites` do that in place. */
    void (*packets)(struct rl_core *core, struct rl_vector *vector, enum rl_family family);

    /* It may only look. */
    void (*drops)(struct rl_core *core, struct rte_mbuf **packets, unsigned count, enum rl_drop reason);

    /* Ends each step of each core, at `core->now`. It lowers `deadline` to be called again by then, and
     * returns how much it had to do. */
    unsigned (*timer)(struct rl_core *core, uint64_t *deadline);
};

/* Each member may be left out. */
struct rl_feature {
    union rl_handler at[RL_POINTS];
    size_t state_size; /* each router gives it this much zeroed memory */
    bool rewrites;     /* packets at the points for them, and so must finish with one burst before it sees the
                          next */
    bool switches; /* frames at [port in], so a trace starts there; other features at that point are left out
                    */
    const struct rl_interface_type *const *types; /* that it adds; the last is NULL */

    /* It is attached while any interface passes this test. Without one, it attaches itself. */
    bool (*wanted_by)(const struct rl_interface *interface);

    /* For a rule whose action is an offer. A packet that it claims comes to [forward] as RL_GROUP_CLAIMED. */
    bool (*claim)(struct rl_core *core, const struct rl_rule *rule, struct rte_mbuf *packet,
                  const struct rl_origin *origin);

    /* Gives a packet that has metadata the form in which it arrived, for the kernel or for an ICMP error to
     * quote. Returns whether its destination had been changed. */
    bool (*restore)(struct rl_core *core, struct rte_mbuf *packet, bool for_kernel);

    /* For each transaction. `prepare` may fail, and returns 1 if it has staged data to `publish`, which swaps
     * it in while the workers pause. `finish` frees what is not in force, after a roll-back too. */
    int (*prepare)(struct rl_plane *plane);
    void (*publish)(struct rl_plane *plane);
    void (*finish)(struct rl_plane *plane);

    /* For the writer: sets the leaves of those addresses that are of the FIB's family, or returns false. */
    bool (*look_up)(struct rl_plane *plane, const struct rl_fib *fib, const struct rl_addr *addrs,
                    uint32_t *leaves, size_t count);

    void (*release)(struct rl_plane *plane); /* once the router's threads and tables have gone */
};

/* In the order in which they run at each point. The last is NULL. */
extern const struct rl_feature *const rl_feature_list[];

#define RL_FOREACH_FEATURE(feature) \
    for (const struct rl_feature *const *next_ = rl_feature_list, *(feature); ((feature) = *next_); next_++)

/* One router's. Both are by place in the list. */
struct rl_features {
    uint32_t attached[RL_POINTS]; /* a bit for each; published by the writer */
    uint32_t rewriting, switching;
    void *states[RL_MAX_FEATURES];
};

int rl_features_init(struct rl_features *features);
void rl_features_release(struct rl_features *features);

void *rl_feature_state(const struct rl_features *features, const struct rl_feature *feature);

/* For the writer. A core may still be in a detached feature until a grace period has passed. */
void rl_feature_attach(struct rl_features *features, const struct rl_feature *feature, enum rl_point point,
                       bool attached);
void rl_feature_attach_all(struct rl_features *features, const struct rl_feature *feature, bool attached);

RL_INLINE uint32_t rl_attached(const struct rl_features *features, enum rl_point point)
{
    return rl_acquire(features->attached[point]);
}

/* Takes the first of these attached features out of the set. */
RL_INLINE union rl_handler rl_next_handler(uint32_t *attached, enum rl_point point)
{
    const unsigned place = __builtin_ctz(*attached);

    *attached &= *attached - 1;
    return rl_feature_list[place]->at[point];
}

/*
 * What the switch's workers share with its one writer.
 *
 * There are two views of it. Workers read the one in force, once for each burst. The writer changes the
 * other, puts that in force with one store, and after a grace period makes the first the same. So a frame
 * meets all of a batch of changes or none of it, and no worker pauses.
 */
#pragma once

#include "base/record_queue.h"
#include "features/openflow/table.h"
#include "pipeline/core.h"

/* Followed by the program, and then by the frame. */
struct rl_packet_out {
    uint32_t size;
    uint32_t in_port;
    uint32_t program_size, length;
};

struct rl_switch {
    unsigned view;
    struct rl_flow_counter *counters; /* RL_MAX_FLOW_COUNTERS for each worker; NULL until the first change */
    struct rl_flow_table tables[RL_FLOW_TABLES];
    void *objects[2][RL_SWITCH_OBJECTS]; /* by view */

    struct rl_policer policer;          /* of packet-ins */
    struct rl_record_queue packet_ins;  /* from any worker */
    struct rl_record_queue packet_outs; /* to the first */
    struct rl_table_counter lookups[RL_MAX_WORKERS][256];

    /* The writer's own. */
    unsigned draft; /* the view that it changes, which is in force too during a commit */
    bool changed;
    unsigned object_limit; /* no object's place has reached this */
    struct rl_defer_queue deferred;
    struct rl_changed_flow {
        struct rl_subtable *subtable;
        struct rl_flow *flow;
    } * journal; /* those that are not in both views */
    size_t journal_count, journal_capacity;
};

extern const struct rl_feature rl_openflow_feature;

static inline struct rl_switch *rl_switch_of(const struct rl_plane *plane)
{
    return rl_feature_state(&plane->features, &rl_openflow_feature);
}

/* The feature's handlers. */
unsigned rl_switch_frames(struct rl_core *core, uint16_t port, struct rte_mbuf **packets, unsigned count);
unsigned rl_switch_packet_outs(struct rl_core *core, uint64_t *deadline);

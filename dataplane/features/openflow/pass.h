/* A burst on its way through the switch. */
#pragma once

#include "features/openflow/switch.h"

#define RL_MOST_NESTED_GROUPS 8
#define RL_MOST_FLOW_WORK 4096 /* copies made and groups looked at, for one frame */

/* What all the copies of a frame share. */
struct rl_frame_fate {
    uint16_t work;
    uint8_t reason;
    bool accounted; /* a copy has left, or has been counted as a drop */
    bool routed;    /* one has gone to the router */
};

struct rl_frame_state {
    union rl_flow_key key;
    struct rl_layout layout;
    struct rte_mbuf *packet;    /* NULL once it has gone */
    const struct rl_flow *flow; /* whose actions are being applied, if any */
    uint64_t written;           /* a bit for each type of action in its action set */
    const struct rl_flow_op **action_set;
    struct rl_frame_fate fate;
    uint16_t arrived_length;
    uint8_t table, next_table;
    uint8_t depth; /* in groups */
} __rte_cache_aligned;

/* One burst's way through the switch. */
struct rl_pass {
    struct rl_core *core;
    struct rl_switch *self;
    unsigned view;
    void *const *objects;
    const struct rl_switch_settings *settings;
    struct rl_flow_counter *counters; /* NULL in a trace */
    uint32_t in_port;
    const struct rl_switch_port *ingress; /* NULL if the frames are the controller's own */
    struct rte_mbuf **routed;
    unsigned routed_count;
};

/* Counts a copy that was due and is lost, whatever becomes of the others. */
static inline void rl_lose_copy(const struct rl_pass *pass, struct rl_frame_state *frame, enum rl_drop reason)
{
    rl_count_drops(pass->core, &frame->packet, 1, reason);
    frame->fate.accounted = true;
}

static inline bool rl_may_work(const struct rl_pass *pass, struct rl_frame_state *frame)
{
    if (frame->fate.work == RL_MOST_FLOW_WORK)
        rl_lose_copy(pass, frame, RL_DROP_FLOW_LIMIT);
    frame->fate.work += frame->fate.work <= RL_MOST_FLOW_WORK;
    return frame->fate.work <= RL_MOST_FLOW_WORK;
}

RL_INLINE const struct rl_switch_port *rl_port_numbered(const struct rl_switch_settings *settings,
                                                        uint32_t number)
{
    const struct rl_switch_port *port =
        &settings->ports[number < settings->number_limit ? settings->by_number[number] : 0];

    return port->number == number ? port : NULL;
}

static inline bool rl_port_is_live(const struct rl_pass *pass, const struct rl_switch_port *port)
{
    return port && !(port->config & RL_OFPPC_PORT_DOWN) &&
           rl_interface_is_running(&pass->core->plane->state.interfaces, port->interface);
}

/* group.c: the first bucket that a frame is to run, or `bucket_count` if there is none. */
unsigned rl_first_bucket(const struct rl_pass *pass, struct rl_frame_state *frame,
                         const struct rl_flow_group *group);

/* packet_in.c: returns whether the frame was within the controller's rate, and found room. */
bool rl_queue_packet_in(const struct rl_pass *pass, const struct rl_frame_state *frame,
                        enum rl_packet_in_reason reason);

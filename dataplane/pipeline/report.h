/* What the pipeline tells the control plane: counters, and the trace of one packet. */
#pragma once

#include "base/drop.h"
#include "state/spec.h"

struct rl_tally {
    uint64_t packets, bytes;
};

struct rl_interface_counters {
    struct rl_tally rx, tx;
};

struct rl_counters {
    uint64_t processed, forwarded, delivered, slow_path;
    uint64_t drops[RL_DROP_COUNT];
};

enum rl_outcome {
    RL_OUTCOME_FOUND,
    RL_OUTCOME_MISS,
    RL_OUTCOME_THROW,
    RL_OUTCOME_SUPPRESSED,
    RL_OUTCOME_OTHER_VRF,
    RL_OUTCOME_GOTO,
    RL_OUTCOME_NOP,
    RL_OUTCOME_REJECT,
    RL_OUTCOME_OFFERED,
    RL_OUTCOME_ENCAPSULATE,
    RL_OUTCOME_DECAPSULATE,
    RL_OUTCOME_MEMBER,
    RL_OUTCOME_FLOW,
    RL_OUTCOME_BUCKET,
    RL_OUTCOME_OUTPUT,
    RL_OUTCOME_CHAIN,
    RL_OUTCOME_POLICY,
    RL_OUTCOME_TRACK,
    RL_OUTCOME_TRANSLATE,
};

struct rl_trace_step {
    uint32_t rule; /* its counter, which names it; or a tunnel's id, or a feature's own number */
    enum rl_outcome outcome;
    uint32_t table; /* 0 if it looked in none; or in a tunnel's step, any SPI */
    bool has_route;
    struct rl_route route;
    char detail[128]; /* a feature's words */
};

struct rl_trace {
    /* The packet is the router's own if `iif` is RL_LOOPBACK. Only then do `oif` and `table` count. */
    uint16_t iif, oif, vrf;
    uint32_t table;
    int64_t mark; /* RL_ANY for the interface's */

    void (*on_step)(void *context, const struct rl_trace_step *step);
    void (*on_frame)(void *context, const uint8_t *frame, size_t length);
    void *context;

    enum rl_drop drop;
    bool local, kernel;
    uint32_t rule;   /* of the latest step */
    bool has_member; /* the next hop that was chosen */
    struct rl_member_spec member;
    bool has_neighbour;
    struct rl_neighbour neighbour;
    bool has_icmp;
    uint8_t icmp_type, icmp_code;
};

/*
 * All that a router knows, and how a transaction reaches the readers.
 *
 * A packet meets all of a transaction or none of it. A new rule list is one store, and one table's changes
 * can be put in a safe order. Anything more is published while the readers pause between two of their steps.
 */
#pragma once

#include "state/local_filter.h"
#include "state/policy.h"
#include "state/routes.h"

struct rl_state {
    struct rl_policy *policies[RL_FAMILIES];
    struct rl_policy *diversions[RL_FAMILIES]; /* which packets the kernel is to forward; NULL for none */
    bool kernel_lacks_rules;                   /* so it cannot be trusted to choose as we do */
    bool paused;
    struct rte_rcu_qsbr *rcu;
    struct rl_local_filter local_filters[RL_FAMILIES];
    struct rl_nexthops nexthops;
    struct rl_interfaces interfaces;
    struct rl_routes routes;

    /* The writer's. Once they are published, the policies here are the old ones. */
    struct rl_staged {
        struct rl_policy *policies[RL_FAMILIES], *diversions[RL_FAMILIES];
        bool diverts, kernel_lacks_rules;
        struct rl_staged_neighbour {
            struct rl_adjacency *adjacency;
            uint64_t mac;
            enum rl_neighbour_state state;
        } * neighbours;
        size_t neighbour_count;
        void (*more)(struct rl_state *state); /* if set, it publishes the rest while the readers are paused */
    } staged;
};

/* `state` is zeroed. On failure, as after use, call rl_state_release(). */
int rl_state_init(struct rl_state *state, unsigned readers, uint64_t seed);
void rl_state_release(struct rl_state *state);

/* For a reader, after it has been quiescent or offline and before its next step. */
void rl_state_heed_pause(const struct rl_state *state, unsigned reader);

/* The rest is for the writer, one at a time. */

int rl_state_stage_rules(struct rl_state *state, const struct rl_rule_spec *specs, unsigned count);
int rl_state_stage_diversions(struct rl_state *state, const struct rl_rule_spec *specs, unsigned count,
                              bool kernel_lacks_rules);
int rl_state_stage_neighbour(struct rl_state *state, uint16_t interface, const struct rl_addr *addr,
                             const uint8_t *mac, bool learned);

/* Reserves all that publishing could need. Unless it is `atomic`, routes may take effect one by one. */
int rl_state_prepare(struct rl_state *state, bool atomic);

/* Puts everything that was staged in force, and frees what it replaces. */
void rl_state_publish(struct rl_state *state);
void rl_state_roll_back(struct rl_state *state);

/* Lets routes give way to, or take over from, others after their groups have died or revived. */
void rl_state_reselect(struct rl_state *state);

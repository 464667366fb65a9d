/* All that a router knows, and the order in which a transaction's changes reach the readers. */
#pragma once

#include "state/policy.h"
#include "state/routes.h"
#include "state/sieve.h"

struct rl_state {
    struct rl_policy *policies[RL_FAMILIES];
    struct rte_rcu_qsbr *rcu;
    struct rl_sieve sieves[RL_FAMILIES];
    struct rl_nexthops nexthops;
    struct rl_interfaces interfaces;
    struct rl_routes routes;
    struct rl_policy *staged_policies[RL_FAMILIES];
};

/* `state` is zeroed. On failure, as after use, call rl_state_release(). */
int rl_state_init(struct rl_state *state, unsigned readers, uint64_t seed);
void rl_state_release(struct rl_state *state);

/* The rest is for the writer, one at a time. */

int rl_state_stage_rules(struct rl_state *state, const struct rl_rule_spec *specs, unsigned count);

/* After rl_routes_prepare(): puts everything that was staged in force, and frees what it replaces. */
void rl_state_publish(struct rl_state *state);
void rl_state_roll_back(struct rl_state *state);

/* Lets routes give way to, or take over from, others after their groups have died or revived. */
void rl_state_settle(struct rl_state *state);

#include "state/state.h"

#include "base/error.h"

#include <errno.h>
#include <stdlib.h>

int rl_state_init(struct rl_state *state, unsigned readers, uint64_t seed)
{
    state->routes.nexthops = &state->nexthops;
    state->rcu = rl_rcu_create(readers);
    if (!state->rcu || rl_nexthops_init(&state->nexthops, &state->interfaces, state->rcu, seed) ||
        rl_tables_init(&state->routes.tables) || !rl_table_get(&state->routes.tables, RL_TABLE_LOCAL) ||
        rl_state_stage_rules(state, NULL, 0))
        return -ENOMEM;
    rl_state_publish(state);
    return 0;
}

static void unstage(struct rl_state *state)
{
    rl_interfaces_unstage(&state->interfaces);
    RL_FOREACH_FAMILY(family) {
        rl_policy_destroy(state->staged_policies[family]);
        state->staged_policies[family] = NULL;
    }
}

void rl_state_release(struct rl_state *state)
{
    unstage(state);
    RL_FOREACH_FAMILY(family)
        rl_policy_destroy(state->policies[family]);
    free(state->routes.journal);
    rl_tables_release(&state->routes.tables);
    rl_nexthops_release(&state->nexthops);
    rl_interfaces_release(&state->interfaces);
    free(state->rcu);
}

int rl_state_stage_rules(struct rl_state *state, const struct rl_rule_spec *specs, unsigned count)
{
    if (count > RL_MAX_RULES)
        return rl_fail(ENOSPC, "a router has at most %u rules", RL_MAX_RULES);
    RL_FOREACH_FAMILY(family) {
        rl_policy_destroy(state->staged_policies[family]);
        state->staged_policies[family] = rl_policy_compile(family, specs, count, &state->routes.tables);
        if (!state->staged_policies[family])
            return -rl_error_code();
    }
    return 0;
}

static void update_sieves(struct rl_state *state, bool exact)
{
    const struct rl_table *local = rl_table_find(&state->routes.tables, RL_TABLE_LOCAL);

    if (state->routes.local_changed || state->interfaces.staged_count)
        RL_FOREACH_FAMILY(family)
            rl_sieve_update(&state->sieves[family], &state->interfaces, &local->ribs[family], exact);
}

static void swap_policies(struct rl_state *state)
{
    RL_FOREACH_FAMILY(family) {
        struct rl_policy *old = state->policies[family];

        rl_publish(state->policies[family], state->staged_policies[family]);
        state->staged_policies[family] = old;
    }
}

static void publish_interfaces(struct rl_state *state, void (*publish)(struct rl_interfaces *))
{
    if (!state->interfaces.staged_count)
        return;
    publish(&state->interfaces);
    pthread_mutex_lock(&state->nexthops.lock);
    rl_nexthops_refresh(&state->nexthops);
    pthread_mutex_unlock(&state->nexthops.lock);
}

/* Make before break: what the new rules need is there before them, and what the old need goes after. */
void rl_state_publish(struct rl_state *state)
{
    publish_interfaces(state, rl_interfaces_publish_early);
    rl_groups_admit(&state->nexthops);
    update_sieves(state, false);
    rl_routes_publish_additions(&state->routes, state->rcu);
    if (state->staged_policies[RL_IP4])
        swap_policies(state);
    publish_interfaces(state, rl_interfaces_publish_late);

    /*
     * A packet that missed one table before the additions must not miss the next after the deletions. The
     * engines ask for this pause too.
     */
    rl_rcu_wait(state->rcu);
    rl_routes_publish_deletions(&state->routes);
    update_sieves(state, true);

    rl_rcu_wait(state->rcu);
    rl_routes_finish(&state->routes);
    unstage(state);
}

void rl_state_roll_back(struct rl_state *state)
{
    rl_routes_roll_back(&state->routes);
    unstage(state);
}

void rl_state_settle(struct rl_state *state)
{
    if (!rl_acquire(state->nexthops.unsettled))
        return;
    if (rl_routes_reconsider(&state->routes) || rl_routes_prepare(&state->routes)) {
        rl_state_roll_back(state);
        rl_publish(state->nexthops.unsettled, true); /* out of memory: try again after the next change */
    } else {
        rl_state_publish(state);
    }
}

#include "state/state.h"

#include "base/error.h"
#include "state/fallback.h"

#include <errno.h>
#include <sched.h>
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
    struct rl_staged *staged = &state->staged;

    rl_interfaces_unstage(&state->interfaces);
    RL_FOREACH_FAMILY(family) {
        rl_policy_destroy(staged->policies[family]);
        rl_policy_destroy(staged->diversions[family]);
    }
    for (size_t i = 0; i < staged->neighbour_count; i++) {
        pthread_mutex_lock(&state->nexthops.lock);
        staged->neighbours[i].adjacency->references--;
        rl_publish(state->nexthops.adjacencies.deadline, 0);
        pthread_mutex_unlock(&state->nexthops.lock);
    }
    free(staged->neighbours);
    *staged = (struct rl_staged){0};
}

void rl_state_release(struct rl_state *state)
{
    unstage(state);
    RL_FOREACH_FAMILY(family) {
        rl_policy_destroy(state->policies[family]);
        rl_policy_destroy(state->diversions[family]);
    }
    free(state->routes.journal);
    rl_tables_release(&state->routes.tables);
    rl_nexthops_release(&state->nexthops);
    rl_interfaces_release(&state->interfaces);
    free(state->rcu);
}

void rl_state_heed_pause(const struct rl_state *state, unsigned reader)
{
    while (unlikely(rl_acquire(state->paused))) {
        rte_rcu_qsbr_thread_offline(state->rcu, reader);
        sched_yield(); /* the writer may need this very CPU */
        rte_rcu_qsbr_thread_online(state->rcu, reader);
    }
}

static int compile(struct rl_state *state, struct rl_policy **policies, const struct rl_rule_spec *specs,
                   unsigned count)
{
    if (count > RL_MAX_RULES)
        return rl_fail(ENOSPC, "a router has at most %u rules", RL_MAX_RULES);
    RL_FOREACH_FAMILY(family) {
        rl_policy_destroy(policies[family]);
        policies[family] = rl_policy_compile(family, specs, count, &state->routes.tables);
        if (!policies[family])
            return -rl_error_code();
    }
    return 0;
}

int rl_state_stage_rules(struct rl_state *state, const struct rl_rule_spec *specs, unsigned count)
{
    return compile(state, state->staged.policies, specs, count);
}

int rl_state_stage_diversions(struct rl_state *state, const struct rl_rule_spec *specs, unsigned count,
                              bool kernel_lacks_rules)
{
    struct rl_policy **lists = state->staged.diversions;

    state->staged.diverts = true;
    state->staged.kernel_lacks_rules = kernel_lacks_rules;
    if (compile(state, lists, specs, count))
        return -rl_error_code();
    RL_FOREACH_FAMILY(family) {
        if (!lists[family]->classifier.rule_count) {
            rl_policy_destroy(lists[family]);
            lists[family] = NULL;
        }
    }
    return 0;
}

/* The entry is made now, and held, so that publishing cannot fail. */
int rl_state_stage_neighbour(struct rl_state *state, uint16_t interface, const struct rl_addr *addr,
                             const uint8_t *mac, bool learned)
{
    const enum rl_neighbour_state known = learned ? RL_NEIGHBOUR_STALE : RL_NEIGHBOUR_PERMANENT;
    struct rl_staged *staged = &state->staged;
    void *grown = reallocarray(staged->neighbours, staged->neighbour_count + 1, sizeof(*staged->neighbours));

    if (!grown)
        return rl_fail_memory("a neighbour");
    staged->neighbours = grown;
    pthread_mutex_lock(&state->nexthops.lock);
    struct rl_adjacency *adjacency =
        rl_adjacency_get(&state->nexthops.adjacencies, &state->interfaces, interface, addr);

    if (adjacency) {
        adjacency->references++;
        staged->neighbours[staged->neighbour_count++] = (struct rl_staged_neighbour){
            adjacency, mac ? rl_load_mac(mac) : 0, mac ? known : RL_NEIGHBOUR_NONE};
    }
    pthread_mutex_unlock(&state->nexthops.lock);
    return adjacency ? 0 : -ENOMEM;
}

/* For the way back, or for the tunnel's own way. */
static bool looks_up_twice(const struct rl_interface *interface)
{
    return interface->urpf || interface->twin.rp_filter || interface->type->output;
}

/* Whether one packet could meet two of the transaction's changes, and only one of them be made. */
static bool needs_pause(const struct rl_state *state)
{
    const struct rl_routes *routes = &state->routes;
    size_t parts =
        (state->staged.policies[RL_IP4] != NULL) + state->staged.diverts + state->staged.neighbour_count;

    for (unsigned i = 0; i < routes->tables.count; i++)
        parts += routes->tables.all[i]->changes[RL_IP4] || routes->tables.all[i]->changes[RL_IP6];
    return parts > 1 || (routes->journal_count > 1 && rl_interfaces_any(&state->interfaces, looks_up_twice));
}

int rl_state_prepare(struct rl_state *state, bool atomic)
{
    struct rl_routes *routes = &state->routes;
    bool running[RL_MAX_INTERFACES];

    if (!state->interfaces.staged_count && !state->staged.more) {
        rl_groups_admit(&state->nexthops, NULL);
        if (!atomic)
            return rl_routes_prepare(routes, RL_COMMIT_LOOSE);
        return rl_routes_prepare(routes, needs_pause(state) ? RL_COMMIT_PAUSED : RL_COMMIT_ORDERED);
    }
    /* The routes that a link takes down or brings up with it are part of the same change. */
    rl_interfaces_foresee(&state->interfaces, running);
    rl_groups_admit(&state->nexthops, running);
    return rl_routes_reconsider(routes, running) ? -ENOMEM : rl_routes_prepare(routes, RL_COMMIT_PAUSED);
}

static void update_local_filters(struct rl_state *state, bool exact)
{
    const struct rl_table *local = rl_table_find(&state->routes.tables, RL_TABLE_LOCAL);

    if (state->routes.local_changed || state->interfaces.staged_count)
        RL_FOREACH_FAMILY(family)
            rl_local_filter_update(&state->local_filters[family], &state->interfaces, &local->ribs[family],
                                   exact);
}

static void swap(struct rl_policy **live, struct rl_policy **staged)
{
    RL_FOREACH_FAMILY(family) {
        struct rl_policy *old = live[family];

        rl_publish(live[family], staged[family]);
        staged[family] = old;
    }
}

/* Only an entry's state changes here. The service thread then sends or drops what it holds, or frees it. */
static void publish_links(struct rl_state *state)
{
    pthread_mutex_lock(&state->nexthops.lock);
    if (state->interfaces.staged_count) {
        rl_interfaces_publish(&state->interfaces);
        rl_nexthops_refresh(&state->nexthops);
    }
    for (size_t i = 0; i < state->staged.neighbour_count; i++) {
        const struct rl_staged_neighbour *staged = &state->staged.neighbours[i];

        if (staged->state == RL_NEIGHBOUR_STALE) {
            if (rl_adjacency_is_resolved(staged->adjacency))
                continue;
            staged->adjacency->deadline = 0; /* so that the service thread starts its timer */
        }
        staged->adjacency->state = staged->state;
        staged->adjacency->mac = staged->mac;
        rl_adjacency_refresh(staged->adjacency, &state->interfaces);
    }
    pthread_mutex_unlock(&state->nexthops.lock);
}

void rl_state_publish(struct rl_state *state)
{
    struct rl_staged *staged = &state->staged;
    const bool pauses = state->routes.commit == RL_COMMIT_PAUSED;

    rl_routes_build(&state->routes);
    if (pauses) {
        rl_publish(state->paused, true);
        rl_rcu_wait(state->rcu);
    } else {
        update_local_filters(state, false);
    }
    if (state->interfaces.staged_count || staged->neighbour_count)
        publish_links(state);
    rl_fallback_release(&state->routes.tables);
    rl_routes_publish_additions(&state->routes, state->rcu);
    if (staged->policies[RL_IP4])
        swap(state->policies, staged->policies);
    if (staged->more)
        staged->more(state);
    if (staged->diverts) {
        rl_publish(state->kernel_lacks_rules, staged->kernel_lacks_rules);
        swap(state->diversions, staged->diversions);
    }

    /*
     * A packet that missed one table before the additions must not miss the next after the deletions. The
     * engines ask for this wait too.
     */
    if (!pauses)
        rl_rcu_wait(state->rcu);
    rl_routes_publish_deletions(&state->routes);
    update_local_filters(state, true);
    rl_publish(state->paused, false);

    rl_rcu_wait(state->rcu);
    rl_routes_finish(&state->routes);
    unstage(state);
}

void rl_state_roll_back(struct rl_state *state)
{
    rl_routes_roll_back(&state->routes);
    unstage(state);
}

void rl_state_reselect(struct rl_state *state)
{
    struct rl_nexthops *nexthops = &state->nexthops;

    if (!rl_acquire(nexthops->flapped))
        return;
    if (rl_routes_reconsider(&state->routes, NULL) || rl_routes_prepare(&state->routes, RL_COMMIT_LOOSE)) {
        rl_state_roll_back(state);
        rl_publish(nexthops->flapped, true); /* out of memory: try again after the next change */
        return;
    }
    rl_state_publish(state);
    pthread_mutex_lock(&nexthops->lock);
    rl_publish(nexthops->lagging, nexthops->flapped);
    pthread_mutex_unlock(&nexthops->lock);
}

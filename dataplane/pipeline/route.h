/*
 * The third stage: the rules and the tables, which give every packet a leaf.
 *
 * Rules are walked in rounds. In each, every undecided packet goes on to its next rule that looks in a
 * table, and then all those lookups are made together.
 */
#pragma once

#include "pipeline/vector.h"

/* The stage for callers that are not in a hurry. With `quietly`, no rule counts or traces the packets. */
void rl_route(struct rl_core *core, struct rl_vector *vector, enum rl_family family, bool quietly);

/* Routes one packet that need not have a buffer. */
uint32_t rl_route_one(struct rl_core *core, uint8_t *ip, const struct rl_origin *origin, bool quietly);

void rl_route_trace(const struct rl_core *core, const struct rl_rule *rule, enum rl_outcome outcome,
                    const struct rl_table *table, const uint8_t *ip, uint32_t leaf);

/* The packets that are still being walked. `slots` index this struct's other arrays and the rows. */
struct rl_walk {
    struct rl_core *core;
    const struct rl_policy *policy;
    struct rl_vector *vector;
    const uint8_t *chosen; /* by slot: the packet's place in the vector */
    bool quietly;
    uint32_t positions[RL_BURST]; /* of the next rule to consider */
    struct rl_classifier_rows rows;
};

RL_INLINE void rl_walk_classify(struct rl_walk *walk, enum rl_family family, unsigned count)
{
    const struct rl_classifier *classifier = &walk->policy->classifier;
    struct rl_classifier_input input;

    for (unsigned slot = 0; slot < count; slot++) {
        const uint8_t *ip = walk->vector->headers[walk->chosen[slot]];

        rl_keys_set(&input.src, family, slot, rl_ip_src(ip, family));
        rl_keys_set(&input.dst, family, slot, rl_ip_dst(ip, family));
    }
    for (unsigned slot = 0; classifier->fields && slot < count; slot++) {
        const uint8_t *ip = walk->vector->headers[walk->chosen[slot]];
        const struct rl_origin *origin = walk->vector->origins[walk->chosen[slot]];
        const struct rl_transport transport = rl_ip_transport(ip, family);
        const uint32_t ports = rl_ip_ports(ip, family, transport);

        input.fields[RL_FIELD_IIF][slot] = origin->iif;
        input.fields[RL_FIELD_OIF][slot] = origin->oif;
        input.fields[RL_FIELD_VRF][slot] = origin->vrf;
        input.fields[RL_FIELD_MARK][slot] = origin->mark;
        input.fields[RL_FIELD_DSFIELD][slot] = rl_ip_dsfield(ip, family);
        input.fields[RL_FIELD_FLOWLABEL][slot] = rl_ip_flowlabel(ip, family);
        input.fields[RL_FIELD_PROTOCOL][slot] = transport.protocol;
        input.fields[RL_FIELD_SPORT][slot] = ports >> 16;
        input.fields[RL_FIELD_DPORT][slot] = ports & UINT16_MAX;
    }
    rl_classifier_classify(classifier, family, &input, &walk->rows, count);
}

/* Notes what a rule did with a packet. It counts the packet unless it only looked and passed it on. */
RL_INLINE void rl_walk_note(const struct rl_walk *walk, enum rl_family family, unsigned i,
                            const struct rl_rule *rule, enum rl_outcome outcome, const struct rl_table *table,
                            uint32_t leaf)
{
    const uint8_t *ip = walk->vector->headers[i];

    if (walk->quietly)
        return;
    if (outcome == RL_OUTCOME_FOUND || !table)
        rl_tally_add(&walk->core->rules[rule->counter], 1, rl_ip_length(ip, family));
    if (unlikely(walk->core->trace))
        rl_route_trace(walk->core, rule, outcome, table, ip, leaf);
}

RL_INLINE const struct rl_table *rl_rule_table(const struct rl_rule *rule, const struct rl_origin *origin)
{
    return rule->action == RL_ACTION_LOOKUP ? rule->table : origin->table;
}

/* Goes on to the packet's next lookup and returns that rule, or decides the packet and returns NULL. */
RL_INLINE const struct rl_rule *rl_walk_advance(struct rl_walk *walk, enum rl_family family, unsigned slot)
{
    const struct rl_policy *policy = walk->policy;
    const unsigned i = walk->chosen[slot];

    for (;;) {
        const unsigned position =
            rl_classifier_next(&policy->classifier, &walk->rows, slot, walk->positions[slot]);

        if (unlikely(position == policy->classifier.rule_count)) {
            walk->vector->leaves[i] = RL_GROUP_MISS;
            return NULL;
        }
        const struct rl_rule *rule = &policy->rules[position];

        walk->positions[slot] = rule->next;
        if (likely(rule->action <= RL_ACTION_LOOKUP_VRF)) {
            if (likely(!walk->vector->origins[i]->vrf || !rule->table || rule->table->id != RL_TABLE_LOCAL))
                return rule;
            rl_walk_note(walk, family, i, rule, RL_OUTCOME_OTHER_VRF, rule->table, 0);
        } else if (rule->action <= RL_ACTION_NOP) {
            rl_walk_note(walk, family, i, rule,
                         rule->action == RL_ACTION_GOTO ? RL_OUTCOME_GOTO : RL_OUTCOME_NOP, NULL, 0);
        } else {
            walk->vector->leaves[i] = RL_GROUP_BLACKHOLE_RULE + rule->action - RL_ACTION_BLACKHOLE;
            rl_walk_note(walk, family, i, rule, RL_OUTCOME_REJECT, NULL, 0);
            return NULL;
        }
    }
}

RL_INLINE enum rl_outcome rl_judge(const struct rl_core *core, const struct rl_rule *rule, uint32_t leaf)
{
    if (rl_leaf_value(leaf) <= RL_GROUP_THROW)
        return leaf ? RL_OUTCOME_THROW : RL_OUTCOME_MISS;
    if (unlikely(rule->suppress >= 0) && (int)rl_leaf_length(leaf) <= rule->suppress &&
        rl_target_kind(rl_group_target(&core->plane->state.nexthops, leaf)) != RL_ADJACENCY_REJECT)
        return RL_OUTCOME_SUPPRESSED;
    return RL_OUTCOME_FOUND;
}

/* One round for the packets in `slots`. Leaves the undecided ones there, and returns their number. */
RL_INLINE unsigned rl_walk_round(struct rl_walk *walk, enum rl_family family, uint8_t *slots, unsigned count)
{
    struct rl_vector *vector = walk->vector;
    const struct rl_rule *rules[RL_BURST];
    const struct rl_table *tables[RL_BURST];
    union rl_keys keys;
    uint32_t leaves[RL_BURST];
    unsigned lookups = 0;
    unsigned left = 0;

    for (unsigned k = 0; k < count; k++) {
        const unsigned i = walk->chosen[slots[k]];
        const struct rl_rule *rule = rl_walk_advance(walk, family, slots[k]);

        if (!rule)
            continue;
        rules[lookups] = rule;
        tables[lookups] = rl_rule_table(rule, vector->origins[i]);
        rl_keys_set(&keys, family, lookups, rl_ip_dst(vector->headers[i], family));
        slots[lookups++] = slots[k];
    }
    for (unsigned first = 0, end = 0; first < lookups; first = end) {
        while (++end < lookups && tables[end] == tables[first])
            continue;
        rl_fib_lookup(rl_acquire(tables[first]->fibs[family]), family, &keys, leaves, first, end);
    }
    for (unsigned k = 0; k < lookups; k++) {
        const unsigned i = walk->chosen[slots[k]];
        const enum rl_outcome outcome = rl_judge(walk->core, rules[k], leaves[k]);

        vector->leaves[i] = leaves[k];
        rl_walk_note(walk, family, i, rules[k], outcome, tables[k], leaves[k]);
        if (outcome != RL_OUTCOME_FOUND)
            slots[left++] = slots[k];
    }
    return left;
}

/* Takes the chosen packets through the whole list. */
RL_INLINE void rl_walk_rules(struct rl_core *core, const struct rl_policy *policy, struct rl_vector *vector,
                             enum rl_family family, const uint8_t *chosen, unsigned count, bool quietly)
{
    const struct rl_sieve *sieve = &core->plane->state.sieves[family];
    const bool may_skip_local = policy->local_first && !core->trace;
    struct rl_walk walk;
    uint8_t slots[RL_BURST];

    walk.core = core;
    walk.policy = policy;
    walk.vector = vector;
    walk.chosen = chosen;
    walk.quietly = quietly;
    rl_walk_classify(&walk, family, count);
    for (unsigned slot = 0; slot < count; slot++) {
        const uint8_t *dst = rl_ip_dst(vector->headers[chosen[slot]], family);

        slots[slot] = (uint8_t)slot;
        walk.positions[slot] = may_skip_local & !rl_sieve_may_hold(sieve, family, dst);
    }
    while (count)
        count = rl_walk_round(&walk, family, slots, count);
}

/* Tries the one lookup that all packets meet first. Lists those that it does not decide, and counts them. */
RL_INLINE unsigned rl_route_shortcut(struct rl_core *core, const struct rl_policy *policy,
                                     struct rl_vector *vector, enum rl_family family, bool quietly,
                                     uint8_t *undecided)
{
    const struct rl_sieve *sieve = &core->plane->state.sieves[family];
    const unsigned count = vector->count;
    unsigned left = 0;

    for (unsigned first = 0, end = 0; first < count; first = end) {
        const struct rl_origin *origin = vector->origins[first];
        const struct rl_rule *rule = policy->shortcuts[origin->vrf != 0];
        const unsigned left_before = left;
        uint64_t bytes = 0;

        while (++end < count && vector->origins[end] == origin)
            continue;
        rl_fib_lookup(rl_acquire(rl_rule_table(rule, origin)->fibs[family]), family, &vector->destinations,
                      vector->leaves, first, end);
        for (unsigned i = first; i < end; i++) {
            const uint8_t *ip = vector->headers[i];

            if (unlikely(rl_leaf_value(vector->leaves[i]) <= RL_GROUP_THROW ||
                         rl_sieve_may_hold(sieve, family, rl_ip_dst(ip, family))))
                undecided[left++] = (uint8_t)i;
            else
                bytes += rl_ip_length(ip, family);
        }
        if (!quietly)
            rl_tally_add(&core->rules[rule->counter], end - first - (left - left_before), bytes);
    }
    return left;
}

RL_INLINE void rl_route_stage(struct rl_core *core, struct rl_vector *vector, enum rl_family family,
                              bool quietly)
{
    const struct rl_policy *policy = rl_acquire(core->plane->state.policies[family]);
    uint8_t undecided[RL_BURST];
    unsigned count = vector->count;

    if (policy->shortcuts[false] && likely(!core->trace)) {
        count = rl_route_shortcut(core, policy, vector, family, quietly, undecided);
    } else {
        for (unsigned i = 0; i < RL_BURST; i++)
            undecided[i] = (uint8_t)i;
    }
    if (count)
        rl_walk_rules(core, policy, vector, family, undecided, count, quietly);
}

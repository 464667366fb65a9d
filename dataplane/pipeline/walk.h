/*
 * Walks a burst through a rule list, in rounds. In each, every undecided packet goes on to its next rule
 * that looks in a table, and then all those lookups are made together.
 */
#pragma once

#include "pipeline/vector.h"
#include "state/fallback.h"

#define RL_PORT_FIELDS (1U << RL_FIELD_SPORT | 1U << RL_FIELD_DPORT)
#define RL_HEADER_FIELDS \
    (1U << RL_FIELD_DSFIELD | 1U << RL_FIELD_FLOWLABEL | 1U << RL_FIELD_PROTOCOL | RL_PORT_FIELDS)

struct rl_walk {
    struct rl_core *core;
    const struct rl_policy *policy;
    struct rl_vector *vector;
    bool quietly;                 /* no rule counts or traces these packets */
    bool opens_fragments;         /* a first fragment has its ports */
    rl_packet_set fragments;      /* the first fragments that were classified without them */
    uint32_t positions[RL_BURST]; /* of each packet's next rule to consider */
    struct rl_classifier_rows rows;
};

void rl_walk_trace(const struct rl_core *core, const struct rl_rule *rule, enum rl_outcome outcome,
                   const struct rl_table *table, const uint8_t *ip, uint32_t leaf);

RL_INLINE void rl_walk_init(struct rl_walk *walk, struct rl_core *core, const struct rl_policy *policy,
                            struct rl_vector *vector, bool quietly)
{
    walk->core = core;
    walk->policy = policy;
    walk->vector = vector;
    walk->quietly = quietly;
    walk->opens_fragments = false;
}

/*
 * No fragment has ports, so that all of a datagram goes one way. That must not get it past a rule that
 * rejects its ports, so each of these first fragments is tried with them. Returns those that are rejected.
 */
rl_packet_set rl_walk_reject_fragments(struct rl_walk *walk, enum rl_family family, rl_packet_set fragments);

RL_INLINE void rl_walk_read_origins(const struct rl_vector *vector,
                                    struct rl_classifier_input *restrict input)
{
    const size_t count = vector->count;
    const struct rl_origin first = *vector->origins[0];

    for (size_t i = 0; i < count; i++) {
        input->fields[RL_FIELD_IIF][i] = first.iif;
        input->fields[RL_FIELD_OIF][i] = first.oif;
        input->fields[RL_FIELD_VRF][i] = first.vrf;
        input->fields[RL_FIELD_MARK][i] = first.mark;
    }
    for (size_t i = rl_vector_has_one_origin(vector) ? count : 1; i < count; i++) {
        input->fields[RL_FIELD_IIF][i] = vector->origins[i]->iif;
        input->fields[RL_FIELD_OIF][i] = vector->origins[i]->oif;
        input->fields[RL_FIELD_VRF][i] = vector->origins[i]->vrf;
        input->fields[RL_FIELD_MARK][i] = vector->origins[i]->mark;
    }
}

/* Returns the first fragments, which are given no ports unless the walk `opens_fragments`. */
RL_INLINE rl_packet_set rl_walk_read_headers(const struct rl_walk *walk, enum rl_family family,
                                             struct rl_classifier_input *restrict input)
{
    const struct rl_vector *vector = walk->vector;
    const size_t count = vector->count;
    const bool needs_ports = walk->policy->classifier.fields & RL_PORT_FIELDS;
    uint32_t ports[RL_BURST];
    rl_packet_set fragments = 0;

    for (size_t i = 0; i < count; i++) {
        const uint8_t *ip = vector->headers[i];
        struct rl_transport transport = rl_ip_transport(ip, family);

        if (unlikely(transport.fragment) && !transport.later_fragment && needs_ports) {
            transport.fragment = !walk->opens_fragments;
            fragments |= (rl_packet_set)transport.fragment << i;
        }
        ports[i] = rl_ip_ports(ip, family, transport);
        input->fields[RL_FIELD_PROTOCOL][i] = transport.protocol;
        input->fields[RL_FIELD_DSFIELD][i] = rl_ip_dsfield(ip, family);
        if (family == RL_IP6)
            input->fields[RL_FIELD_FLOWLABEL][i] = rl_ip_flowlabel(ip, family);
    }
    for (size_t i = 0; i < count; i++) {
        input->fields[RL_FIELD_SPORT][i] = ports[i] >> 16;
        input->fields[RL_FIELD_DPORT][i] = ports[i] & UINT16_MAX;
        if (family == RL_IP4)
            input->fields[RL_FIELD_FLOWLABEL][i] = 0;
    }
    return fragments;
}

/* Classifies the whole burst, and returns the packets that some conditional rule matches. */
RL_INLINE rl_packet_set rl_walk_classify(struct rl_walk *walk, enum rl_family family)
{
    const struct rl_classifier *classifier = &walk->policy->classifier;
    const struct rl_vector *vector = walk->vector;
    const unsigned count = vector->count;
    struct rl_classifier_input input;

    input.dst = &vector->destinations;
    for (size_t i = 0; i < count; i++)
        rl_keys_set(&input.src, family, i, rl_ip_src(vector->headers[i], family));
    rl_walk_read_origins(vector, &input);
    walk->fragments = classifier->fields & RL_HEADER_FIELDS ? rl_walk_read_headers(walk, family, &input) : 0;
    return rl_classifier_classify(classifier, family, &input, &walk->rows, count) | walk->fragments;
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
        rl_walk_trace(walk->core, rule, outcome, table, ip, leaf);
}

RL_INLINE const struct rl_table *rl_rule_table(const struct rl_rule *rule, const struct rl_origin *origin)
{
    return rule->action == RL_ACTION_LOOKUP ? rule->table : origin->table;
}

/* Returns whether a feature claims the packet. The router's own are not offered, so a reply makes no loop. */
RL_INLINE bool rl_walk_offer(struct rl_walk *walk, enum rl_family family, unsigned i,
                             const struct rl_rule *rule)
{
    struct rl_vector *vector = walk->vector;

    if (walk->quietly || vector->origins[i]->iif == RL_LOOPBACK)
        return false;
    rl_walk_note(walk, family, i, rule, RL_OUTCOME_OFFERED, NULL, 0);
    vector->leaves[i] = RL_GROUP_CLAIMED;
    RL_FOREACH_FEATURE(feature)
        if (feature->claim && feature->claim(walk->core, rule, vector->packets[i], vector->origins[i]))
            return true;
    return false;
}

/* Goes on to the packet's next lookup and returns that rule, or decides the packet and returns NULL. */
RL_INLINE const struct rl_rule *rl_walk_advance(struct rl_walk *walk, enum rl_family family, unsigned i)
{
    const struct rl_policy *policy = walk->policy;

    for (;;) {
        const unsigned position = rl_classifier_next(&policy->classifier, &walk->rows, i, walk->positions[i]);

        if (unlikely(position == policy->classifier.rule_count)) {
            walk->vector->leaves[i] = RL_GROUP_MISS;
            return NULL;
        }
        const struct rl_rule *rule = &policy->rules[position];

        walk->positions[i] = rule->next;
        if (likely(rule->action <= RL_ACTION_LOOKUP_VRF)) {
            if (likely(!walk->vector->origins[i]->vrf || !rule->table || rule->table->id != RL_TABLE_LOCAL))
                return rule;
            rl_walk_note(walk, family, i, rule, RL_OUTCOME_OTHER_VRF, rule->table, 0);
        } else if (rule->action <= RL_ACTION_NOP) {
            rl_walk_note(walk, family, i, rule,
                         rule->action == RL_ACTION_GOTO ? RL_OUTCOME_GOTO : RL_OUTCOME_NOP, NULL, 0);
        } else if (rule->action >= RL_ACTION_OFFER_OR_RESUME) {
            if (rl_walk_offer(walk, family, i, rule))
                return NULL;
        } else {
            walk->vector->leaves[i] = RL_GROUP_BLACKHOLE_RULE + rule->action - RL_ACTION_BLACKHOLE;
            rl_walk_note(walk, family, i, rule, RL_OUTCOME_REJECT, NULL, 0);
            return NULL;
        }
    }
}

RL_INLINE enum rl_outcome rl_walk_judge(const struct rl_core *core, const struct rl_rule *rule, uint32_t leaf)
{
    if (rl_leaf_value(leaf) <= RL_GROUP_THROW)
        return leaf ? RL_OUTCOME_THROW : RL_OUTCOME_MISS;
    if (unlikely(rule->suppress >= 0) && (int)rl_leaf_length(leaf) <= rule->suppress &&
        rl_target_kind(rl_group_target(&core->plane->state.nexthops, leaf)) != RL_ADJACENCY_REJECT)
        return RL_OUTCOME_SUPPRESSED;
    return RL_OUTCOME_FOUND;
}

/* One round. Returns the packets that are still undecided. */
RL_INLINE rl_packet_set rl_walk_round(struct rl_walk *walk, enum rl_family family, rl_packet_set packets)
{
    struct rl_vector *vector = walk->vector;
    const struct rl_nexthops *nexthops = &walk->core->plane->state.nexthops;
    const struct rl_rule *rules[RL_BURST];
    const struct rl_table *tables[RL_BURST];
    struct rl_mixed mixed;
    unsigned places[RL_BURST];
    union rl_keys keys;
    uint32_t leaves[RL_BURST];
    unsigned lookups = 0;

    while (packets) {
        const unsigned i = rl_packet_set_pop(&packets);
        const struct rl_rule *rule = rl_walk_advance(walk, family, i);

        if (!rule)
            continue;
        rules[lookups] = rule;
        tables[lookups] = rl_rule_table(rule, vector->origins[i]);
        mixed.fibs[lookups] = rl_acquire(tables[lookups]->fibs[family]);
        rl_keys_set(&keys, family, lookups, rl_ip_dst(vector->headers[i], family));
        places[lookups++] = i;
    }
    rl_mixed_lookup(&mixed, family, &keys, leaves, lookups);
    for (unsigned k = 0; unlikely(rl_acquire(nexthops->lagging)) && k < lookups; k++) {
        const struct rl_addr dst = rl_addr_from(family, rl_ip_dst(vector->headers[places[k]], family));

        leaves[k] = rl_live_leaf(nexthops, tables[k], &dst, leaves[k]);
    }
    for (unsigned k = 0; k < lookups; k++) {
        const enum rl_outcome outcome = rl_walk_judge(walk->core, rules[k], leaves[k]);

        vector->leaves[places[k]] = leaves[k];
        rl_walk_note(walk, family, places[k], rules[k], outcome, tables[k], leaves[k]);
        packets |= (rl_packet_set)(outcome != RL_OUTCOME_FOUND) << places[k];
    }
    return packets;
}

/* Takes these packets of a classified burst on from their positions, until each is decided. */
RL_INLINE void rl_walk_on(struct rl_walk *walk, enum rl_family family, rl_packet_set packets)
{
    if (unlikely(packets & walk->fragments))
        packets ^= rl_walk_reject_fragments(walk, family, packets & walk->fragments);
    while (packets)
        packets = rl_walk_round(walk, family, packets);
}

/*
 * Most rules steer packets to a table that has only a default route. This decides those whose first rule from
 * position `from` on does, with no lookup, and returns the rest.
 */
RL_INLINE rl_packet_set rl_walk_to_defaults(const struct rl_walk *walk, enum rl_family family,
                                            rl_packet_set packets, unsigned from)
{
    const struct rl_policy *policy = walk->policy;
    const uint32_t limit = policy->classifier.unconditional[from];
    struct rl_vector *vector = walk->vector;
    struct rl_tally *tallies = walk->core->rules;
    rl_packet_set left = 0;

    while (packets) {
        const unsigned i = rl_packet_set_pop(&packets);
        const uint32_t position = walk->rows.firsts[i];
        const struct rl_rule *rule = &policy->rules[position];
        const uint32_t leaf = likely(position < limit && rule->steers)
                                  ? rl_fib_only_leaf(rl_acquire(rule->table->fibs[family]))
                                  : 0;

        if (likely(rl_leaf_value(leaf) > RL_GROUP_THROW)) {
            vector->leaves[i] = leaf;
            rl_tally_add(&tallies[rule->counter], 1, vector->lengths[i] & RL_LENGTH_BITS);
        } else {
            left |= (rl_packet_set)1 << i;
        }
    }
    return left;
}

/* Takes them through the whole list. */
RL_INLINE void rl_walk_rules(struct rl_walk *walk, enum rl_family family, rl_packet_set packets)
{
    const struct rl_state *state = &walk->core->plane->state;
    const bool may_skip_local = walk->policy->local_first && !walk->core->trace;
    rl_packet_set local = rl_vector_maybe_local(walk->vector, family, &state->local_filters[family]);

    if (may_skip_local && !walk->quietly && !rl_acquire(state->nexthops.lagging)) {
        const rl_packet_set ordinary = packets & ~local & ~walk->fragments;

        packets = (packets ^ ordinary) | rl_walk_to_defaults(walk, family, ordinary, 1);
        if (!packets)
            return;
    }
    for (size_t i = 0; i < RL_BURST; i++)
        walk->positions[i] = may_skip_local;
    while (local)
        walk->positions[rl_packet_set_pop(&local)] = 0;
    rl_walk_on(walk, family, packets);
}

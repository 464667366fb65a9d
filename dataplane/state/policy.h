/* One family's rule list, compiled. The writer builds it aside and swaps it in whole. */
#pragma once

#include "lookup/classifier.h"
#include "state/spec.h"
#include "state/table.h"

struct rl_rule {
    const struct rl_table *table;
    enum rl_action action : 8;
    bool steers; /* it looks in a table other than `local`, and takes whatever that has */
    int suppress;
    uint32_t counter;
    uint32_t next; /* the position to go on from: the following one, or a goto's target */
    uint32_t priority;
    uint32_t queue; /* that the rule offers its packets to */
};

struct rl_policy {
    /* The list starts with `from all lookup local`, which a packet may skip if the local filter allows. */
    bool local_first;
    /* The lookup that a packet then comes to if it matches no conditional rule, outside a VRF and inside
     * one; or NULL if what it comes to is not a plain lookup. */
    const struct rl_rule *shortcuts[2];
    bool plain;  /* no rule comes before the shortcuts, so packets need not be classified to take them */
    bool offers; /* some rule offers packets to a feature */
    struct rl_classifier classifier;
    struct rl_rule rules[];
};

/* `specs` are in order, and those for the other family are ignored. Tables are made as needed. */
struct rl_policy *rl_policy_compile(enum rl_family family, const struct rl_rule_spec *specs, unsigned count,
                                    struct rl_tables *tables);
void rl_policy_destroy(struct rl_policy *policy);

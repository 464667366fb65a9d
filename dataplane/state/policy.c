#include "state/policy.h"

#include "base/memory.h"

#include <stdlib.h>

/* The first rule of exactly that priority. Without one, a goto does nothing. */
static uint32_t goto_target(const struct rl_rule_spec *const *specs, unsigned count, unsigned position)
{
    for (unsigned later = position + 1; later < count && specs[later]->priority <= specs[position]->argument;
         later++)
        if (specs[later]->priority == specs[position]->argument)
            return later;
    return position + 1;
}

static bool is_plain_lookup(const struct rl_rule_spec *spec)
{
    return spec->action == RL_ACTION_LOOKUP && spec->suppress < 0 && rl_match_is_unconditional(&spec->match);
}

static bool is_plain_vrf_lookup(const struct rl_rule_spec *spec)
{
    const struct rl_selector *vrfs = &spec->match.selectors[RL_FIELD_VRF];
    struct rl_match rest = spec->match;

    rest.fields ^= 1U << RL_FIELD_VRF;
    return spec->action == RL_ACTION_LOOKUP_VRF && spec->suppress < 0 && rl_match_is_unconditional(&rest) &&
           vrfs->value == 1 && vrfs->last >= RL_MAX_VRFS;
}

static void find_shortcuts(struct rl_policy *policy, const struct rl_rule_spec *const *specs, unsigned count)
{
    policy->local_first = count && is_plain_lookup(specs[0]) && specs[0]->argument == RL_TABLE_LOCAL;

    const unsigned first = policy->local_first;
    const unsigned common = policy->classifier.unconditional[first];

    if (common == count || !is_plain_lookup(specs[common]) || specs[common]->argument == RL_TABLE_LOCAL)
        return;
    policy->plain = common == first || (common == first + 1 && is_plain_vrf_lookup(specs[first]));
    policy->shortcuts[false] = &policy->rules[common];
    policy->shortcuts[true] = &policy->rules[policy->plain ? first : common];
}

static bool fill(struct rl_policy *policy, enum rl_family family, const struct rl_rule_spec *const *specs,
                 unsigned count, struct rl_tables *tables)
{
    for (unsigned position = 0; position < count; position++) {
        const struct rl_rule_spec *spec = specs[position];
        struct rl_rule *rule = &policy->rules[position];

        rule->action = spec->action;
        rule->suppress = spec->suppress;
        rule->steers =
            spec->action == RL_ACTION_LOOKUP && spec->suppress < 0 && spec->argument != RL_TABLE_LOCAL;
        rule->counter = spec->counter;
        rule->priority = spec->priority;
        rule->queue = spec->argument;
        policy->offers |= spec->action >= RL_ACTION_OFFER_OR_RESUME;
        rule->next = spec->action == RL_ACTION_GOTO ? goto_target(specs, count, position) : position + 1;
        if (spec->action == RL_ACTION_LOOKUP && !(rule->table = rl_table_get(tables, spec->argument)))
            return false;
    }
    _Static_assert(offsetof(struct rl_rule_spec, match) == 0, "a rule's address is its match's");
    if (rl_classifier_build(&policy->classifier, family, (const struct rl_match *const *)specs, count))
        return false;
    find_shortcuts(policy, specs, count);
    return true;
}

struct rl_policy *rl_policy_compile(enum rl_family family, const struct rl_rule_spec *specs, unsigned count,
                                    struct rl_tables *tables)
{
    struct rl_policy *policy = rl_allocate(sizeof(*policy) + count * sizeof(*policy->rules), "the rules");
    const struct rl_rule_spec **chosen = rl_allocate(count * sizeof(void *), "the rules");
    unsigned chosen_count = 0;

    for (unsigned i = 0; chosen && i < count; i++)
        if (specs[i].families[family])
            chosen[chosen_count++] = &specs[i];
    if (!policy || !chosen || !fill(policy, family, chosen, chosen_count, tables)) {
        rl_policy_destroy(policy);
        policy = NULL;
    }
    free(chosen);
    return policy;
}

void rl_policy_destroy(struct rl_policy *policy)
{
    if (policy)
        rl_classifier_release(&policy->classifier);
    free(policy);
}

/* A ruleset in force. The writer builds it aside, and swaps it in while the cores pause. */
#pragma once

#include "features/firewall/set.h"
#include "lookup/classifier.h"
#include "pipeline/report.h"

struct rl_index {
    struct rl_classifier classifier;
    uint32_t *starts;
};

struct rl_program {
    struct rl_op *ops;
    uint32_t *chains;
    struct rl_stage *stages[RL_CHAIN_HOOKS];
    unsigned stage_counts[RL_CHAIN_HOOKS];
    struct rl_index *indexes;
    unsigned index_count;
    bool tracks, marks;
};

struct rl_ruleset {
    struct rl_program programs[RL_FAMILIES];
    bool transit, translates, shared;
    char *texts;

    unsigned set_count;
    struct rl_set **sets;
    struct rl_set **spare_sets; /* the writer's: those that are to take their places, and then the old ones */
    uint32_t *former_sets;

    /* A slot has a tally for each core, and one word that they share. */
    unsigned slot_count, cores;
    size_t tallies_each;
    struct rl_tally *tallies;
    uint64_t *words;
    uint32_t *former_slots;
};

struct rl_ruleset *rl_ruleset_create(const struct rl_ruleset_spec *spec, unsigned cores, uint64_t seed);
void rl_ruleset_destroy(struct rl_ruleset *ruleset);

/* While the cores pause: takes over the sets and slots that it has in common with `old`. */
void rl_ruleset_inherit(struct rl_ruleset *ruleset, struct rl_ruleset *old);

struct rl_tally rl_ruleset_tally(const struct rl_ruleset *ruleset, unsigned slot);

RL_INLINE struct rl_tally *rl_tallies_of(const struct rl_ruleset *ruleset, unsigned core)
{
    return ruleset->tallies + core * ruleset->tallies_each;
}

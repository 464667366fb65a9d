#include "features/firewall/ruleset.h"

#include "base/memory.h"

#include <stdlib.h>

#define WHAT "a ruleset"

/* Allocates `count` items for `to`, and copies them from `from` unless that is NULL. Gives NULL on failure.
 */
#define PROVIDE(to, from, count) ((to) = provide(from, (count) * sizeof(__typeof__(*(to)))))

static void *provide(const void *from, size_t size)
{
    void *memory = rl_allocate_aligned(size + 1, WHAT);

    return memory && from && size ? memcpy(memory, from, size) : memory;
}

static bool build_index(struct rl_index *index, enum rl_family family, const struct rl_index_spec *spec)
{
    const struct rl_match **matches;

    if (!PROVIDE(index->starts, spec->starts, spec->count + 1) || !PROVIDE(matches, NULL, spec->count))
        return false;
    for (unsigned i = 0; i < spec->count; i++)
        matches[i] = &spec->matches[i];

    const bool built = !rl_classifier_build(&index->classifier, family, matches, spec->count);

    free(matches);
    return built;
}

static bool build_program(struct rl_program *program, enum rl_family family,
                          const struct rl_program_spec *spec)
{
    if (!PROVIDE(program->ops, spec->ops, spec->op_count) ||
        !PROVIDE(program->chains, spec->chains, spec->chain_count) ||
        !PROVIDE(program->indexes, NULL, spec->index_count))
        return false;
    for (size_t i = 0; i < spec->op_count; i++)
        program->marks |= program->ops[i].code == RL_OP_SET_MARK;
    for (enum rl_chain_hook hook = 0; hook < RL_CHAIN_HOOKS; hook++) {
        if (!PROVIDE(program->stages[hook], spec->stages[hook], spec->stage_counts[hook]))
            return false;
        program->stage_counts[hook] = spec->stage_counts[hook];
        for (unsigned i = 0; i < spec->stage_counts[hook]; i++)
            program->tracks |= spec->stages[hook][i].kind == RL_STAGE_TRACK;
    }
    while (program->index_count < spec->index_count) {
        const unsigned i = program->index_count++;

        if (!build_index(&program->indexes[i], family, &spec->indexes[i]))
            return false;
    }
    return true;
}

static bool build(struct rl_ruleset *ruleset, const struct rl_ruleset_spec *spec, uint64_t seed)
{
    if (!PROVIDE(ruleset->texts, spec->texts, spec->text_size) ||
        !PROVIDE(ruleset->tallies, NULL, ruleset->cores * ruleset->tallies_each) ||
        !PROVIDE(ruleset->words, NULL, spec->slot_count) ||
        !PROVIDE(ruleset->former_slots, spec->slots, spec->slot_count) ||
        !PROVIDE(ruleset->sets, NULL, spec->set_count) ||
        !PROVIDE(ruleset->spare_sets, NULL, spec->set_count) ||
        !PROVIDE(ruleset->former_sets, NULL, spec->set_count))
        return false;
    ruleset->set_count = spec->set_count;
    for (unsigned i = 0; i < spec->set_count; i++) {
        ruleset->former_sets[i] = spec->sets[i].former;
        if (spec->sets[i].former == RL_FRESH && !(ruleset->sets[i] = rl_set_create(&spec->sets[i], seed)))
            return false;
    }
    RL_FOREACH_FAMILY(family)
        if (!build_program(&ruleset->programs[family], family, &spec->programs[family]))
            return false;
    return true;
}

struct rl_ruleset *rl_ruleset_create(const struct rl_ruleset_spec *spec, unsigned cores, uint64_t seed)
{
    struct rl_ruleset *ruleset = rl_allocate(sizeof(*ruleset), WHAT);

    if (!ruleset)
        return NULL;
    *ruleset = (struct rl_ruleset){
        .transit = spec->transit,
        .translates = spec->translates,
        .shared = spec->shared,
        .slot_count = spec->slot_count,
        .cores = cores,
        .tallies_each =
            RTE_ALIGN_CEIL((size_t)spec->slot_count, RTE_CACHE_LINE_SIZE / sizeof(struct rl_tally)),
    };
    if (build(ruleset, spec, seed))
        return ruleset;
    rl_ruleset_destroy(ruleset);
    return NULL;
}

static void release_program(struct rl_program *program)
{
    for (unsigned i = 0; i < program->index_count; i++) {
        rl_classifier_release(&program->indexes[i].classifier);
        free(program->indexes[i].starts);
    }
    for (enum rl_chain_hook hook = 0; hook < RL_CHAIN_HOOKS; hook++)
        free(program->stages[hook]);
    free(program->indexes);
    free(program->chains);
    free(program->ops);
}

void rl_ruleset_destroy(struct rl_ruleset *ruleset)
{
    if (!ruleset)
        return;
    RL_FOREACH_FAMILY(family)
        release_program(&ruleset->programs[family]);
    for (unsigned i = 0; i < ruleset->set_count; i++) {
        rl_set_destroy(ruleset->sets[i]);
        rl_set_destroy(ruleset->spare_sets[i]);
    }
    void *const parts[] = {ruleset->texts, ruleset->tallies,    ruleset->words,       ruleset->former_slots,
                           ruleset->sets,  ruleset->spare_sets, ruleset->former_sets, ruleset};

    for (unsigned i = 0; i < RTE_DIM(parts); i++)
        free(parts[i]);
}

struct rl_tally rl_ruleset_tally(const struct rl_ruleset *ruleset, unsigned slot)
{
    struct rl_tally sum = {0};

    for (unsigned core = 0; core < ruleset->cores; core++) {
        sum.packets += rl_tallies_of(ruleset, core)[slot].packets;
        sum.bytes += rl_tallies_of(ruleset, core)[slot].bytes;
    }
    return sum;
}

void rl_ruleset_inherit(struct rl_ruleset *ruleset, struct rl_ruleset *old)
{
    for (unsigned i = 0; i < ruleset->set_count; i++) {
        if (ruleset->former_sets[i] != RL_FRESH) {
            ruleset->sets[i] = old->sets[ruleset->former_sets[i]];
            old->sets[ruleset->former_sets[i]] = NULL;
        }
    }
    for (unsigned i = 0; i < ruleset->slot_count; i++) {
        if (ruleset->former_slots[i] != RL_FRESH) {
            ruleset->tallies[i] = rl_ruleset_tally(old, ruleset->former_slots[i]);
            ruleset->words[i] = old->words[ruleset->former_slots[i]];
        }
    }
}

/*
 * A flow table, by tuple-space search: a hash for each mask, tried in the order of their highest priorities.
 *
 * Readers take no lock. One writer links and unlinks flows one at a time, and each flow says in which of the
 * switch's two views it counts, so linking one does not put it in force. What the writer replaces goes to a
 * defer queue.
 */
#pragma once

#include "base/rcu.h"
#include "features/openflow/key.h"

struct rl_flow {
    uint32_t counter;
    uint16_t priority;
    uint8_t views; /* a bit for each */
    uint8_t word_count;
    uint64_t words[]; /* those of the key that its mask covers; then its program */
};

RL_INLINE const struct rl_flow_op *rl_flow_program(const struct rl_flow *flow)
{
    return (const struct rl_flow_op *)(flow->words + flow->word_count);
}

struct rl_subtable;

/* All zeros is an empty one. */
struct rl_flow_table {
    struct rl_subtable_order *order; /* all that readers see */
    struct rl_subtable *first;
    unsigned mask_count;
    bool disordered; /* until rl_flow_table_order() */
};

/* Sets each of `flows` to the key's best match in the view, or to NULL. There is at most a burst. */
void rl_flow_table_lookup(const struct rl_flow_table *table, unsigned view,
                          const union rl_flow_key *const *keys, const struct rl_flow **flows, unsigned count);

/* The table's subtable for a mask, which is made if need be. */
struct rl_subtable *rl_subtable_get(struct rl_flow_table *table, const union rl_flow_key *mask,
                                    uint64_t seed);

/* A flow that is not linked, and is in no view. Release it with free(). */
struct rl_flow *rl_flow_create(const struct rl_subtable *subtable, const union rl_flow_key *value,
                               uint16_t priority, const void *program, size_t size);

struct rl_flow *rl_subtable_find(const struct rl_subtable *subtable, const union rl_flow_key *value,
                                 uint16_t priority, unsigned view);
int rl_subtable_link(struct rl_subtable *subtable, struct rl_flow *flow, struct rl_defer_queue *deferred);
void rl_subtable_unlink(struct rl_subtable *subtable, const struct rl_flow *flow);

/* It must succeed between linking a flow and showing its view. After unlinking one, it only tidies up. */
int rl_flow_table_order(struct rl_flow_table *table, struct rl_defer_queue *deferred);

void rl_flow_table_release(struct rl_flow_table *table);

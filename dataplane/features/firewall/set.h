/*
 * Sets and maps. Exact keys are hashed. Ranges are sorted by one field, and searched by halves.
 *
 * A set that rules change has a lock. Any other never changes: the writer swaps a new one in.
 */
#pragma once

#include "features/firewall/spec.h"

struct rl_set;

struct rl_set *rl_set_create(const struct rl_set_spec *spec, uint64_t seed);
void rl_set_destroy(struct rl_set *set);

/* If the key is there, copies a map's data for it. */
bool rl_set_lookup(struct rl_set *set, const rl_value *key, uint64_t now, rl_value *data);

/*
 * The rest are for a set that rules change. This adds a key and the data after it, unless it is there.
 * Returns a word that is the element's own, for a limit to use, or NULL if the set is full.
 */
uint64_t *rl_set_add(struct rl_set *set, const rl_value *key, uint64_t now, uint64_t expires, bool renew);
void rl_set_delete(struct rl_set *set, const rl_value *key);

/* What rl_set_add() would return, but it changes nothing. `spare` stands in for a new element's word. */
uint64_t *rl_set_would_add(struct rl_set *set, const rl_value *key, uint64_t now, uint64_t *spare);

/* Takes elements as in rl_set_spec. It deletes those that have expired, and adds or renews the others. */
void rl_set_merge(struct rl_set *set, const void *elements, size_t size, uint64_t now);

void rl_set_list(struct rl_set *set, uint64_t now,
                 void (*visit)(void *context, const void *bytes, size_t size), void *context);

/*
 * Every route of one family in one table, losers included. Only the writer changes it.
 *
 * It is an open-addressed hash on the prefix, in which a prefix's candidates simply take a slot each.
 * An IPv4 route costs 16 bytes and no pointer. Entries move when others come and go.
 */
#pragma once

#include "state/spec.h"

#include <rte_rwlock.h>

struct rl_rib_route {
    uint32_t metric;
    uint32_t group : 22; /* 0 in an empty slot */
    uint32_t stale : 1;
    uint32_t exported : 1;
    uint32_t protocol : 8;
    uint16_t owner;
    uint8_t length;
};

struct rl_rib_entry {
    struct rl_rib_route route;
    uint8_t address[];
};

struct rl_rib {
    char *slots;
    size_t capacity; /* 0 or a power of two */
    size_t count;
    enum rl_family family;
    uint32_t count_by_length[129];
    struct rl_share *shares; /* in no order; one stays, though it be empty, until rl_rib_shrink() */
    unsigned share_count;
    rte_rwlock_t lock; /* for state/fallback.h. The writer holds it for one entry's change at a time. */
};

/* Takes out every route, and frees all its memory. */
void rl_rib_clear(struct rl_rib *rib);

/* For any thread but the writer. */
static inline void rl_rib_begin_reading(const struct rl_rib *rib)
{
    rte_rwlock_read_lock((rte_rwlock_t *)&rib->lock);
}

static inline void rl_rib_end_reading(const struct rl_rib *rib)
{
    rte_rwlock_read_unlock((rte_rwlock_t *)&rib->lock);
}

/* Which of one prefix's routes is preferred. */
static inline bool rl_rib_outranks(const struct rl_rib_route *a, const struct rl_rib_route *b)
{
    if (a->metric != b->metric)
        return a->metric < b->metric;
    return a->owner != b->owner ? a->owner < b->owner : a->group < b->group;
}

/* Makes room for one more entry of this owner's. Room is only taken away again by rl_rib_shrink(). */
int rl_rib_reserve(struct rl_rib *rib, uint16_t owner);
void rl_rib_shrink(struct rl_rib *rib);

/* Starts to fetch the place where a prefix's routes are, for a caller who will soon want them. */
void rl_rib_prefetch(const struct rl_rib *rib, const struct rl_prefix *prefix);

void rl_rib_insert(struct rl_rib *rib, const struct rl_prefix *prefix, struct rl_rib_route route);
void rl_rib_erase(struct rl_rib *rib, struct rl_rib_entry *entry);

struct rl_prefix rl_rib_prefix(const struct rl_rib *rib, const struct rl_rib_entry *entry);

/* Its entries by address, for the caller to free; or NULL if it has none, or there is no memory. */
const struct rl_rib_entry **rl_rib_sort(const struct rl_rib *rib);

/* The entry after `previous`, or the first if that is NULL. */
struct rl_rib_entry *rl_rib_next(const struct rl_rib *rib, const struct rl_rib_entry *previous);
struct rl_rib_entry *rl_rib_next_candidate(const struct rl_rib *rib, const struct rl_prefix *prefix,
                                           const struct rl_rib_entry *previous);

#define RL_FOREACH_ROUTE(entry, rib) \
    for (struct rl_rib_entry * (entry) = rl_rib_next(rib, NULL); entry; (entry) = rl_rib_next(rib, entry))

#define RL_FOREACH_CANDIDATE(entry, rib, prefix)                                          \
    for (struct rl_rib_entry * (entry) = rl_rib_next_candidate(rib, prefix, NULL); entry; \
         (entry) = rl_rib_next_candidate(rib, prefix, entry))

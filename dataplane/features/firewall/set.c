#include "features/firewall/set.h"

#include "base/bytes.h"
#include "base/memory.h"

#include <pthread.h>
#include <stdlib.h>

#define MOST_CONSIDERED 64 /* for having expired, before a full set refuses an element */

/* An element's last value. */
struct lifetime {
    uint64_t expires;
    uint64_t word;
};

struct rl_set {
    unsigned fields, data, stride; /* in values */
    bool ranged, dynamic;
    uint32_t count, capacity;
    rl_value *elements;

    /* If ranged. A link is an element's place plus 1, or 0 for none. */
    unsigned sorted_by;  /* the field in which the elements overlap least */
    uint32_t *enclosing; /* links each to the nearest before it that, in that field, ends above it */

    /* If not: a hash table, with chains of links. */
    uint32_t *buckets, *links;
    uint32_t bucket_count;
    uint64_t seed;
    uint32_t first_free, hand;
    pthread_mutex_t lock;
};

static rl_value *element_at(const struct rl_set *set, size_t place)
{
    return set->elements + place * set->stride;
}

static struct lifetime *lifetime_of(const struct rl_set *set, rl_value *element)
{
    return (struct lifetime *)(element + set->stride - 1);
}

static uint32_t *bucket_of(const struct rl_set *set, const rl_value *key)
{
    uint64_t hash = set->seed;

    for (unsigned i = 0; i < set->fields; i++)
        hash = rl_hash_word(rl_hash_word(hash, (uint64_t)(key[i] >> 64)), (uint64_t)key[i]);
    return &set->buckets[(hash >> 32) * set->bucket_count >> 32];
}

static bool has_key(const struct rl_set *set, const rl_value *element, const rl_value *key)
{
    for (unsigned i = 0; i < set->fields; i++)
        if (set->ranged ? key[i] < element[i] || key[i] > element[set->fields + i] : key[i] != element[i])
            return false;
    return true;
}

/* The link to the element with this key, expired or not; or else the end of its chain. */
static uint32_t *link_to(const struct rl_set *set, uint32_t *link, const rl_value *key)
{
    while (*link && !has_key(set, element_at(set, *link - 1), key))
        link = &set->links[*link - 1];
    return link;
}

static rl_value *find_exact(const struct rl_set *set, uint32_t *bucket, const rl_value *key, uint64_t now)
{
    const uint32_t link = *link_to(set, bucket, key);

    return link && lifetime_of(set, element_at(set, link - 1))->expires > now ? element_at(set, link - 1)
                                                                              : NULL;
}

/* These are of the field that the set is sorted by. */
static rl_value start_at(const struct rl_set *set, size_t place)
{
    return element_at(set, place)[set->sorted_by];
}

static rl_value end_at(const struct rl_set *set, size_t place)
{
    return element_at(set, place)[set->fields + set->sorted_by];
}

static rl_value *find_range(const struct rl_set *set, const rl_value *key, uint64_t now)
{
    const rl_value sought = key[set->sorted_by];
    uint32_t last = 0; /* that begins at or below the key, if any does */

    for (uint32_t span = set->count; span > 1; span -= span / 2)
        last += start_at(set, last + span / 2) <= sought ? span / 2 : 0;
    for (uint32_t link = last + (set->count != 0); link;) {
        const uint32_t place = link - 1;
        rl_value *element = element_at(set, place);

        if (has_key(set, element, key) && lifetime_of(set, element)->expires > now)
            return element;
        link = end_at(set, place) < sought ? set->enclosing[place] : place;
    }
    return NULL;
}

static bool give_data(const struct rl_set *set, const rl_value *element, rl_value *data)
{
    for (unsigned i = 0; element && i < set->data; i++)
        data[i] = element[set->stride - 1 - set->data + i];
    return element != NULL;
}

bool rl_set_lookup(struct rl_set *set, const rl_value *key, uint64_t now, rl_value *data)
{
    if (set->ranged)
        return give_data(set, find_range(set, key, now), data);

    uint32_t *bucket = bucket_of(set, key);

    if (!set->dynamic)
        return give_data(set, find_exact(set, bucket, key, now), data);
    if (!rl_acquire(*bucket)) /* so most misses take no lock */
        return false;
    pthread_mutex_lock(&set->lock);
    const bool found = give_data(set, find_exact(set, bucket, key, now), data);

    pthread_mutex_unlock(&set->lock);
    return found;
}

static void remove_key(struct rl_set *set, const rl_value *key)
{
    uint32_t *link = link_to(set, bucket_of(set, key), key);
    const uint32_t removed = *link;

    if (!removed)
        return;
    rl_publish(*link, set->links[removed - 1]);
    lifetime_of(set, element_at(set, removed - 1))->expires = 0;
    set->links[removed - 1] = set->first_free;
    set->first_free = removed;
}

/* A link to an element that is not in use, or 0. While none is free, each that the hand meets is in a chain.
 */
static uint32_t take_element(struct rl_set *set, uint64_t now)
{
    const unsigned most = set->count == set->capacity ? MOST_CONSIDERED : 2;

    for (unsigned i = 0; i < most && set->count && !set->first_free; i++) {
        rl_value *element = element_at(set, set->hand = (set->hand + 1) % set->count);

        if (lifetime_of(set, element)->expires <= now)
            remove_key(set, element);
    }
    const uint32_t link = set->first_free;

    if (!link)
        return set->count < set->capacity ? ++set->count : 0;
    set->first_free = set->links[link - 1];
    return link;
}

uint64_t *rl_set_add(struct rl_set *set, const rl_value *key, uint64_t now, uint64_t expires, bool renew)
{
    uint32_t *bucket = bucket_of(set, key);

    pthread_mutex_lock(&set->lock);
    rl_value *element = find_exact(set, bucket, key, now);

    if (!element) {
        remove_key(set, key);

        const uint32_t link = take_element(set, now);

        if (link) {
            element = memcpy(element_at(set, link - 1), key, (set->stride - 1) * sizeof(*key));
            *lifetime_of(set, element) = (struct lifetime){expires};
            set->links[link - 1] = *bucket;
            rl_publish(*bucket, link);
        }
    } else if (renew) {
        lifetime_of(set, element)->expires = expires;
    }
    pthread_mutex_unlock(&set->lock);
    return element ? &lifetime_of(set, element)->word : NULL;
}

uint64_t *rl_set_would_add(struct rl_set *set, const rl_value *key, uint64_t now, uint64_t *spare)
{
    pthread_mutex_lock(&set->lock);
    rl_value *element = find_exact(set, bucket_of(set, key), key, now);
    bool room = element || set->first_free || set->count < set->capacity;

    for (uint32_t i = 1; !room && i <= MOST_CONSIDERED; i++)
        room = lifetime_of(set, element_at(set, (set->hand + i) % set->count))->expires <= now;
    *spare = element ? lifetime_of(set, element)->word : 0;
    pthread_mutex_unlock(&set->lock);
    return room ? spare : NULL;
}

void rl_set_delete(struct rl_set *set, const rl_value *key)
{
    pthread_mutex_lock(&set->lock);
    remove_key(set, key);
    pthread_mutex_unlock(&set->lock);
}

void rl_set_merge(struct rl_set *set, const void *elements, size_t size, uint64_t now)
{
    const size_t each = set->stride * sizeof(rl_value);
    rl_value element[2 * RL_REGISTERS];

    for (size_t at = 0; set->dynamic && at + each <= size; at += each) {
        const uint64_t expires =
            (uint64_t)((rl_value *)memcpy(element, (const char *)elements + at, each))[set->stride - 1];

        if (expires > now)
            rl_set_add(set, element, now, expires, true);
        else
            rl_set_delete(set, element);
    }
}

void rl_set_list(struct rl_set *set, uint64_t now,
                 void (*visit)(void *context, const void *bytes, size_t size), void *context)
{
    for (uint32_t place = 0; place < rl_acquire(set->count); place++) {
        pthread_mutex_lock(&set->lock);
        if (lifetime_of(set, element_at(set, place))->expires > now)
            visit(context, element_at(set, place), set->stride * sizeof(rl_value));
        pthread_mutex_unlock(&set->lock);
    }
}

/* Of two that begin together the wider comes first, so that a search meets a catch-all last. */
static int by_start(const void *one, const void *other, void *context)
{
    const struct rl_set *set = context;
    const rl_value *a = (const rl_value *)one + set->sorted_by;
    const rl_value *b = (const rl_value *)other + set->sorted_by;
    const unsigned end = set->fields;

    return *a != *b ? (*a > *b) - (*a < *b) : (a[end] < b[end]) - (a[end] > b[end]);
}

/* Returns how many elements then overlap the one before them in that field. */
static uint32_t sort_by(struct rl_set *set, unsigned field)
{
    uint32_t overlaps = 0;

    set->sorted_by = field;
    qsort_r(set->elements, set->count, set->stride * sizeof(rl_value), by_start, set);
    for (uint32_t place = 1; place < set->count; place++)
        overlaps += start_at(set, place) <= end_at(set, place - 1);
    return overlaps;
}

static bool sort_ranges(struct rl_set *set)
{
    uint32_t fewest = UINT32_MAX;
    unsigned best = 0;

    if (!(set->enclosing = rl_allocate(set->count * sizeof(*set->enclosing), "a set")))
        return false;
    for (unsigned field = 0; field < set->fields && fewest; field++) {
        const uint32_t overlaps = sort_by(set, field);

        best = overlaps < fewest ? field : best;
        fewest = RTE_MIN(fewest, overlaps);
    }
    if (best != set->sorted_by)
        sort_by(set, best);
    for (uint32_t place = 0; place < set->count; place++) {
        uint32_t link = place;

        while (link && end_at(set, link - 1) <= end_at(set, place))
            link = set->enclosing[link - 1];
        set->enclosing[place] = link;
    }
    return true;
}

static bool hash_keys(struct rl_set *set)
{
    set->bucket_count = 2 * set->capacity + 1;
    if (!(set->buckets =
              rl_allocate((set->bucket_count + (size_t)set->capacity) * sizeof(uint32_t), "a set")))
        return false;
    set->links = set->buckets + set->bucket_count;
    for (uint32_t place = 0; place < set->count; place++) {
        uint32_t *bucket = bucket_of(set, element_at(set, place));

        set->links[place] = *bucket;
        *bucket = place + 1;
    }
    return true;
}

struct rl_set *rl_set_create(const struct rl_set_spec *spec, uint64_t seed)
{
    const unsigned stride = (spec->fields << spec->ranged) + spec->data + 1;
    const uint32_t count = spec->size / (stride * sizeof(rl_value));
    struct rl_set *set = rl_allocate(sizeof(*set), "a set");

    if (!set)
        return NULL;
    *set = (struct rl_set){spec->fields,
                           spec->data,
                           stride,
                           spec->ranged,
                           spec->capacity != 0,
                           count,
                           RTE_MAX(count, spec->capacity),
                           .seed = seed};
    pthread_mutex_init(&set->lock, NULL);
    if ((set->elements = rl_allocate((size_t)set->capacity * stride * sizeof(rl_value), "a set"))) {
        memcpy(set->elements, spec->elements, (size_t)count * stride * sizeof(rl_value));
        if (set->ranged ? sort_ranges(set) : hash_keys(set))
            return set;
    }
    rl_set_destroy(set);
    return NULL;
}

void rl_set_destroy(struct rl_set *set)
{
    if (!set)
        return;
    pthread_mutex_destroy(&set->lock);
    free(set->elements);
    free(set->enclosing);
    free(set->buckets);
    free(set);
}

/* The writer's side of a flow table. */
#include "features/openflow/subtable.h"

#include "base/error.h"
#include "base/memory.h"

#include <errno.h>
#include <stdlib.h>

#define MOST_PER_BUCKET 3 /* on average, so that few overflow */

/* The words of the mask that have a bit in `chosen`. */
static struct rl_key_words select_words(const union rl_flow_key *mask, uint32_t chosen)
{
    struct rl_key_words words = {0};

    for (unsigned place = 0; place < RL_KEY_WORDS; place++) {
        if (mask->words[place] && chosen >> place & 1) {
            words.places[words.count] = place;
            words.masks[words.count++] = mask->words[place];
        }
    }
    return words;
}

static union rl_flow_key value_of(const struct rl_subtable *subtable, const struct rl_flow *flow)
{
    union rl_flow_key value = {.words = {0}};

    for (unsigned i = 0; i < flow->word_count; i++)
        value.words[subtable->words.places[i]] = flow->words[i];
    return value;
}

static uint64_t hash_value(const struct rl_flow_buckets *buckets, union rl_flow_key value)
{
    return rl_hash_key(&buckets->hashed, buckets->hashed.count, buckets->seed, &value);
}

static struct rl_flow_buckets *create_buckets(size_t count, uint64_t seed, struct rl_key_words hashed)
{
    struct rl_flow_buckets *buckets = rl_allocate_aligned(
        sizeof(*buckets) + count * (sizeof(struct rl_flow_bucket) + sizeof(uint64_t)), "flows");

    if (buckets)
        *buckets = (struct rl_flow_buckets){
            .last = count - 1, .seed = seed, .hashed = hashed, .filters = (uint64_t *)&buckets->at[count]};
    return buckets;
}

struct rl_subtable *rl_subtable_get(struct rl_flow_table *table, const union rl_flow_key *mask, uint64_t seed)
{
    struct rl_subtable *subtable = table->first;

    while (subtable && memcmp(subtable->mask.words, mask->words, sizeof(mask->words)) != 0)
        subtable = subtable->next;
    if (subtable)
        return subtable;
    if (table->mask_count == RL_MAX_FLOW_MASKS) {
        rl_fail(ENOSPC, "a table's flows have at most %d different masks", RL_MAX_FLOW_MASKS);
        return NULL;
    }
    subtable = rl_allocate_aligned(sizeof(*subtable), "flows");
    if (!subtable || !(subtable->buckets = create_buckets(1, seed, (struct rl_key_words){0}))) {
        free(subtable);
        return NULL;
    }
    subtable->words = select_words(mask, UINT32_MAX);
    subtable->mask = *mask;
    subtable->table = table;
    subtable->next = table->first;
    table->first = subtable;
    table->mask_count++;
    table->disordered = true;
    return subtable;
}

struct rl_flow *rl_flow_create(const struct rl_subtable *subtable, const union rl_flow_key *value,
                               uint16_t priority, const void *program, size_t size)
{
    struct rl_flow *flow =
        rl_allocate_aligned(sizeof(*flow) + subtable->words.count * sizeof(uint64_t) + size, "a flow");

    if (!flow)
        return NULL;
    flow->priority = priority;
    flow->word_count = subtable->words.count;
    for (unsigned i = 0; i < subtable->words.count; i++)
        flow->words[i] = value->words[subtable->words.places[i]];
    memcpy(flow->words + flow->word_count, program, size);
    return flow;
}

struct rl_flow *rl_subtable_find(const struct rl_subtable *subtable, const union rl_flow_key *value,
                                 uint16_t priority, unsigned view)
{
    return rl_subtable_probe(subtable, subtable->buckets, value, hash_value(subtable->buckets, *value), view,
                             priority, priority);
}

/* Sets `flow` to each in turn. */
#define FOREACH_FLOW(flow, buckets)                                               \
    for (size_t slot_ = 0; slot_ < RL_FLOW_WAYS * ((buckets)->last + 1); slot_++) \
        if ((buckets)->at[slot_ / RL_FLOW_WAYS].tags[slot_ % RL_FLOW_WAYS] &&     \
            ((flow) = (buckets)->at[slot_ / RL_FLOW_WAYS].flows[slot_ % RL_FLOW_WAYS]))

static void insert(const struct rl_subtable *subtable, struct rl_flow_buckets *buckets, struct rl_flow *flow)
{
    const uint64_t hash = hash_value(buckets, value_of(subtable, flow));
    const size_t home = rl_home_bucket(buckets, hash);

    rl_publish(buckets->filters[home], buckets->filters[home] | UINT64_C(1) << hash % 64);
    for (size_t step = 0;; step++) {
        struct rl_flow_bucket *bucket = &buckets->at[(home + step) & buckets->last];
        const unsigned free_ways = rl_ways_with(bucket, 0);

        if (free_ways) {
            rl_publish(bucket->flows[__builtin_ctz(free_ways) / 2], flow);
            rl_publish(bucket->tags[__builtin_ctz(free_ways) / 2], rl_flow_tag(hash));
            return;
        }
        rl_publish(bucket->overflow, bucket->overflow + 1);
    }
}

static void count_priority(struct rl_subtable *subtable, uint16_t priority)
{
    if (priority > subtable->top) {
        subtable->top = priority;
        subtable->at_top = 0;
        subtable->table->disordered = true;
    }
    subtable->at_top += priority == subtable->top;
}

/* The words to hash once the flow is in. The last is always among them, so that a lone flow has one. */
static uint32_t varying_with(struct rl_subtable *subtable, const struct rl_flow *flow)
{
    const union rl_flow_key value = value_of(subtable, flow);
    uint32_t varying = subtable->varying;

    if (!subtable->flow_count)
        subtable->sample = value;
    for (unsigned i = 0; i < flow->word_count; i++) {
        const unsigned place = subtable->words.places[i];

        if (value.words[place] != subtable->sample.words[place] || i + 1 == flow->word_count)
            varying |= 1U << place;
    }
    return varying;
}

int rl_subtable_link(struct rl_subtable *subtable, struct rl_flow *flow, struct rl_defer_queue *deferred)
{
    struct rl_flow_buckets *old = subtable->buckets;
    const bool is_full = subtable->flow_count == MOST_PER_BUCKET * (old->last + 1);
    const uint32_t varying = varying_with(subtable, flow);

    if (is_full || varying != subtable->varying) {
        struct rl_flow_buckets *fresh =
            create_buckets((old->last + 1) << is_full, old->seed, select_words(&subtable->mask, varying));
        struct rl_flow *each;

        if (!fresh)
            return -ENOMEM;
        FOREACH_FLOW(each, old)
            insert(subtable, fresh, each);
        rl_publish(subtable->buckets, fresh);
        rl_defer_queue_add(deferred, &old->retired, old);
        subtable->varying = varying;
    }
    insert(subtable, subtable->buckets, flow);
    subtable->flow_count++;
    count_priority(subtable, flow->priority);
    return 0;
}

/* Takes the flow out of its way, which keeps its pointer for a reader that has just seen its tag. */
static void vacate(struct rl_flow_buckets *buckets, size_t home, const struct rl_flow *flow)
{
    for (size_t step = 0;; step++) {
        struct rl_flow_bucket *bucket = &buckets->at[(home + step) & buckets->last];

        for (unsigned way = 0; way < RL_FLOW_WAYS; way++) {
            if (bucket->tags[way] && bucket->flows[way] == flow) {
                rl_publish(bucket->tags[way], 0);
                return;
            }
        }
        rl_publish(bucket->overflow, bucket->overflow - 1);
    }
}

/* Whether any flow still needs the hash's bit of the filter. */
static bool needs_bit(const struct rl_subtable *subtable, uint64_t hash)
{
    const struct rl_flow_buckets *buckets = subtable->buckets;

    for (size_t step = 0; step <= buckets->last; step++) {
        const struct rl_flow_bucket *bucket =
            &buckets->at[(rl_home_bucket(buckets, hash) + step) & buckets->last];

        for (unsigned way = 0; way < RL_FLOW_WAYS; way++) {
            const uint64_t other =
                bucket->tags[way] ? hash_value(buckets, value_of(subtable, bucket->flows[way])) : ~hash;

            if (other % 64 == hash % 64 && rl_home_bucket(buckets, other) == rl_home_bucket(buckets, hash))
                return true;
        }
        if (!bucket->overflow)
            break;
    }
    return false;
}

void rl_subtable_unlink(struct rl_subtable *subtable, const struct rl_flow *flow)
{
    struct rl_flow_buckets *buckets = subtable->buckets;
    const uint64_t hash = hash_value(buckets, value_of(subtable, flow));
    const size_t home = rl_home_bucket(buckets, hash);

    vacate(buckets, home, flow);
    if (!needs_bit(subtable, hash))
        rl_publish(buckets->filters[home], buckets->filters[home] & ~(UINT64_C(1) << hash % 64));
    subtable->flow_count--;
    subtable->at_top -= flow->priority == subtable->top;
    subtable->table->disordered |= !subtable->at_top;
}

static void find_top(struct rl_subtable *subtable)
{
    const struct rl_flow *flow;

    subtable->top = 0;
    FOREACH_FLOW(flow, subtable->buckets)
        count_priority(subtable, flow->priority);
}

static int by_falling_top(const void *a, const void *b)
{
    return ((const struct rl_ranked_subtable *)b)->top - ((const struct rl_ranked_subtable *)a)->top;
}

int rl_flow_table_order(struct rl_flow_table *table, struct rl_defer_queue *deferred)
{
    struct rl_subtable_order *old = table->order;

    if (!table->disordered)
        return 0;

    struct rl_subtable_order *order =
        rl_allocate(sizeof(*order) + table->mask_count * sizeof(struct rl_ranked_subtable), "flows");

    if (!order)
        return -ENOMEM;
    for (struct rl_subtable *subtable = table->first; subtable; subtable = subtable->next) {
        if (!subtable->at_top)
            find_top(subtable);
        if (subtable->flow_count)
            order->at[order->count++] = (struct rl_ranked_subtable){subtable, subtable->top};
    }
    qsort(order->at, order->count, sizeof(struct rl_ranked_subtable), by_falling_top);
    rl_publish(table->order, order);
    if (old)
        rl_defer_queue_add(deferred, &old->retired, old);
    for (struct rl_subtable **link = &table->first, *subtable; (subtable = *link);) {
        if (subtable->flow_count) {
            link = &subtable->next;
            continue;
        }
        *link = subtable->next;
        rl_defer_queue_add(deferred, &subtable->buckets->retired, subtable->buckets);
        rl_defer_queue_add(deferred, &subtable->retired, subtable);
    }
    table->mask_count = order->count;
    table->disordered = false;
    return 0;
}

void rl_flow_table_release(struct rl_flow_table *table)
{
    for (struct rl_subtable *subtable = table->first, *next; subtable; subtable = next) {
        struct rl_flow *flow;

        next = subtable->next;
        FOREACH_FLOW(flow, subtable->buckets)
            free(flow);
        free(subtable->buckets);
        free(subtable);
    }
    free(table->order);
}

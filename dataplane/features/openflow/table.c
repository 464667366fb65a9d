#include "features/openflow/table.h"

#include "base/error.h"
#include "base/memory.h"

#include <emmintrin.h>
#include <errno.h>
#include <stdlib.h>

#define WAYS 6
#define MOST_PER_BUCKET 3 /* on average, so that few overflow */

/* One cache line. A flow that finds its bucket full takes the next that has room. */
struct bucket {
    uint16_t tags[WAYS]; /* some of each flow's hash, or 0 for none */
    uint32_t overflow;   /* how many flows have passed this bucket */
    struct rl_flow *flows[WAYS];
};

struct buckets {
    struct rl_retired retired;
    size_t last; /* their number is a power of two */
    struct bucket at[] __rte_cache_aligned;
};

struct rl_subtable {
    struct buckets *buckets;
    uint64_t seed;
    unsigned word_count;
    uint8_t places[RL_KEY_WORDS]; /* of those words in a key */
    uint64_t masks[RL_KEY_WORDS];

    /* The writer's own. */
    struct rl_flow_table *table;
    struct rl_subtable *next;
    union rl_flow_key mask;
    size_t flow_count;
    uint16_t top;  /* no flow has a higher priority */
    size_t at_top; /* how many have that one */
    struct rl_retired retired;
};

/* By falling `top`. */
struct rl_subtable_order {
    struct rl_retired retired;
    unsigned count;
    struct ranked {
        const struct rl_subtable *subtable;
        int top;
    } at[];
};

RL_INLINE uint64_t hash_key(const struct rl_subtable *subtable, const union rl_flow_key *key, unsigned words)
{
    uint64_t hash = subtable->seed;

    RL_UNROLL
    for (unsigned i = 0; i < words; i++)
        hash = rl_hash_word(hash, key->words[subtable->places[i]] & subtable->masks[i]);
    return hash;
}

static uint64_t hash_flow(const struct rl_subtable *subtable, const struct rl_flow *flow)
{
    uint64_t hash = subtable->seed;

    for (unsigned i = 0; i < flow->word_count; i++)
        hash = rl_hash_word(hash, flow->words[i]);
    return hash;
}

RL_INLINE uint16_t tag_of(uint64_t hash)
{
    return hash >> 48 | 1;
}

/* Bit 2n is set if way n has the tag. */
RL_INLINE unsigned ways_with(const struct bucket *bucket, uint16_t tag)
{
    const __m128i tags = _mm_load_si128((const __m128i *)bucket);

    return _mm_movemask_epi8(_mm_cmpeq_epi16(tags, _mm_set1_epi16((short)tag))) & 0x555;
}

RL_INLINE bool flow_matches(const struct rl_subtable *subtable, const struct rl_flow *flow,
                            const union rl_flow_key *key, unsigned words)
{
    uint64_t difference = 0;

    RL_UNROLL
    for (unsigned i = 0; i < words; i++)
        difference |= (key->words[subtable->places[i]] & subtable->masks[i]) ^ flow->words[i];
    return !difference;
}

/* The key's match in the view with the highest priority from `least` to `most`, or NULL. */
RL_INLINE struct rl_flow *probe(const struct rl_subtable *subtable, const struct buckets *buckets,
                                const union rl_flow_key *key, uint64_t hash, unsigned view, int least,
                                int most, unsigned words)
{
    struct rl_flow *best = NULL;

    for (size_t step = 0; step <= buckets->last; step++) {
        const struct bucket *bucket = &buckets->at[(hash + step) & buckets->last];

        for (unsigned ways = ways_with(bucket, tag_of(hash)); ways; ways &= ways - 1) {
            struct rl_flow *flow = rl_acquire(bucket->flows[__builtin_ctz(ways) / 2]);

            if (flow_matches(subtable, flow, key, words) && rl_acquire(flow->views) >> view & 1 &&
                flow->priority >= least && flow->priority <= most) {
                best = flow;
                least = flow->priority + 1;
            }
        }
        if (least > most || !rl_acquire(bucket->overflow))
            break;
    }
    return best;
}

/* A burst's lookup. */
struct search {
    const union rl_flow_key *const *keys;
    const struct rl_flow **flows;
    unsigned view;
    unsigned open_count;
    uint8_t open[RL_BURST]; /* the keys for which a later subtable may have a better flow */
    int least[RL_BURST];    /* the priority that it would take */
};

/* Each loop asks memory for what the next one reads, and the first two have no branch to mispredict. */
RL_INLINE void search_subtable(struct search *search, struct ranked ranked, unsigned words)
{
    const struct rl_subtable *subtable = ranked.subtable;
    const struct buckets *buckets = rl_acquire(subtable->buckets);
    const unsigned count = search->open_count;
    const size_t last = buckets->last;
    uint64_t hashes[RL_BURST];
    unsigned likely[RL_BURST];
    unsigned likely_count = 0;

    for (unsigned n = 0; n < count; n++) {
        hashes[n] = hash_key(subtable, search->keys[search->open[n]], words);
        rte_prefetch0(&buckets->at[hashes[n] & last]);
    }
    for (unsigned n = 0; n < count; n++) {
        const struct bucket *bucket = &buckets->at[hashes[n] & last];
        const unsigned ways = ways_with(bucket, tag_of(hashes[n]));

        likely[likely_count] = ways << 8 | n;
        likely_count += (ways | rl_acquire(bucket->overflow)) != 0;
    }
    for (unsigned k = 0; k < likely_count; k++) {
        const unsigned way = __builtin_ctz(likely[k] >> 8 | 1U << 2 * (WAYS - 1)) / 2;

        rte_prefetch0(rl_acquire(buckets->at[hashes[(uint8_t)likely[k]] & last].flows[way]));
    }
    for (unsigned k = 0; k < likely_count; k++) {
        const unsigned n = (uint8_t)likely[k];
        const unsigned i = search->open[n];
        const struct rl_flow *flow = probe(subtable, buckets, search->keys[i], hashes[n], search->view,
                                           search->least[i], ranked.top, words);

        if (flow) {
            search->flows[i] = flow;
            search->least[i] = flow->priority + 1;
        }
    }
}

void rl_flow_table_lookup(const struct rl_flow_table *table, unsigned view,
                          const union rl_flow_key *const *keys, const struct rl_flow **flows, unsigned count)
{
    const struct rl_subtable_order *order = rl_acquire(table->order);
    struct search search;

    search.keys = keys;
    search.flows = flows;
    search.view = view;
    for (unsigned i = 0; i < count; i++) {
        flows[i] = NULL;
        search.open[i] = i;
        search.least[i] = 0;
    }
    for (unsigned place = 0; order && place < order->count; place++) {
        const struct ranked ranked = order->at[place];
        unsigned kept = place ? 0 : count;

        for (unsigned n = 0; place && n < search.open_count; n++) {
            search.open[kept] = search.open[n];
            kept += search.least[search.open[n]] <= ranked.top;
        }
        if (!(search.open_count = kept))
            return;
        switch (ranked.subtable->word_count) {
        case 2:
            search_subtable(&search, ranked, 2);
            break;
        case 3:
            search_subtable(&search, ranked, 3);
            break;
        case 4:
            search_subtable(&search, ranked, 4);
            break;
        case 5:
            search_subtable(&search, ranked, 5);
            break;
        default:
            search_subtable(&search, ranked, ranked.subtable->word_count);
        }
    }
}

static struct buckets *create_buckets(size_t count)
{
    struct buckets *buckets = rl_allocate_aligned(sizeof(*buckets) + count * sizeof(struct bucket), "flows");

    if (buckets)
        buckets->last = count - 1;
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
    if (!subtable || !(subtable->buckets = create_buckets(1))) {
        free(subtable);
        return NULL;
    }
    for (unsigned place = 0; place < RL_KEY_WORDS; place++) {
        if (mask->words[place]) {
            subtable->places[subtable->word_count] = place;
            subtable->masks[subtable->word_count++] = mask->words[place];
        }
    }
    subtable->seed = seed;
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
        rl_allocate_aligned(sizeof(*flow) + subtable->word_count * sizeof(uint64_t) + size, "a flow");

    if (!flow)
        return NULL;
    flow->priority = priority;
    flow->word_count = subtable->word_count;
    for (unsigned i = 0; i < subtable->word_count; i++)
        flow->words[i] = value->words[subtable->places[i]];
    memcpy(flow->words + flow->word_count, program, size);
    return flow;
}

struct rl_flow *rl_subtable_find(const struct rl_subtable *subtable, const union rl_flow_key *value,
                                 uint16_t priority, unsigned view)
{
    return probe(subtable, subtable->buckets, value, hash_key(subtable, value, subtable->word_count), view,
                 priority, priority, subtable->word_count);
}

/* Sets `flow` to each in turn. */
#define FOREACH_FLOW(flow, buckets)                                       \
    for (size_t slot_ = 0; slot_ < WAYS * ((buckets)->last + 1); slot_++) \
        if ((buckets)->at[slot_ / WAYS].tags[slot_ % WAYS] &&             \
            ((flow) = (buckets)->at[slot_ / WAYS].flows[slot_ % WAYS]))

static void insert(struct buckets *buckets, struct rl_flow *flow, uint64_t hash)
{
    for (size_t step = 0;; step++) {
        struct bucket *bucket = &buckets->at[(hash + step) & buckets->last];
        const unsigned free_ways = ways_with(bucket, 0);

        if (free_ways) {
            rl_publish(bucket->flows[__builtin_ctz(free_ways) / 2], flow);
            rl_publish(bucket->tags[__builtin_ctz(free_ways) / 2], tag_of(hash));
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

int rl_subtable_link(struct rl_subtable *subtable, struct rl_flow *flow, struct rl_defer_queue *deferred)
{
    struct buckets *old = subtable->buckets;

    if (subtable->flow_count == MOST_PER_BUCKET * (old->last + 1)) {
        struct buckets *grown = create_buckets(2 * (old->last + 1));
        struct rl_flow *each;

        if (!grown)
            return -ENOMEM;
        FOREACH_FLOW(each, old)
            insert(grown, each, hash_flow(subtable, each));
        rl_publish(subtable->buckets, grown);
        rl_defer_queue_add(deferred, &old->retired, old);
    }
    insert(subtable->buckets, flow, hash_flow(subtable, flow));
    subtable->flow_count++;
    count_priority(subtable, flow->priority);
    return 0;
}

/* The way keeps its pointer, for a reader that has just seen its tag. */
void rl_subtable_unlink(struct rl_subtable *subtable, const struct rl_flow *flow)
{
    const uint64_t hash = hash_flow(subtable, flow);

    subtable->flow_count--;
    subtable->at_top -= flow->priority == subtable->top;
    subtable->table->disordered |= !subtable->at_top;
    for (size_t step = 0;; step++) {
        struct bucket *bucket = &subtable->buckets->at[(hash + step) & subtable->buckets->last];

        for (unsigned way = 0; way < WAYS; way++) {
            if (bucket->tags[way] && bucket->flows[way] == flow) {
                rl_publish(bucket->tags[way], 0);
                return;
            }
        }
        rl_publish(bucket->overflow, bucket->overflow - 1);
    }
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
    return ((const struct ranked *)b)->top - ((const struct ranked *)a)->top;
}

int rl_flow_table_order(struct rl_flow_table *table, struct rl_defer_queue *deferred)
{
    struct rl_subtable_order *old = table->order;

    if (!table->disordered)
        return 0;

    struct rl_subtable_order *order =
        rl_allocate(sizeof(*order) + table->mask_count * sizeof(struct ranked), "flows");

    if (!order)
        return -ENOMEM;
    for (struct rl_subtable *subtable = table->first; subtable; subtable = subtable->next) {
        if (!subtable->at_top)
            find_top(subtable);
        if (subtable->flow_count)
            order->at[order->count++] = (struct ranked){subtable, subtable->top};
    }
    qsort(order->at, order->count, sizeof(struct ranked), by_falling_top);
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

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

/* Some words of a key, each under its mask. */
struct selection {
    unsigned count;
    uint8_t places[RL_KEY_WORDS];
    uint64_t masks[RL_KEY_WORDS];
};

/*
 * Most of a frame's lookups miss, so a miss is made cheap. The hash leaves out the words in which all the
 * flows agree, such as the protocol, and a filter an eighth the size of the buckets answers for nearly every
 * miss.
 */
struct buckets {
    struct rl_retired retired;
    size_t last; /* their number is a power of two */
    uint64_t seed;
    struct selection hashed;
    uint64_t *filters; /* for each bucket, a bit for each flow that hashes there */
    struct bucket at[] __rte_cache_aligned;
};

struct rl_subtable {
    struct buckets *buckets;
    struct selection words;

    /* The writer's own. */
    struct rl_flow_table *table;
    struct rl_subtable *next;
    union rl_flow_key mask;
    union rl_flow_key sample; /* the first flow's value */
    uint32_t varying;         /* a bit for each word that is hashed */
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

/* `count` is the selection's, and may be a constant. */
RL_INLINE uint64_t hash_key(const struct selection *hashed, unsigned count, uint64_t seed,
                            const union rl_flow_key *key)
{
    for (unsigned i = 0; i < count; i++)
        seed = rl_hash_word(seed, key->words[hashed->places[i]] & hashed->masks[i]);
    return seed;
}

RL_INLINE size_t home_of(const struct buckets *buckets, uint64_t hash)
{
    return hash >> 6 & buckets->last;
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

RL_INLINE bool flow_matches(const struct selection *words, const struct rl_flow *flow,
                            const union rl_flow_key *key)
{
    uint64_t difference = 0;

    for (unsigned i = 0; i < words->count; i++)
        difference |= (key->words[words->places[i]] & words->masks[i]) ^ flow->words[i];
    return !difference;
}

/* The key's match in the view with the highest priority from `least` to `most`, or NULL. */
RL_INLINE struct rl_flow *probe(const struct rl_subtable *subtable, const struct buckets *buckets,
                                const union rl_flow_key *key, uint64_t hash, unsigned view, int least,
                                int most)
{
    struct rl_flow *best = NULL;

    for (size_t step = 0; step <= buckets->last; step++) {
        const struct bucket *bucket = &buckets->at[(home_of(buckets, hash) + step) & buckets->last];

        for (unsigned ways = ways_with(bucket, tag_of(hash)); ways; ways &= ways - 1) {
            struct rl_flow *flow = rl_acquire(bucket->flows[__builtin_ctz(ways) / 2]);

            if (flow_matches(&subtable->words, flow, key) && rl_acquire(flow->views) >> view & 1 &&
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

/* A burst's lookup, with the keys for which a later subtable may have a better flow. */
struct search {
    size_t count;
    int highest; /* of `least` */
    const union rl_flow_key *keys[RL_BURST];
    int least[RL_BURST];      /* the priority that such a flow would need */
    uint8_t places[RL_BURST]; /* in the burst */
};

/*
 * Returns the keys that may match. It has no branch to mispredict, and no store whose address waits for a
 * load, which in a virtual machine would hold up every later load.
 */
RL_INLINE rl_packet_set filter(const struct search *search, const struct buckets *buckets, unsigned words,
                               uint64_t *restrict hashes)
{
    const uint64_t *filters = buckets->filters;
    rl_packet_set passed = 0;

    RL_UNROLL
    for (size_t n = search->count; n--;) {
        const uint64_t hash = hash_key(&buckets->hashed, words, buckets->seed, search->keys[n]);

        hashes[n] = hash;
        passed = 2 * passed + (filters[home_of(buckets, hash)] >> hash % 64 & 1);
    }
    return passed;
}

/* Each loop asks memory for what the next one reads. */
static void search_subtable(struct search *search, struct ranked ranked, unsigned view,
                            const struct rl_flow **flows)
{
    const struct buckets *buckets = rl_acquire(ranked.subtable->buckets);
    const unsigned words = buckets->hashed.count;
    uint64_t hashes[RL_BURST];
    const rl_packet_set passed = words == 1   ? filter(search, buckets, 1, hashes)
                                 : words == 2 ? filter(search, buckets, 2, hashes)
                                              : filter(search, buckets, words, hashes);
    rl_packet_set likely = 0;

    for (rl_packet_set rest = passed; rest;)
        rte_prefetch0(&buckets->at[home_of(buckets, hashes[rl_packet_set_pop(&rest)])]);
    for (rl_packet_set rest = passed; rest;) {
        const unsigned n = rl_packet_set_pop(&rest);
        const struct bucket *bucket = &buckets->at[home_of(buckets, hashes[n])];
        const unsigned ways = ways_with(bucket, tag_of(hashes[n]));

        likely |= (rl_packet_set)((ways | bucket->overflow) != 0) << n;
        rte_prefetch0(bucket->flows[__builtin_ctz(ways | 1U << 2 * (WAYS - 1)) / 2]);
    }
    while (likely) {
        const unsigned n = rl_packet_set_pop(&likely);
        const struct rl_flow *flow =
            probe(ranked.subtable, buckets, search->keys[n], hashes[n], view, search->least[n], ranked.top);

        if (flow) {
            flows[search->places[n]] = flow;
            search->least[n] = flow->priority + 1;
            search->highest = RTE_MAX(search->highest, search->least[n]);
        }
    }
}

/* Keeps the keys whose flows one of priority `top` would beat. */
static void narrow(struct search *search, int top)
{
    rl_packet_set kept = 0;

    for (size_t n = search->count; n--;)
        kept = 2 * kept + (search->least[n] <= top);
    search->highest = 0;
    for (search->count = 0; kept; search->count++) {
        const unsigned n = rl_packet_set_pop(&kept);

        search->keys[search->count] = search->keys[n];
        search->places[search->count] = search->places[n];
        search->least[search->count] = search->least[n];
        search->highest = RTE_MAX(search->highest, search->least[n]);
    }
}

void rl_flow_table_lookup(const struct rl_flow_table *table, unsigned view,
                          const union rl_flow_key *const *keys, const struct rl_flow **flows, unsigned count)
{
    const struct rl_subtable_order *order = rl_acquire(table->order);
    struct search search;

    search.count = count;
    search.highest = 0;
    for (unsigned i = 0; i < count; i++) {
        flows[i] = NULL;
        search.keys[i] = keys[i];
        search.places[i] = i;
        search.least[i] = 0;
    }
    for (unsigned place = 0; order && place < order->count && search.count; place++) {
        if (search.highest > order->at[place].top)
            narrow(&search, order->at[place].top);
        search_subtable(&search, order->at[place], view, flows);
    }
}

/* The words of the mask that have a bit in `chosen`. */
static struct selection select_words(const union rl_flow_key *mask, uint32_t chosen)
{
    struct selection words = {0};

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

static uint64_t hash_value(const struct buckets *buckets, union rl_flow_key value)
{
    return hash_key(&buckets->hashed, buckets->hashed.count, buckets->seed, &value);
}

static struct buckets *create_buckets(size_t count, uint64_t seed, struct selection hashed)
{
    struct buckets *buckets =
        rl_allocate_aligned(sizeof(*buckets) + count * (sizeof(struct bucket) + sizeof(uint64_t)), "flows");

    if (buckets)
        *buckets = (struct buckets){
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
    if (!subtable || !(subtable->buckets = create_buckets(1, seed, (struct selection){0}))) {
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
    return probe(subtable, subtable->buckets, value, hash_value(subtable->buckets, *value), view, priority,
                 priority);
}

/* Sets `flow` to each in turn. */
#define FOREACH_FLOW(flow, buckets)                                       \
    for (size_t slot_ = 0; slot_ < WAYS * ((buckets)->last + 1); slot_++) \
        if ((buckets)->at[slot_ / WAYS].tags[slot_ % WAYS] &&             \
            ((flow) = (buckets)->at[slot_ / WAYS].flows[slot_ % WAYS]))

static void insert(const struct rl_subtable *subtable, struct buckets *buckets, struct rl_flow *flow)
{
    const uint64_t hash = hash_value(buckets, value_of(subtable, flow));
    const size_t home = home_of(buckets, hash);

    rl_publish(buckets->filters[home], buckets->filters[home] | UINT64_C(1) << hash % 64);
    for (size_t step = 0;; step++) {
        struct bucket *bucket = &buckets->at[(home + step) & buckets->last];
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
    struct buckets *old = subtable->buckets;
    const bool is_full = subtable->flow_count == MOST_PER_BUCKET * (old->last + 1);
    const uint32_t varying = varying_with(subtable, flow);

    if (is_full || varying != subtable->varying) {
        struct buckets *fresh =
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
static void vacate(struct buckets *buckets, size_t home, const struct rl_flow *flow)
{
    for (size_t step = 0;; step++) {
        struct bucket *bucket = &buckets->at[(home + step) & buckets->last];

        for (unsigned way = 0; way < WAYS; way++) {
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
    const struct buckets *buckets = subtable->buckets;

    for (size_t step = 0; step <= buckets->last; step++) {
        const struct bucket *bucket = &buckets->at[(home_of(buckets, hash) + step) & buckets->last];

        for (unsigned way = 0; way < WAYS; way++) {
            const uint64_t other =
                bucket->tags[way] ? hash_value(buckets, value_of(subtable, bucket->flows[way])) : ~hash;

            if (other % 64 == hash % 64 && home_of(buckets, other) == home_of(buckets, hash))
                return true;
        }
        if (!bucket->overflow)
            break;
    }
    return false;
}

void rl_subtable_unlink(struct rl_subtable *subtable, const struct rl_flow *flow)
{
    struct buckets *buckets = subtable->buckets;
    const uint64_t hash = hash_value(buckets, value_of(subtable, flow));
    const size_t home = home_of(buckets, hash);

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

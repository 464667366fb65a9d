/* Searches a flow table for a burst's keys. */
#include "features/openflow/subtable.h"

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
RL_INLINE rl_packet_set filter(const struct search *search, const struct rl_flow_buckets *buckets,
                               unsigned words, uint64_t *restrict hashes)
{
    const uint64_t *filters = buckets->filters;
    rl_packet_set passed = 0;

    RL_UNROLL
    for (size_t n = search->count; n--;) {
        const uint64_t hash = rl_hash_key(&buckets->hashed, words, buckets->seed, search->keys[n]);

        hashes[n] = hash;
        passed = 2 * passed + (filters[rl_home_bucket(buckets, hash)] >> hash % 64 & 1);
    }
    return passed;
}

/* Each loop asks memory for what the next one reads. */
static void search_subtable(struct search *search, struct rl_ranked_subtable ranked, unsigned view,
                            const struct rl_flow **flows)
{
    const struct rl_flow_buckets *buckets = rl_acquire(ranked.subtable->buckets);
    const unsigned words = buckets->hashed.count;
    uint64_t hashes[RL_BURST];
    const rl_packet_set passed = words == 1   ? filter(search, buckets, 1, hashes)
                                 : words == 2 ? filter(search, buckets, 2, hashes)
                                              : filter(search, buckets, words, hashes);
    rl_packet_set likely = 0;

    for (rl_packet_set rest = passed; rest;)
        rte_prefetch0(&buckets->at[rl_home_bucket(buckets, hashes[rl_packet_set_pop(&rest)])]);
    for (rl_packet_set rest = passed; rest;) {
        const unsigned n = rl_packet_set_pop(&rest);
        const struct rl_flow_bucket *bucket = &buckets->at[rl_home_bucket(buckets, hashes[n])];
        const unsigned ways = rl_ways_with(bucket, rl_flow_tag(hashes[n]));

        likely |= (rl_packet_set)((ways | bucket->overflow) != 0) << n;
        rte_prefetch0(bucket->flows[__builtin_ctz(ways | 1U << 2 * (RL_FLOW_WAYS - 1)) / 2]);
    }
    while (likely) {
        const unsigned n = rl_packet_set_pop(&likely);
        const struct rl_flow *flow = rl_subtable_probe(ranked.subtable, buckets, search->keys[n], hashes[n],
                                                       view, search->least[n], ranked.top);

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

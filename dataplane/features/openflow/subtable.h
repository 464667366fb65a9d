/* The hash of the flows that have one mask, as lookup.c reads it and subtable.c writes it. */
#pragma once

#include "features/openflow/table.h"

#include <emmintrin.h>

#define RL_FLOW_WAYS 6

/* One cache line. A flow that finds its bucket full takes the next that has room. */
struct rl_flow_bucket {
    uint16_t tags[RL_FLOW_WAYS]; /* some of each flow's hash, or 0 for none */
    uint32_t overflow;           /* how many flows have passed this bucket */
    struct rl_flow *flows[RL_FLOW_WAYS];
};

/* Some words of a key, each under its mask. */
struct rl_key_words {
    unsigned count;
    uint8_t places[RL_KEY_WORDS];
    uint64_t masks[RL_KEY_WORDS];
};

/*
 * Most of a frame's lookups miss, so a miss is made cheap. The hash leaves out the words in which all the
 * flows agree, such as the protocol, and a filter an eighth the size of the buckets answers for nearly every
 * miss.
 */
struct rl_flow_buckets {
    struct rl_retired retired;
    size_t last; /* their number is a power of two */
    uint64_t seed;
    struct rl_key_words hashed;
    uint64_t *filters; /* for each bucket, a bit for each flow that hashes there */
    struct rl_flow_bucket at[] __rte_cache_aligned;
};

struct rl_subtable {
    struct rl_flow_buckets *buckets;
    struct rl_key_words words;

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
    struct rl_ranked_subtable {
        const struct rl_subtable *subtable;
        int top;
    } at[];
};

/* `count` is that of `hashed`, and may be a constant. */
RL_INLINE uint64_t rl_hash_key(const struct rl_key_words *hashed, unsigned count, uint64_t seed,
                               const union rl_flow_key *key)
{
    for (unsigned i = 0; i < count; i++)
        seed = rl_hash_word(seed, key->words[hashed->places[i]] & hashed->masks[i]);
    return seed;
}

RL_INLINE size_t rl_home_bucket(const struct rl_flow_buckets *buckets, uint64_t hash)
{
    return hash >> 6 & buckets->last;
}

RL_INLINE uint16_t rl_flow_tag(uint64_t hash)
{
    return hash >> 48 | 1;
}

/* Bit 2n is set if way n has the tag. */
RL_INLINE unsigned rl_ways_with(const struct rl_flow_bucket *bucket, uint16_t tag)
{
    const __m128i tags = _mm_load_si128((const __m128i *)bucket);

    return _mm_movemask_epi8(_mm_cmpeq_epi16(tags, _mm_set1_epi16((short)tag))) & 0x555;
}

RL_INLINE bool rl_flow_matches(const struct rl_key_words *words, const struct rl_flow *flow,
                               const union rl_flow_key *key)
{
    uint64_t difference = 0;

    for (unsigned i = 0; i < words->count; i++)
        difference |= (key->words[words->places[i]] & words->masks[i]) ^ flow->words[i];
    return !difference;
}

/* The key's match in the view with the highest priority from `least` to `most`, or NULL. */
RL_INLINE struct rl_flow *rl_subtable_probe(const struct rl_subtable *subtable,
                                            const struct rl_flow_buckets *buckets,
                                            const union rl_flow_key *key, uint64_t hash, unsigned view,
                                            int least, int most)
{
    struct rl_flow *best = NULL;

    for (size_t step = 0; step <= buckets->last; step++) {
        const struct rl_flow_bucket *bucket =
            &buckets->at[(rl_home_bucket(buckets, hash) + step) & buckets->last];

        for (unsigned ways = rl_ways_with(bucket, rl_flow_tag(hash)); ways; ways &= ways - 1) {
            struct rl_flow *flow = rl_acquire(bucket->flows[__builtin_ctz(ways) / 2]);

            if (rl_flow_matches(&subtable->words, flow, key) && rl_acquire(flow->views) >> view & 1 &&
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

/* Reads a classifier's rows, in the words that the summaries have left. */
#include "lookup/classifier.h"

#include <rte_common.h>

#include <emmintrin.h>

#define RL_FOREACH_COLUMN(c, columns) \
    for (uint32_t rest = (columns), c; rest && ((c) = __builtin_ctz(rest), true); rest &= rest - 1)

/* Whether it is quicker to search for a whole burst than for these packets one by one. */
static bool are_many(rl_packet_set packets)
{
    return __builtin_popcountll(packets) > RL_BURST / 8;
}

/* One word of the AND of packet `i`'s rows in some columns. */
static uint64_t and_rows(const struct rl_classifier *classifier, const struct rl_classifier_rows *found,
                         uint32_t columns, unsigned i, unsigned word)
{
    uint64_t bits = UINT64_MAX;

    RL_FOREACH_COLUMN(c, columns)
        bits &= *rl_column_word(&classifier->columns[c], found->rows[c][i], word);
    return bits;
}

unsigned rl_classifier_search(const struct rl_classifier *classifier, const struct rl_classifier_rows *found,
                              unsigned i, unsigned from, unsigned limit)
{
    rl_summary summary = found->shared;

    RL_FOREACH_COLUMN(c, found->varying)
        summary &= classifier->columns[c].summaries[found->rows[c][i]];
    summary |= classifier->inverted_summary;
    for (unsigned s = 0; s < RL_SUMMARY_WORDS; s++) {
        for (uint64_t live = summary[s]; live; live &= live - 1) {
            const unsigned word = s * 64 + __builtin_ctzll(live);
            const uint16_t *positions = classifier->positions + (size_t)word * 64;

            if (positions[0] >= limit)
                continue;

            const uint64_t satisfied =
                classifier->occupied[word] & and_rows(classifier, found, classifier->readers[word], i, word);
            uint64_t bits = satisfied ^ classifier->inverted[word];

            while (bits && positions[__builtin_ctzll(bits)] < from)
                bits &= bits - 1;
            if (bits)
                limit = RTE_MIN(limit, (unsigned)positions[__builtin_ctzll(bits)]);
        }
    }
    return limit;
}

/* Summaries alone cannot tell one rule that matches all of a mark from several that each match a byte. */
static void summarise_shared(const struct rl_classifier *classifier, struct rl_classifier_rows *found)
{
    const uint32_t agreeing = (uint32_t)rl_packet_set_of(classifier->column_count) & ~found->varying;
    rl_summary shared = classifier->column_count ? ~(rl_summary){0} : (rl_summary){0};

    RL_FOREACH_COLUMN(c, agreeing)
        shared &= classifier->columns[c].summaries[found->rows[c][0]];
    for (unsigned s = 0; agreeing && s < RL_SUMMARY_WORDS; s++)
        for (uint64_t live = shared[s] & classifier->sliced[s]; live; live &= live - 1)
            if (!and_rows(classifier, found, agreeing, 0, s * 64 + __builtin_ctzll(live)))
                shared[s] &= ~(live & -live);
    found->shared = shared;
}

/* For each packet, the words that are still to be read: a bit for each, from its base on. */
struct probes {
    uint32_t live[RL_BURST];
    uint32_t bases[RL_BURST];
};

/* Those of the first `count` values that are not `none`. It reads up to a multiple of four. */
RL_INLINE rl_packet_set differing(const uint32_t *values, uint32_t none, size_t count)
{
    rl_packet_set same = 0;

    for (size_t i = 0; i < count; i += 4) {
        const __m128i equal =
            _mm_cmpeq_epi32(_mm_loadu_si128((const void *)&values[i]), _mm_set1_epi32((int)none));

        same |= (rl_packet_set)_mm_movemask_ps(_mm_castsi128_ps(equal)) << i;
    }
    return ~same & rl_packet_set_of(count);
}

/* 0 if there is none. */
RL_INLINE unsigned lowest_bit(uint32_t bits)
{
    return __builtin_ctzll(bits | UINT64_C(1) << 32) % 32;
}

RL_INLINE uint8_t band_of(const rl_summary *summary, unsigned band)
{
    return ((const uint8_t *)summary)[band];
}

uint32_t rl_sketch_of(const struct rl_classifier *classifier, const rl_summary *summary)
{
    uint32_t sketch = 0;

    if (classifier->words <= RL_SKETCH_BITS)
        return (uint32_t)(*summary)[0];
    for (unsigned band = 0; band < RL_SKETCH_BITS; band++)
        sketch |= (uint32_t)(band_of(summary, band) != 0) << band;
    return sketch;
}

/* Gives each probe its packet's sketch. */
static void sketch(const struct rl_classifier *classifier, const struct rl_classifier_rows *found,
                   struct probes *restrict probes, size_t count)
{
    const uint32_t shared = rl_sketch_of(classifier, &found->shared);
    const uint32_t inverted = rl_sketch_of(classifier, &classifier->inverted_summary);

    for (size_t i = 0; i < RL_BURST; i++) {
        probes->live[i] = shared;
        probes->bases[i] = 0;
    }
    RL_FOREACH_COLUMN(c, shared ? found->varying : 0) {
        const uint32_t *sketches = classifier->columns[c].sketches;

        RL_UNROLL
        for (size_t i = 0; i < count; i++)
            probes->live[i] &= rl_acquire(sketches[found->rows[c][i]]);
    }
    for (size_t i = 0; inverted && i < RL_BURST; i++)
        probes->live[i] |= inverted;
}

/* Turns each sketch into the words of its first band. Returns the packets that have further bands. */
static rl_packet_set open_bands(const struct rl_classifier *classifier,
                                const struct rl_classifier_rows *found, struct probes *restrict probes,
                                size_t count)
{
    uint32_t bands[RL_BURST], further[RL_BURST] = {0};

    for (size_t i = 0; i < count; i++) {
        bands[i] = lowest_bit(probes->live[i]);
        further[i] = probes->live[i] & (probes->live[i] - 1);
        probes->live[i] = band_of(&found->shared, bands[i]);
    }
    RL_FOREACH_COLUMN(c, found->varying) {
        const rl_summary *summaries = classifier->columns[c].summaries;

        for (size_t i = 0; i < count; i++)
            probes->live[i] &= band_of(&summaries[found->rows[c][i]], bands[i]);
    }
    for (size_t i = 0; i < count; i++) {
        probes->live[i] |= band_of(&classifier->inverted_summary, bands[i]);
        probes->bases[i] = bands[i] * RL_BAND_WORDS;
    }
    return differing(further, 0, count);
}

/*
 * Reads the lowest word of each probe. Which columns a word needs, and which of its rules match, would
 * mislead the branch predictor, and each wrong guess keeps the next packet's cache miss from starting. So
 * this goes column by column without a branch. The word of ones stands in where the word's rules ignore the
 * column, or the probe has run out.
 */
static void read_words(const struct rl_classifier *classifier, struct rl_classifier_rows *restrict found,
                       struct probes *restrict probes, size_t count)
{
    uint32_t words[RL_BURST], readers[RL_BURST], places[RL_BURST];
    uint64_t bits[RL_BURST];
    uint32_t columns = 0;

    for (size_t i = 0; i < count; i++) {
        words[i] = probes->bases[i] + lowest_bit(probes->live[i]);
        columns |= readers[i] = classifier->readers[words[i]] & -(uint32_t)(probes->live[i] != 0);
        bits[i] = classifier->occupied[words[i]];
    }
    RL_FOREACH_COLUMN(c, columns) {
        const struct rl_column column = classifier->columns[c];

        for (size_t i = 0; i < count; i++)
            places[i] = (1 + words[i] * column.height + found->rows[c][i]) & -(readers[i] >> c & 1);
        RL_UNROLL
        for (size_t i = 0; i < count; i++)
            bits[i] &= rl_acquire(column.words[places[i]]);
    }
    for (size_t i = 0; i < count; i++) {
        const uint64_t matching = bits[i] ^ classifier->inverted[words[i]];
        const uint32_t position =
            classifier->positions[words[i] * 64 + __builtin_ctzll(matching | UINT64_C(1) << 63)];

        places[i] = position | -(uint32_t)!matching;
    }
    for (size_t i = 0; i < count; i++) {
        found->firsts[i] = RTE_MIN(found->firsts[i], places[i] | -(uint32_t)!probes->live[i]);
        probes->live[i] &= probes->live[i] - 1;
    }
}

rl_packet_set rl_classifier_search_all(const struct rl_classifier *classifier,
                                       struct rl_classifier_rows *found, unsigned count)
{
    struct probes probes;

    for (size_t i = 0; i < RL_BURST; i++)
        found->firsts[i] = classifier->rule_count;
    summarise_shared(classifier, found);
    sketch(classifier, found, &probes, count);

    rl_packet_set left = differing(probes.live, 0, count);

    if (!left)
        return 0;

    const bool banded = classifier->words > RL_SKETCH_BITS && are_many(left);
    const rl_packet_set further = banded ? open_bands(classifier, found, &probes, count) : 0;

    for (; are_many(left); left = differing(probes.live, 0, count))
        read_words(classifier, found, &probes, count);
    left |= further;
    while (left) {
        const unsigned i = rl_packet_set_pop(&left);

        found->firsts[i] = rl_classifier_search(classifier, found, i, 0, found->firsts[i]);
    }
    return differing(found->firsts, classifier->rule_count, count);
}

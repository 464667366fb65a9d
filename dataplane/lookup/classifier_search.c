/* Reads a classifier's rows, in the words that the summaries have left. */
#include "lookup/classifier.h"

#include <rte_common.h>

/* One word of the AND of packet `i`'s rows in some columns. */
static uint64_t and_rows(const struct rl_classifier *classifier, const struct rl_classifier_rows *found,
                         uint32_t columns, unsigned i, unsigned word)
{
    uint64_t bits = UINT64_MAX;

    for (; columns; columns &= columns - 1) {
        const unsigned c = __builtin_ctz(columns);

        bits &= classifier->columns[c].rows[found->rows[c][i] * classifier->words + word];
    }
    return bits;
}

void rl_classifier_refine(const struct rl_classifier *classifier, const struct rl_classifier_rows *found,
                          uint32_t columns, rl_summary *shared)
{
    for (unsigned s = 0; s < RL_SUMMARY_WORDS; s++)
        for (uint64_t live = (*shared)[s] & classifier->sliced[s]; live; live &= live - 1)
            if (!and_rows(classifier, found, columns, 0, s * 64 + __builtin_ctzll(live)))
                (*shared)[s] &= ~(live & -live);
}

unsigned rl_classifier_search(const struct rl_classifier *classifier, const struct rl_classifier_rows *found,
                              unsigned i, unsigned from, unsigned limit)
{
    for (unsigned s = 0; s < RL_SUMMARY_WORDS; s++) {
        for (uint64_t live = found->summaries[i][s]; live; live &= live - 1) {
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

/* The words that are left of one part of a packet's summary. */
struct probe {
    uint64_t live;
    uint32_t packet, base;
};

/*
 * Reads the lowest word of each probe. Which columns a word needs, and which of its rules match, would
 * mislead the branch predictor, and each wrong guess keeps the next packet's cache miss from starting. So
 * this goes column by column without a branch. Row 0 stands in where the word's rules ignore the column.
 */
static void read_words(const struct rl_classifier *classifier, struct rl_classifier_rows *found,
                       const struct probe *probes, unsigned count)
{
    uint32_t words[RL_SUMMARY_WORDS * RL_BURST], readers[RL_SUMMARY_WORDS * RL_BURST];
    uint64_t bits[RL_SUMMARY_WORDS * RL_BURST];
    uint32_t columns = 0;

    for (unsigned p = 0; p < count; p++) {
        words[p] = probes[p].base + __builtin_ctzll(probes[p].live);
        columns |= readers[p] = classifier->readers[words[p]];
        bits[p] = classifier->occupied[words[p]];
    }
    for (; columns; columns &= columns - 1) {
        const unsigned c = __builtin_ctz(columns);
        const uint64_t *rows = classifier->columns[c].rows;
        const uint32_t width = classifier->words;

        for (size_t p = 0; p < count; p++)
            bits[p] &= rows[(found->rows[c][probes[p].packet] & -(readers[p] >> c & 1)) * width + words[p]];
    }
    for (unsigned p = 0; p < count; p++) {
        const uint64_t matching = bits[p] ^ classifier->inverted[words[p]];
        const uint32_t position =
            classifier->positions[words[p] * 64 + __builtin_ctzll(matching | UINT64_C(1) << 63)];
        uint32_t *first = &found->firsts[probes[p].packet];

        *first = RTE_MIN(*first, position | -(uint32_t)!matching);
    }
}

rl_packet_set rl_classifier_search_all(const struct rl_classifier *classifier,
                                       struct rl_classifier_rows *found, rl_packet_set packets)
{
    struct probe probes[RL_SUMMARY_WORDS * RL_BURST];
    unsigned count = 0;
    rl_packet_set matched = 0;

    for (unsigned i = 0; i < RL_BURST; i++)
        found->firsts[i] = classifier->rule_count;
    for (unsigned s = 0; s * 64 < classifier->words; s++) {
        for (rl_packet_set rest = packets; rest;) {
            const unsigned i = rl_packet_set_pop(&rest);

            probes[count] = (struct probe){found->summaries[i][s], i, s * 64};
            count += found->summaries[i][s] != 0;
        }
    }
    while (count) {
        unsigned left = 0;

        read_words(classifier, found, probes, count);
        for (unsigned p = 0; p < count; p++) {
            const struct probe probe = {probes[p].live & (probes[p].live - 1), probes[p].packet,
                                        probes[p].base};

            probes[left] = probe;
            left += probe.live != 0;
        }
        count = left;
    }
    for (rl_packet_set rest = packets; rest;) {
        const unsigned i = rl_packet_set_pop(&rest);

        matched |= (rl_packet_set)(found->firsts[i] < classifier->rule_count) << i;
    }
    return matched;
}

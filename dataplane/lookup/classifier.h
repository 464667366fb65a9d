/*
 * Finds the rules that match a packet, in order, without walking the list.
 *
 * Each *column* maps one part of the packet to a *row*, which has a bit for every rule that this part
 * satisfies. The AND of a packet's rows is the set of rules that match. Most of it is never computed:
 * a row's *summary* has a bit for each of its words that is not zero, and only the words that survive
 * the AND of the summaries are read. A word holds rules that use the same fields, so that one rule's
 * wildcard does not keep another's word alive. Rules that match everything have no bit at all.
 *
 * A classifier never changes once it is built.
 */
#pragma once

#include "lookup/fib.h"
#include "lookup/match.h"

#define RL_MAX_COLUMNS 16
#define RL_SUMMARY_WORDS (RL_MAX_RULES / 64 / 64)

typedef uint64_t rl_summary __attribute__((vector_size(RL_SUMMARY_WORDS * 8), aligned(8)));

struct rl_column {
    rl_summary *summaries; /* by row */
    uint64_t *rows;
    struct rl_fib *trie; /* for an address: its leaves' values are rows */
    bool source;
    uint16_t *row_of; /* for some bits of a field */
    enum rl_field field;
    unsigned shift;
    uint32_t mask;
};

struct rl_classifier {
    unsigned rule_count;
    unsigned words;  /* in a row */
    uint32_t fields; /* a bit for each that some column reads */
    unsigned column_count;
    struct rl_column columns[RL_MAX_COLUMNS];
    uint64_t *inverted; /* a row of the rules whose result is to be flipped */
    rl_summary inverted_summary;
    uint16_t *positions;     /* in the list, by bit; ascending within each word */
    uint16_t *unconditional; /* by position: the first rule from there on that matches everything */
    struct rl_nodes nodes;
};

/* A burst's fields, of which only those that the classifier reads need be filled in. */
struct rl_classifier_input {
    union rl_keys src, dst;
    uint32_t fields[RL_FIELD_COUNT][RL_BURST];
};

struct rl_classifier_rows {
    uint32_t rows[RL_MAX_COLUMNS][RL_BURST];
    rl_summary summaries[RL_BURST];
};

/* On failure, as after use, call rl_classifier_release(). */
int rl_classifier_build(struct rl_classifier *classifier, enum rl_family family,
                        const struct rl_match *const *matches, unsigned count);
void rl_classifier_release(struct rl_classifier *classifier);

/* The first rule at or after `from`, and before `limit`, that has a bit and matches packet `i`; or `limit`.
 */
unsigned rl_classifier_search(const struct rl_classifier *classifier, const struct rl_classifier_rows *found,
                              unsigned i, unsigned from, unsigned limit);

RL_INLINE void rl_classifier_classify(const struct rl_classifier *classifier, enum rl_family family,
                                      const struct rl_classifier_input *input,
                                      struct rl_classifier_rows *restrict found, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        found->summaries[i] = classifier->column_count ? ~(rl_summary){0} : (rl_summary){0};

    for (unsigned c = 0; c < classifier->column_count; c++) {
        const struct rl_column column = classifier->columns[c];
        uint32_t *rows = found->rows[c];

        if (column.trie)
            rl_fib_lookup(column.trie, family, column.source ? &input->src : &input->dst, rows, 0, count);
        for (unsigned i = 0; i < count; i++) {
            if (column.trie)
                rows[i] = rl_leaf_value(rows[i]);
            else
                rows[i] = column.row_of[input->fields[column.field][i] >> column.shift & column.mask];
            found->summaries[i] &= column.summaries[rows[i]];
        }
    }
}

/* The first rule at or after position `from` that matches packet `i`, or the number of rules. */
RL_INLINE unsigned rl_classifier_next(const struct rl_classifier *classifier,
                                      const struct rl_classifier_rows *found, unsigned i, unsigned from)
{
    const rl_summary summary = found->summaries[i] | classifier->inverted_summary;
    const unsigned limit = classifier->unconditional[from];
    uint64_t any = 0;

    for (unsigned s = 0; s < RL_SUMMARY_WORDS; s++)
        any |= summary[s];
    return any && from < limit ? rl_classifier_search(classifier, found, i, from, limit) : limit;
}

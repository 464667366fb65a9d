/*
 * Finds the rules that match a packet, in order, without walking the list.
 *
 * Each *column* maps one part of the packet to a *row*, which has a bit for every rule that this part
 * satisfies. The AND of a packet's rows is the set of rules that match. Most of it is never computed:
 * a row's *summary* has a bit for each of its words that is not zero, and only the words that survive
 * the AND of the summaries are read. A word holds rules that use the same fields, so that one rule's
 * wildcard does not keep another's word alive. Rules that match everything have no bit at all.
 *
 * The search begins with *sketches*, of 32 bits. With at most that many words a sketch is the summary itself;
 * with more it has a bit for each *band* of eight, whose rules also use the same fields.
 *
 * A classifier never changes once it is built.
 */
#pragma once

#include "lookup/descend.h"
#include "lookup/match.h"

#define RL_MASKED_COLUMN_BITS 8
/* NOLINTNEXTLINE(bugprone-macro-parentheses): it is a term of a sum */
#define RL_COLUMNS_OF(id, name, bits, ranged) +((ranged) ? 1 : ((bits)-1) / RL_MASKED_COLUMN_BITS + 1)
#define RL_MAX_COLUMNS (2 RL_FIELDS(RL_COLUMNS_OF)) /* the addresses', and the fields' */
#define RL_MAX_WORDS (RL_MAX_RULES / 64)
#define RL_SKETCH_BITS 32
#define RL_BAND_WORDS 8
#define RL_SUMMARY_WORDS (RL_MAX_WORDS / 64)

typedef uint64_t rl_summary __attribute__((vector_size(RL_SUMMARY_WORDS * 8), aligned(8)));

_Static_assert(RL_MAX_WORDS == RL_SKETCH_BITS * RL_BAND_WORDS, "a band is a byte of a summary");
_Static_assert(RL_MAX_COLUMNS <= 32, "a set of columns is a uint32_t");

struct rl_column {
    rl_summary *summaries; /* by row */
    uint32_t *sketches;    /* likewise */
    uint64_t *words;       /* one of all ones; then each row's first, each row's second, and so on */
    uint32_t height;       /* how many rows there is room for */
    struct rl_fib *trie;   /* for an address: its leaves' values are rows */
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
    uint64_t occupied[RL_MAX_WORDS]; /* a row of all the rules */
    uint64_t inverted[RL_MAX_WORDS]; /* a row of those whose result is to be flipped */
    uint32_t readers[RL_MAX_WORDS];  /* by word: the columns that its rules care about */
    rl_summary inverted_summary;
    rl_summary sliced;       /* the words whose rules use a field that has several columns */
    uint16_t *positions;     /* in the list, by bit; ascending within each word */
    uint16_t *unconditional; /* by position: the first rule from there on that matches everything */
    struct rl_nodes nodes;
};

/* A burst's fields, of which only those that the classifier reads need be filled in. */
struct rl_classifier_input {
    union rl_keys src;
    const union rl_keys *dst;
    uint32_t fields[RL_FIELD_COUNT][RL_BURST];
};

struct rl_classifier_rows {
    uint32_t rows[RL_MAX_COLUMNS][RL_BURST];
    uint32_t firsts[RL_BURST]; /* the first rule with a bit that matches, or the number of rules */
    uint32_t varying;          /* the columns in which the packets' rows may differ */
    rl_summary shared;         /* the words that the other columns leave */
};

RL_INLINE uint64_t *rl_column_word(const struct rl_column *column, size_t row, size_t word)
{
    return &column->words[1 + word * column->height + row];
}

/* On failure, as after use, call rl_classifier_release(). */
int rl_classifier_build(struct rl_classifier *classifier, enum rl_family family,
                        const struct rl_match *const *matches, unsigned count);
void rl_classifier_release(struct rl_classifier *classifier);

/* The first rule from `from` to before `limit` that has a bit and matches packet `i`; or `limit`. */
unsigned rl_classifier_search(const struct rl_classifier *classifier, const struct rl_classifier_rows *found,
                              unsigned i, unsigned from, unsigned limit);

/* Fills in the rest of `found` from its rows. Returns the packets that some rule with a bit matches. */
rl_packet_set rl_classifier_search_all(const struct rl_classifier *classifier,
                                       struct rl_classifier_rows *found, unsigned count);

uint32_t rl_sketch_of(const struct rl_classifier *classifier, const rl_summary *summary);

RL_INLINE bool rl_all_equal(const uint32_t *values, unsigned count)
{
    uint32_t difference = 0;

    for (unsigned i = 1; i < count; i++)
        difference |= values[i] ^ values[0];
    return !difference;
}

/* Finds the burst's rows in one column. Returns whether they are all the same, as an interface's are. */
RL_INLINE bool rl_column_find_rows(const struct rl_column *column, enum rl_family family,
                                   const struct rl_classifier_input *input, uint32_t *restrict rows,
                                   unsigned count)
{
    if (column->trie) {
        const union rl_keys *keys = column->source ? &input->src : input->dst;

        rl_descent_finish(rl_descent_begin(column->trie, family, keys, rows, count), family);
        for (unsigned i = 0; i < count; i++)
            rows[i] = rl_leaf_value(rows[i]);
    } else if (rl_all_equal(input->fields[column->field], count)) {
        const uint32_t row = column->row_of[input->fields[column->field][0] >> column->shift & column->mask];

        for (unsigned i = 0; i < RL_BURST; i++)
            rows[i] = row;
        return true;
    } else {
        const uint16_t *row_of = column->row_of;

        for (size_t i = 0; i < count; i++)
            rows[i] = input->fields[column->field][i] >> column->shift & column->mask;
        RL_UNROLL
        for (size_t i = 0; i < count; i++)
            rows[i] = row_of[rows[i]];
    }
    return false;
}

/* Returns the packets that some rule with a bit matches. `count` is not 0. */
RL_INLINE rl_packet_set rl_classifier_classify(const struct rl_classifier *classifier, enum rl_family family,
                                               const struct rl_classifier_input *input,
                                               struct rl_classifier_rows *restrict found, unsigned count)
{
    found->varying = 0;
    for (unsigned c = 0; c < classifier->column_count; c++)
        if (!rl_column_find_rows(&classifier->columns[c], family, input, found->rows[c], count))
            found->varying |= 1U << c;
    return rl_classifier_search_all(classifier, found, count);
}

/* The first rule at or after position `from` that matches packet `i`, or the number of rules. */
RL_INLINE unsigned rl_classifier_next(const struct rl_classifier *classifier,
                                      const struct rl_classifier_rows *found, unsigned i, unsigned from)
{
    const unsigned limit = classifier->unconditional[from];

    if (likely(from <= found->firsts[i]))
        return RTE_MIN(limit, found->firsts[i]);
    return rl_classifier_search(classifier, found, i, from, limit);
}

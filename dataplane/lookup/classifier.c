/* Builds a classifier. */
#include "lookup/classifier.h"

#include "base/error.h"
#include "base/memory.h"

#include <rte_common.h>

#include <errno.h>
#include <stdlib.h>

#define WHAT "the rules"
#define IPV6_LEVELS 16

#define FIELD_LAYOUT(id, name, bits, ranged) {bits, ranged},

static const struct {
    unsigned bits;
    bool ranged;
} layouts[] = {RL_FIELDS(FIELD_LAYOUT)};

/* A rule that has a bit. */
struct member {
    const struct rl_match *match;
    uint32_t shape; /* which selectors it has */
    uint16_t position;
    uint16_t bit;
};

struct builder {
    struct rl_classifier *classifier;
    struct member *members;
    unsigned count;
};

static void flip(uint64_t *row, unsigned bit)
{
    row[bit / 64] ^= UINT64_C(1) << bit % 64;
}

static void flip_in(const struct rl_column *column, size_t row, unsigned bit)
{
    flip(rl_column_word(column, row, bit / 64), bit % 64);
}

static void summarise(rl_summary *summary, unsigned word, uint64_t bits)
{
    (*summary)[word / 64] |= (uint64_t)(bits != 0) << word % 64;
}

static struct rl_column *add_column(struct rl_classifier *classifier, size_t most_rows)
{
    struct rl_column *column = &classifier->columns[classifier->column_count++];

    column->height = most_rows;
    column->words = rl_allocate((1 + most_rows * classifier->words) * sizeof(uint64_t), WHAT);
    column->summaries = rl_allocate(most_rows * sizeof(rl_summary), WHAT);
    column->sketches = rl_allocate(most_rows * sizeof(*column->sketches), WHAT);
    if (column->words)
        column->words[0] = UINT64_MAX;
    return column->words && column->summaries && column->sketches ? column : NULL;
}

static void copy_row(const struct rl_classifier *classifier, const struct rl_column *column, size_t to,
                     size_t from)
{
    for (unsigned word = 0; word < classifier->words; word++)
        *rl_column_word(column, to, word) = *rl_column_word(column, from, word);
}

static void summarise_rows(const struct rl_classifier *classifier, struct rl_column *column, size_t rows)
{
    for (unsigned word = 0; word < classifier->words; word++)
        for (size_t row = 0; row < rows; row++)
            summarise(&column->summaries[row], word, *rl_column_word(column, row, word));
    for (size_t row = 0; row < rows; row++)
        column->sketches[row] = rl_sketch_of(classifier, &column->summaries[row]);
}

/* Address columns. */

struct rule_prefix {
    struct rl_prefix prefix;
    unsigned bit;
};

static int by_length(const void *left, const void *right)
{
    const struct rl_prefix *a = left;
    const struct rl_prefix *b = right;

    return a->length != b->length ? a->length - b->length : memcmp(a->addr.bytes, b->addr.bytes, 16);
}

/* Shortest first, so that each prefix's row starts as a copy of the row of the one that contains it. */
static int fill_address_column(const struct builder *builder, enum rl_family family, bool source,
                               const struct rule_prefix *prefixes, unsigned selective)
{
    struct rl_classifier *classifier = builder->classifier;
    struct rl_column *column = add_column(classifier, 1 + selective);
    uint32_t row = 0;

    if (!column)
        return -ENOMEM;
    column->source = source;
    column->trie = rl_fib_create(&rl_trie256_wide, family, &classifier->nodes);
    if (!column->trie || rl_nodes_reserve(&classifier->nodes, selective * RL_NODE_BYTES * IPV6_LEVELS))
        return -ENOMEM;
    for (unsigned i = 0; i < builder->count; i++) {
        const struct rl_prefix *prefix = &prefixes[i].prefix;

        if (prefix->length && (i == 0 || by_length(prefix, &prefixes[i - 1].prefix))) {
            copy_row(classifier, column, ++row,
                     rl_leaf_value(rl_fib_lookup_one(column->trie, &prefix->addr)));
            rl_fib_insert(column->trie, prefix, row);
        }
        flip_in(column, row, prefixes[i].bit);
    }
    summarise_rows(classifier, column, row + 1);
    return 0;
}

static int build_address_column(const struct builder *builder, enum rl_family family, bool source)
{
    struct rule_prefix *prefixes = rl_allocate(builder->count * sizeof(*prefixes), WHAT);
    unsigned selective = 0;

    if (!prefixes)
        return -ENOMEM;
    for (unsigned i = 0; i < builder->count; i++) {
        const struct member *member = &builder->members[i];

        prefixes[i] = (struct rule_prefix){source ? member->match->src : member->match->dst, member->bit};
        selective += prefixes[i].prefix.length != 0;
    }
    qsort(prefixes, builder->count, sizeof(*prefixes), by_length);
    const int result = selective ? fill_address_column(builder, family, source, prefixes, selective) : 0;

    free(prefixes);
    return result;
}

/* Field columns. An edge is a value at which a rule starts or stops matching, above the rule's bit. */

static int by_value(const void *left, const void *right)
{
    const uint32_t a = *(const uint32_t *)left;
    const uint32_t b = *(const uint32_t *)right;

    return (a > b) - (a < b);
}

static size_t list_edges(const struct builder *builder, const struct rl_column *slice, uint32_t *edges)
{
    size_t count = 0;

    for (unsigned i = 0; i < builder->count; i++) {
        const unsigned bit = builder->members[i].bit;
        const struct rl_match *match = builder->members[i].match;
        const struct rl_selector *selector = &match->selectors[slice->field];

        if (!(match->fields & 1U << slice->field)) {
            edges[count++] = bit;
        } else if (layouts[slice->field].ranged) {
            if (selector->value <= slice->mask)
                edges[count++] = selector->value << 16 | bit;
            if (selector->last < slice->mask)
                edges[count++] = (selector->last + 1) << 16 | bit;
        } else {
            const uint32_t mask = selector->mask >> slice->shift & slice->mask;
            bool matching = false;

            for (uint32_t value = 0; value <= slice->mask; value++) {
                if (matching != (((value ^ selector->value >> slice->shift) & mask) == 0)) {
                    matching = !matching;
                    edges[count++] = value << 16 | bit;
                }
            }
        }
    }
    return count;
}

static int fill_field_column(struct rl_classifier *classifier, const struct rl_column *slice,
                             const uint32_t *edges, size_t count)
{
    struct rl_column *column = add_column(classifier, RTE_MIN(count, (size_t)slice->mask) + 1);
    size_t row = 0;

    if (!column)
        return -ENOMEM;
    column->field = slice->field;
    column->shift = slice->shift;
    column->mask = slice->mask;
    column->row_of = rl_allocate((slice->mask + 1) * sizeof(*column->row_of), WHAT);
    if (!column->row_of)
        return -ENOMEM;
    for (size_t value = 0, next = 0; value <= slice->mask; value++) {
        if (value && next < count && edges[next] >> 16 == value) {
            copy_row(classifier, column, row + 1, row);
            row++;
        }
        for (; next < count && edges[next] >> 16 == value; next++)
            flip_in(column, row, edges[next] & UINT16_MAX);
        column->row_of[value] = (uint16_t)row;
    }
    summarise_rows(classifier, column, row + 1);
    classifier->fields |= 1U << slice->field;
    return 0;
}

/* A range needs its field whole. A mask can be tested a byte at a time, which keeps the tables small. */
static int build_field_columns(const struct builder *builder, enum rl_field field)
{
    const unsigned width = layouts[field].ranged ? layouts[field].bits : RL_MASKED_COLUMN_BITS;
    const size_t edges_per_rule = layouts[field].ranged ? 2 : 1U << RL_MASKED_COLUMN_BITS;
    uint32_t *edges = malloc(builder->count * edges_per_rule * sizeof(*edges));
    int result = edges ? 0 : rl_fail_memory(WHAT);

    for (unsigned shift = 0; edges && !result && shift < layouts[field].bits; shift += width) {
        const struct rl_column slice = {.field = field, .shift = shift, .mask = (1U << width) - 1};
        const size_t count = list_edges(builder, &slice, edges);

        qsort(edges, count, sizeof(*edges), by_value);
        /* A column in which every rule matches every value would only cost time. The first stays even so,
         * since the summaries mean nothing without one. */
        if (count != builder->count || edges[count - 1] >> 16 || !builder->classifier->column_count)
            result = fill_field_column(builder->classifier, &slice, edges, count);
    }
    free(edges);
    return result;
}

/* The whole. */

static int by_position(const void *left, const void *right)
{
    return ((const struct member *)left)->position - ((const struct member *)right)->position;
}

/* Within a shape by address, so that the rows which matter to a word lie together. */
static int by_shape(const void *left, const void *right)
{
    const struct member *a = left;
    const struct member *b = right;
    int order = by_value(&a->shape, &b->shape);

    order = order ? order : by_length(&a->match->src, &b->match->src);
    order = order ? order : by_length(&a->match->dst, &b->match->dst);
    return order ? order : by_position(a, b);
}

static void list_members(struct builder *builder, const struct rl_match *const *matches)
{
    struct rl_classifier *classifier = builder->classifier;
    unsigned position = classifier->rule_count;

    classifier->unconditional[position] = (uint16_t)position;
    while (position--) {
        const struct rl_match *match = matches[position];
        const uint32_t shape = match->fields | (uint32_t)(match->dst.length != 0) << 29 |
                               (uint32_t)(match->src.length != 0) << 30 | (uint32_t)match->invert << 31;

        classifier->unconditional[position] = shape ? classifier->unconditional[position + 1] : position;
        if (shape)
            builder->members[builder->count++] = (struct member){match, shape, (uint16_t)position};
    }
}

/* How many of the members from `first` on share a word: those of one shape, while bits can be spared. */
static unsigned word_size(const struct builder *builder, unsigned first, unsigned word)
{
    const unsigned most = RTE_MIN(64U, builder->count - first);
    const unsigned room_after = RL_MAX_RULES - 64 * (word + 1);
    unsigned size = 1;

    while (size < most && (builder->members[first + size].shape == builder->members[first].shape ||
                           builder->count - first - size > room_after))
        size++;
    return size;
}

static void deal_bits(const struct builder *builder)
{
    struct rl_classifier *classifier = builder->classifier;
    unsigned needed = 0;

    qsort(builder->members, builder->count, sizeof(struct member), by_shape);
    for (unsigned first = 0; first < builder->count;)
        first += word_size(builder, first, needed++);

    /* Where there are bands, each shape starts a new one, while words can be spared. */
    unsigned spare = needed > RL_SKETCH_BITS ? RL_MAX_WORDS - needed : 0;

    for (unsigned first = 0, word = 0, size; first < builder->count; first += size, classifier->words++) {
        const unsigned gap = -classifier->words % RL_BAND_WORDS;

        if (first && gap <= spare && builder->members[first].shape != builder->members[first - 1].shape) {
            classifier->words += gap;
            spare -= gap;
        }
        size = word_size(builder, first, word++);
        qsort(builder->members + first, size, sizeof(struct member), by_position);
        for (unsigned i = 0; i < size; i++) {
            struct member *member = &builder->members[first + i];

            member->bit = (uint16_t)(64 * classifier->words + i);
            classifier->positions[member->bit] = member->position;
            flip(classifier->occupied, member->bit);
            if (member->match->invert)
                flip(classifier->inverted, member->bit);
        }
    }
    for (unsigned word = 0; word < classifier->words; word++)
        summarise(&classifier->inverted_summary, word, classifier->inverted[word]);
}

static bool cares_about(const struct rl_match *match, const struct rl_column *column)
{
    if (column->trie)
        return (column->source ? match->src : match->dst).length != 0;
    return match->fields & 1U << column->field;
}

static void note_readers(const struct builder *builder)
{
    struct rl_classifier *classifier = builder->classifier;

    for (unsigned i = 0; i < builder->count; i++) {
        const unsigned word = builder->members[i].bit / 64;

        for (unsigned c = 0; c < classifier->column_count; c++) {
            if (!cares_about(builder->members[i].match, &classifier->columns[c]))
                continue;
            classifier->readers[word] |= 1U << c;
            classifier->sliced[word / 64] |= (uint64_t)(classifier->columns[c].shift != 0) << word % 64;
        }
    }
}

static int build_columns(const struct builder *builder, enum rl_family family)
{
    uint32_t fields = 0;

    if (!builder->count)
        return 0;
    if (rl_nodes_init(&builder->classifier->nodes, 1 + 2 * builder->count * IPV6_LEVELS) ||
        build_address_column(builder, family, true) || build_address_column(builder, family, false))
        return -ENOMEM;
    for (unsigned i = 0; i < builder->count; i++)
        fields |= builder->members[i].match->fields;
    for (enum rl_field field = 0; field < RL_FIELD_COUNT; field++)
        if (fields & 1U << field && build_field_columns(builder, field))
            return -ENOMEM;
    note_readers(builder);
    return 0;
}

int rl_classifier_build(struct rl_classifier *classifier, enum rl_family family,
                        const struct rl_match *const *matches, unsigned count)
{
    struct builder builder = {classifier, rl_allocate(count * sizeof(struct member), WHAT), 0};
    int result = -ENOMEM;

    *classifier = (struct rl_classifier){
        .rule_count = count,
        .positions =
            rl_allocate(RTE_MIN(64 * RL_BAND_WORDS * count, (unsigned)RL_MAX_RULES) * sizeof(uint16_t), WHAT),
        .unconditional = rl_allocate((count + 1) * sizeof(uint16_t), WHAT),
    };
    if (builder.members && classifier->positions && classifier->unconditional) {
        list_members(&builder, matches);
        deal_bits(&builder);
        result = build_columns(&builder, family);
    }
    free(builder.members);
    return result;
}

void rl_classifier_release(struct rl_classifier *classifier)
{
    for (unsigned c = 0; c < classifier->column_count; c++) {
        rl_fib_destroy(classifier->columns[c].trie);
        free(classifier->columns[c].row_of);
        free(classifier->columns[c].words);
        free(classifier->columns[c].summaries);
        free(classifier->columns[c].sketches);
    }
    rl_nodes_release(&classifier->nodes);
    free(classifier->positions);
    free(classifier->unconditional);
}

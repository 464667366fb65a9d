#include "traffic/tally.h"

#include "base/memory.h"
#include "traffic/signature.h"

#include <rte_bitops.h>
#include <rte_common.h>

#include <math.h>
#include <stdlib.h>

#define WORD 64
#define MOST_REMEMBERED (UINT64_C(1) << 24)

/* Each doubling of latency has this many bits' worth of buckets. */
#define FINE_BITS 7
#define BUCKETS ((RL_STAMP_BITS - FINE_BITS + 1) << FINE_BITS)

/* Losses with nothing received between them, by sequence number. */
struct streak {
    uint64_t first, next;
};

struct bucket {
    uint64_t count, most;
};

struct rl_tally {
    struct rl_tally_report report;
    uint64_t sent, arrivals;
    uint32_t flows;
    uint64_t *expected; /* for each flow, one past the highest number that has arrived */

    /* A ring of bits, one for each packet from `judged` on. Only what leaves it is certainly lost. */
    uint64_t *seen;
    uint64_t remembered, judged;
    struct streak whole, *streaks;

    struct bucket latencies[BUCKETS];
};

struct rl_tally *rl_tally_create(uint32_t flows, uint64_t most)
{
    struct rl_tally *tally = rl_allocate(sizeof(*tally), "a run");

    if (!tally)
        return NULL;
    tally->report.least_latency = UINT64_MAX;
    tally->flows = flows;
    tally->remembered = rte_align64pow2(RTE_MIN(most + WORD, MOST_REMEMBERED));
    tally->seen = rl_allocate(tally->remembered / 8, "a run");
    tally->expected = rl_allocate(flows * sizeof(*tally->expected), "the flows");
    tally->streaks = rl_allocate(flows * sizeof(*tally->streaks), "the flows");
    if (tally->seen && tally->expected && tally->streaks)
        return tally;
    rl_tally_destroy(tally);
    return NULL;
}

void rl_tally_destroy(struct rl_tally *tally)
{
    if (!tally)
        return;
    free(tally->seen);
    free(tally->expected);
    free(tally->streaks);
    free(tally);
}

static uint64_t *word_of(const struct rl_tally *tally, uint64_t sequence)
{
    return &tally->seen[(sequence & (tally->remembered - 1)) / WORD];
}

/* Adds a loss to a series whose numbers are `stride` apart, and returns how many packets the streak spans. */
RL_INLINE uint64_t extend(struct streak *streak, uint64_t sequence, uint64_t stride)
{
    if (streak->next != sequence)
        streak->first = sequence;
    streak->next = sequence + stride;
    return sequence - streak->first + 1;
}

/* Takes the oldest word off the ring. Its first `count` packets have been sent. */
static void judge_word(struct rl_tally *tally, unsigned count)
{
    const uint64_t base = tally->judged;
    const uint32_t flows = tally->flows;
    uint64_t *word = word_of(tally, base);
    uint64_t outage = tally->report.outage;
    struct streak whole = tally->whole;

    if (~*word) {
        for (uint32_t i = 0, flow = base % flows; i < count; i++, flow = flow + 1 == flows ? 0 : flow + 1) {
            if (!(*word >> i & 1)) {
                outage = RTE_MAX(outage, extend(&whole, base + i, 1));
                outage = RTE_MAX(outage, extend(&tally->streaks[flow], base + i, flows));
            }
        }
    }
    *word = 0;
    tally->whole = whole;
    tally->report.outage = outage;
    tally->judged += count;
}

void rl_tally_sent(struct rl_tally *tally, uint64_t sent)
{
    tally->sent = sent;
    while (sent - tally->judged > tally->remembered)
        judge_word(tally, WORD);
}

void rl_tally_finish(struct rl_tally *tally)
{
    while (tally->judged < tally->sent)
        judge_word(tally, RTE_MIN(tally->sent - tally->judged, (uint64_t)WORD));
}

static void note_latency(struct rl_tally *tally, uint64_t latency)
{
    const unsigned coarse = 63 - FINE_BITS - __builtin_clzll(latency | 1U << FINE_BITS);
    struct bucket *bucket = &tally->latencies[(coarse << FINE_BITS) + (latency >> coarse)];

    tally->arrivals++;
    bucket->count++;
    bucket->most = RTE_MAX(bucket->most, latency);
    tally->report.least_latency = RTE_MIN(tally->report.least_latency, latency);
    tally->report.most_latency = RTE_MAX(tally->report.most_latency, latency);
    tally->report.total_latency += (double)latency;
}

enum rl_arrival rl_tally_arrive(struct rl_tally *tally, uint64_t sequence, uint64_t latency)
{
    uint64_t *word = word_of(tally, sequence);
    uint64_t *expected = &tally->expected[sequence % tally->flows];
    const uint64_t bit = UINT64_C(1) << sequence % WORD;

    if (sequence >= tally->sent || sequence < tally->judged)
        return RL_ARRIVAL_STRAY;
    if (*word & bit)
        return RL_ARRIVAL_DUPLICATE;
    *word |= bit;
    /* RFC 4737 section 3.3, within each flow. */
    if (sequence < *expected)
        tally->report.reordered++;
    else
        *expected = sequence + 1;
    note_latency(tally, latency);
    return RL_ARRIVAL_NEW;
}

const struct rl_tally_report *rl_tally_read(const struct rl_tally *tally)
{
    return &tally->report;
}

uint64_t rl_tally_percentile(const struct rl_tally *tally, double share)
{
    const uint64_t rank = (uint64_t)ceil(share * (double)tally->arrivals);
    uint64_t within = 0;

    for (unsigned i = 0; i < BUCKETS; i++) {
        within += tally->latencies[i].count;
        if (within && within >= rank)
            return tally->latencies[i].most;
    }
    return 0;
}

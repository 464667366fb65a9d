#include "testing/traffic/arrivals.h"

#include "base/memory.h"
#include "testing/traffic/signature.h"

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

struct rl_arrivals {
    struct rl_arrivals_report report;
    uint64_t sent, count;
    uint32_t flows;
    uint64_t *expected; /* for each flow, one past the highest number that has arrived */

    /* A ring of bits, one for each packet from `judged` on. Only what leaves it is certainly lost. */
    uint64_t *seen;
    uint64_t remembered, judged;
    struct streak whole, *streaks;

    struct bucket latencies[BUCKETS];
};

struct rl_arrivals *rl_arrivals_create(uint32_t flows, uint64_t most)
{
    struct rl_arrivals *arrivals = rl_allocate(sizeof(*arrivals), "a run");

    if (!arrivals)
        return NULL;
    arrivals->report.least_latency = UINT64_MAX;
    arrivals->flows = flows;
    arrivals->remembered = rte_align64pow2(RTE_MIN(most + WORD, MOST_REMEMBERED));
    arrivals->seen = rl_allocate(arrivals->remembered / 8, "a run");
    arrivals->expected = rl_allocate(flows * sizeof(*arrivals->expected), "the flows");
    arrivals->streaks = rl_allocate(flows * sizeof(*arrivals->streaks), "the flows");
    if (arrivals->seen && arrivals->expected && arrivals->streaks)
        return arrivals;
    rl_arrivals_destroy(arrivals);
    return NULL;
}

void rl_arrivals_destroy(struct rl_arrivals *arrivals)
{
    if (!arrivals)
        return;
    free(arrivals->seen);
    free(arrivals->expected);
    free(arrivals->streaks);
    free(arrivals);
}

static uint64_t *word_of(const struct rl_arrivals *arrivals, uint64_t sequence)
{
    return &arrivals->seen[(sequence & (arrivals->remembered - 1)) / WORD];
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
static void judge_word(struct rl_arrivals *arrivals, unsigned count)
{
    const uint64_t base = arrivals->judged;
    const uint32_t flows = arrivals->flows;
    uint64_t *word = word_of(arrivals, base);
    uint64_t outage = arrivals->report.outage;
    struct streak whole = arrivals->whole;

    if (~*word) {
        for (uint32_t i = 0, flow = base % flows; i < count; i++, flow = flow + 1 == flows ? 0 : flow + 1) {
            if (!(*word >> i & 1)) {
                outage = RTE_MAX(outage, extend(&whole, base + i, 1));
                outage = RTE_MAX(outage, extend(&arrivals->streaks[flow], base + i, flows));
            }
        }
    }
    *word = 0;
    arrivals->whole = whole;
    arrivals->report.outage = outage;
    arrivals->judged += count;
}

void rl_arrivals_sent(struct rl_arrivals *arrivals, uint64_t sent)
{
    arrivals->sent = sent;
    while (sent - arrivals->judged > arrivals->remembered)
        judge_word(arrivals, WORD);
}

void rl_arrivals_finish(struct rl_arrivals *arrivals)
{
    while (arrivals->judged < arrivals->sent)
        judge_word(arrivals, RTE_MIN(arrivals->sent - arrivals->judged, (uint64_t)WORD));
}

static void note_latency(struct rl_arrivals *arrivals, uint64_t latency)
{
    const unsigned coarse = 63 - FINE_BITS - __builtin_clzll(latency | 1U << FINE_BITS);
    struct bucket *bucket = &arrivals->latencies[(coarse << FINE_BITS) + (latency >> coarse)];

    arrivals->count++;
    bucket->count++;
    bucket->most = RTE_MAX(bucket->most, latency);
    arrivals->report.least_latency = RTE_MIN(arrivals->report.least_latency, latency);
    arrivals->report.most_latency = RTE_MAX(arrivals->report.most_latency, latency);
    arrivals->report.total_latency += (double)latency;
}

enum rl_arrival rl_arrivals_arrive(struct rl_arrivals *arrivals, uint64_t sequence, uint64_t latency)
{
    uint64_t *word = word_of(arrivals, sequence);
    uint64_t *expected = &arrivals->expected[sequence % arrivals->flows];
    const uint64_t bit = UINT64_C(1) << sequence % WORD;

    if (sequence >= arrivals->sent || sequence < arrivals->judged)
        return RL_ARRIVAL_STRAY;
    if (*word & bit)
        return RL_ARRIVAL_DUPLICATE;
    *word |= bit;
    /* RFC 4737 section 3.3, within each flow. */
    if (sequence < *expected)
        arrivals->report.reordered++;
    else
        *expected = sequence + 1;
    note_latency(arrivals, latency);
    return RL_ARRIVAL_NEW;
}

const struct rl_arrivals_report *rl_arrivals_read(const struct rl_arrivals *arrivals)
{
    return &arrivals->report;
}

uint64_t rl_arrivals_percentile(const struct rl_arrivals *arrivals, double share)
{
    const uint64_t rank = (uint64_t)ceil(share * (double)arrivals->count);
    uint64_t within = 0;

    for (unsigned i = 0; i < BUCKETS; i++) {
        within += arrivals->latencies[i].count;
        if (within && within >= rank)
            return arrivals->latencies[i].most;
    }
    return 0;
}

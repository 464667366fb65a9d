#include "testing/lab/faults.h"

#include "base/pool.h"
#include "testing/lab/draw.h"

#include <rte_ether.h>

#include <stdlib.h>

#define MOST_BYTES ((size_t)64 << 20)
#define PRIORITY_QUEUE 256U
#define LONGEST_ASIDE (20 * RL_MILLISECOND) /* after which a frame that nothing overtook goes on */
#define PREAMBLE_AND_GAP 20

struct rl_held {
    struct rl_held *next;
    uint64_t due;
    uint16_t length;
    bool uncounted;
    uint8_t frame[];
};

struct rl_departure {
    struct rl_departure *next;
    uint64_t time;
};

static double draw(struct rl_faults *faults)
{
    return rl_draw(faults->seed, ++faults->draws);
}

static bool happens(struct rl_faults *faults, double chance)
{
    return chance > 0 && draw(faults) < chance;
}

static bool is_doomed(struct rl_faults *faults)
{
    if (faults->spare) {
        faults->spare--;
    } else if (faults->lose) {
        faults->lose--;
        return true;
    }
    return happens(faults, faults->asked.loss);
}

static uint64_t draw_delay(struct rl_faults *faults)
{
    const uint64_t jitter = faults->asked.jitter;

    return faults->asked.delay - jitter + (jitter ? (uint64_t)(2 * (double)jitter * draw(faults)) : 0);
}

static double still_queued(const struct rl_faults *faults, const struct rl_lane *lane, uint64_t now)
{
    return faults->asked.bandwidth > 0 ? RTE_MAX(lane->queued - (double)(now - faults->last_put), 0.0) : 0;
}

/* Forgets the frames that have left by `now`, and returns how many have not. */
static size_t unsent(struct rl_queue *queue, uint64_t now)
{
    for (struct rl_departure *gone; (gone = queue->first) && gone->time <= now; queue->count--) {
        queue->first = gone->next;
        free(gone);
    }
    return queue->count;
}

static void join(struct rl_queue *queue, uint64_t time)
{
    struct rl_departure *departure = malloc(sizeof(*departure));

    if (!departure)
        return;
    *departure = (struct rl_departure){.time = time};
    *(queue->first ? &queue->last->next : &queue->first) = departure;
    queue->last = departure;
    queue->count++;
}

struct rl_wire_counters rl_faults_count(struct rl_faults *faults, uint64_t now)
{
    faults->counters.depth = RTE_MAX(unsent(&faults->ordinary.queue, now), 1U) - 1;
    faults->counters.max_depth = RTE_MAX(faults->counters.max_depth, faults->counters.depth);
    return faults->counters;
}

/* Returns how long it is until the frame's last bit has left. Later ordinary frames wait for any frame. */
static uint64_t queue_for_bandwidth(struct rl_faults *faults, struct rl_lane *lane, unsigned length,
                                    uint64_t now)
{
    const unsigned bytes =
        RTE_MAX(length + RTE_ETHER_CRC_LEN, (unsigned)RTE_ETHER_MIN_LEN) + PREAMBLE_AND_GAP;
    const double bandwidth = faults->asked.bandwidth;
    const double frame_time = bandwidth > 0 ? 8.0 * bytes * RL_SECOND / bandwidth : 0;

    faults->ordinary.queued = still_queued(faults, &faults->ordinary, now) + frame_time;
    faults->priority.queued = still_queued(faults, &faults->priority, now);
    if (lane == &faults->priority)
        lane->queued += frame_time;
    faults->last_put = now;
    if (bandwidth > 0) {
        join(&lane->queue, now + (uint64_t)lane->queued);
        rl_faults_count(faults, now);
    }
    return (uint64_t)lane->queued;
}

static struct rl_held *hold(struct rl_faults *faults, const struct rte_mbuf *packet, uint64_t due)
{
    struct rl_held *held = malloc(sizeof(*held) + packet->data_len);

    if (!held)
        return NULL;
    *held = (struct rl_held){.due = due, .length = packet->data_len};
    memcpy(held->frame, rl_packet_data(packet), held->length);
    faults->bytes += sizeof(*held) + held->length;
    rl_publish(faults->count, faults->count + 1);
    return held;
}

static void append(struct rl_lane *lane, struct rl_held *held)
{
    if (lane->first) {
        held->due = RTE_MAX(held->due, lane->last->due);
        lane->last->next = held;
    } else {
        lane->first = held;
    }
    lane->last = held;
    lane->count++;
}

static struct rl_held *next_out(const struct rl_faults *faults)
{
    struct rl_held *ordinary = faults->ordinary.first ? faults->ordinary.first : faults->aside;
    struct rl_held *priority = faults->priority.first;

    return priority && (!ordinary || priority->due <= ordinary->due) ? priority : ordinary;
}

static void release(struct rl_faults *faults, struct rl_held *next)
{
    struct rl_lane *lane = next == faults->priority.first ? &faults->priority : &faults->ordinary;

    if (next == lane->first) {
        lane->first = next->next;
        lane->count--;
    } else {
        faults->aside = NULL;
    }
    faults->bytes -= sizeof(*next) + next->length;
    rl_publish(faults->count, faults->count - 1);
    free(next);
}

bool rl_faults_apply(const struct rl_faults *faults)
{
    const struct rl_wire_faults *asked = &faults->asked;

    return faults->count || faults->lose || asked->delay ||
           asked->loss + asked->duplicate + asked->reorder + asked->bandwidth > 0;
}

bool rl_faults_have_room(struct rl_faults *faults, struct rl_lane *lane, uint64_t now, size_t backlog)
{
    const size_t queued = unsent(&lane->queue, now);
    const size_t most = lane == &faults->priority ? PRIORITY_QUEUE : faults->asked.queue;

    if ((faults->asked.bandwidth > 0 && queued > most) || faults->bytes >= MOST_BYTES)
        return false;
    return faults->asked.delay || lane->count < backlog + queued;
}

enum rl_wire_fate rl_faults_put(struct rl_faults *faults, struct rl_lane *lane, const struct rte_mbuf *packet,
                                uint64_t now)
{
    const uint64_t due = now + queue_for_bandwidth(faults, lane, packet->data_len, now) + draw_delay(faults);
    struct rl_held *held = is_doomed(faults) ? NULL : hold(faults, packet, due);

    if (!held) {
        faults->counters.lost++;
        return RL_WIRE_LOST;
    }
    struct rl_held *copy = happens(faults, faults->asked.duplicate) ? hold(faults, packet, due) : NULL;
    const bool ordinary = lane == &faults->ordinary;
    struct rl_held *overtaken = ordinary ? faults->aside : NULL;

    if (ordinary && !copy && !overtaken && happens(faults, faults->asked.reorder)) {
        held->due += LONGEST_ASIDE;
        faults->aside = held;
        return RL_WIRE_CARRIED;
    }
    append(lane, held);
    if (copy) {
        append(lane, copy);
        faults->counters.duplicated++;
    }
    if (overtaken) {
        overtaken->due = due;
        append(lane, overtaken);
        faults->aside = NULL;
        faults->counters.reordered++;
    }
    return copy ? RL_WIRE_DUPLICATED : RL_WIRE_CARRIED;
}

enum rl_wire_fate rl_faults_pass(struct rl_faults *faults, struct rl_lane *lane,
                                 const struct rte_mbuf *packet, uint64_t now)
{
    const uint64_t due = now + faults->asked.delay - faults->asked.jitter;
    struct rl_held *held = faults->asked.loss < 1 ? hold(faults, packet, due) : NULL;

    if (!held)
        return RL_WIRE_LOST;
    held->uncounted = true;
    append(lane, held);
    return RL_WIRE_CARRIED;
}

unsigned rl_faults_take(struct rl_faults *faults, struct rte_mbuf **packets, unsigned count, uint64_t now)
{
    unsigned taken = 0;

    for (struct rl_held *next; taken < count && (next = next_out(faults)) && next->due <= now; taken++) {
        packets[taken] = rl_packet_copy(next->frame, next->length);
        if (!packets[taken])
            break;
        release(faults, next);
    }
    return taken;
}

uint64_t rl_faults_due(const struct rl_faults *faults)
{
    return next_out(faults) ? next_out(faults)->due : RL_NEVER;
}

uint64_t rl_faults_last_due(const struct rl_faults *faults)
{
    const struct rl_held *lasts[] = {faults->ordinary.first ? faults->ordinary.last : NULL,
                                     faults->priority.first ? faults->priority.last : NULL, faults->aside};
    uint64_t due = 0;

    for (unsigned i = 0; i < RTE_DIM(lasts); i++)
        due = RTE_MAX(due, lasts[i] ? lasts[i]->due : 0);
    return due;
}

void rl_faults_empty(struct rl_faults *faults)
{
    for (struct rl_held *next; (next = next_out(faults)); release(faults, next))
        faults->counters.lost += !next->uncounted;
    faults->ordinary.queued = faults->priority.queued = 0;
    unsent(&faults->ordinary.queue, RL_NEVER);
    unsent(&faults->priority.queue, RL_NEVER);
}

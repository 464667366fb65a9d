#include "testing/traffic/run.h"

#include "base/memory.h"
#include "base/pool.h"

#include <math.h>
#include <stdlib.h>

/* A sender that has been held up catches up by no more than the larger of these, so it floods no queue. */
#define BACKLOG_PACKETS 256
#define BACKLOG_TIME RL_MILLISECOND
_Static_assert(BACKLOG_PACKETS + 1 < RL_PACE_MEMORY, "the pace remembers as far as a sender looks ahead");

#define HOP_TIME (20 * RL_MILLISECOND) /* for a node to pass a frame from one link to the next */

struct rl_run *rl_run_create(const struct rl_schedule *schedule, struct rl_flows *flows,
                             struct rl_replay *replay)
{
    struct rl_run *run = rl_allocate(sizeof(*run), "a run");

    if (!run) {
        rl_flows_destroy(flows);
        rl_replay_destroy(replay);
        return NULL;
    }
    run->schedule = *schedule;
    run->flows = flows;
    run->replay = replay;
    run->sending = true;
    run->began = run->refused_since = RL_NEVER;
    if (!flows || (run->arrivals = rl_arrivals_create(rl_flows_count(flows), schedule->count)))
        return run;
    rl_run_destroy(run);
    return NULL;
}

void rl_run_destroy(struct rl_run *run)
{
    rl_flows_destroy(run->flows);
    rl_arrivals_destroy(run->arrivals);
    rl_replay_destroy(run->replay);
    free(run);
}

static bool is_random(const struct rl_run *run)
{
    return run->schedule.pace.pattern >= RL_PATTERN_POISSON;
}

/* How long after the origin a packet is due. */
static uint64_t offset_of(struct rl_run *run, uint64_t sequence)
{
    const struct rl_schedule *schedule = &run->schedule;

    if (schedule->pace.rate)
        return rl_pace_offset(&run->pace, &schedule->pace, sequence / schedule->pace.burst);
    return schedule->speed ? llround((double)rl_replay_time(run->replay, sequence) / schedule->speed) : 0;
}

static uint64_t due_time(struct rl_run *run, uint64_t sequence)
{
    return run->origin + offset_of(run, sequence);
}

/* How long the packets so far were meant to take. At a rate, the last has its share of the time too. */
static uint64_t planned_duration(struct rl_run *run)
{
    const double rate = run->schedule.pace.rate;

    if (is_random(run))
        return RTE_MIN(offset_of(run, run->counts.sent), run->schedule.span);
    return rate ? llround((double)run->counts.sent * RL_SECOND / rate) : 0;
}

/* How many of the next `most` packets are due. */
static unsigned count_due(struct rl_run *run, uint64_t now, unsigned most)
{
    const uint64_t sent = run->counts.sent;
    const uint64_t allowed = RTE_MAX(due_time(run, sent + run->schedule.pace.burst + BACKLOG_PACKETS),
                                     due_time(run, sent) + BACKLOG_TIME);
    unsigned due = 0;

    if (now > allowed)
        run->origin += now - allowed;

    const uint64_t until = RTE_MIN(now - run->origin, run->schedule.span);

    if (offset_of(run, sent + most - 1) <= until)
        return most;
    while (offset_of(run, sent + due) <= until)
        due++;
    return due;
}

/*
 * Whether to go on waiting because a lab's links hold frames, which may be ours. Each wait is for those that
 * they hold when it begins, and so takes a packet one link further. Other traffic may keep them busy for
 * ever, so there are only enough waits to pass each link both ways.
 */
static bool awaits_links(struct rl_run *run, uint64_t now)
{
    const struct rl_network *network = run->network;

    if (now >= run->links_clear && run->schedule.patient && run->link_waits < 2 * network->wire_count) {
        uint64_t due = 0;

        for (unsigned i = 0; i < network->wire_count; i++)
            due = RTE_MAX(due, rl_wire_last_due(network->wires[i]));
        if (due) {
            run->links_clear = RTE_MAX(due, now) + HOP_TIME;
            run->link_waits++;
        }
    }
    return now < run->links_clear;
}

/* Longer than any packet has taken so far. */
static uint64_t ample_time(const struct rl_run *run)
{
    return RL_MILLISECOND + (run->arrivals ? 2 * rl_arrivals_read(run->arrivals)->most_latency : 0);
}

/*
 * When to give up the packets in flight. Patience halves each time, so that a network that loses packets
 * of its own accord slows the run by only a few times the drain in all.
 */
static uint64_t write_off_time(const struct rl_run *run)
{
    const uint64_t drain = run->schedule.drain;
    const uint64_t patience = run->answered ? RTE_MAX(drain >> RTE_MIN(run->stalls, 63U), ample_time(run))
                                            : drain >> RTE_MIN(run->silent_stalls, 63U);

    return RTE_MAX(run->last_sent, run->last_arrival) + patience;
}

/*
 * How many of the next `most` packets the network has room for. The opening, which has one packet of each
 * flow, arrives before the rest start. That resolves the neighbours on every path with no packet of its
 * own, and leaves none to overtake one that a router is holding.
 */
static unsigned count_room(struct rl_run *run, uint64_t now, unsigned most)
{
    const uint64_t sent = run->counts.sent;
    const uint64_t missing = sent - run->counts.received;
    const uint64_t opening = run->flows ? rl_flows_count(run->flows) : rl_replay_count(run->replay);
    const unsigned window = RTE_MAX(run->schedule.window / run->network->runs, 1U);

    run->written_off = RTE_MIN(run->written_off, missing);
    most = RTE_MIN(most, window);
    if (sent < opening)
        most = RTE_MIN((uint64_t)most, opening - sent);
    if (missing - run->written_off <= (sent == opening ? 0 : window - most))
        return most;
    if (now < write_off_time(run) || awaits_links(run, now))
        return 0;
    run->written_off = missing;
    run->stalls++;
    run->silent_stalls += !run->answered;
    return most;
}

/*
 * A full queue is waited for, except by random arrivals, which would no longer be so. What a dead link or a
 * stuck port refuses is lost, like any other packet.
 */
static bool gives_up(struct rl_run *run, uint64_t now)
{
    run->refused_since = RTE_MIN(run->refused_since, now);
    return is_random(run) || !run->port->driver->has_carrier(run->port) ||
           (now - run->refused_since >= run->schedule.drain && !awaits_links(run, now));
}

/* Returns whether all went. Those that did not are made again, with a later time. */
static bool send_packets(struct rl_run *run, uint64_t now, unsigned count)
{
    const uint64_t first = run->counts.sent;
    struct rte_mbuf *packets[RL_BURST];
    const unsigned made = run->flows ? rl_flows_make(run->flows, run->id, first, now, packets, count)
                                     : rl_replay_make(run->replay, first, packets, count);
    uint64_t bytes = 0;

    for (unsigned i = 0; i < made; i++)
        bytes += packets[i]->data_len;

    const unsigned taken = made ? run->port->driver->transmit(run->port, 0, packets, made) : 0;
    const unsigned sent = taken || !gives_up(run, now) ? taken : count;

    for (unsigned i = sent; i < made; i++)
        bytes -= packets[i]->data_len;
    rte_pktmbuf_free_bulk(packets + taken, made - taken);
    if (taken)
        run->refused_since = RL_NEVER;
    if (!sent)
        return false;
    run->counts.sent += sent;
    run->counts.sent_bytes += bytes;
    run->last_sent = now;
    run->links_clear = run->link_waits = 0;
    run->answered = false;
    if (run->flows)
        rl_arrivals_sent(run->arrivals, first + sent);
    else
        rl_replay_sent(run->replay, first, sent);
    return sent == count;
}

/* Returns when it should next be called. */
static uint64_t send_step(struct rl_run *run, uint64_t now)
{
    const struct rl_schedule *schedule = &run->schedule;
    const bool paced = schedule->pace.rate || schedule->speed;
    unsigned count = RTE_MIN(schedule->count - run->counts.sent, (uint64_t)RL_BURST);

    if (paced && !(count = count_due(run, now, count)))
        return due_time(run, run->counts.sent);
    if (schedule->window && !(count = count_room(run, now, count)))
        return RTE_MAX(write_off_time(run), run->links_clear);
    if (!send_packets(run, now, count))
        return now + run->retry_time;
    run->counts.duration = RTE_MAX(now, run->origin + planned_duration(run)) - run->began;
    return now;
}

/* The last moment at which a packet that has been sent can count. */
static uint64_t drained_time(struct rl_run *run, uint64_t now)
{
    const struct rl_schedule *schedule = &run->schedule;

    /* Even when all have arrived, a duplicate may be on its way. */
    if (run->counts.received == run->counts.sent)
        return run->last_sent + RTE_MIN(ample_time(run), schedule->drain);

    const uint64_t end = RTE_MAX(run->last_sent, schedule->patient ? run->last_arrival : 0) + schedule->drain;

    return now > end && awaits_links(run, now) ? run->links_clear : end;
}

uint64_t rl_run_step(struct rl_run *run, uint64_t now)
{
    const struct rl_schedule *schedule = &run->schedule;

    if (run->began == RL_NEVER)
        run->began = run->origin = run->last_sent = now;
    if (run->stop_asked || run->counts.sent == schedule->count || now - run->began >= schedule->time_limit ||
        (is_random(run) && offset_of(run, run->counts.sent) > schedule->span))
        run->sending = false;
    if (run->sending) {
        const uint64_t next = send_step(run, now);

        return next - run->began < schedule->time_limit ? next : run->began + schedule->time_limit;
    }
    const uint64_t end = drained_time(run, now);

    /* Waiting for a later step lets all that can happen at this instant of virtual time happen. */
    if (now <= end)
        return end + 1;
    rl_run_finish(run);
    return RL_NEVER;
}

void rl_run_count(struct rl_run *run, enum rl_arrival arrival, unsigned endpoint, uint64_t now)
{
    run->counts.duplicates += arrival == RL_ARRIVAL_DUPLICATE;
    if (arrival != RL_ARRIVAL_NEW)
        return;
    run->counts.received++;
    run->received_by[endpoint]++;
    run->last_arrival = now;
    run->answered = true;
    run->silent_stalls = 0;
}

void rl_run_finish(struct rl_run *run)
{
    if (run->arrivals)
        rl_arrivals_finish(run->arrivals);
    run->counts.done = true;
}

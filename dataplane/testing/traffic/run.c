#include "testing/traffic/run.h"

#include "base/memory.h"
#include "base/pool.h"

#include <math.h>
#include <stdlib.h>

/* Packets in flight under back-pressure. No queue holds fewer, not even a router's for a neighbour. */
#define WINDOW 128U

/* A sender that has been held up catches up by no more than the larger of these, so it floods no queue. */
#define BACKLOG_PACKETS 256
#define BACKLOG_TIME RL_MILLISECOND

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

/* How long after the origin a packet is due. */
static uint64_t offset_of(const struct rl_run *run, uint64_t sequence)
{
    const struct rl_schedule *schedule = &run->schedule;

    if (schedule->rate)
        return llround((double)sequence * (double)RL_SECOND / schedule->rate);
    return schedule->speed ? llround((double)rl_replay_time(run->replay, sequence) / schedule->speed) : 0;
}

static uint64_t due_time(const struct rl_run *run, uint64_t sequence)
{
    return run->origin + offset_of(run, sequence - sequence % run->schedule.burst);
}

/* How many of the next `most` packets are due. */
static unsigned count_due(struct rl_run *run, uint64_t now, unsigned most)
{
    const uint64_t sent = run->counts.sent;
    const uint64_t allowed = RTE_MAX(due_time(run, sent + run->schedule.burst + BACKLOG_PACKETS),
                                     due_time(run, sent) + BACKLOG_TIME);
    unsigned due = 0;

    if (now > allowed)
        run->origin += now - allowed;
    if (due_time(run, sent + most - 1) <= now)
        return most;
    while (due_time(run, sent + due) <= now)
        due++;
    return due;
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
static unsigned count_room(struct rl_run *run, uint64_t now, unsigned most, unsigned runs)
{
    const uint64_t sent = run->counts.sent;
    const uint64_t missing = sent - run->counts.received;
    const uint64_t opening = run->flows ? rl_flows_count(run->flows) : rl_replay_count(run->replay);
    const unsigned window = RTE_MAX(WINDOW / runs, 1U);

    run->written_off = RTE_MIN(run->written_off, missing);
    most = RTE_MIN(most, window);
    if (sent < opening)
        most = RTE_MIN((uint64_t)most, opening - sent);
    if (missing - run->written_off <= (sent == opening ? 0 : window - most))
        return most;
    if (now < write_off_time(run))
        return 0;
    run->written_off = missing;
    run->stalls++;
    run->silent_stalls += !run->answered;
    return most;
}

/* A full queue is waited for. What a dead link or a stuck port refuses is lost, like any other packet. */
static bool gives_up(struct rl_run *run, uint64_t now)
{
    run->refused_since = RTE_MIN(run->refused_since, now);
    return now - run->refused_since >= run->schedule.drain || !run->port->driver->has_carrier(run->port);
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
    run->answered = false;
    if (run->flows)
        rl_arrivals_sent(run->arrivals, first + sent);
    else
        rl_replay_sent(run->replay, first, sent);
    return sent == count;
}

/* Returns when it should next be called. */
static uint64_t send_step(struct rl_run *run, uint64_t now, unsigned runs)
{
    const struct rl_schedule *schedule = &run->schedule;
    const bool paced = schedule->rate || schedule->speed;
    unsigned count = RTE_MIN(schedule->count - run->counts.sent, (uint64_t)RL_BURST);

    if (paced && !(count = count_due(run, now, count)))
        return due_time(run, run->counts.sent);
    if (schedule->back_pressure && !(count = count_room(run, now, count, runs)))
        return write_off_time(run);
    if (!send_packets(run, now, count))
        return now + run->retry_time;
    /* At a rate, the last packet has its share of the time too. */
    run->counts.duration =
        RTE_MAX(now, schedule->rate ? run->origin + offset_of(run, run->counts.sent) : 0) - run->began;
    return now;
}

uint64_t rl_run_step(struct rl_run *run, uint64_t now, unsigned runs)
{
    const struct rl_schedule *schedule = &run->schedule;

    if (run->began == RL_NEVER)
        run->began = run->origin = run->last_sent = now;
    if (run->stop_asked || run->counts.sent == schedule->count || now - run->began >= schedule->time_limit)
        run->sending = false;
    if (run->sending) {
        const uint64_t next = send_step(run, now, runs);

        return next - run->began < schedule->time_limit ? next : run->began + schedule->time_limit;
    }
    /* Even when all have arrived, a duplicate may be on its way. */
    const uint64_t end = run->counts.received < run->counts.sent
                             ? run->last_sent + schedule->drain
                             : run->last_sent + RTE_MIN(ample_time(run), schedule->drain);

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

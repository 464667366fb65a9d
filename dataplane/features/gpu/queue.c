#include "features/gpu/queue.h"

#include "base/memory.h"
#include "lookup/gpu/batch.h"
#include "pipeline/ether.h"
#include "pipeline/forward.h"
#include "pipeline/route.h"

#include <stdlib.h>

#define MOST_BURSTS 96 /* in all the workers' queues, which a pool's spare buffers can fill */
#define STAGES 3       /* that share a queue: being gathered, on the device, and leaving */
#define LANES (STAGES * RL_FAMILIES)
#define PATIENCE (10 * RL_MILLISECOND) /* after which the CPU answers for a burst */
#define PACE 2 /* the most bursts that leave between two polls, so that no port is flooded */

struct lane {
    struct rl_gpu_batch batch;
    const struct rl_fib *gathering; /* never beyond the end of a step */
    unsigned questions;             /* of bursts that are still held */
    uint64_t sent_at;
};

/* Where one family of a burst is in a batch. */
struct question {
    struct lane *lane; /* NULL if it is in none */
    unsigned first, count;
};

struct held_burst {
    struct rte_mbuf *packets[RL_BURST];
    struct question questions[RL_FAMILIES];
    uint64_t since;
    unsigned count;
    uint16_t port;
};

struct rl_burst_queue {
    struct rl_gpu *gpu;
    bool lockstep;
    bool draining; /* published by the writer */
    size_t batch_size, least_batch;
    struct lane lanes[LANES];

    unsigned first, count, capacity;
    struct held_burst bursts[];
};

struct rl_burst_queue *rl_burst_queue_create(const struct rl_plane *plane, struct rl_gpu *gpu, bool lockstep)
{
    const unsigned bursts = RTE_MAX(MOST_BURSTS / STAGES / plane->worker_count, 1U);
    struct rl_burst_queue *queue =
        rl_allocate(sizeof(*queue) + STAGES * bursts * sizeof(*queue->bursts), "a worker's batches");

    if (!queue)
        return NULL;
    queue->gpu = gpu;
    queue->lockstep = lockstep;
    queue->capacity = STAGES * bursts;
    queue->batch_size = bursts * RL_BURST;

    /* A step in virtual time takes only one burst from each port. */
    queue->least_batch = lockstep ? 1 : RTE_MIN(queue->batch_size, (size_t)RL_GPU_LEAST_BATCH);
    for (unsigned i = 0; i < LANES; i++)
        rl_gpu_batch_init(&queue->lanes[i].batch, gpu, queue->batch_size);
    return queue;
}

static struct held_burst *held_at(struct rl_burst_queue *queue, unsigned place)
{
    return &queue->bursts[(queue->first + place) % queue->capacity];
}

void rl_burst_queue_destroy(struct rl_burst_queue *queue)
{
    if (!queue)
        return;
    for (unsigned i = 0; i < queue->count; i++)
        rte_pktmbuf_free_bulk(held_at(queue, i)->packets, held_at(queue, i)->count);
    for (unsigned i = 0; i < LANES; i++)
        rl_gpu_batch_release(&queue->lanes[i].batch);
    free(queue);
}

void rl_burst_queue_drain(struct rl_burst_queue *queue)
{
    rl_publish(queue->draining, true);
}

bool rl_burst_queue_is_empty(const struct rl_burst_queue *queue)
{
    return !rl_acquire(queue->count);
}

/* Ends a lane's gathering. If the batch is too small to send, its bursts are left to the CPU. */
static void dispatch(const struct rl_burst_queue *queue, struct lane *lane, uint64_t now)
{
    if (lane->batch.count >= queue->least_batch)
        rl_gpu_batch_send(&lane->batch, lane->gathering);
    if (queue->lockstep)
        rl_gpu_batch_wait(&lane->batch);
    lane->gathering = NULL;
    lane->sent_at = now;
}

static bool is_free(struct lane *lane, uint64_t now)
{
    if (lane->gathering || lane->questions)
        return false;
    if (rl_gpu_batch_is_idle(&lane->batch))
        return true;
    if (now - lane->sent_at > RL_GPU_TIMEOUT)
        rl_gpu_time_out(lane->batch.gpu);
    return false;
}

/* The lane that is gathering for this table, or else a free one, or NULL. */
static struct lane *lane_for(struct rl_burst_queue *queue, const struct rl_fib *fib, uint64_t now)
{
    const uint64_t stamp = rl_gpu_stamp(fib);

    if (!stamp)
        return NULL;
    for (unsigned i = 0; i < LANES; i++)
        if (queue->lanes[i].gathering && queue->lanes[i].batch.stamp == stamp)
            return &queue->lanes[i];
    for (unsigned i = 0; i < LANES; i++) {
        struct lane *lane = &queue->lanes[i];

        if (is_free(lane, now)) {
            rl_gpu_batch_begin(&lane->batch, fib->family, stamp);
            lane->gathering = fib;
            return lane;
        }
    }
    return NULL;
}

/*
 * Guesses what the first two stages will make of a burst; answer() finds out whether that was right. Returns
 * the origin of one of its frames, or NULL unless they all have the same table.
 */
static const struct rl_origin *peek(const struct rl_state *state, struct held_burst *burst,
                                    union rl_keys keys[RL_FAMILIES])
{
    const struct rl_interface *untagged = rl_interface_on(&state->interfaces, burst->port, 0);
    const struct rl_origin *origin = NULL;

    for (unsigned i = 0; i < burst->count; i++) {
        const struct rl_interface *interface = untagged;
        const uint8_t *ip = rl_packet_ip(burst->packets[i]);

        if (unlikely(rl_packet_is_tagged(burst->packets[i]))) {
            interface = rl_interface_on(&state->interfaces, burst->port, rl_load_be16(ip) & RL_VLAN_ID_BITS);
            ip += RL_VLAN_SIZE;
        }
        if (!interface || (origin && origin->table != interface->origin.table))
            return NULL;
        origin = &interface->origin;
        RL_FOREACH_FAMILY(family)
            if (rl_type_precedes(ip, rl_ether_type_of(family)))
                rl_keys_set(&keys[family], family, burst->questions[family].count++, rl_ip_dst(ip, family));
    }
    return origin;
}

static void ask(const struct rl_core *core, struct rl_burst_queue *queue, struct held_burst *burst)
{
    const struct rl_state *state = &core->plane->state;
    union rl_keys keys[RL_FAMILIES];
    const struct rl_origin *origin = peek(state, burst, keys);

    RL_FOREACH_FAMILY(family) {
        const struct rl_policy *policy = rl_acquire(state->policies[family]);
        struct question *question = &burst->questions[family];

        if (origin && question->count && policy->shortcuts[false])
            question->lane = lane_for(queue, rl_shortcut_fib(policy, family, origin), core->now);
        if (!question->lane)
            continue;
        question->first = rl_gpu_batch_add(&question->lane->batch, &keys[family], question->count);
        question->lane->questions++;
        if (question->lane->batch.count + RL_BURST > queue->batch_size)
            dispatch(queue, question->lane, core->now);
    }
}

/* Gives a validated vector the device's leaves, if they are for these addresses in its table as it is now. */
static void answer(struct rl_vector *vector, enum rl_family family, const struct question *question)
{
    struct rl_gpu_batch *batch = &question->lane->batch;

    /* There is no `ahead_policy` if rules took all of the family's last burst. */
    if (vector->count == question->count && vector->one_table && vector->ahead_policy &&
        vector->ahead_policy->shortcuts[false] &&
        rl_gpu_batch_has(batch, question->first, &vector->destinations, vector->count) &&
        rl_gpu_batch_read(batch, rl_shortcut_fib(vector->ahead_policy, family, vector->origins[0]),
                          question->first, vector->leaves, vector->count)) {
        vector->ahead.fib = NULL;
        vector->one_table = false; /* whose path is thus spared a test */
        vector->answered = true;
    }
}

/* Sends the oldest burst through the stages, with any answers that it has. Returns its size. */
static unsigned release(struct rl_core *core, struct rl_burst_queue *queue)
{
    struct held_burst *burst = held_at(queue, 0);
    struct rl_bursts *bursts = core->bursts;

    /* A full burst, as one with questions is, usually stops short of its lookup. */
    core->plane->stages(core, bursts, burst->port, burst->packets, burst->count);
    RL_FOREACH_FAMILY(family) {
        const struct question *question = &burst->questions[family];

        if (!question->lane)
            continue;
        if (bursts->waiting)
            answer(&bursts->vectors[!bursts->turn][family], family, question);
        question->lane->questions--;
    }
    queue->first = (queue->first + 1) % queue->capacity;
    rl_publish(queue->count, queue->count - 1);
    return burst->count;
}

static bool is_due(const struct held_burst *burst, uint64_t now)
{
    RL_FOREACH_FAMILY(family) {
        struct lane *lane = burst->questions[family].lane;

        if (lane && (lane->gathering || !rl_gpu_batch_is_idle(&lane->batch)))
            return now - burst->since > PATIENCE;
    }
    return true;
}

static unsigned release_due(struct rl_core *core, struct rl_burst_queue *queue)
{
    unsigned packets = 0;

    for (unsigned i = 0; i < PACE && queue->count && is_due(held_at(queue, 0), core->now); i++)
        packets += release(core, queue);
    return packets;
}

bool rl_burst_queue_add(struct rl_burst_queue *queue, struct rl_core *core, uint16_t port,
                        struct rte_mbuf **packets, unsigned count)
{
    /* Only a full burst shows that more are coming. */
    const bool worthwhile = count == RL_BURST && !rl_acquire(queue->draining) && rl_gpu_works(queue->gpu);

    if (!worthwhile && !queue->count)
        return false;
    if (queue->count == queue->capacity)
        release(core, queue); /* the device is slower than the traffic */

    struct held_burst *burst = held_at(queue, queue->count);

    rl_publish(queue->count, queue->count + 1);
    memcpy(burst->packets, packets, count * sizeof(void *));
    memset(burst->questions, 0, sizeof(burst->questions));
    burst->count = count;
    burst->port = port;
    burst->since = core->now;
    if (worthwhile)
        ask(core, queue, burst);
    release_due(core, queue);
    return true;
}

unsigned rl_burst_queue_step(struct rl_burst_queue *queue, struct rl_core *core)
{
    unsigned packets = 0;

    for (unsigned i = 0; i < LANES; i++)
        if (queue->lanes[i].gathering)
            dispatch(queue, &queue->lanes[i], core->now);
    do
        packets += release_due(core, queue);
    while (queue->lockstep && queue->count);
    return packets + queue->count;
}

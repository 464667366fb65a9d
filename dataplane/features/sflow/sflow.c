/*
 * Each worker counts down a random number of frames, a burst at a time, and copies the next into a queue.
 *
 * That sample stays open until the worker sends or drops its packet, so it names the true output interface,
 * whatever rules, ECMP and NAT decide. With no sample open, that costs one test for each burst.
 */
#include "features/sflow/sflow.h"

#include "pipeline/forward.h"

/* Uniform, with a mean of `rate` - 1, so that no rhythm in the traffic can bias the samples. */
static uint32_t draw_skip(const struct rl_core *core, struct rl_sampler *sampler)
{
    const uint64_t random = rl_hash_word(rl_hash_word(core->plane->seed, sampler->draws++), core->index);

    return (random >> 32) * (2 * sampler->rate - 1) >> 32;
}

static void close_sample(struct rl_sflow *sflow, struct rl_sampler *sampler, unsigned place, uint16_t output)
{
    struct rl_open_sample *open = &sampler->open[place];

    open->sample->output = output;
    rl_record_queue_commit(&sflow->queue, open->position, sizeof(*open->sample) + open->sample->length);
    *open = sampler->open[--sampler->open_count];
}

static void open_sample(const struct rl_core *core, struct rl_sflow *sflow, struct rl_sampler *sampler,
                        uint16_t port, const struct rte_mbuf *frame)
{
    const uint16_t input = rl_frame_interface(core, port, frame);
    const uint16_t header_size = rl_acquire(sflow->header_size);
    const uint16_t length = RTE_MIN(frame->data_len, header_size);
    struct rl_sample *sample = NULL;
    uint64_t position;

    if (rl_bucket_pay(&sflow->paid_until, rl_acquire(sflow->interval), RL_SECOND, core->now))
        sample = rl_record_queue_claim(&sflow->queue, sizeof(*sample) + length, &position);
    if (!sample) {
        __atomic_fetch_add(&sflow->lost, 1, __ATOMIC_RELAXED);
        __atomic_fetch_add(&sflow->unreported[input], 1, __ATOMIC_RELAXED);
        return;
    }
    sample->rate = sampler->rate;
    if (rl_acquire(sflow->unreported[input])) /* otherwise it is 0, as all of a new record is */
        sample->lost = __atomic_exchange_n(&sflow->unreported[input], 0, __ATOMIC_RELAXED);
    sample->input = input;
    sample->length = length;
    sample->whole_length = frame->data_len;
    memcpy(sample + 1, rl_packet_data(frame), length);
    rl_record_queue_prefetch(&sflow->queue, sizeof(*sample) + header_size);
    if (sampler->open_count == RL_MOST_OPEN_SAMPLES)
        close_sample(sflow, sampler, 0, RL_SAMPLE_UNKNOWN);
    sampler->open[sampler->open_count++] = (struct rl_open_sample){frame, sample, position};
}

/* Closes the samples of these frames. With RL_LOOPBACK as the `output`, they are leaving by `port`. */
static void close_among(const struct rl_core *core, struct rl_sflow *sflow, struct rte_mbuf *const *frames,
                        unsigned count, uint16_t port, uint16_t output)
{
    struct rl_sampler *sampler = &sflow->samplers[core->index];

    for (unsigned place = sampler->open_count; place--;) {
        const struct rte_mbuf *packet = sampler->open[place].packet;
        uint64_t matches = 0;

        for (size_t i = 0; i < count; i++)
            matches += frames[i] == packet;
        if (matches)
            close_sample(sflow, sampler, place,
                         output == RL_LOOPBACK ? rl_frame_upper_interface(core, port, packet) : output);
    }
}

static unsigned arriving(struct rl_core *core, uint16_t port, struct rte_mbuf **frames, unsigned count)
{
    struct rl_sflow *sflow = rl_sflow_of(core->plane);
    struct rl_sampler *sampler = &sflow->samplers[core->index];
    const uint32_t rate = rl_acquire(sflow->rate);

    /* A buffer that comes round again has another packet in it. */
    if (unlikely(sampler->open_count))
        close_among(core, sflow, frames, count, port, RL_SAMPLE_UNKNOWN);
    if (unlikely(sampler->rate != rate)) {
        sampler->rate = rate;
        sampler->skip = draw_skip(core, sampler);
    }
    for (; unlikely(sampler->skip < count); sampler->skip += 1 + draw_skip(core, sampler))
        open_sample(core, sflow, sampler, port, frames[sampler->skip]);
    sampler->skip -= count;
    return count;
}

static unsigned leaving(struct rl_core *core, uint16_t port, struct rte_mbuf **frames, unsigned count)
{
    struct rl_sflow *sflow = rl_sflow_of(core->plane);

    if (unlikely(sflow->samplers[core->index].open_count))
        close_among(core, sflow, frames, count, port, RL_LOOPBACK);
    return count;
}

static void dropped(struct rl_core *core, struct rte_mbuf **packets, unsigned count,
                    enum rl_drop reason __rte_unused)
{
    close_among(core, rl_sflow_of(core->plane), packets, count, 0, RL_SAMPLE_DROPPED);
}

/* An open sample holds up the queue, so none outlasts its step. Their packets have gone to other threads. */
static unsigned end_step(struct rl_core *core, uint64_t *deadline __rte_unused)
{
    struct rl_sflow *sflow = rl_sflow_of(core->plane);
    struct rl_sampler *sampler = &sflow->samplers[core->index];

    if (sampler->open_count)
        rl_forward_finish(core);
    while (sampler->open_count)
        close_sample(sflow, sampler, 0, RL_SAMPLE_UNKNOWN);
    return 0;
}

static void release(struct rl_plane *plane)
{
    rl_record_queue_release(&rl_sflow_of(plane)->queue);
}

const struct rl_feature rl_sflow_feature = {
    .at[RL_POINT_PORT_IN].frames = arriving,
    .at[RL_POINT_PORT_OUT].frames = leaving,
    .at[RL_POINT_DROP].drops = dropped,
    .at[RL_POINT_TIMER].timer = end_step,
    .state_size = sizeof(struct rl_sflow),
    .release = release,
};

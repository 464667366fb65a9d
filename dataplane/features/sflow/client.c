/* The client's side of sFlow. It encodes the flow samples, which may come too fast for Python. */
#include "features/sflow/client.h"

#include "features/sflow/sflow.h"
#include "runtime/internal.h"
#include "runtime/router.h"

#include <endian.h>

#define QUEUE_SIZE (4 << 20)

/* From sFlow version 5. */
#define FLOW_SAMPLE 1
#define RAW_HEADER 1
#define PROTOCOL_ETHERNET 1
#define OUTPUT_UNKNOWN 0
#define OUTPUT_DISCARDED (1U << 30 | 256) /* for an unstated reason */

/* With its one record. Each member is big-endian, and the frame's start follows, padded to whole words. */
struct flow_sample {
    uint32_t format, length;
    uint32_t sequence, source, rate, pool, drops, input, output, record_count;
    uint32_t record_format, record_length;
    uint32_t protocol, frame_length, stripped, header_length;
};

int rl_router_reserve_samples(struct rl_router *router)
{
    struct rl_record_queue *queue = &rl_sflow_of(&router->plane)->queue;

    return queue->bytes ? 0 : rl_record_queue_init(queue, QUEUE_SIZE);
}

void rl_router_start_sampling(struct rl_router *router, uint32_t rate, uint32_t per_second,
                              uint16_t header_size)
{
    struct rl_sflow *sflow = rl_sflow_of(&router->plane);

    rl_publish(sflow->rate, rate);
    rl_publish(sflow->interval, RL_SECOND / per_second);
    rl_publish(sflow->header_size, header_size);
    rl_feature_attach(&router->plane.features, &rl_sflow_feature, RL_POINT_TIMER,
                      true); /* before any opens */
    rl_feature_attach_all(&router->plane.features, &rl_sflow_feature, true);
}

void rl_router_stop_sampling(struct rl_router *router)
{
    struct rl_sflow *sflow = rl_sflow_of(&router->plane);

    rl_feature_attach(&router->plane.features, &rl_sflow_feature, RL_POINT_PORT_IN, false);
    rl_router_synchronise(router); /* which closes every sample */
    rl_feature_attach_all(&router->plane.features, &rl_sflow_feature, false);
    while (rl_record_queue_at(&sflow->queue, sflow->queue.tail))
        rl_record_queue_pop(&sflow->queue);
    memset(sflow->unreported, 0, sizeof(sflow->unreported));
}

void rl_router_set_ifindexes(struct rl_router *router, const uint32_t *ifindexes, size_t count)
{
    struct rl_data_source *sources = rl_sflow_of(&router->plane)->sources;

    for (size_t id = 0; id < RL_MAX_INTERFACES; id++) {
        const uint32_t ifindex = id < count ? ifindexes[id] : 0;

        if (sources[id].ifindex != ifindex)
            sources[id] = (struct rl_data_source){.ifindex = ifindex};
    }
}

static size_t encoded_size(const struct rl_sample *sample)
{
    return sizeof(struct flow_sample) + RTE_ALIGN_CEIL((size_t)sample->length, sizeof(uint32_t));
}

static uint32_t output_of(const struct rl_sflow *sflow, const struct rl_sample *sample)
{
    if (sample->output < RL_MAX_INTERFACES)
        return sflow->sources[sample->output].ifindex;
    return sample->output == RL_SAMPLE_DROPPED ? OUTPUT_DISCARDED : OUTPUT_UNKNOWN;
}

static void encode(struct rl_sflow *sflow, const struct rl_sample *sample, uint8_t *to)
{
    struct rl_data_source *source = &sflow->sources[sample->input];
    const uint32_t size = encoded_size(sample);

    source->pool += sample->rate * (1 + sample->lost);
    source->drops += sample->lost;

    const struct flow_sample head = {
        .format = htobe32(FLOW_SAMPLE),
        .length = htobe32(size - offsetof(struct flow_sample, sequence)),
        .sequence = htobe32(++source->sequence),
        .source = htobe32(source->ifindex),
        .rate = htobe32(sample->rate),
        .pool = htobe32(source->pool),
        .drops = htobe32(source->drops),
        .input = htobe32(source->ifindex),
        .output = htobe32(output_of(sflow, sample)),
        .record_count = htobe32(1),
        .record_format = htobe32(RAW_HEADER),
        .record_length = htobe32(size - offsetof(struct flow_sample, protocol)),
        .protocol = htobe32(PROTOCOL_ETHERNET),
        .frame_length = htobe32(sample->whole_length + RTE_ETHER_CRC_LEN),
        .stripped = htobe32(RTE_ETHER_CRC_LEN),
        .header_length = htobe32(sample->length),
    };

    memcpy(to, &head, sizeof(head));
    memcpy(to + sizeof(head), sample + 1, size - sizeof(head)); /* the record's own padding is zeros */
}

unsigned rl_router_read_samples(struct rl_router *router, uint8_t *buffer, size_t *size)
{
    struct rl_sflow *sflow = rl_sflow_of(&router->plane);
    const struct rl_sample *sample;
    unsigned count = 0;
    size_t used = 0;

    while ((sample = rl_record_queue_at(&sflow->queue, sflow->queue.tail)) &&
           used + encoded_size(sample) <= *size) {
        if (sflow->sources[sample->input].ifindex) { /* or it has just been deleted */
            encode(sflow, sample, buffer + used);
            used += encoded_size(sample);
            count++;
        }
        rl_record_queue_pop(&sflow->queue);
    }
    *size = used;
    return count;
}

uint64_t rl_router_samples_lost(struct rl_router *router)
{
    return rl_acquire(rl_sflow_of(&router->plane)->lost);
}

/* Frames for the controller: the workers queue them, and the control plane reads them. */
#include "base/error.h"
#include "features/openflow/client.h"
#include "features/openflow/pass.h"
#include "runtime/internal.h"

#include <sys/eventfd.h>

#define QUEUE_SIZE (4 << 20)
#define PACKET_INS_PER_READ 256

bool rl_queue_packet_in(const struct rl_pass *pass, const struct rl_frame_state *frame,
                        enum rl_packet_in_reason reason)
{
    const struct rl_sender sender = {
        .hash = rl_hash_word(pass->core->plane->seed, rl_load_mac(frame->key.macs + RL_ETHER_SOURCE)),
        .interface = rl_stamp_of(frame->packet),
    };
    const size_t size = sizeof(struct rl_packet_in) + frame->packet->data_len;
    const struct rl_flow_op *end = frame->flow ? rl_flow_program(frame->flow) : NULL;
    struct rl_packet_in *record = NULL;
    uint64_t position;

    if (rl_police(&pass->self->policer, &sender, pass->core->now) != RL_RANK_REFUSED)
        record = rl_record_queue_claim(&pass->self->packet_ins, size, &position);
    if (!record)
        return false;
    while (end && end->type != RL_FLOW_OP_END)
        end += end->length;
    record->reason = reason == RL_PACKET_IN_ACTION && end && end->argument ? RL_PACKET_IN_NO_MATCH : reason;
    record->cookie = end ? rl_load64(end + 1) : UINT64_MAX;
    record->table = frame->table;
    record->in_port = pass->in_port;
    record->metadata = rte_be_to_cpu_64(frame->key.metadata);
    record->tunnel_id = rte_be_to_cpu_64(frame->key.tunnel_id);
    record->length = frame->packet->data_len;
    memcpy(record + 1, rl_packet_data(frame->packet), record->length);
    rl_record_queue_commit(&pass->self->packet_ins, position, size);
    return true;
}

int rl_router_police_packet_ins(struct rl_router *router, unsigned per_second)
{
    struct rl_switch *self = rl_switch_of(&router->plane);

    if (!self->packet_ins.bytes && rl_record_queue_init(&self->packet_ins, QUEUE_SIZE))
        return -rl_error_code();
    rl_policer_init(&self->policer, per_second, per_second / 10 + 1);
    return self->packet_ins.bell;
}

void rl_router_read_packet_ins(struct rl_router *router,
                               void (*visitor)(void *context, const struct rl_packet_in *packet_in),
                               void *context)
{
    struct rl_record_queue *queue = &rl_switch_of(&router->plane)->packet_ins;
    const struct rl_packet_in *record;

    if (!queue->bytes)
        return;
    rl_record_queue_silence(queue);
    for (unsigned count = 0; (record = rl_record_queue_at(queue, queue->tail)); count++) {
        if (count == PACKET_INS_PER_READ) {
            eventfd_write(queue->bell, 1);
            return;
        }
        visitor(context, record);
        rl_record_queue_pop(queue);
    }
}

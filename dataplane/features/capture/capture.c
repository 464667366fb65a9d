#include "features/capture/capture.h"

#include <pcap/pcap.h>

static void copy(struct rl_capture *capture, const struct rte_mbuf *packet, struct rl_captured head)
{
    const struct pcap_pkthdr lengths = {.caplen = packet->data_len, .len = packet->data_len};
    const uint8_t *frame = rl_packet_data(packet);
    uint64_t position;

    /* Cores may race past the count, and the client trims that. This keeps what follows from being `lost`. */
    if (capture->count && rl_acquire(capture->copied) >= capture->count)
        return;
    if (!pcap_offline_filter(capture->filter, &lengths, frame) ||
        (capture->sample > 1 && __atomic_fetch_add(&capture->matched, 1, __ATOMIC_RELAXED) % capture->sample))
        return;
    head.whole_length = packet->data_len;
    head.length = RTE_MIN(packet->data_len, capture->snaplen);

    struct rl_captured *record =
        rl_record_queue_claim(&capture->queue, sizeof(head) + head.length, &position);
    const size_t after_size = offsetof(struct rl_captured, length);

    if (!record) {
        __atomic_fetch_add(&capture->lost, 1, __ATOMIC_RELAXED);
        return;
    }
    __atomic_fetch_add(&capture->copied, 1, __ATOMIC_RELAXED);
    memcpy((uint8_t *)record + after_size, (uint8_t *)&head + after_size, sizeof(head) - after_size);
    memcpy(record + 1, frame, head.length);
    rl_record_queue_commit(&capture->queue, position, sizeof(head) + head.length);
}

/* As in Linux, a frame is seen on its interface without that interface's tags. */
static void copy_untagged(struct rl_capture *capture, struct rte_mbuf *packet, struct rl_captured head,
                          unsigned tags)
{
    uint8_t header[RL_ETHER_TYPE + RL_MOST_TAGS * RL_VLAN_SIZE];

    memcpy(header, rl_packet_data(packet), sizeof(header));
    for (unsigned i = 0; i < tags; i++)
        rl_packet_pop_vlan(packet);
    copy(capture, packet, head);
    memcpy(rte_pktmbuf_prepend(packet, tags * RL_VLAN_SIZE), header, sizeof(header));
}

/*
 * A capture has the frame once, on the uppermost that it names of the interface `id` and those under it.
 * Under a bond is the `member` that the frame crossed.
 */
static void offer(const struct rl_core *core, struct rte_mbuf *packet, uint16_t id,
                  const struct rl_interface *member, enum rl_direction direction, enum rl_drop reason)
{
    const struct rl_captures *captures = rl_feature_state(&core->plane->features, &rl_capture_feature);

    for (unsigned slot = 0, limit = rl_acquire(captures->limit); slot < limit && !core->trace; slot++) {
        struct rl_capture *capture = rl_acquire(captures->slots[slot]);
        struct rl_captured head = {.time = core->now, .direction = direction, .reason = reason};
        const struct rl_interface *seen = rl_core_interface(core, id);

        if (!capture || !(capture->directions & direction))
            continue;
        while (seen && seen->parent && !capture->interfaces[seen->origin.iif])
            seen = rl_core_interface(core, seen->parent);
        if (member && seen && !capture->interfaces[seen->origin.iif])
            seen = member;
        head.interface = seen ? seen->origin.iif : id;
        if (!capture->interfaces[head.interface])
            continue;
        if (seen && seen->vlan && direction != RL_DIRECTION_DROP)
            copy_untagged(capture, packet, head, seen->outer_vlan ? 2 : 1);
        else
            copy(capture, packet, head);
    }
}

static unsigned offer_frames(struct rl_core *core, uint16_t port, struct rte_mbuf **packets, unsigned count,
                             enum rl_direction direction)
{
    const struct rl_interface *own = rl_interface_on(&core->plane->state.interfaces, port, 0);
    const struct rl_interface *member = own && own->master ? own : NULL;

    for (unsigned i = 0; i < count; i++)
        offer(core, packets[i], rl_frame_upper_interface(core, port, packets[i]), member, direction,
              RL_DROP_NONE);
    return count;
}

static unsigned received(struct rl_core *core, uint16_t port, struct rte_mbuf **frames, unsigned count)
{
    return offer_frames(core, port, frames, count, RL_DIRECTION_IN);
}

static unsigned sent(struct rl_core *core, uint16_t port, struct rte_mbuf **frames, unsigned count)
{
    return offer_frames(core, port, frames, count, RL_DIRECTION_OUT);
}

static void dropped(struct rl_core *core, struct rte_mbuf **packets, unsigned count, enum rl_drop reason)
{
    for (unsigned i = 0; i < count; i++)
        offer(core, packets[i], rl_stamp_of(packets[i]), NULL, RL_DIRECTION_DROP, reason);
}

const struct rl_feature rl_capture_feature = {
    .at[RL_POINT_RECEIVE].frames = received,
    .at[RL_POINT_SENT].frames = sent,
    .at[RL_POINT_DROP].drops = dropped,
    .state_size = sizeof(struct rl_captures),
};

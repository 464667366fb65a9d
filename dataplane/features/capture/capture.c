#include "features/capture/capture.h"

#include <pcap/pcap.h>

/* A frame's interface, and its port's untagged one. Either is RL_LOOPBACK if there is none. */
struct place {
    uint16_t interface, parent;
    bool tagged; /* the frame has the tag of `interface` */
};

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

/* As in Linux, a VLAN's frames have no tag when they are seen on it, and have one on its parent. */
static void offer(const struct rl_core *core, struct rte_mbuf *packet, struct place place,
                  enum rl_direction direction, enum rl_drop reason)
{
    const struct rl_captures *captures = rl_feature_state(&core->plane->features, &rl_capture_feature);

    for (unsigned slot = 0, limit = rl_acquire(captures->limit); slot < limit && !core->trace; slot++) {
        struct rl_capture *capture = rl_acquire(captures->slots[slot]);
        struct rl_captured head = {.time = core->now, .direction = direction, .reason = reason};

        if (!capture || !(capture->directions & direction))
            continue;
        head.interface = capture->interfaces[place.interface] ? place.interface : place.parent;
        if (!capture->interfaces[head.interface])
            continue;
        if (place.tagged && head.interface == place.interface) {
            const uint16_t tag = rl_load_be16(rl_packet_data(packet) + RL_ETHER_SIZE);

            rl_packet_pop_vlan(packet);
            copy(capture, packet, head);
            rl_packet_push_vlan(packet, RTE_ETHER_TYPE_VLAN, tag);
        } else {
            copy(capture, packet, head);
        }
    }
}

static uint16_t untagged_on(const struct rl_core *core, uint16_t port)
{
    const struct rl_interface *interface = rl_interface_on(&core->plane->state.interfaces, port, 0);

    return interface ? interface->origin.iif : RL_LOOPBACK;
}

static unsigned offer_frames(struct rl_core *core, uint16_t port, struct rte_mbuf **packets, unsigned count,
                             enum rl_direction direction)
{
    const uint16_t parent = untagged_on(core, port);

    for (unsigned i = 0; i < count; i++) {
        const uint16_t id = rl_frame_interface(core, port, packets[i]);

        offer(core, packets[i], (struct place){id, parent, id != parent}, direction, RL_DROP_NONE);
    }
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
    for (unsigned i = 0; i < count; i++) {
        const uint16_t id = rl_stamp_of(packets[i]);
        const struct rl_interface *interface = rl_core_interface(core, id);
        const uint16_t parent = interface && interface->vlan ? untagged_on(core, interface->port) : id;

        offer(core, packets[i], (struct place){id, parent}, RL_DIRECTION_DROP, reason);
    }
}

const struct rl_feature rl_capture_feature = {
    .at[RL_POINT_RECEIVE].frames = received,
    .at[RL_POINT_SENT].frames = sent,
    .at[RL_POINT_DROP].drops = dropped,
    .state_size = sizeof(struct rl_captures),
};

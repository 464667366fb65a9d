#include "pipeline/core.h"

#include "base/memory.h"

#include <sys/eventfd.h>
#include <unistd.h>

#define RING_SIZE 2048
#define RETRY_TIME (100 * RL_MICROSECOND) /* for routing packets that a port has refused */

struct rl_core *rl_core_create(struct rl_plane *plane, unsigned index)
{
    struct rl_core *core = rl_map(sizeof(*core), sizeof(*core), "a worker");

    if (!core)
        return NULL;
    core->plane = plane;
    core->index = index;
    core->deadline = RL_NEVER;
    core->handed_off = rl_ring_create(RING_SIZE);
    core->to_transmit = rl_ring_create(RING_SIZE);
    core->alarm = RL_NO_DESCRIPTOR;
    if (core->handed_off && core->to_transmit)
        return core;
    rl_core_destroy(core);
    return NULL;
}

void rl_core_destroy(struct rl_core *core)
{
    if (!core)
        return;
    rl_ring_destroy(core->handed_off);
    rl_ring_destroy(core->to_transmit);
    if (core->alarm != RL_NO_DESCRIPTOR)
        close(core->alarm);
    rl_unmap(core, sizeof(*core));
}

/* The sleeper sets its flag and then looks for work once more, so one of the two sees the other. */
void rl_core_wake(struct rl_core *core)
{
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (rl_acquire(core->sleeping) && __atomic_exchange_n(&core->sleeping, false, __ATOMIC_ACQ_REL))
        eventfd_write(core->alarm, 1);
}

unsigned rl_core_run_timers(struct rl_core *core)
{
    uint64_t deadline = !core->index && core->plane->priority.waiting ? core->now + RETRY_TIME : RL_NEVER;
    unsigned handled = 0;

    for (uint32_t rest = rl_attached(&core->plane->features, RL_POINT_TIMER); rest;)
        handled += rl_next_handler(&rest, RL_POINT_TIMER).timer(core, &deadline);
    rl_publish(core->deadline, deadline);
    return handled;
}

bool rl_restore(struct rl_core *core, struct rte_mbuf *packet, bool for_kernel)
{
    bool readdressed = false;

    RL_FOREACH_FEATURE(feature)
        if (feature->restore && packet->ol_flags & RL_HAS_METADATA)
            readdressed |= feature->restore(core, packet, for_kernel);
    return readdressed;
}

void rl_count_drops(struct rl_core *core, struct rte_mbuf **packets, unsigned count, enum rl_drop reason)
{
    core->counters.drops[reason] += count;
    for (unsigned i = 0; i < count; i++)
        core->drops[rl_stamp_of(packets[i])][reason]++;
    if (core->trace && reason != RL_DROP_TX_FULL) /* a trace has no port, and its frames all end so */
        core->trace->drop = reason;
    for (uint32_t rest = rl_attached(&core->plane->features, RL_POINT_DROP); unlikely(rest);)
        rl_next_handler(&rest, RL_POINT_DROP).drops(core, packets, count, reason);
}

void rl_drop_many(struct rl_core *core, struct rte_mbuf **packets, unsigned count, enum rl_drop reason)
{
    rl_count_drops(core, packets, count, reason);
    rte_pktmbuf_free_bulk(packets, count);
}

void rl_drop(struct rl_core *core, struct rte_mbuf *packet, enum rl_drop reason)
{
    rl_drop_many(core, &packet, 1, reason);
}

uint16_t rl_frame_interface(const struct rl_core *core, uint16_t port, const struct rte_mbuf *frame)
{
    const struct rl_interfaces *interfaces = &core->plane->state.interfaces;
    const uint8_t *data = rl_packet_data(frame);
    const struct rl_interface *interface = rl_interface_on(interfaces, port, 0);

    if (!interface)
        return RL_LOOPBACK;
    for (unsigned at = RL_ETHER_TYPE; at + RL_VLAN_SIZE + 2 <= frame->data_len && rl_vlan_of(data + at);
         at += RL_VLAN_SIZE) {
        const uint16_t vlan = rl_vlan_of(data + at);
        const struct rl_interface *upper = interface->vlan || vlan & RL_VLAN_8021AD
                                               ? rl_interface_for_vlan(interfaces, interface, vlan)
                                               : rl_interface_on(interfaces, port, vlan);

        if (!upper)
            return interface->origin.iif;
        interface = upper;
    }
    interface = rl_interface_for_mac(interfaces, interface, rl_load_mac(data));
    return rl_interface_for_mac(interfaces, interface, rl_load_mac(data + RL_ETHER_SOURCE))->origin.iif;
}

uint16_t rl_frame_upper_interface(const struct rl_core *core, uint16_t port, const struct rte_mbuf *frame)
{
    const struct rl_interface *own = rl_interface_on(&core->plane->state.interfaces, port, 0);
    const bool passes_up = own && own->master && !rl_frame_is_slow(rl_packet_data(frame));

    return rl_frame_interface(core, passes_up ? rl_core_interface(core, own->master)->port : port, frame);
}

void rl_drop_at_port(struct rl_core *core, uint16_t port, struct rte_mbuf **frames, unsigned count,
                     enum rl_drop reason)
{
    for (unsigned i = 0; i < count; i++)
        rl_packet_stamp(frames[i], rl_frame_interface(core, port, frames[i]));
    rl_drop_many(core, frames, count, reason);
}

void rl_transmit_direct(struct rl_core *core, struct rte_mbuf *packet, const struct rl_interface *interface,
                        uint64_t mac, uint16_t type)
{
    uint8_t *frame = rl_packet_data(packet);

    rl_store_mac(frame, mac);
    rl_store_mac(frame + RL_ETHER_SOURCE, interface->mac);
    rl_store_be16(frame + RL_ETHER_TYPE, type);
    packet->ol_flags |= RL_PRIORITY;
    rl_transmit_on(core, packet, rl_egress_of(interface));
}

void rl_transmit_many(struct rl_core *core, struct rte_mbuf *const *packets, unsigned count, uint16_t port)
{
    struct rl_outbox *outbox = &core->outboxes[port];

    if (!outbox->count)
        core->busy[core->busy_count++] = port;
    else if (outbox->count + count > RL_BURST)
        rl_core_flush_port(core, port);
    memcpy(outbox->packets + outbox->count, packets, count * sizeof(void *));
    outbox->count += count;
}

/* A frame is the port's once it is taken, so the features at [sent] are shown copies. */
static unsigned send_and_show(struct rl_core *core, uint16_t number, struct rl_port *port, unsigned queue,
                              struct rte_mbuf **frames, unsigned count)
{
    struct rte_mbuf *copies[RL_BURST] = {NULL};

    for (unsigned i = 0; i < count; i++)
        copies[i] = rl_packet_copy(rl_packet_data(frames[i]), frames[i]->data_len);

    const unsigned sent = port->driver->transmit(port, queue, frames, count);

    for (unsigned i = 0; i < sent; i++)
        rl_frame_point(core, RL_POINT_SENT, number, &copies[i], copies[i] != NULL);
    rte_pktmbuf_free_bulk(copies, count);
    return sent;
}

unsigned rl_send(struct rl_core *core, uint16_t number, struct rl_port *port, unsigned queue,
                 struct rte_mbuf **frames, unsigned count)
{
    if (unlikely(rl_attached(&core->plane->features, RL_POINT_SENT)))
        return send_and_show(core, number, port, queue, frames, count);
    return port->driver->transmit(port, queue, frames, count);
}

/* Sets each frame's `port`, and passes on those that have priority. Returns how many are left. */
static unsigned take_priority(struct rl_core *core, uint16_t port, struct rte_mbuf **frames, unsigned count)
{
    unsigned left = 0;

    for (unsigned i = 0; i < count; i++) {
        const bool marked = frames[i]->ol_flags & RL_PRIORITY;

        frames[i]->ol_flags &= ~RL_PRIORITY;
        frames[i]->port = port;
        if (!marked || !rl_ring_put(core->plane->priority.ring, &frames[i], 1))
            frames[left++] = frames[i];
    }
    if (left < count)
        rl_core_wake(core->plane->workers[0]);
    return left;
}

/* By this worker's own queue if it has one, or through the ring of one that has. Returns how many went. */
static unsigned send_packets(struct rl_core *core, uint16_t number, struct rl_outbox *outbox)
{
    const struct rl_plane *plane = core->plane;
    struct rl_port *port = rl_acquire(plane->ports[number]);
    struct rte_mbuf **packets = outbox->packets;

    if (unlikely(!port))
        return 0;
    if (likely(core->index < port->tx_queues)) {
        outbox->count = rl_frame_point(core, RL_POINT_PORT_OUT, number, packets, outbox->count);
        if (unlikely(rl_acquire(plane->priority.reserved[number])))
            return 0;
        return rl_send(core, number, port, core->index, packets, outbox->count);
    }

    struct rl_core *owner = plane->workers[core->index % port->tx_queues];

    outbox->count = take_priority(core, number, packets, outbox->count);

    const unsigned count = rl_ring_put(owner->to_transmit, packets, outbox->count);

    rl_core_wake(owner);
    return count;
}

void rl_core_flush_port(struct rl_core *core, uint16_t port)
{
    struct rl_outbox *outbox = &core->outboxes[port];
    unsigned sent = 0;

    if (likely(!core->trace)) {
        sent = send_packets(core, port, outbox);
    } else {
        outbox->count = rl_frame_point(core, RL_POINT_PORT_OUT, port, outbox->packets, outbox->count);
        for (unsigned i = 0; i < outbox->count; i++)
            core->trace->on_frame(core->trace->context, rl_packet_data(outbox->packets[i]),
                                  outbox->packets[i]->data_len);
    }
    if (unlikely(sent < outbox->count))
        rl_drop_at_port(core, port, outbox->packets + sent, outbox->count - sent, RL_DROP_TX_FULL);
    outbox->count = 0;
}

void rl_core_flush(struct rl_core *core)
{
    while (core->busy_count)
        rl_core_flush_port(core, core->busy[--core->busy_count]);
    if (unlikely(core->punted)) {
        core->punted = false;
        rl_core_wake(core->plane->service_core);
    }
}

void rl_core_flush_priority(struct rl_core *core)
{
    for (unsigned i = 0; i < core->busy_count; i++) {
        struct rl_outbox *outbox = &core->outboxes[core->busy[i]];

        outbox->count = take_priority(core, core->busy[i], outbox->packets, outbox->count);
    }
    rl_core_flush(core);
}

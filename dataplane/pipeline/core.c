#include "pipeline/core.h"

#include "base/memory.h"

#include <sys/eventfd.h>
#include <unistd.h>

#define RING_SIZE 2048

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
    uint64_t deadline = RL_NEVER;
    unsigned handled = 0;

    for (uint32_t rest = rl_attached(&core->plane->features, RL_POINT_TIMER); rest;)
        handled += rl_next_handler(&rest, RL_POINT_TIMER).timer(core, &deadline);
    rl_publish(core->deadline, deadline);
    return handled;
}

void rl_count_drops(struct rl_core *core, struct rte_mbuf **packets, unsigned count, enum rl_drop reason)
{
    core->counters.drops[reason] += count;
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

void rl_transmit_direct(struct rl_core *core, struct rte_mbuf *packet, const struct rl_interface *interface,
                        uint64_t mac, uint16_t type)
{
    uint8_t *frame = rl_packet_data(packet);

    rl_store_mac(frame, mac);
    rl_store_mac(frame + RL_ETHER_SOURCE, interface->mac);
    rl_store_be16(frame + RL_ETHER_TYPE, type);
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

/* By this worker's own queue if it has one, or through the ring of one that has. Returns how many went. */
static unsigned send_packets(struct rl_core *core, uint16_t number, struct rl_outbox *outbox)
{
    const struct rl_plane *plane = core->plane;
    struct rl_port *port = rl_acquire(plane->ports[number]);
    struct rte_mbuf **packets = outbox->packets;
    unsigned count = outbox->count;

    if (unlikely(!port))
        return 0;
    if (likely(core->index < port->tx_queues)) {
        outbox->count = rl_frame_point(core, RL_POINT_PORT_OUT, number, packets, count);
        return port->driver->transmit(port, core->index, packets, outbox->count);
    }

    struct rl_core *owner = plane->workers[core->index % port->tx_queues];

    for (unsigned i = 0; i < count; i++)
        packets[i]->port = number;
    count = rl_ring_put(owner->to_transmit, packets, count);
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
        rl_drop_many(core, outbox->packets + sent, outbox->count - sent, RL_DROP_TX_FULL);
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

#include "pipeline/worker.h"

#include "pipeline/forward.h"
#include "pipeline/priority.h"

/* The worker for a frame's flow. What is not sound IP stays with the worker that received it. */
static unsigned worker_for(const struct rl_core *core, const struct rte_mbuf *packet)
{
    const uint8_t *frame = rl_packet_data(packet);
    const unsigned at = rl_frame_header_size(frame);
    const uint8_t *ip = frame + at;
    const enum rl_family family = rl_ip_family(ip);

    if (rl_load_be16(ip - 2) != rl_ether_type_of(family) || at + rl_ip_length(ip, family) > packet->data_len)
        return core->index;

    /* The hash's high half, since ECMP uses the low. */
    return (rl_ip_flow_hash(ip, family, core->plane->seed) >> 32) * core->plane->worker_count >> 32;
}

/* Gives other workers their flows' packets, in order. Returns how many are left for this one. */
static unsigned hand_off(struct rl_core *core, uint16_t port, struct rte_mbuf **packets, unsigned count)
{
    uint8_t owners[RL_BURST];
    uint64_t others = 0;
    unsigned kept = 0;

    for (unsigned i = 0; i < count; i++) {
        owners[i] = (uint8_t)worker_for(core, packets[i]);
        others |= UINT64_C(1) << owners[i];
    }
    for (others &= ~(UINT64_C(1) << core->index); others; others &= others - 1) {
        struct rl_core *other = core->plane->workers[__builtin_ctzll(others)];
        struct rte_mbuf *share[RL_BURST];
        unsigned size = 0;

        for (unsigned i = 0; i < count; i++) {
            if (owners[i] == other->index) {
                packets[i]->port = port;
                share[size++] = packets[i];
            }
        }
        const unsigned taken = rl_ring_put(other->handed_off, share, size);

        rl_drop_at_port(core, port, share + taken, size - taken, RL_DROP_HANDOFF_FULL);
        rl_core_wake(other);
    }
    for (unsigned i = 0; i < count; i++)
        if (owners[i] == core->index)
            packets[kept++] = packets[i];
    return kept;
}

void rl_worker_input(struct rl_core *core, uint16_t port, struct rte_mbuf **packets, unsigned count)
{
    count = rl_frame_point(core, RL_POINT_PORT_IN, port, packets, count);
    if (count)
        core->plane->stages(core, core->bursts, port, packets, count);
}

static unsigned poll_port(struct rl_core *core, uint16_t number)
{
    const struct rl_plane *plane = core->plane;
    struct rl_port *port = rl_acquire(plane->ports[number]);
    const unsigned queue = rl_worker_queue(core, number);
    struct rte_mbuf *packets[RL_BURST];

    if (!port || queue >= port->rx_queues)
        return 0;

    const unsigned received = port->driver->receive(port, queue, packets, RL_BURST);
    unsigned count = rl_frame_point(core, RL_POINT_RECEIVE, number, packets, received);

    if (plane->handoff && port->rx_queues < plane->worker_count)
        count = hand_off(core, number, packets, count);
    rl_worker_input(core, number, packets, count);
    return received;
}

static unsigned forward_handed_off(struct rl_core *core)
{
    struct rte_mbuf *packets[RL_BURST];
    const unsigned count = rl_ring_take(core->handed_off, packets, RL_BURST);

    for (unsigned first = 0, end = 0; first < count; first = end) {
        const uint16_t port = packets[first]->port;

        while (++end < count && packets[end]->port == port)
            continue;
        rl_worker_input(core, port, packets + first, end - first);
    }
    return count;
}

static unsigned transmit_for_others(struct rl_core *core)
{
    struct rte_mbuf *packets[RL_BURST];
    const unsigned waiting = rte_ring_count(core->to_transmit);

    for (unsigned done = 0, count; done < waiting; done += count) {
        count = rl_ring_take(core->to_transmit, packets, RTE_MIN(waiting - done, (unsigned)RL_BURST));
        for (unsigned i = 0; i < count; i++)
            rl_transmit(core, packets[i], packets[i]->port);
    }
    return waiting;
}

static unsigned poll_all(struct rl_core *core)
{
    unsigned handled = 0;

    /* The rings are emptied as often as a port is polled, or several ports' traffic could outrun them. */
    for (unsigned port = 0, limit = rl_acquire(core->plane->port_limit); port < limit || !port; port++) {
        if (!core->index && unlikely(rl_priority_has_work(&core->plane->priority)))
            handled += rl_priority_transmit(core);
        handled += transmit_for_others(core); /* first, so that nothing overtakes what was held for ARP */
        handled += poll_port(core, port) + forward_handed_off(core);
        rl_forward_flush(core);
    }
    return handled;
}

unsigned rl_worker_step(struct rl_core *core, unsigned rounds)
{
    struct rl_bursts bursts;
    unsigned handled = 0;
    unsigned latest;

    rl_bursts_init(&bursts);
    core->bursts = &bursts;
    do
        handled += latest = poll_all(core);
    while (latest >= RL_BUSY_BURST && --rounds);
    handled += rl_core_run_timers(core);
    rl_forward_finish(core);
    core->bursts = NULL;
    return handled;
}

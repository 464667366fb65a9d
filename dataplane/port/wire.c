/* In-process links. They are not DPDK devices, of which a process may have only 32. */
#include "port/port.h"

#include "base/memory.h"
#include "base/ring.h"

#include <rte_ether.h>

#include <stdlib.h>

#define RING_SIZE 1024

struct end {
    struct rl_port port;
    struct rl_wire *wire;
    struct end *peer;
    struct rte_ring *incoming;
    bool open;
};

struct rl_wire {
    struct end ends[2];
    unsigned references;
    bool up;
};

static bool wire_has_carrier(struct rl_port *port)
{
    const struct end *end = container_of(port, struct end, port);

    return rl_acquire(end->wire->up) && rl_acquire(end->peer->open);
}

static unsigned wire_receive(struct rl_port *port, unsigned queue __rte_unused, struct rte_mbuf **packets,
                             unsigned count)
{
    return rl_ring_take(container_of(port, struct end, port)->incoming, packets, count);
}

static unsigned wire_transmit(struct rl_port *port, unsigned queue __rte_unused, struct rte_mbuf **packets,
                              unsigned count)
{
    const struct end *end = container_of(port, struct end, port);

    return wire_has_carrier(port) ? rl_ring_put(end->peer->incoming, packets, count) : 0;
}

static void wire_close(struct rl_port *port)
{
    struct end *end = container_of(port, struct end, port);

    rl_publish(end->open, false);
    rl_wire_release(end->wire);
}

static const struct rl_port_driver wire_driver = {
    .receive = wire_receive,
    .transmit = wire_transmit,
    .has_carrier = wire_has_carrier,
    .close = wire_close,
};

struct rl_wire *rl_wire_create(void)
{
    struct rl_wire *wire = rl_allocate(sizeof(*wire), "a link");

    if (!wire)
        return NULL;
    wire->references = 1;
    wire->up = true;
    for (unsigned i = 0; i < 2; i++) {
        wire->ends[i] = (struct end){
            .port = {&wire_driver, .rx_queues = 1, .tx_queues = 1, .descriptor = RL_NO_DESCRIPTOR,
                     .mtu = RTE_ETHER_MTU},
            .wire = wire,
            .peer = &wire->ends[!i],
            .incoming = rl_ring_create(RING_SIZE),
        };
    }
    if (wire->ends[0].incoming && wire->ends[1].incoming)
        return wire;
    rl_wire_release(wire);
    return NULL;
}

struct rl_port *rl_wire_open_end(struct rl_wire *wire, unsigned end)
{
    __atomic_fetch_add(&wire->references, 1, __ATOMIC_RELAXED);
    rl_publish(wire->ends[end].open, true);
    return &wire->ends[end].port;
}

void rl_wire_set_up(struct rl_wire *wire, bool up)
{
    rl_publish(wire->up, up);
}

void rl_wire_release(struct rl_wire *wire)
{
    if (__atomic_sub_fetch(&wire->references, 1, __ATOMIC_ACQ_REL))
        return;
    rl_ring_destroy(wire->ends[0].incoming);
    rl_ring_destroy(wire->ends[1].incoming);
    free(wire);
}

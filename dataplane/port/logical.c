/* A port with no device. It gives interfaces a port's number, and so VLANs and a carrier. */
#include "port/port.h"

#include "base/memory.h"

#include <rte_ether.h>

#include <stdlib.h>

struct logical_port {
    struct rl_port port;
    bool carrier;
};

static bool logical_has_carrier(struct rl_port *port)
{
    return rl_acquire(container_of(port, struct logical_port, port)->carrier);
}

static void logical_close(struct rl_port *port)
{
    free(container_of(port, struct logical_port, port));
}

static const struct rl_port_driver logical_driver = {
    .receive = rl_port_move_nothing,
    .transmit = rl_port_move_nothing,
    .has_carrier = logical_has_carrier,
    .close = logical_close,
};

struct rl_port *rl_port_open_logical(void)
{
    struct logical_port *self = rl_allocate(sizeof(*self), "a port");

    if (!self)
        return NULL;
    /* Every core has a queue of its own, so no frame goes through a ring on its way to [port out]. */
    self->port = (struct rl_port){&logical_driver, .tx_queues = UINT16_MAX, .descriptor = RL_NO_DESCRIPTOR,
                                  .mtu = RTE_ETHER_MTU};
    return &self->port;
}

bool rl_logical_set_carrier(struct rl_port *port, bool carrier)
{
    return port && port->driver == &logical_driver &&
           __atomic_exchange_n(&container_of(port, struct logical_port, port)->carrier, carrier,
                               __ATOMIC_ACQ_REL) != carrier;
}

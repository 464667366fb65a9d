#include "port/port.h"

#include "base/pool.h"

#include <errno.h>

int rl_port_set_mtu(struct rl_port *port, uint16_t mtu)
{
    if (!rl_pool_provide_for_mtu(mtu))
        return -ENOMEM;
    return port->driver->set_mtu ? port->driver->set_mtu(port, mtu) : 0;
}

unsigned rl_port_move_nothing(struct rl_port *port __rte_unused, unsigned queue __rte_unused,
                              struct rte_mbuf **packets __rte_unused, unsigned count __rte_unused)
{
    return 0;
}

bool rl_port_send_frame(struct rl_port *port, const void *frame, size_t length)
{
    struct rte_mbuf *packet = rl_pool_provide(length) ? rl_packet_copy(frame, length) : NULL;

    if (packet && port->driver->transmit(port, 0, &packet, 1))
        return true;
    rte_pktmbuf_free(packet);
    return false;
}

size_t rl_port_receive_frame(struct rl_port *port, void *frame, size_t room)
{
    struct rte_mbuf *packet;

    if (!port->driver->receive(port, 0, &packet, 1))
        return 0;

    const size_t length = RTE_MIN(room, (size_t)packet->data_len);

    memcpy(frame, rl_packet_data(packet), length);
    rte_pktmbuf_free(packet);
    return length;
}

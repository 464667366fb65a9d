#include "port/port.h"

#include "base/pool.h"

bool rl_port_send_frame(struct rl_port *port, const void *frame, size_t length)
{
    struct rte_mbuf *packet = length <= RL_MAX_FRAME ? rl_packet_copy(frame, length) : NULL;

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

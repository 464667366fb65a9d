#include "features/firewall/kernel_flows.h"

#include <netinet/tcp.h>

/* How long the kernel may remember a flow. Too long does no harm, since the kernel then judges afresh. */
static unsigned kernels_seconds(const struct rl_connection *connection)
{
    if (connection->flow.tuples[0].protocol == IPPROTO_TCP)
        return connection->tcp.state == RL_TCP_ESTABLISHED ? RL_TCP_ESTABLISHED_SECONDS : RL_STREAM_SECONDS;
    return rl_protocol_has_ports(connection->flow.tuples[0].protocol) ? RL_STREAM_SECONDS : RL_OTHER_SECONDS;
}

void rl_leave_to_kernel(struct rl_batch *batch, unsigned i, struct rl_connection *connection)
{
    struct rl_passage *passage = rl_passage_at(batch, i);
    const uint8_t *ip = batch->vector->headers[i];
    const unsigned flags_at = passage->transport.offset + RL_TCP(tcp_flags);

    if (batch->hook != RL_PREROUTING) {
        passage->state = RL_CT_ESTABLISHED;
        passage->flow = connection->flow;
        return;
    }
    if (passage->transport.protocol == IPPROTO_TCP && flags_at < rl_ip_length(ip, batch->family) &&
        ip[flags_at] & TH_RST)
        connection->tcp.state = RL_TCP_CLOSE;
    if (!(connection->flow.status & RL_CEDED))
        connection->flow.status |= RL_SEEN_REPLY;
    connection->expires =
        RTE_MIN(connection->expires, batch->core->now + kernels_seconds(connection) * RL_SECOND);
    passage->flags |= RL_FOR_KERNEL;
    batch->live &= ~((rl_packet_set)1 << i);
}

static void follow_kernels_tcp(struct rl_connection *connection, const uint8_t *tcp, unsigned length)
{
    const uint8_t flags = tcp[RL_TCP(tcp_flags)];

    if (flags & (TH_FIN | TH_RST))
        connection->tcp.state = RL_TCP_CLOSE;
    else if (flags & TH_SYN)
        connection->tcp.state = RL_TCP_SYN_SENT;
    else if (connection->tcp.state != RL_TCP_CLOSE || length > rl_tcp_header_size(tcp))
        connection->tcp.state = RL_TCP_ESTABLISHED;
    if (connection->tcp.state == RL_TCP_ESTABLISHED)
        connection->flow.status |= RL_ASSURED;
}

/* The entry for this flow of the kernel's, locked. It displaces any of ours that has the tuple. */
static struct rl_connection *claim_for_kernel(struct rl_connections *table, const struct rl_flow *flow,
                                              uint64_t now)
{
    uint8_t direction;

    pthread_mutex_lock(&table->lock);
    struct rl_connection *connection = rl_connection_find(table, flow->tuples, now, &direction);

    if (connection) {
        connection->expires = 0;
        rl_connection_unlock(connection);
    }
    connection = rl_connection_add(table, flow, now);
    pthread_mutex_unlock(&table->lock);
    return connection;
}

void rl_cede_to_kernel(struct rl_batch *batch, unsigned i)
{
    const union rl_tuple *tuple = &rl_passage_at(batch, i)->flow.tuples[RL_ORIGINAL];
    const struct rl_flow flow = {{*tuple, rl_tuple_inverse(tuple)}, .status = RL_KERNELS | RL_CEDED};
    struct rl_connection *connection =
        claim_for_kernel(batch->firewall->now.connections, &flow, batch->core->now);

    if (connection) {
        connection->expires = batch->core->now + kernels_seconds(connection) * RL_SECOND;
        rl_connection_unlock(connection);
    }
}

void rl_track_kernels(struct rl_connections *table, struct rte_mbuf *packet, uint64_t now)
{
    const uint8_t *ip = rl_packet_ip(packet);
    const enum rl_family family = rl_ip_family(ip);
    const struct rl_transport transport = rl_ip_transport(ip, family);
    const unsigned length = rl_ip_length(ip, family);
    const bool tcp = transport.protocol == IPPROTO_TCP;
    struct rl_flow flow = {.status = RL_KERNELS};
    uint8_t direction;

    if (rl_packet_data(packet)[0] & RTE_ETHER_GROUP_ADDR ||
        !rl_tuple_read(&flow.tuples[RL_REPLY], ip, transport, length, 0) ||
        (tcp && transport.offset + RL_TCP_SIZE > length))
        return;
    flow.tuples[RL_ORIGINAL] = rl_tuple_inverse(&flow.tuples[RL_REPLY]);

    struct rl_connection *connection = rl_connection_find(table, flow.tuples, now, &direction);

    if (connection && !(connection->flow.status & RL_KERNELS)) {
        rl_connection_unlock(connection);
        connection = NULL;
    }
    /* A reset is what the kernel says to any stranger. */
    if (!connection && !(tcp && ip[transport.offset + RL_TCP(tcp_flags)] & TH_RST))
        connection = claim_for_kernel(table, &flow, now);
    if (!connection)
        return;
    if (connection->flow.status & RL_CEDED)
        connection->flow.status |= RL_SEEN_REPLY;
    if (tcp)
        follow_kernels_tcp(connection, ip + transport.offset, length - transport.offset);
    connection->expires = now + kernels_seconds(connection) * RL_SECOND;
    rl_connection_unlock(connection);
}

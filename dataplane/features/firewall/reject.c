#include "features/firewall/reject.h"

#include "features/firewall/rewrite.h"
#include "pipeline/forward.h"
#include "pipeline/reject.h"
#include "pipeline/route.h"

#include <netinet/tcp.h>

bool rl_transport_checksum_holds(const uint8_t *ip, const struct rl_passage *passage)
{
    const enum rl_family family = rl_ip_family(ip);
    const struct rl_transport transport = passage->transport;
    const unsigned here = rl_ip_length(ip, family) - transport.offset;
    const uint8_t *header = ip + transport.offset;
    const bool icmp = transport.protocol == rl_icmp_protocol(family);
    const bool udp =
        transport.protocol == IPPROTO_UDP && here >= RL_PORTS_SIZE && rl_load16(header + RL_UDP_CHECKSUM);
    const uint16_t sums[] = {
        icmp && family == RL_IP4
            ? 0
            : rl_ip_pseudo_sum(ip, transport.protocol, passage->length - transport.offset),
        passage->flags & RL_HEAD ? passage->rest_sum : 0,
    };

    if (!(icmp || udp || transport.protocol == IPPROTO_TCP) ||
        (transport.fragment && !(passage->flags & RL_HEAD)))
        return true;
    return !rl_checksum(header, here, rte_raw_cksum(sums, sizeof(sums)));
}

/* RFC 9293 section 3.10.7.1. */
static struct rte_mbuf *make_reset(const uint8_t *ip, const struct rl_passage *passage)
{
    const enum rl_family family = rl_ip_family(ip);
    const uint8_t *tcp = ip + passage->transport.offset;
    const uint8_t flags = tcp[RL_TCP(tcp_flags)];
    const unsigned size = RL_TCP_SIZE;
    struct rte_mbuf *reset = rl_ip_packet_create(&(struct rl_ip_fields){
        rl_ip_destination(ip), rl_ip_source(ip), size, .protocol = IPPROTO_TCP, .ttl = RL_DEFAULT_TTL});

    if (!reset)
        return NULL;

    uint8_t *header = rl_packet_ip(reset);
    uint8_t *answer = header + rl_ip_base_size(family);
    const uint32_t length = passage->length - passage->transport.offset - rl_tcp_header_size(tcp);

    if (family == RL_IP4) {
        rl_store_be16(header + RL_IP4(fragment_offset), RTE_IPV4_HDR_DF_FLAG);
        rl_ip4_set_checksum(header);
    }
    rl_store16(answer + RL_TCP(src_port), rl_load16(tcp + RL_TCP(dst_port)));
    rl_store16(answer + RL_TCP(dst_port), rl_load16(tcp + RL_TCP(src_port)));
    if (flags & TH_ACK)
        rl_store32(answer + RL_TCP(sent_seq), rl_load32(tcp + RL_TCP(recv_ack)));
    else
        rl_store_be32(answer + RL_TCP(recv_ack), rl_load_be32(tcp + RL_TCP(sent_seq)) + length +
                                                     !!(flags & TH_SYN) + !!(flags & TH_FIN));
    answer[RL_TCP(data_off)] = size / 4 << 4;
    answer[RL_TCP(tcp_flags)] = flags & TH_ACK ? TH_RST : TH_RST | TH_ACK;
    rl_store16(answer + RL_TCP(cksum),
               rl_checksum(answer, size, rl_ip_pseudo_sum(header, IPPROTO_TCP, size)));

    reset->ol_flags |= RL_HAS_METADATA;
    *rl_passage_of(reset) = *passage;
    return reset;
}

static void send_reset(struct rl_batch *batch, unsigned i)
{
    struct rl_passage *passage = rl_passage_at(batch, i);
    const struct rl_origin *origin = batch->vector->origins[i];
    const struct rl_transport transport = passage->transport;
    uint8_t *ip = batch->vector->headers[i];

    if (batch->core->trace || origin->iif == RL_LOOPBACK || transport.protocol != IPPROTO_TCP ||
        transport.offset + RL_TCP_SIZE > rl_ip_length(ip, batch->family) ||
        ip[transport.offset + RL_TCP(tcp_flags)] & TH_RST || ip[-RL_ETHER_SIZE] & RTE_ETHER_GROUP_ADDR)
        return;
    rl_undo_rewrites(ip, passage);

    struct rte_mbuf *reset = make_reset(ip, passage);
    struct rl_connection *connection = rl_batch_connection(batch, i);

    if (connection) {
        rl_tcp_abort(&connection->tcp);
        connection->expires =
            RTE_MIN(connection->expires, batch->core->now + RL_TCP_CLOSE_SECONDS * RL_SECOND);
        rl_connection_unlock(connection);
    }
    if (reset)
        rl_reenter(batch->core, reset, &(struct rl_origin){.table = origin->table, .vrf = origin->vrf});
}

static bool is_for_router(const struct rl_batch *batch, unsigned i)
{
    if (batch->hook != RL_PREROUTING || batch->family == RL_IP4) /* in which Linux has not looked yet */
        return batch->hook == RL_INPUT;

    const uint32_t leaf =
        rl_route_one(batch->core, batch->vector->headers[i], batch->vector->origins[i], true);

    return rl_leaf_is_local(&batch->core->plane->state.nexthops, leaf);
}

void rl_firewall_reject(struct rl_batch *batch, unsigned i, uint8_t type, uint8_t code)
{
    const struct rl_passage *passage = rl_passage_at(batch, i);
    const bool deserves_answer =
        !passage->transport.later_fragment && rl_transport_checksum_holds(batch->vector->headers[i], passage);
    const struct rl_notes error = {.iif = batch->vector->origins[i]->iif,
                                   .icmp_type = deserves_answer ? type : 0,
                                   .icmp_code = code,
                                   .from_destination = type && is_for_router(batch, i)};

    if (deserves_answer && !type)
        send_reset(batch, i);
    rl_reject_with(batch->core, rl_batch_take(batch, i), RL_DROP_FIREWALL_REJECT, error);
}

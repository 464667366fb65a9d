#include "port/offload.h"

#include "base/headers.h"

#include <rte_tcp.h>
#include <rte_udp.h>

#define GSO_UDP_L4 5 /* newer than Debian 12's kernel headers */
#define TCP(field) offsetof(struct rte_tcp_hdr, field)
#define UDP(field) offsetof(struct rte_udp_hdr, field)

/* Where a frame's headers are, from its start. */
struct layout {
    unsigned ip, transport;
    uint8_t protocol;
};

/* Whether the frame is whole, unfragmented TCP or UDP. */
static bool find_headers(const uint8_t *frame, uint32_t length, struct layout *layout)
{
    unsigned at = RL_ETHER_SIZE;

    while (at + RL_IP4_SIZE <= length && rl_load_be16(frame + at - 2) == RTE_ETHER_TYPE_VLAN)
        at += RL_VLAN_SIZE;
    if (at + RL_IP4_SIZE > length)
        return false;

    const uint8_t *ip = frame + at;
    const enum rl_family family = rl_ip_family(ip);

    if (rl_load_be16(ip - 2) != rl_ether_type_of(family) || at + rl_ip_length(ip, family) != length)
        return false;

    const struct rl_transport transport = rl_ip_transport(ip, family);
    const size_t size =
        transport.protocol == IPPROTO_TCP ? sizeof(struct rte_tcp_hdr) : sizeof(struct rte_udp_hdr);

    *layout = (struct layout){at, at + transport.offset, transport.protocol};
    return (transport.protocol == IPPROTO_TCP || transport.protocol == IPPROTO_UDP) && !transport.fragment &&
           transport.offset >= RL_IP4_SIZE && layout->transport + size <= length;
}

static unsigned checksum_offset(uint8_t protocol)
{
    return protocol == IPPROTO_TCP ? TCP(cksum) : UDP(dgram_cksum);
}

/* The field holds the pseudo-header's sum. UDP reserves a zero, and its other form is as good for TCP. */
static void complete_checksum(struct rte_mbuf *packet, unsigned start, unsigned offset)
{
    uint8_t *transport = rl_packet_data(packet) + start;
    const uint16_t checksum = rl_checksum(transport, packet->data_len - start, 0);

    rl_store16(transport + offset, checksum ? checksum : UINT16_MAX);
}

static uint16_t pseudo_sum(const struct rte_mbuf *packet, const struct layout *layout)
{
    return rl_ip_pseudo_sum(rl_packet_data(packet) + layout->ip, layout->protocol,
                            packet->data_len - layout->transport);
}

void rl_offload_guess_checksum(struct rte_mbuf *packet)
{
    const uint8_t *frame = rl_packet_data(packet);
    struct layout layout;

    /* A finished checksum that happens to look unfinished comes out the same again. */
    if (find_headers(frame, packet->data_len, &layout) &&
        rl_load16(frame + layout.transport + checksum_offset(layout.protocol)) == pseudo_sum(packet, &layout))
        complete_checksum(packet, layout.transport, checksum_offset(layout.protocol));
}

static enum rl_drop whole_frame(const struct rl_superframe *super, struct rte_mbuf **packet)
{
    const struct virtio_net_hdr *offloads = &super->offloads;
    const bool unfinished = offloads->flags & VIRTIO_NET_HDR_F_NEEDS_CSUM;

    if (super->length > RL_MAX_FRAME)
        return RL_DROP_RX_TOO_LONG;
    /* Any other offset is SCTP's, whose checksum is of another kind. */
    if (unfinished && ((offloads->csum_offset != TCP(cksum) && offloads->csum_offset != UDP(dgram_cksum)) ||
                       offloads->csum_start + offloads->csum_offset + 2U > super->length))
        return RL_DROP_RX_OFFLOAD;
    *packet = rl_packet_copy(super->data, super->length);
    if (!*packet)
        return RL_DROP_NO_BUFFER;
    if (unfinished)
        complete_checksum(*packet, offloads->csum_start, offloads->csum_offset);
    return RL_DROP_NONE;
}

/* Fits the super-frame's headers, which the segment starts with, to the segment. */
static void fit_headers(struct rte_mbuf *segment, const struct layout *layout,
                        const struct rl_superframe *super, bool last)
{
    uint8_t *ip = rl_packet_data(segment) + layout->ip;
    uint8_t *transport = rl_packet_data(segment) + layout->transport;

    if (rl_ip_family(ip) == RL_IP4) {
        rl_store_be16(ip + RL_IP4(total_length), segment->data_len - layout->ip);
        rl_store_be16(ip + RL_IP4(packet_id),
                      rl_load_be16(ip + RL_IP4(packet_id)) + super->done / super->offloads.gso_size);
        rl_ip4_set_checksum(ip);
    } else {
        rl_store_be16(ip + RL_IP6(payload_len), segment->data_len - layout->ip - RL_IP6_SIZE);
    }
    if (layout->protocol == IPPROTO_TCP) {
        rl_store_be32(transport + TCP(sent_seq), rl_load_be32(transport + TCP(sent_seq)) + super->done);
        if (super->done)
            transport[TCP(tcp_flags)] &= ~RTE_TCP_CWR_FLAG;
        if (!last)
            transport[TCP(tcp_flags)] &= ~(RTE_TCP_FIN_FLAG | RTE_TCP_PSH_FLAG);
    } else {
        rl_store_be16(transport + UDP(dgram_len), segment->data_len - layout->transport);
    }
    rl_store16(transport + checksum_offset(layout->protocol), pseudo_sum(segment, layout));
    complete_checksum(segment, layout->transport, checksum_offset(layout->protocol));
}

static enum rl_drop next_segment(struct rl_superframe *super, struct rte_mbuf **packet, bool *more)
{
    const struct virtio_net_hdr *offloads = &super->offloads;
    const bool udp = (offloads->gso_type & ~VIRTIO_NET_HDR_GSO_ECN) == GSO_UDP_L4;
    struct layout layout;

    /* A checksum that starts anywhere else belongs to a packet inside a tunnel. */
    if (!find_headers(super->data, super->length, &layout) || udp != (layout.protocol == IPPROTO_UDP) ||
        (offloads->flags & VIRTIO_NET_HDR_F_NEEDS_CSUM && offloads->csum_start != layout.transport))
        return RL_DROP_RX_OFFLOAD;

    const unsigned transport_size =
        udp ? sizeof(struct rte_udp_hdr) : (super->data[layout.transport + TCP(data_off)] >> 4) * 4U;
    const unsigned headers = layout.transport + transport_size;

    if (!offloads->gso_size || headers > super->length ||
        (!udp && transport_size < sizeof(struct rte_tcp_hdr)))
        return RL_DROP_RX_OFFLOAD;

    const unsigned left = super->length - headers - super->done;
    const unsigned size = RTE_MIN(left, (unsigned)offloads->gso_size);

    if (headers + size > RL_MAX_FRAME)
        return RL_DROP_RX_TOO_LONG;
    *packet = rl_packet_create(headers + size);
    if (!*packet)
        return RL_DROP_NO_BUFFER;
    memcpy(rl_packet_data(*packet), super->data, headers);
    memcpy(rl_packet_data(*packet) + headers, super->data + headers + super->done, size);
    *more = size < left;
    fit_headers(*packet, &layout, super, !*more);
    super->done += size;
    return RL_DROP_NONE;
}

enum rl_drop rl_superframe_next(struct rl_superframe *super, struct rte_mbuf **packet)
{
    bool more = false;
    const enum rl_drop result = super->offloads.gso_type == VIRTIO_NET_HDR_GSO_NONE
                                    ? whole_frame(super, packet)
                                    : next_segment(super, packet, &more);

    if (!more)
        super->length = 0;
    return result;
}

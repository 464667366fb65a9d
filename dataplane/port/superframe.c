#include "port/superframe.h"

#include "base/headers.h"

#include <string.h>
#include <sys/utsname.h>

#define GSO_UDP_L4 5 /* newer than Debian 12's kernel headers */

/* Where a frame's headers are, from its start. */
struct layout {
    unsigned ip, transport;
    uint8_t protocol;
};

/* Whether the frame is whole, unfragmented TCP or UDP. */
static bool find_headers(const uint8_t *frame, uint32_t length, struct layout *layout)
{
    unsigned at = RL_ETHER_SIZE;

    while (at + RL_IP4_SIZE <= length && rl_type_is_tag(rl_load_be16(frame + at - 2)))
        at += RL_VLAN_SIZE;
    if (at + RL_IP4_SIZE > length)
        return false;

    const uint8_t *ip = frame + at;
    const enum rl_family family = rl_ip_family(ip);

    if (rl_load_be16(ip - 2) != rl_ether_type_of(family) || at + rl_ip_length(ip, family) != length)
        return false;

    const struct rl_transport transport = rl_ip_transport(ip, family);
    const size_t size = transport.protocol == IPPROTO_TCP ? RL_TCP_SIZE : RL_UDP_SIZE;

    *layout = (struct layout){at, at + transport.offset, transport.protocol};
    return (transport.protocol == IPPROTO_TCP || transport.protocol == IPPROTO_UDP) && !transport.fragment &&
           transport.offset >= RL_IP4_SIZE && layout->transport + size <= length;
}

static unsigned checksum_offset(uint8_t protocol)
{
    return protocol == IPPROTO_TCP ? RL_TCP(cksum) : RL_UDP_CHECKSUM;
}

/* The field holds the pseudo-header's sum. UDP reserves a zero, and its other form is as good for TCP. */
static void complete_checksum(struct rte_mbuf *packet, unsigned start, unsigned offset)
{
    uint8_t *transport = rl_packet_data(packet) + start;
    const uint16_t checksum = rl_checksum(transport, packet->data_len - start, 0);

    rl_store16(transport + offset, checksum ? checksum : UINT16_MAX);
}

static uint16_t pseudo_sum(const uint8_t *frame, unsigned length, const struct layout *layout)
{
    return rl_ip_pseudo_sum(frame + layout->ip, layout->protocol, length - layout->transport);
}

void rl_offload_guess_checksum(struct rte_mbuf *packet)
{
    const uint8_t *frame = rl_packet_data(packet);
    struct layout layout;

    /* A finished checksum that happens to look unfinished comes out the same again. */
    if (find_headers(frame, packet->data_len, &layout) &&
        rl_load16(frame + layout.transport + checksum_offset(layout.protocol)) ==
            pseudo_sum(frame, packet->data_len, &layout))
        complete_checksum(packet, layout.transport, checksum_offset(layout.protocol));
}

static enum rl_drop whole_frame(const struct rl_superframe *super, struct rte_mbuf **packet)
{
    const struct virtio_net_hdr *offloads = &super->offloads;
    const bool unfinished = offloads->flags & VIRTIO_NET_HDR_F_NEEDS_CSUM;

    if (unfinished && (offloads->csum_offset == RL_SCTP_CHECKSUM || /* which is of another kind */
                       offloads->csum_start + offloads->csum_offset + 2U > super->length))
        return RL_DROP_RX_OFFLOAD;
    *packet = rl_packet_copy(super->data, super->length);
    if (!*packet)
        return rl_packet_failure(super->length);
    if (unfinished)
        complete_checksum(*packet, offloads->csum_start, offloads->csum_offset);
    return RL_DROP_NONE;
}

static unsigned payload_offset(const uint8_t *frame, const struct layout *layout)
{
    return layout->transport +
           (layout->protocol == IPPROTO_UDP ? RL_UDP_SIZE : rl_tcp_header_size(frame + layout->transport));
}

/* Sets the lengths in a frame's headers, and leaves the transport's checksum for its sender to complete. */
static void set_lengths(uint8_t *frame, unsigned length, const struct layout *layout)
{
    uint8_t *ip = frame + layout->ip;
    uint8_t *transport = frame + layout->transport;

    if (rl_ip_family(ip) == RL_IP4) {
        rl_store_be16(ip + RL_IP4(total_length), length - layout->ip);
        rl_ip4_set_checksum(ip);
    } else {
        rl_store_be16(ip + RL_IP6(payload_len), length - layout->ip - RL_IP6_SIZE);
    }
    if (layout->protocol == IPPROTO_UDP)
        rl_store_be16(transport + RL_UDP_LENGTH, length - layout->transport);
    rl_store16(transport + checksum_offset(layout->protocol), pseudo_sum(frame, length, layout));
}

/* Fits a copy of the super-frame's headers to the segment of `length` that comes after `done` bytes. */
static void fit_headers(uint8_t *frame, unsigned length, const struct layout *layout, uint32_t done,
                        unsigned segment_size, bool last)
{
    uint8_t *ip = frame + layout->ip;
    uint8_t *transport = frame + layout->transport;

    if (rl_ip_family(ip) == RL_IP4)
        rl_store_be16(ip + RL_IP4(packet_id), rl_load_be16(ip + RL_IP4(packet_id)) + done / segment_size);
    if (layout->protocol == IPPROTO_TCP) {
        rl_store_be32(transport + RL_TCP(sent_seq), rl_load_be32(transport + RL_TCP(sent_seq)) + done);
        if (done)
            transport[RL_TCP(tcp_flags)] &= ~RTE_TCP_CWR_FLAG;
        if (!last)
            transport[RL_TCP(tcp_flags)] &= ~(RTE_TCP_FIN_FLAG | RTE_TCP_PSH_FLAG);
    }
    set_lengths(frame, length, layout);
}

/* A routing header hides the destination that the pseudo-header has, so the sender's sum is adjusted. */
static void inherit_pseudo_sum(struct rte_mbuf *segment, const struct rl_superframe *super,
                               const struct layout *layout)
{
    const unsigned at = layout->transport + checksum_offset(layout->protocol);
    const uint16_t lengths[] = {rte_cpu_to_be_16(~(super->length - layout->transport)),
                                rte_cpu_to_be_16(segment->data_len - layout->transport)};

    rl_store16(rl_packet_data(segment) + at,
               ~rl_checksum((const uint8_t *)lengths, sizeof(lengths), rl_load16(super->data + at)));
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

    const unsigned headers = payload_offset(super->data, &layout);

    if (!offloads->gso_size || headers > super->length || (!udp && headers < layout.transport + RL_TCP_SIZE))
        return RL_DROP_RX_OFFLOAD;

    const unsigned left = super->length - headers - super->done;
    const unsigned size = RTE_MIN(left, (unsigned)offloads->gso_size);

    *packet = rl_packet_create(headers + size);
    if (!*packet)
        return rl_packet_failure(headers + size);
    memcpy(rl_packet_data(*packet), super->data, headers);
    memcpy(rl_packet_data(*packet) + headers, super->data + headers + super->done, size);
    *more = size < left;
    fit_headers(rl_packet_data(*packet), headers + size, &layout, super->done, offloads->gso_size, !*more);
    if (offloads->flags & VIRTIO_NET_HDR_F_NEEDS_CSUM && layout.transport - layout.ip > RL_IP6_SIZE)
        inherit_pseudo_sum(*packet, super, &layout);
    complete_checksum(*packet, layout.transport, checksum_offset(layout.protocol));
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

/* The kernel makes a new checksum for each segment, which must not mend a damaged one, or fill in UDP's 0. */
static bool checksum_holds(const struct rte_mbuf *packet, const struct layout *layout)
{
    const uint8_t *frame = rl_packet_data(packet);
    const uint16_t checksum = rl_load16(frame + layout->transport + checksum_offset(layout->protocol));

    return checksum && checksum != UINT16_MAX &&
           !rl_checksum(frame + layout->transport, packet->data_len - layout->transport,
                        pseudo_sum(frame, packet->data_len, layout));
}

/* Whether it is plain data, with no IP options, that may begin a train. */
static bool leads(const struct rte_mbuf *packet, struct layout *layout, bool udp)
{
    const uint8_t *frame = rl_packet_data(packet);

    if (!find_headers(frame, packet->data_len, layout) ||
        layout->transport - layout->ip != rl_ip_base_size(rl_ip_family(frame + layout->ip)))
        return false;

    const unsigned headers = payload_offset(frame, layout);

    if (headers > RL_MOST_HEADERS || headers >= packet->data_len)
        return false;
    if (layout->protocol == IPPROTO_UDP)
        return udp && packet->ol_flags & RL_MERGEABLE_UDP &&
               rl_load_be16(frame + layout->transport + RL_UDP_LENGTH) ==
                   packet->data_len - layout->transport;
    return headers >= layout->transport + RL_TCP_SIZE &&
           (frame[layout->transport + RL_TCP(tcp_flags)] & ~RTE_TCP_ECE_FLAG) == RTE_TCP_ACK_FLAG;
}

/* Whether cutting would give `next`, after `done` bytes of a train that begins with `first`. */
static bool follows(const struct rte_mbuf *next, const struct rte_mbuf *first, const struct layout *layout,
                    uint32_t done)
{
    const unsigned headers = payload_offset(rl_packet_data(first), layout);
    const unsigned checksum = layout->transport + checksum_offset(layout->protocol);
    const unsigned flags = layout->transport + RL_TCP(tcp_flags);
    const uint8_t *frame = rl_packet_data(next);
    uint8_t expected[RL_MOST_HEADERS];

    if (next->data_len <= headers || next->data_len > first->data_len || done + next->data_len > UINT16_MAX)
        return false;
    memcpy(expected, rl_packet_data(first), headers);
    fit_headers(expected, next->data_len, layout, done, first->data_len - headers, true);
    memcpy(expected + checksum, frame + checksum, sizeof(uint16_t));
    if (layout->protocol == IPPROTO_TCP)
        expected[flags] |= frame[flags] & RTE_TCP_PSH_FLAG;
    return !memcmp(expected, frame, headers) && checksum_holds(next, layout);
}

unsigned rl_train_make(struct rl_train *train, struct iovec *parts, struct rte_mbuf **packets, unsigned count,
                       bool udp)
{
    const struct rte_mbuf *first = packets[0];
    struct layout layout;

    train->offloads = (struct virtio_net_hdr){0};
    train->part_count = 2;
    parts[0] = (struct iovec){&train->offloads, sizeof(train->offloads)};
    parts[1] = (struct iovec){rl_packet_data(first), first->data_len};
    if (count == 1 || !leads(first, &layout, udp))
        return 1;

    const bool tcp = layout.protocol == IPPROTO_TCP;
    const unsigned headers = payload_offset(rl_packet_data(first), &layout);
    const unsigned size = first->data_len - headers;
    const unsigned flags = layout.transport + RL_TCP(tcp_flags);
    uint32_t done = size;
    unsigned taken = 1;
    uint8_t push = 0;

    /* A short segment, or one that pushes, is the last. */
    for (; taken < RTE_MIN(count, (unsigned)RL_MOST_SEGMENTS) && done == taken * size && !push &&
           follows(packets[taken], first, &layout, done);
         taken++) {
        done += packets[taken]->data_len - headers;
        push = tcp ? rl_packet_data(packets[taken])[flags] & RTE_TCP_PSH_FLAG : 0;
    }
    if (taken == 1 || !checksum_holds(first, &layout))
        return 1;

    const bool ip4 = rl_ip_family(rl_packet_data(first) + layout.ip) == RL_IP4;
    const uint8_t tcp_type = ip4 ? VIRTIO_NET_HDR_GSO_TCPV4 : VIRTIO_NET_HDR_GSO_TCPV6;

    memcpy(train->headers, rl_packet_data(first), headers);
    if (push)
        train->headers[flags] |= push;
    set_lengths(train->headers, headers + done, &layout);
    train->offloads = (struct virtio_net_hdr){.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM,
                                              .gso_type = tcp ? tcp_type : GSO_UDP_L4,
                                              .hdr_len = headers,
                                              .gso_size = size,
                                              .csum_start = layout.transport,
                                              .csum_offset = checksum_offset(layout.protocol)};
    parts[1] = (struct iovec){train->headers, headers};
    for (unsigned i = 0; i < taken; i++)
        parts[train->part_count++] =
            (struct iovec){rl_packet_data(packets[i]) + headers, packets[i]->data_len - headers};
    return taken;
}

bool rl_kernel_segments_udp(void)
{
    struct utsname system;

    return uname(&system) == 0 && strverscmp(system.release, "6.2") >= 0;
}

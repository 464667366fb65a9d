/* Ethernet and IP headers, read alike for both families. */
#pragma once

#include "base/bytes.h"
#include "base/pool.h"

#include <rte_ether.h>
#include <rte_ip.h>
#include <rte_tcp.h>

#define RL_ETHER_SIZE 14
#define RL_ETHER_SOURCE 6
#define RL_ETHER_TYPE 12
#define RL_VLAN_SIZE 4
#define RL_MOST_TAGS 2
#define RL_VLAN_ID_BITS 0x0fff
#define RL_IP4_SIZE 20
#define RL_IP6_SIZE 40

/* Frames put IP headers at odd multiples of two, so fields are read by offset and not through structs. */
#define RL_IP4(field) offsetof(struct rte_ipv4_hdr, field)
#define RL_IP6(field) offsetof(struct rte_ipv6_hdr, field)
#define RL_TCP(field) offsetof(struct rte_tcp_hdr, field)

RL_INLINE uint16_t rl_ether_type_of(enum rl_family family)
{
    return family == RL_IP4 ? RTE_ETHER_TYPE_IPV4 : RTE_ETHER_TYPE_IPV6;
}

RL_INLINE bool rl_type_is_tag(uint16_t type)
{
    return type == RTE_ETHER_TYPE_VLAN || type == RTE_ETHER_TYPE_QINQ;
}

/* The length of a frame's Ethernet header, with its VLAN tags. */
RL_INLINE unsigned rl_frame_header_size(const uint8_t *frame)
{
    unsigned tags = 0;

    while (tags < RL_MOST_TAGS * RL_VLAN_SIZE && rl_type_is_tag(rl_load_be16(frame + RL_ETHER_TYPE + tags)))
        tags += RL_VLAN_SIZE;
    return RL_ETHER_SIZE + tags;
}

/* The VLAN of the tag that starts here, as an interface has it. It is 0 if this is no tag. */
RL_INLINE uint16_t rl_vlan_of(const uint8_t *tag)
{
    const uint16_t type = rl_load_be16(tag);
    const uint16_t id = rl_load_be16(tag + sizeof(type)) & RL_VLAN_ID_BITS;

    return type == RTE_ETHER_TYPE_QINQ ? id + RL_VLAN_8021AD : type == RTE_ETHER_TYPE_VLAN ? id : 0;
}

RL_INLINE uint16_t rl_tag_type_of(uint16_t vlan)
{
    return vlan & RL_VLAN_8021AD ? RTE_ETHER_TYPE_QINQ : RTE_ETHER_TYPE_VLAN;
}

/* Past the Ethernet stage no packet has a VLAN tag, until it is transmitted. */
RL_INLINE uint8_t *rl_packet_ip(const struct rte_mbuf *packet)
{
    return rl_packet_data(packet) + RL_ETHER_SIZE;
}

/* The two may overlap. */
RL_INLINE void rl_move_macs(uint8_t *to, const uint8_t *from)
{
    const uint64_t front = rl_load64(from);
    const uint32_t back = rl_load32(from + sizeof(front));

    rl_store64(to, front);
    rl_store32(to + sizeof(front), back);
}

RL_INLINE void rl_packet_push_vlan(struct rte_mbuf *packet, uint16_t type, uint16_t tag)
{
    uint8_t *frame = rl_packet_data(packet) - RL_VLAN_SIZE;

    packet->data_off -= RL_VLAN_SIZE;
    rl_packet_set_length(packet, packet->data_len + RL_VLAN_SIZE);
    rl_move_macs(frame, frame + RL_VLAN_SIZE);
    rl_store_be32(frame + RL_ETHER_TYPE, (uint32_t)type << 16 | tag);
}

/* Gives it an interface's tags. Either may be 0, for none. */
void rl_packet_push_tags(struct rte_mbuf *packet, uint16_t vlan, uint16_t outer_vlan);

RL_INLINE void rl_packet_pop_vlan(struct rte_mbuf *packet)
{
    uint8_t *frame = rl_packet_data(packet);

    packet->data_off += RL_VLAN_SIZE;
    rl_packet_set_length(packet, packet->data_len - RL_VLAN_SIZE);
    rl_move_macs(frame + RL_VLAN_SIZE, frame);
}

RL_INLINE enum rl_family rl_ip_family(const uint8_t *ip)
{
    return ip[0] >> 4 == 4 ? RL_IP4 : RL_IP6;
}

/* The size of the header with no options or extensions. */
RL_INLINE unsigned rl_ip_base_size(enum rl_family family)
{
    return family == RL_IP4 ? RL_IP4_SIZE : RL_IP6_SIZE;
}

RL_INLINE unsigned rl_ip4_header_size(const uint8_t *ip)
{
    return (ip[0] & 0x0fU) * 4;
}

/* The whole packet's length, as its header claims. */
RL_INLINE unsigned rl_ip_length(const uint8_t *ip, enum rl_family family)
{
    return family == RL_IP4 ? rl_load_be16(ip + RL_IP4(total_length))
                            : rl_load_be16(ip + RL_IP6(payload_len)) + RL_IP6_SIZE;
}

RL_INLINE const uint8_t *rl_ip_src(const uint8_t *ip, enum rl_family family)
{
    return ip + (family == RL_IP4 ? RL_IP4(src_addr) : RL_IP6(src_addr));
}

RL_INLINE const uint8_t *rl_ip_dst(const uint8_t *ip, enum rl_family family)
{
    return ip + (family == RL_IP4 ? RL_IP4(dst_addr) : RL_IP6(dst_addr));
}

RL_INLINE struct rl_addr rl_ip_source(const uint8_t *ip)
{
    return rl_addr_from(rl_ip_family(ip), rl_ip_src(ip, rl_ip_family(ip)));
}

RL_INLINE struct rl_addr rl_ip_destination(const uint8_t *ip)
{
    return rl_addr_from(rl_ip_family(ip), rl_ip_dst(ip, rl_ip_family(ip)));
}

/* As the base header has it, which in IPv6 may name an extension header. */
RL_INLINE uint8_t rl_ip_protocol(const uint8_t *ip, enum rl_family family)
{
    return ip[family == RL_IP4 ? RL_IP4(next_proto_id) : RL_IP6(proto)];
}

RL_INLINE size_t rl_ip_ttl_offset(enum rl_family family)
{
    return family == RL_IP4 ? RL_IP4(time_to_live) : RL_IP6(hop_limits);
}

RL_INLINE uint8_t rl_ip_ttl(const uint8_t *ip, enum rl_family family)
{
    return ip[rl_ip_ttl_offset(family)];
}

/* The header's 32 bits that hold the TTL, and in IPv4 the checksum. */
RL_INLINE uint8_t *rl_ip_ttl_word(uint8_t *ip, enum rl_family family)
{
    return ip + rl_ip_ttl_offset(family) / 4 * 4;
}

/*
 * RFC 1624: as the TTL falls, the checksum rises by as much, and skips 0xffff. One addition does both, since
 * a TTL that is not 0 borrows nothing.
 */
RL_INLINE uint32_t rl_ttl_word_decrement(uint32_t word, enum rl_family family)
{
    if (family == RL_IP6)
        return word - 0x01000000;
    return word + (word < 0xfffe0000 ? 0x0ffff : 0x1ffff);
}

RL_INLINE uint8_t rl_ip_dsfield(const uint8_t *ip, enum rl_family family)
{
    return family == RL_IP4 ? ip[RL_IP4(type_of_service)] : (uint8_t)(rl_load_be16(ip) >> 4);
}

RL_INLINE uint32_t rl_ip_flowlabel(const uint8_t *ip, enum rl_family family)
{
    return family == RL_IP4 ? 0 : rl_load_be32(ip) & RTE_IPV6_HDR_FL_MASK;
}

/* Whether an untagged frame that nobody has validated holds IP, with lengths that can be trusted. */
static inline bool rl_packet_holds_ip(const struct rte_mbuf *packet)
{
    const uint8_t *ip = rl_packet_ip(packet);
    const enum rl_family family = rl_ip_family(ip);

    return rl_load_be16(rl_packet_data(packet) + RL_ETHER_TYPE) == rl_ether_type_of(family) &&
           RL_ETHER_SIZE + rl_ip_length(ip, family) <= packet->data_len &&
           rl_ip_length(ip, family) >= RL_IP4_SIZE &&
           (family == RL_IP6 || rl_ip4_header_size(ip) <= rl_ip_length(ip, family));
}

/* What an IP packet carries. */
struct rl_transport {
    uint16_t offset; /* from the IP header; no more than the packet's length */
    uint8_t protocol;
    bool fragment;
    bool later_fragment; /* so there is no transport header at `offset` */
};

/* It reads no more than `length` bytes. */
struct rl_transport rl_ip6_skip_extensions(const uint8_t *ip, unsigned length);

/* The packet's lengths must have been validated. */
RL_INLINE struct rl_transport rl_ip_transport(const uint8_t *ip, enum rl_family family)
{
    if (family == RL_IP6) {
        const uint8_t next = ip[RL_IP6(proto)];

        if (likely(next == IPPROTO_TCP || next == IPPROTO_UDP))
            return (struct rl_transport){.offset = RL_IP6_SIZE, .protocol = next};
        return rl_ip6_skip_extensions(ip, RTE_MIN(rl_ip_length(ip, RL_IP6), (unsigned)UINT16_MAX));
    }
    const uint16_t fragment = rl_load_be16(ip + RL_IP4(fragment_offset));

    return (struct rl_transport){
        .offset = (uint16_t)rl_ip4_header_size(ip),
        .protocol = ip[RL_IP4(next_proto_id)],
        .fragment = fragment & (RTE_IPV4_HDR_MF_FLAG | RTE_IPV4_HDR_OFFSET_MASK),
        .later_fragment = fragment & RTE_IPV4_HDR_OFFSET_MASK,
    };
}

/* The same for the `length` bytes, with a whole base header, that an ICMP error quotes. `offset` may be more.
 */
static inline struct rl_transport rl_quoted_transport(const uint8_t *ip, unsigned length)
{
    return rl_ip_family(ip) == RL_IP4 ? rl_ip_transport(ip, RL_IP4) : rl_ip6_skip_extensions(ip, length);
}

/* Where a fragment lies in its datagram's payload. */
struct rl_fragment {
    const uint8_t *payload;
    unsigned start, end;
    uint32_t id;
    bool last;
};

struct rl_fragment rl_ip_fragment(const uint8_t *ip);

/*
 * The source port in the high half and the destination port in the low, or 0. As in Linux, an IPsec SPI
 * serves as ports, and no fragment has any, so that all of a datagram goes one way.
 */
RL_INLINE uint32_t rl_ip_ports(const uint8_t *ip, enum rl_family family, struct rl_transport transport)
{
    unsigned at = transport.offset;

    switch (transport.protocol) {
    case IPPROTO_AH:
        at += 4;
        break;
    case IPPROTO_TCP:
    case IPPROTO_UDP:
    case IPPROTO_UDPLITE:
    case IPPROTO_SCTP:
    case IPPROTO_DCCP:
    case IPPROTO_ESP:
        break;
    default:
        return 0;
    }
    return !transport.fragment && at + 4 <= rl_ip_length(ip, family) ? rl_load_be32(ip + at) : 0;
}

RL_INLINE uint64_t rl_ip_flow_hash(const uint8_t *ip, enum rl_family family, uint64_t seed)
{
    const struct rl_transport transport = rl_ip_transport(ip, family);
    const uint64_t rest = (uint64_t)transport.protocol << 32 | rl_ip_ports(ip, family, transport);
    const uint8_t *src = rl_ip_src(ip, family);

    if (family == RL_IP4)
        return rl_hash_word(rl_hash_word(seed, rl_load64(src)), rest);
    return rl_hash_word(rl_hash_addr(rl_hash_addr(seed, family, src), family, rl_ip_dst(ip, family)), rest);
}

/* The fields of a header that the router writes itself. */
struct rl_ip_fields {
    struct rl_addr src, dst;
    uint16_t payload_length;
    uint16_t id;
    uint8_t protocol;
    uint8_t ttl;
    uint8_t dsfield;
};

void rl_ip_write(uint8_t *ip, const struct rl_ip_fields *fields);
void rl_ip4_set_checksum(uint8_t *ip);

/* A frame with this header and its Ethernet type, and otherwise zeros; or NULL. */
struct rte_mbuf *rl_ip_packet_create(const struct rl_ip_fields *fields);

/* The folded sum of the pseudo-header for `length` bytes of `protocol`. */
uint16_t rl_ip_pseudo_sum(const uint8_t *ip, uint8_t protocol, unsigned length);

/* The Internet checksum of the bytes and a sum so far, ready to store. Over intact data it is 0. */
uint16_t rl_checksum(const uint8_t *bytes, unsigned length, uint16_t sum);

/* The same for an IP packet's ICMP message, which starts at `offset`. */
uint16_t rl_icmp_checksum(const uint8_t *ip, unsigned offset);

/* The checksum for a sum of header words. Each step adds a number's two halves, with their carry. */
RL_INLINE uint16_t rl_checksum_of_sum(uint64_t wide)
{
    const uint32_t sum = (wide + (wide << 32 | wide >> 32)) >> 32;

    return ~(sum + (sum << 16 | sum >> 16)) >> 16;
}

bool rl_frame_is_isis(const uint8_t *frame);

/* Whether it is of the slow protocols, such as LACP, which concern one link only. */
RL_INLINE bool rl_frame_is_slow(const uint8_t *frame)
{
    return rl_load16(frame + RL_ETHER_TYPE) == RTE_BE16(RTE_ETHER_TYPE_SLOW);
}

#define RL_DEFAULT_TTL 64
#define RL_UDP_SIZE 8
#define RL_UDP_DPORT 2
#define RL_UDP_LENGTH 4
#define RL_UDP_CHECKSUM 6
#define RL_ICMP_SIZE 8
#define RL_ICMP_CHECKSUM 2
#define RL_ICMP_ID 4
#define RL_MLD2_REPORT 143
#define RL_SCTP_CHECKSUM 8
#define RL_TCP_SIZE 20U

RL_INLINE unsigned rl_tcp_header_size(const uint8_t *tcp)
{
    return (tcp[RL_TCP(data_off)] >> 4) * 4U;
}

static inline uint8_t rl_icmp_protocol(enum rl_family family)
{
    return family == RL_IP4 ? IPPROTO_ICMP : IPPROTO_ICMPV6;
}

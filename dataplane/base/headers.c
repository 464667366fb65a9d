#include "base/headers.h"

#define MAX_802_3_LENGTH 1500
#define ETHER_TYPE_JUMBO_LLC 0x8870
#define LLC_ISO 0xfefe

/* RFC 8200 section 4. A chain that is cut short ends at the header that does not fit. */
struct rl_transport rl_ip6_skip_extensions(const uint8_t *ip, unsigned length)
{
    struct rl_transport transport = {.offset = RL_IP6_SIZE, .protocol = ip[RL_IP6(proto)]};

    while (transport.offset + 8U <= length && !transport.fragment) {
        const uint8_t *header = ip + transport.offset;
        unsigned size = 8;

        switch (transport.protocol) {
        case IPPROTO_HOPOPTS:
        case IPPROTO_ROUTING:
        case IPPROTO_DSTOPTS:
            size += header[1] * 8U;
            break;
        case IPPROTO_FRAGMENT:
            transport.fragment = true;
            transport.later_fragment = rl_load_be16(header + 2) & RTE_IPV6_EHDR_FO_MASK;
            break;
        default:
            return transport;
        }
        transport.protocol = header[0];
        transport.offset = (uint16_t)RTE_MIN(transport.offset + size, length);
    }
    return transport;
}

struct rl_fragment rl_ip_fragment(const uint8_t *ip)
{
    const enum rl_family family = rl_ip_family(ip);
    const unsigned offset = rl_ip_transport(ip, family).offset;
    const unsigned size = rl_ip_length(ip, family) - offset;

    if (family == RL_IP4) {
        const uint16_t word = rl_load_be16(ip + RL_IP4(fragment_offset));
        const unsigned start = (word & RTE_IPV4_HDR_OFFSET_MASK) * RTE_IPV4_HDR_OFFSET_UNITS;

        return (struct rl_fragment){ip + offset, start, start + size, rl_load16(ip + RL_IP4(packet_id)),
                                    !(word & RTE_IPV4_HDR_MF_FLAG)};
    }
    const uint8_t *header = ip + offset - RTE_IPV6_FRAG_HDR_SIZE;
    const uint16_t word = rl_load_be16(header + 2);
    const unsigned start = word & RTE_IPV6_EHDR_FO_MASK;

    return (struct rl_fragment){ip + offset, start, start + size, rl_load32(header + 4),
                                !(word & RTE_IPV6_EHDR_MF_MASK)};
}

uint16_t rl_checksum(const uint8_t *bytes, unsigned length, uint16_t sum)
{
    const uint32_t total = (uint32_t)sum + rte_raw_cksum(bytes, length);

    return (uint16_t) ~(total + (total >> 16));
}

uint16_t rl_ip_pseudo_sum(const uint8_t *ip, uint8_t protocol, unsigned length)
{
    const enum rl_family family = rl_ip_family(ip);
    const uint16_t rest[] = {rte_cpu_to_be_16(protocol), rte_cpu_to_be_16(length)};

    return ~rl_checksum(rl_ip_src(ip, family), 2 * rl_addr_size(family), rte_raw_cksum(rest, sizeof(rest)));
}

uint16_t rl_icmp_checksum(const uint8_t *ip, unsigned offset)
{
    const enum rl_family family = rl_ip_family(ip);
    const unsigned length = rl_ip_length(ip, family) - offset;

    return rl_checksum(ip + offset, length,
                       family == RL_IP6 ? rl_ip_pseudo_sum(ip, IPPROTO_ICMPV6, length) : 0);
}

void rl_ip4_set_checksum(uint8_t *ip)
{
    rl_store16(ip + RL_IP4(hdr_checksum), 0);
    rl_store16(ip + RL_IP4(hdr_checksum), rl_checksum(ip, rl_ip4_header_size(ip), 0));
}

void rl_ip_write(uint8_t *ip, const struct rl_ip_fields *fields)
{
    if (fields->dst.family == RL_IP6) {
        rl_store_be32(ip, 6U << 28 | (uint32_t)fields->dsfield << RTE_IPV6_HDR_TC_SHIFT);
        rl_store_be16(ip + RL_IP6(payload_len), fields->payload_length);
        ip[RL_IP6(proto)] = fields->protocol;
        ip[RL_IP6(hop_limits)] = fields->ttl;
        memcpy(ip + RL_IP6(src_addr), fields->src.bytes, 16);
        memcpy(ip + RL_IP6(dst_addr), fields->dst.bytes, 16);
        return;
    }
    ip[0] = RTE_IPV4_VHL_DEF;
    ip[RL_IP4(type_of_service)] = fields->dsfield;
    rl_store_be16(ip + RL_IP4(total_length), RL_IP4_SIZE + fields->payload_length);
    rl_store_be16(ip + RL_IP4(packet_id), fields->id);
    rl_store16(ip + RL_IP4(fragment_offset), 0);
    ip[RL_IP4(time_to_live)] = fields->ttl;
    ip[RL_IP4(next_proto_id)] = fields->protocol;
    memcpy(ip + RL_IP4(src_addr), fields->src.bytes, 4);
    memcpy(ip + RL_IP4(dst_addr), fields->dst.bytes, 4);
    rl_ip4_set_checksum(ip);
}

struct rte_mbuf *rl_ip_packet_create(const struct rl_ip_fields *fields)
{
    const enum rl_family family = fields->dst.family;
    struct rte_mbuf *packet =
        rl_packet_create(RL_ETHER_SIZE + rl_ip_base_size(family) + fields->payload_length);

    if (packet) {
        memset(rl_packet_data(packet), 0, packet->data_len);
        rl_store_be16(rl_packet_data(packet) + RL_ETHER_TYPE, rl_ether_type_of(family));
        rl_ip_write(rl_packet_ip(packet), fields);
    }
    return packet;
}

bool rl_frame_is_isis(const uint8_t *frame)
{
    const uint16_t type = rl_load_be16(frame + RL_ETHER_TYPE);

    return (type <= MAX_802_3_LENGTH || type == ETHER_TYPE_JUMBO_LLC) &&
           rl_load16(frame + RL_ETHER_SIZE) == LLC_ISO;
}

void rl_packet_push_tags(struct rte_mbuf *packet, uint16_t vlan, uint16_t outer_vlan)
{
    if (vlan)
        rl_packet_push_vlan(packet, rl_tag_type_of(vlan), vlan & RL_VLAN_ID_BITS);
    if (outer_vlan)
        rl_packet_push_vlan(packet, rl_tag_type_of(outer_vlan), outer_vlan & RL_VLAN_ID_BITS);
}

/* Checksums are adjusted and never made afresh, so a packet that came in corrupt still shows it. */
#include "features/openflow/rewrite.h"

#include <nmmintrin.h>

/* Returns by how much the sum of the frame's 16-bit words has grown. Every header starts on such a word. */
static int32_t put(uint8_t *frame, unsigned at, const uint8_t *value, unsigned size)
{
    int32_t growth = 0;

    for (unsigned i = 0; i < size; i++, at++) {
        growth += (value[i] - frame[at]) * (at % 2 ? 1 : 256);
        frame[at] = value[i];
    }
    return growth;
}

/* RFC 1624. */
static void adjust(uint8_t *checksum, int32_t growth)
{
    const int32_t sum = ((uint16_t)~rl_load_be16(checksum) + growth + 16 * 0xffff) % 0xffff;

    rl_store_be16(checksum, sum ? ~sum : 0);
}

static void adjust_network(uint8_t *frame, const struct rl_layout *layout, int32_t growth)
{
    if (layout->network == RL_HEADER_IP4)
        adjust(frame + layout->network_at + RL_IP4(hdr_checksum), growth);
}

static void adjust_transport(uint8_t *frame, const struct rl_layout *layout, int32_t growth)
{
    uint8_t *header = frame + layout->transport_at;

    if (layout->transport == RL_HEADER_TCP) {
        adjust(header + RL_TCP(cksum), growth);
    } else if (layout->transport >= RL_HEADER_ICMP4) {
        adjust(header + RL_ICMP_CHECKSUM, growth);
    } else if (layout->transport == RL_HEADER_UDP && rl_load16(header + RL_UDP_CHECKSUM)) {
        adjust(header + RL_UDP_CHECKSUM, growth);
        if (!rl_load16(header + RL_UDP_CHECKSUM)) /* which would mean that there is none */
            rl_store16(header + RL_UDP_CHECKSUM, 0xffff);
    }
}

static void adjust_pseudo_header(uint8_t *frame, const struct rl_layout *layout, int32_t growth)
{
    if (layout->transport != RL_HEADER_ICMP4)
        adjust_transport(frame, layout, growth);
}

/* A CRC is linear, so it changes by the CRC of the difference: the old ports against the new, then zeros. */
static void adjust_sctp(uint8_t *frame, const struct rl_layout *layout, uint32_t old_ports)
{
    uint8_t *header = frame + layout->transport_at;
    uint32_t crc = _mm_crc32_u32(0, old_ports ^ rl_load32(header));

    for (unsigned at = layout->transport_at + sizeof(old_ports); at < layout->end; at++)
        crc = _mm_crc32_u8(crc, 0);
    rl_store32(header + RL_SCTP_CHECKSUM, rl_load32(header + RL_SCTP_CHECKSUM) ^ crc);
}

static bool has_ip(const struct rl_layout *layout)
{
    return layout->network >= RL_HEADER_IP4;
}

/* Sets some bits of the IP header's first 32. */
static void set_ip_bits(uint8_t *frame, const struct rl_layout *layout, uint32_t value, uint32_t mask)
{
    uint8_t word[4];

    rl_store_be32(word, (rl_load_be32(frame + layout->network_at) & ~mask) | value);
    adjust_network(frame, layout, put(frame, layout->network_at, word, sizeof(word)));
}

static void set_dsfield(uint8_t *frame, const struct rl_layout *layout, uint32_t value, uint32_t mask)
{
    const unsigned shift = layout->network == RL_HEADER_IP4 ? 16 : 20;

    if (has_ip(layout))
        set_ip_bits(frame, layout, value << shift, mask << shift);
}

static void set_protocol(uint8_t *frame, const struct rl_layout *layout, uint8_t protocol)
{
    if (!has_ip(layout))
        return;
    adjust_pseudo_header(frame, layout, protocol - frame[layout->protocol_at]);
    adjust_network(frame, layout, put(frame, layout->protocol_at, &protocol, 1));
}

/* As OpenFlow 1.3 asks, the new tag starts as a copy of the one beneath it. */
static enum rl_drop push_vlan(struct rte_mbuf *packet, const union rl_flow_key *key, uint16_t type)
{
    /* Whoever gets the buffer next may push its own tags without looking, as a lab's switch does. */
    if (rte_pktmbuf_headroom(packet) < (1 + RL_MOST_TAGS) * RL_VLAN_SIZE ||
        packet->data_len + RL_VLAN_SIZE > RL_MAX_FRAME)
        return RL_DROP_TOO_BIG;
    rl_packet_push_vlan(packet, type, key->vlan_vid ? rl_load_be16(rl_packet_ip(packet)) : 0);
    return RL_DROP_NONE;
}

/* A frame with no tag is given one, as OpenFlow 1.0's actions and Open vSwitch do. */
static enum rl_drop set_tag(struct rte_mbuf *packet, const union rl_flow_key *key, uint16_t value,
                            uint16_t mask)
{
    if (!key->vlan_vid && push_vlan(packet, key, RTE_ETHER_TYPE_VLAN))
        return RL_DROP_TOO_BIG;
    rl_store_be16(rl_packet_ip(packet), (rl_load_be16(rl_packet_ip(packet)) & ~mask) | (value & mask));
    return RL_DROP_NONE;
}

static void set_plain_field(uint8_t *frame, const struct rl_layout *layout, unsigned number,
                            const uint8_t *value)
{
    const struct rl_oxm_field field = rl_oxm_fields[number];

    if (field.header == RL_HEADER_ETHER) {
        memcpy(frame + field.in_header, value, RTE_ETHER_ADDR_LEN);
    } else if (field.header == layout->network) {
        const int32_t growth = put(frame, layout->network_at + field.in_header, value, field.size);

        adjust_network(frame, layout, growth);
        if (number != RL_OXM_IPV6_DST || !layout->source_routed)
            adjust_pseudo_header(frame, layout, growth);
    } else if (field.header == layout->transport ||
               (field.header == RL_HEADER_ICMP6 && layout->transport == RL_HEADER_ND)) {
        const uint32_t ports = rl_load32(frame + layout->transport_at);

        adjust_transport(frame, layout,
                         put(frame, layout->transport_at + field.in_header, value, field.size));
        if (field.header == RL_HEADER_SCTP)
            adjust_sctp(frame, layout, ports);
    }
}

static enum rl_drop set_field(unsigned number, const uint8_t *value, struct rte_mbuf *packet,
                              union rl_flow_key *key, const struct rl_layout *layout)
{
    uint8_t *frame = rl_packet_data(packet);

    switch (number) {
    case RL_OXM_VLAN_VID:
        return set_tag(packet, key, rl_load_be16(value), RL_VLAN_ID_BITS);
    case RL_OXM_VLAN_PCP:
        return set_tag(packet, key, value[0] << 13, 7 << 13);
    case RL_OXM_ETH_TYPE:
        memcpy(frame + layout->network_at - 2, value, 2);
        break;
    case RL_OXM_IP_DSCP:
        set_dsfield(frame, layout, value[0] << 2, 0xfc);
        break;
    case RL_OXM_IP_ECN:
        set_dsfield(frame, layout, value[0], 0x03);
        break;
    case RL_OXM_IP_PROTO:
        set_protocol(frame, layout, value[0]);
        break;
    case RL_OXM_IPV6_FLABEL:
        if (layout->network == RL_HEADER_IP6)
            set_ip_bits(frame, layout, rl_load_be32(value), RTE_IPV6_HDR_FL_MASK);
        break;
    case RL_OXM_ND_SLL:
    case RL_OXM_ND_TLL:
        if (layout->nd_options_at[number - RL_OXM_ND_SLL])
            adjust_transport(
                frame, layout,
                put(frame, layout->nd_options_at[number - RL_OXM_ND_SLL], value, RTE_ETHER_ADDR_LEN));
        break;
    case RL_OXM_TUNNEL_ID:
        key->tunnel_id = rl_load64(value);
        break;
    default:
        set_plain_field(frame, layout, number, value);
    }
    return RL_DROP_NONE;
}

static enum rl_drop change_ttl(const struct rl_flow_op *op, uint8_t *frame, const struct rl_layout *layout)
{
    const unsigned at =
        layout->network_at + rl_ip_ttl_offset(layout->network == RL_HEADER_IP4 ? RL_IP4 : RL_IP6);
    const uint16_t type = rl_load_be16(frame + layout->network_at - 2);
    const bool claims_ip = type == RTE_ETHER_TYPE_IPV4 || type == RTE_ETHER_TYPE_IPV6;

    if (!has_ip(layout)) /* with no TTL to lower, it could circle for ever */
        return claims_ip && op->type == RL_FLOW_OP_DEC_TTL ? RL_DROP_BAD_HEADER : RL_DROP_NONE;
    if (op->type == RL_FLOW_OP_DEC_TTL && frame[at] <= 1)
        return RL_DROP_TTL_EXPIRED;

    const uint8_t ttl = op->type == RL_FLOW_OP_DEC_TTL ? frame[at] - 1U : op->argument;

    adjust_network(frame, layout, put(frame, at, &ttl, 1));
    return RL_DROP_NONE;
}

enum rl_drop rl_rewrite_frame(const struct rl_flow_op *op, struct rte_mbuf *packet, union rl_flow_key *key,
                              struct rl_layout *layout)
{
    enum rl_drop failure = RL_DROP_NONE;

    if (op->type == RL_FLOW_OP_DEC_TTL || op->type == RL_FLOW_OP_SET_TTL)
        return change_ttl(op, rl_packet_data(packet), layout); /* which is in no key */
    if (op->type >= RL_FLOW_OP_SET_FIELD)
        failure = set_field(op->type - RL_FLOW_OP_SET_FIELD, (const uint8_t *)(op + 1), packet, key, layout);
    else if (op->type == RL_FLOW_OP_PUSH_VLAN)
        failure = push_vlan(packet, key, op->argument);
    else if (key->vlan_vid)
        rl_packet_pop_vlan(packet);
    rl_parse_frame(packet, key, layout);
    return failure;
}

void rl_raise_precedence(unsigned levels, struct rte_mbuf *packet, union rl_flow_key *key,
                         struct rl_layout *layout)
{
    const unsigned class = key->ip_dscp >> 3;
    const unsigned precedence = key->ip_dscp >> 1 & 3;

    if (class < 1 || class > 4 || !precedence || key->ip_dscp & 1)
        return;
    key->ip_dscp = class << 3 | RTE_MIN(precedence + levels, 3U) << 1;
    set_dsfield(rl_packet_data(packet), layout, key->ip_dscp << 2, 0xfc);
}

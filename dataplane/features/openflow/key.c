/* As in Open vSwitch, the fields of a malformed header are 0, and so are every fragment's ports. */
#include "features/openflow/key.h"

#define KEY(member) offsetof(union rl_flow_key, member)

#define NO_ETHER_TYPE 0x05ff /* OpenFlow's type for an 802.3 frame */
#define SNAP_SIZE 8
#define ARP_SIZE 28
#define ND_SIZE 24
#define ND_SOLICITATION 135
#define ND_ADVERTISEMENT 136

/* The bits of `extensions`. */
enum {
    NO_NEXT = 1 << 0,
    ESP = 1 << 1,
    AUTHENTICATION = 1 << 2,
    DESTINATION = 1 << 3,
    FRAGMENT = 1 << 4,
    ROUTING = 1 << 5,
    HOP_BY_HOP = 1 << 6,
    REPEATED = 1 << 7,
    OUT_OF_ORDER = 1 << 8,
};

const struct rl_oxm_field rl_oxm_fields[RL_OXM_FIELDS] = {
    {4, KEY(in_port)},
    {4, KEY(in_phy_port)},
    {8, KEY(metadata)},
    {6, KEY(macs), RL_HEADER_ETHER, 0},
    {6, KEY(macs) + 6, RL_HEADER_ETHER, 6},
    [RL_OXM_ETH_TYPE] = {2, KEY(eth_type)},
    {2, KEY(vlan_vid)},
    {1, KEY(vlan_pcp)},
    {1, KEY(ip_dscp)},
    {1, KEY(ip_ecn)},
    {1, KEY(ip_proto)},
    {4, KEY(ip4_addresses), RL_HEADER_IP4, 12},
    {4, KEY(ip4_addresses) + 4, RL_HEADER_IP4, 16},
    {2, KEY(ports), RL_HEADER_TCP, 0},
    {2, KEY(ports) + 2, RL_HEADER_TCP, 2},
    {2, KEY(ports), RL_HEADER_UDP, 0},
    {2, KEY(ports) + 2, RL_HEADER_UDP, 2},
    {2, KEY(ports), RL_HEADER_SCTP, 0},
    {2, KEY(ports) + 2, RL_HEADER_SCTP, 2},
    {1, KEY(ports), RL_HEADER_ICMP4, 0},
    {1, KEY(ports) + 1, RL_HEADER_ICMP4, 1},
    {2, KEY(ports), RL_HEADER_ARP, 6},
    {4, KEY(ip4_addresses), RL_HEADER_ARP, 14},
    {4, KEY(ip4_addresses) + 4, RL_HEADER_ARP, 24},
    {6, KEY(hardware[0]), RL_HEADER_ARP, 8},
    {6, KEY(hardware[1]), RL_HEADER_ARP, 18},
    {16, KEY(ip6_addresses), RL_HEADER_IP6, 8},
    [RL_OXM_IPV6_DST] = {16, KEY(ip6_addresses) + 16, RL_HEADER_IP6, 24},
    {4, KEY(flow_label)},
    {1, KEY(ports), RL_HEADER_ICMP6, 0},
    {1, KEY(ports) + 1, RL_HEADER_ICMP6, 1},
    {16, KEY(nd_target), RL_HEADER_ND, 8},
    [RL_OXM_ND_SLL] = {6, KEY(hardware[0])},
    {6, KEY(hardware[1])},
    [RL_OXM_TUNNEL_ID] = {8, KEY(tunnel_id)},
    {2, KEY(extensions)},
};

union rl_flow_key rl_flow_key_of(const uint8_t match[RL_MATCH_SIZE])
{
    union rl_flow_key key = {.words = {0}};

    for (unsigned number = RL_OXM_FIELDS; number--;)
        for (unsigned i = 0; i < rl_oxm_fields[number].size; i++)
            key.bytes[rl_oxm_fields[number].in_key + i] |= *match++;
    return key;
}

static void parse_arp(const uint8_t *arp, unsigned size, union rl_flow_key *key, struct rl_layout *layout)
{
    static const uint8_t ip4_on_ethernet[] = {0, 1, 8, 0, 6, 4};

    if (size < ARP_SIZE || memcmp(arp, ip4_on_ethernet, sizeof(ip4_on_ethernet)) != 0)
        return;
    layout->network = RL_HEADER_ARP;
    for (const struct rl_oxm_field *field = rl_oxm_fields; field < rl_oxm_fields + RL_OXM_FIELDS; field++)
        if (field->header == RL_HEADER_ARP)
            memcpy(key->bytes + field->in_key, arp + field->in_header, field->size);
}

/* A message with a malformed or a repeated option has no fields of ND. */
static void parse_nd(const uint8_t *frame, union rl_flow_key *key, struct rl_layout *layout)
{
    uint16_t found[2] = {0};

    for (unsigned at = layout->transport_at + ND_SIZE, size; at + 8 <= layout->end; at += size) {
        const unsigned which = frame[at] - 1U;

        size = 8 * frame[at + 1];
        if (!size || at + size > layout->end || (which < 2 && size == 8 && found[which]))
            return;
        if (which < 2 && size == 8)
            found[which] = at + 2;
    }
    layout->transport = RL_HEADER_ND;
    memcpy(key->nd_target, frame + layout->transport_at + 8, sizeof(key->nd_target));
    for (unsigned which = 0; which < 2; which++)
        if ((layout->nd_options_at[which] = found[which]))
            memcpy(key->hardware[which], frame + found[which], RTE_ETHER_ADDR_LEN);
}

static void parse_transport(const uint8_t *frame, union rl_flow_key *key, struct rl_layout *layout)
{
    const uint8_t *header = frame + layout->transport_at;
    const unsigned size = layout->end - layout->transport_at;
    const bool is_ip4 = layout->network == RL_HEADER_IP4;

    if (key->ip_proto == IPPROTO_TCP && size >= RL_TCP_SIZE)
        layout->transport = RL_HEADER_TCP;
    else if (key->ip_proto == IPPROTO_UDP && size >= RL_UDP_SIZE)
        layout->transport = RL_HEADER_UDP;
    else if (key->ip_proto == IPPROTO_SCTP && size >= 12)
        layout->transport = RL_HEADER_SCTP;
    else if (key->ip_proto == IPPROTO_ICMP && is_ip4 && size >= RL_ICMP_SIZE)
        layout->transport = RL_HEADER_ICMP4;
    else if (key->ip_proto == IPPROTO_ICMPV6 && !is_ip4 && size >= RL_ICMP_SIZE)
        layout->transport = RL_HEADER_ICMP6;
    if (!layout->transport || layout->fragment)
        return;
    key->ports = layout->transport < RL_HEADER_ICMP4 ? rl_load32(header) : rl_load16(header);
    if (layout->transport == RL_HEADER_ICMP6 && size >= ND_SIZE && !header[1] &&
        (header[0] == ND_SOLICITATION || header[0] == ND_ADVERTISEMENT))
        parse_nd(frame, key, layout);
}

static void parse_ip4(const uint8_t *frame, unsigned size, union rl_flow_key *key, struct rl_layout *layout)
{
    const uint8_t *ip = frame + layout->network_at;

    if (size < RL_IP4_SIZE || rl_ip4_header_size(ip) < RL_IP4_SIZE ||
        rl_ip_length(ip, RL_IP4) < rl_ip4_header_size(ip) || rl_ip_length(ip, RL_IP4) > size)
        return;

    const struct rl_transport transport = rl_ip_transport(ip, RL_IP4);

    layout->network = RL_HEADER_IP4;
    layout->fragment = transport.fragment;
    layout->protocol_at = layout->network_at + RL_IP4(next_proto_id);
    layout->transport_at = layout->network_at + transport.offset;
    layout->end = layout->network_at + rl_ip_length(ip, RL_IP4);
    key->ip_proto = transport.protocol;
    key->ip_dscp = rl_ip_dsfield(ip, RL_IP4) >> 2;
    key->ip_ecn = rl_ip_dsfield(ip, RL_IP4) & 3;
    memcpy(key->ip4_addresses, rl_ip_src(ip, RL_IP4), sizeof(key->ip4_addresses));
    if (!transport.later_fragment)
        parse_transport(frame, key, layout);
}

/* Each extension header's bit, and those that RFC 8200 section 4.1 puts after it. */
static const struct {
    uint8_t bit, later;
} extensions[UINT8_MAX + 1] = {
    [IPPROTO_HOPOPTS] = {HOP_BY_HOP, DESTINATION | ROUTING | FRAGMENT | AUTHENTICATION},
    [IPPROTO_DSTOPTS] = {DESTINATION},
    [IPPROTO_ROUTING] = {ROUTING, FRAGMENT | AUTHENTICATION},
    [IPPROTO_FRAGMENT] = {FRAGMENT, AUTHENTICATION},
    [IPPROTO_AH] = {AUTHENTICATION},
    [IPPROTO_ESP] = {ESP},
    [IPPROTO_NONE] = {NO_NEXT},
};

/* Moves the layout past the extension headers. Returns whether a transport header follows them. */
static bool parse_extensions(const uint8_t *frame, union rl_flow_key *key, struct rl_layout *layout)
{
    for (unsigned seen = 0, destinations = 0;;) {
        const uint8_t protocol = frame[layout->protocol_at];
        const uint8_t *header = frame + layout->transport_at;
        const unsigned bit = extensions[protocol].bit;
        const unsigned left = layout->end - layout->transport_at;

        if (bit == DESTINATION ? ++destinations > 2 : (seen & bit) != 0)
            seen |= REPEATED;
        seen |= bit | (seen & extensions[protocol].later ? OUT_OF_ORDER : 0);
        key->extensions = rte_cpu_to_be_16(seen);
        if (bit <= ESP) {
            key->ip_proto = protocol;
            return true;
        }
        if (left < 8)
            return false;

        const unsigned size = bit == FRAGMENT         ? 8
                              : bit == AUTHENTICATION ? 4 * (header[1] + 2)
                                                      : 8 * (header[1] + 1);

        if (size > left)
            return false;
        layout->source_routed |= bit == ROUTING && header[3];
        layout->fragment |= bit == FRAGMENT && rl_load16(header + 2);
        if (bit == FRAGMENT && rl_load_be16(header + 2) >> 3) {
            key->ip_proto = IPPROTO_FRAGMENT;
            return false;
        }
        layout->protocol_at = layout->transport_at;
        layout->transport_at += size;
    }
}

static void parse_ip6(const uint8_t *frame, unsigned size, union rl_flow_key *key, struct rl_layout *layout)
{
    const uint8_t *ip = frame + layout->network_at;

    if (size < RL_IP6_SIZE || rl_ip_length(ip, RL_IP6) > size)
        return;
    layout->network = RL_HEADER_IP6;
    layout->protocol_at = layout->network_at + RL_IP6(proto);
    layout->transport_at = layout->network_at + RL_IP6_SIZE;
    layout->end = layout->network_at + rl_ip_length(ip, RL_IP6);
    key->ip_dscp = rl_ip_dsfield(ip, RL_IP6) >> 2;
    key->ip_ecn = rl_ip_dsfield(ip, RL_IP6) & 3;
    key->flow_label = rte_cpu_to_be_32(rl_ip_flowlabel(ip, RL_IP6));
    memcpy(key->ip6_addresses, rl_ip_src(ip, RL_IP6), sizeof(key->ip6_addresses));
    if (parse_extensions(frame, key, layout))
        parse_transport(frame, key, layout);
}

void rl_parse_any_frame(const uint8_t *frame, unsigned length, union rl_flow_key *key,
                        struct rl_layout *layout)
{
    static const uint8_t snap[] = {0xaa, 0xaa, 0x03, 0, 0, 0};
    unsigned at = RL_ETHER_SIZE;

    while (at + RL_VLAN_SIZE <= length && rl_type_is_tag(rl_load_be16(frame + at - 2)))
        at += RL_VLAN_SIZE;

    const bool tagged = at > RL_ETHER_SIZE;
    const uint16_t tag = tagged ? rl_load_be16(frame + RL_ETHER_SIZE) : 0;

    if (rl_load_be16(frame + at - 2) < NO_ETHER_TYPE + 1 && at + SNAP_SIZE <= length &&
        memcmp(frame + at, snap, sizeof(snap)) == 0)
        at += SNAP_SIZE;

    const uint16_t type = RTE_MAX(rl_load_be16(frame + at - 2), NO_ETHER_TYPE);

    *layout = (struct rl_layout){.network_at = at};
    memcpy(key->macs, frame, sizeof(key->macs));
    key->eth_type = rte_cpu_to_be_16(type);
    key->vlan_vid = rte_cpu_to_be_16(tagged * RL_VLAN_PRESENT | (tag & RL_VLAN_ID_BITS));
    key->vlan_pcp = tag >> 13;
    memset(key->bytes + KEY(ip_proto), 0, KEY(in_phy_port) - KEY(ip_proto));
    if (type == RTE_ETHER_TYPE_IPV4) {
        parse_ip4(frame, length - at, key, layout);
        return;
    }
    memset(key->bytes + KEY(flow_label), 0, sizeof(*key) - KEY(flow_label));
    if (type == RTE_ETHER_TYPE_IPV6)
        parse_ip6(frame, length - at, key, layout);
    else if (type == RTE_ETHER_TYPE_ARP)
        parse_arp(frame + at, length - at, key, layout);
}

/* What flows can match of a frame, and the parser that reads it. */
#pragma once

#include "base/headers.h"
#include "features/openflow/spec.h"

#define RL_KEY_WORDS 16
#define RL_VLAN_PRESENT 0x1000

/*
 * Each field is big-endian, at OXM's size. Those that no frame has together share a place, and those that
 * the frame's type lacks may hold anything, since a match on them also matches the type.
 */
union rl_flow_key {
    struct {
        uint8_t macs[12];
        uint16_t eth_type, vlan_vid;
        uint32_t in_port;
        uint8_t vlan_pcp, ip_proto, ip_dscp, ip_ecn;
        uint8_t ip4_addresses[8]; /* or ARP's */
        uint32_t ports;           /* or ICMP's type and code, or ARP's operation */
        uint32_t in_phy_port;
        uint64_t metadata, tunnel_id;

        /* An IPv4 frame leaves the rest alone. */
        uint32_t flow_label;
        uint16_t extensions;
        uint8_t ip6_addresses[32] __rte_aligned(8);
        uint8_t nd_target[16];
        uint8_t hardware[2][8]; /* ARP's or ND's, the source's and the target's */
    };
    uint64_t words[RL_KEY_WORDS];
    uint8_t bytes[RL_KEY_WORDS * 8];
};

_Static_assert(sizeof(union rl_flow_key) == sizeof(uint64_t[RL_KEY_WORDS]), "the words cover the fields");

enum rl_header {
    RL_HEADER_NONE,
    RL_HEADER_ETHER,
    RL_HEADER_ARP,
    RL_HEADER_IP4,
    RL_HEADER_IP6,
    RL_HEADER_TCP,
    RL_HEADER_UDP,
    RL_HEADER_SCTP,
    RL_HEADER_ICMP4,
    RL_HEADER_ICMP6,
    RL_HEADER_ND, /* which is ICMPv6 too */
};

/* Where a frame's headers are. A header that is cut short or malformed counts as none. */
struct rl_layout {
    uint8_t network, transport; /* each an rl_header */
    bool fragment;
    bool source_routed; /* so the IPv6 destination is not the one that checksums cover */
    uint16_t network_at;
    uint16_t protocol_at; /* the byte that names the transport */
    uint16_t transport_at, end;
    uint16_t nd_options_at[2]; /* the source's and the target's link-layer addresses, or 0 */
};

struct rl_oxm_field {
    uint8_t size;
    uint8_t in_key;
    uint8_t header, in_header; /* unless it is more than whole bytes at a fixed place */
};

extern const struct rl_oxm_field rl_oxm_fields[RL_OXM_FIELDS];

/* From a match's value or mask. */
union rl_flow_key rl_flow_key_of(const uint8_t match[RL_MATCH_SIZE]);

/* Reads a frame of at least RL_ETHER_SIZE bytes. It leaves the ports, the metadata and the tunnel's id. */
void rl_parse_any_frame(const uint8_t *frame, unsigned length, union rl_flow_key *key,
                        struct rl_layout *layout);

/* The same, with a short way for untagged TCP and UDP in IPv4, with no options, and no fragment. */
RL_INLINE void rl_parse_frame(const struct rte_mbuf *packet, union rl_flow_key *key, struct rl_layout *layout)
{
    const uint8_t *frame = rl_packet_data(packet);
    const uint8_t *ip = frame + RL_ETHER_SIZE;
    const uint8_t protocol = ip[RL_IP4(next_proto_id)];
    const unsigned end = RL_ETHER_SIZE + rl_ip_length(ip, RL_IP4);
    const bool is_tcp = protocol == IPPROTO_TCP;
    const unsigned least = RL_ETHER_SIZE + RL_IP4_SIZE + (is_tcp ? RL_TCP_SIZE : RL_UDP_SIZE);

    if (unlikely(rl_load_be32(ip - 2) >> 8 != (RTE_ETHER_TYPE_IPV4 << 8 | RTE_IPV4_VHL_DEF) ||
                 rl_load16(ip + RL_IP4(fragment_offset)) & RTE_BE16(0x3fff) ||
                 !(is_tcp | (protocol == IPPROTO_UDP)) || end < least || end > packet->data_len)) {
        rl_parse_any_frame(frame, packet->data_len, key, layout);
        return;
    }
    key->words[0] = rl_load64(frame);
    key->words[1] = rl_load64(frame + sizeof(uint64_t)) & RL_MAC_BITS;
    key->vlan_pcp = 0;
    key->ip_proto = protocol;
    key->ip_dscp = ip[RL_IP4(type_of_service)] >> 2;
    key->ip_ecn = ip[RL_IP4(type_of_service)] & 3;
    memcpy(key->ip4_addresses, rl_ip_src(ip, RL_IP4), sizeof(key->ip4_addresses));
    key->ports = rl_load32(ip + RL_IP4_SIZE);
    *layout = (struct rl_layout){
        .network = RL_HEADER_IP4,
        .transport = is_tcp ? RL_HEADER_TCP : RL_HEADER_UDP,
        .network_at = RL_ETHER_SIZE,
        .protocol_at = RL_ETHER_SIZE + RL_IP4(next_proto_id),
        .transport_at = RL_ETHER_SIZE + RL_IP4_SIZE,
        .end = end,
    };
}

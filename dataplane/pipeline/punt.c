#include "pipeline/punt.h"

#include <rte_arp.h>

#include <errno.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#define PROTOCOL_OSPF 89
#define PROTOCOL_VRRP 112
#define PORT_BGP 179
#define PORT_BFD 3784
#define PORT_BFD_MULTIHOP 4784
#define ON_LINK_TTL 255
#define ERROR_BURST 50

/* Full rings and the packets held for neighbours together fit a pool's spare buffers. */
static const struct {
    unsigned ring_size;
    enum rl_drop refusal; /* none for an error, whose packet has been counted under its cause */
} classes[RL_PUNT_QUEUES] = {
    [RL_PUNT_ROUTING] = {1024, RL_DROP_POLICED_ROUTING},
    [RL_PUNT_NEIGHBOUR] = {512, RL_DROP_POLICED_NEIGHBOUR},
    [RL_PUNT_ESTABLISHED] = {1024, RL_DROP_POLICED_ESTABLISHED},
    [RL_PUNT_ECHO] = {512, RL_DROP_POLICED_ECHO},
    [RL_PUNT_LOCAL] = {512, RL_DROP_POLICED_LOCAL},
    [RL_PUNT_UNRESOLVED] = {512, RL_DROP_POLICED_UNRESOLVED},
    [RL_PUNT_TOO_BIG] = {512, RL_DROP_NONE},
    [RL_PUNT_ERROR] = {512, RL_DROP_NONE},
    [RL_PUNT_KERNEL] = {1024, RL_DROP_POLICED_KERNEL},
};

int rl_punts_init(struct rl_plane *plane, const unsigned rates[RL_PUNT_QUEUES])
{
    for (unsigned class = 0; class < RL_PUNT_QUEUES; class ++) {
        rl_policer_init(&plane->policers[class], rates[class],
                        classes[class].refusal ? rates[class] : ERROR_BURST);
        if (!(plane->punts[class] = rl_ring_create(classes[class].ring_size)))
            return -ENOMEM;
    }
    return 0;
}

void rl_punts_release(struct rl_plane *plane)
{
    for (unsigned class = 0; class < RL_PUNT_QUEUES; class ++)
        rl_ring_destroy(plane->punts[class]);
}

/* What matters of a frame, which may be coming to the router or leaving it. */
struct summary {
    enum rl_punt_class class; /* that it has, if it is part of a conversation of ours */
    bool link_scoped;         /* no router can have forwarded it, so its MAC address says who sent it */
    uint8_t tcp_flags;
    uint64_t conversation;  /* the same in both directions; 0 if it needs none */
    struct rl_addr subject; /* of a question that leaves, or an answer that comes, by ARP or ND */
};

static void summarise_arp(struct summary *summary, const struct rte_mbuf *packet, bool leaving)
{
    const uint8_t *arp = rl_packet_data(packet) + RL_ETHER_SIZE;
    const size_t at = leaving ? offsetof(struct rte_arp_hdr, arp_data.arp_tip)
                              : offsetof(struct rte_arp_hdr, arp_data.arp_sip);

    summary->class = RL_PUNT_NEIGHBOUR;
    if (packet->data_len >= RL_ETHER_SIZE + sizeof(struct rte_arp_hdr) &&
        rl_load_be16(arp + offsetof(struct rte_arp_hdr, arp_opcode)) ==
            (leaving ? RTE_ARP_OP_REQUEST : RTE_ARP_OP_REPLY))
        summary->subject = rl_addr_from(RL_IP4, arp + at);
}

static void summarise_icmp(struct summary *summary, const uint8_t *ip, const uint8_t *icmp, unsigned length,
                           bool leaving)
{
    const enum rl_family family = rl_ip_family(ip);

    if (icmp[0] == (family == RL_IP4 ? ICMP_ECHO : ICMP6_ECHO_REQUEST)) {
        summary->class = RL_PUNT_ECHO;
    } else if (family == RL_IP6 && icmp[0] >= ND_ROUTER_SOLICIT && icmp[0] <= ND_REDIRECT &&
               rl_ip_ttl(ip, family) == ON_LINK_TTL) {
        summary->class = RL_PUNT_NEIGHBOUR;
        summary->link_scoped = true;
        if (icmp[0] == (leaving ? ND_NEIGHBOR_SOLICIT : ND_NEIGHBOR_ADVERT) &&
            length >= sizeof(struct nd_neighbor_advert))
            summary->subject = rl_addr_from(RL_IP6, icmp + offsetof(struct nd_neighbor_advert, nd_na_target));
    }
}

static void summarise_ip(struct summary *summary, const uint8_t *ip, uint64_t seed, bool leaving)
{
    const enum rl_family family = rl_ip_family(ip);
    const struct rl_transport transport = rl_ip_transport(ip, family);
    const struct rl_addr dst = rl_addr_from(family, rl_ip_dst(ip, family));
    const unsigned length = transport.fragment ? 0 : rl_ip_length(ip, family) - transport.offset;
    const uint32_t ports = rl_ip_ports(ip, family, transport);
    const uint16_t dport = ports;
    const uint64_t peer = rl_hash_addr(seed, family, leaving ? dst.bytes : rl_ip_src(ip, family));

    summary->link_scoped = rl_addr_is_multicast(&dst) || rl_addr_is_link_local(&dst);
    if (transport.protocol == PROTOCOL_OSPF ||
        (transport.protocol == PROTOCOL_VRRP && rl_ip_ttl(ip, family) == ON_LINK_TTL)) {
        summary->class = RL_PUNT_ROUTING;
        summary->conversation = summary->link_scoped ? 0 : peer;
    } else if (transport.protocol == IPPROTO_TCP && length >= RL_TCP_SIZE) {
        summary->class = dport == PORT_BGP || ports >> 16 == PORT_BGP ? RL_PUNT_ROUTING : RL_PUNT_ESTABLISHED;
        summary->conversation = rl_hash_word(peer, leaving ? ports << 16 | ports >> 16 : ports);
        summary->tcp_flags = ip[transport.offset + RL_TCP(tcp_flags)];
    } else if (transport.protocol == IPPROTO_UDP &&
               (dport == PORT_BFD_MULTIHOP || dport == RL_PORT_BFD_ECHO ||
                (dport == PORT_BFD && rl_ip_ttl(ip, family) == ON_LINK_TTL))) {
        summary->class = RL_PUNT_ROUTING; /* RFC 5881 section 5, RFC 5883 */
        summary->conversation = rl_hash_word(peer, dport);
    } else if (transport.protocol == rl_icmp_protocol(family)) {
        if (length)
            summarise_icmp(summary, ip, ip + transport.offset, length, leaving);
    } else if (transport.protocol != IPPROTO_TCP && !summary->link_scoped) {
        /* A tunnel's two directions have no ports in common, and its fragments have none at all. */
        summary->class = RL_PUNT_KERNEL;
        summary->conversation = rl_hash_word(peer, transport.protocol);
    }
}

static struct summary summarise(const struct rl_plane *plane, const struct rte_mbuf *packet, bool leaving)
{
    const uint16_t type = rl_load_be16(rl_packet_data(packet) + RL_ETHER_TYPE);
    struct summary summary = {.class = RL_PUNT_LOCAL, .link_scoped = true};

    if (rl_packet_holds_ip(packet))
        summarise_ip(&summary, rl_packet_ip(packet), plane->seed, leaving);
    else if (type == RTE_ETHER_TYPE_ARP)
        summarise_arp(&summary, packet, leaving);
    else if (rl_frame_is_isis(rl_packet_data(packet)))
        summary.class = RL_PUNT_ROUTING;
    else if (type == RTE_ETHER_TYPE_PPPOE_SESSION || type == RTE_ETHER_TYPE_MPLS)
        summary.class = RL_PUNT_KERNEL;
    return summary;
}

static uint64_t hash_station(const struct rl_plane *plane, uint16_t interface, uint64_t mac)
{
    return rl_hash_word(plane->seed, mac | (uint64_t)interface << 48);
}

static uint64_t hash_host(const struct rl_plane *plane, uint16_t interface, const struct rl_addr *addr)
{
    return rl_hash_addr(hash_station(plane, interface, 0), addr->family, addr->bytes);
}

/* Each class is remembered apart, so that no number of connections displaces a routing peer. */
static struct rl_recent *memory_for(struct rl_plane *plane, enum rl_punt_class class)
{
    if (class == RL_PUNT_KERNEL)
        return &plane->flows;
    return class == RL_PUNT_ROUTING ? &plane->peers : &plane->conversations;
}

void rl_punts_trust(struct rl_plane *plane, uint16_t interface, uint64_t mac)
{
    rl_recent_add(&plane->stations, hash_station(plane, interface, mac));
}

static void expect_answers(struct rl_plane *plane, uint16_t interface, const struct rte_mbuf *packet,
                           struct summary sent)
{
    const uint8_t handshake = RTE_TCP_SYN_FLAG | RTE_TCP_ACK_FLAG;

    if (!rl_addr_is_unspecified(&sent.subject))
        rl_recent_add(&plane->conversations, hash_host(plane, interface, &sent.subject));

    /* A SYN-ACK or a reset is what the kernel says to any stranger. */
    if (!sent.conversation || (sent.tcp_flags & handshake) == handshake)
        return;
    if (sent.tcp_flags & (RTE_TCP_RST_FLAG | RTE_TCP_FIN_FLAG) && sent.class == RL_PUNT_ROUTING) {
        rl_recent_remove(&plane->peers, sent.conversation);
    } else if (sent.tcp_flags & RTE_TCP_RST_FLAG) {
        rl_recent_remove(&plane->conversations, sent.conversation);
    } else {
        rl_recent_add(memory_for(plane, sent.class), sent.conversation);
        if (sent.class == RL_PUNT_ROUTING)
            rl_punts_trust(plane, interface, rl_load_mac(rl_packet_data(packet)));
    }
}

bool rl_punts_expect_answers(struct rl_plane *plane, uint16_t interface, const struct rte_mbuf *packet)
{
    const struct summary sent = summarise(plane, packet, true);

    expect_answers(plane, interface, packet, sent);
    return sent.class == RL_PUNT_ROUTING || sent.class == RL_PUNT_NEIGHBOUR;
}

static const struct rl_adjacency *find_neighbour(const struct rl_plane *plane, uint16_t interface,
                                                 const struct rl_addr *addr)
{
    return rl_adjacency_find(&plane->state.nexthops.adjacencies, interface, addr);
}

/* Whether we or the twin are asking who has this address. */
static bool is_awaited(const struct rl_plane *plane, uint16_t interface, const struct rl_addr *addr)
{
    if (rl_addr_is_unspecified(addr))
        return false;

    const struct rl_adjacency *neighbour = find_neighbour(plane, interface, addr);

    return (neighbour && !rl_acquire(neighbour->to)) ||
           rl_recent_has(&plane->conversations, hash_host(plane, interface, addr));
}

/*
 * A source is a station on a link, and unless the packet is link-scoped, an address behind it. In IPv6 that
 * is a /64, since anyone who has one address has all of those.
 */
static struct rl_sender identify(const struct rl_plane *plane, struct rte_mbuf *packet, bool link_scoped)
{
    const uint16_t interface = rl_packet_notes(packet)->iif;
    const uint64_t mac = rl_load_mac(rl_packet_data(packet) + RL_ETHER_SOURCE);
    const uint64_t station = hash_station(plane, interface, mac);
    const bool known = rl_recent_has(&plane->stations, station);

    if (link_scoped)
        return (struct rl_sender){station, interface, known};

    const uint8_t *ip = rl_packet_ip(packet);
    const struct rl_addr src = rl_ip_source(ip);
    const struct rl_adjacency *neighbour = known ? find_neighbour(plane, interface, &src) : NULL;

    /* A gateway is known, but not all that it forwards. */
    return (struct rl_sender){rl_hash_word(station, rl_load64(src.bytes)), interface,
                              neighbour && (rl_acquire(neighbour->to) & RL_MAC_BITS) == mac};
}

static enum rl_punt_class classify_local(struct rl_plane *plane, struct rte_mbuf *packet,
                                         struct rl_sender *sender)
{
    const struct summary heard = summarise(plane, packet, false);

    *sender = identify(plane, packet, heard.link_scoped);
    if (!heard.conversation) {
        sender->known = sender->known || is_awaited(plane, sender->interface, &heard.subject);
        return heard.class;
    }
    if (!rl_recent_has(memory_for(plane, heard.class), heard.conversation))
        return RL_PUNT_LOCAL;

    /* Each session has a share of its own, so a peer's full table does not use up its BFD's. */
    if (heard.class == RL_PUNT_ROUTING) {
        sender->hash = rl_hash_word(sender->hash, heard.conversation);
        sender->known = true;
    }
    return heard.class;
}

/* A packet that waits for a gateway is charged to that, and so is not held up by a scan for hosts. */
static struct rl_sender identify_unresolved(const struct rl_plane *plane, struct rte_mbuf *packet)
{
    const struct rl_notes *notes = rl_packet_notes(packet);
    const uint8_t *ip = rl_packet_ip(packet);
    const struct rl_addr dst = rl_ip_destination(ip);

    if (rl_addr_equal(&dst, &notes->neighbour))
        return identify(plane, packet, false);
    return (struct rl_sender){hash_host(plane, notes->oif, &notes->neighbour), notes->iif, true};
}

void rl_punt(struct rl_core *core, struct rte_mbuf *packet, enum rl_punt_class class)
{
    struct rl_plane *plane = core->plane;
    struct rl_sender sender;

    if (core->trace) {
        core->trace->local = class == RL_PUNT_LOCAL;
        core->trace->kernel = class == RL_PUNT_KERNEL;
        if (class == RL_PUNT_UNRESOLVED)
            core->trace->on_frame(core->trace->context, rl_packet_data(packet), packet->data_len);
        rte_pktmbuf_free(packet);
        return;
    }
    rl_packet_notes(packet)->transit = class == RL_PUNT_KERNEL;
    if (class == RL_PUNT_LOCAL)
        class = classify_local(plane, packet, &sender);
    else
        sender =
            class == RL_PUNT_UNRESOLVED ? identify_unresolved(plane, packet) : identify(plane, packet, false);

    const enum rl_rank rank = rl_police(&plane->policers[class], &sender, core->now);
    struct rte_ring *ring = plane->punts[class];

    /* The ring is shared out as the rate is, for when the service thread cannot keep up with that. */
    if (rank != RL_RANK_REFUSED &&
        rte_ring_count(ring) * rl_packet_weight(packet) < rl_rank_part(rank, classes[class].ring_size) &&
        rl_ring_put(ring, &packet, 1))
        core->punted = true;
    else if (classes[class].refusal)
        rl_drop(core, packet, rank == RL_RANK_REFUSED ? classes[class].refusal : RL_DROP_PUNT_FULL);
    else
        rte_pktmbuf_free(packet);
}

void rl_punt_local(struct rl_core *core, struct rte_mbuf *packet, uint16_t iif)
{
    if (rl_has_twin(core, iif))
        rl_restore(core, packet, true);
    else if (!rl_frame_point(core, RL_POINT_INPUT, iif, &packet, 1))
        return;
    rl_packet_notes(packet)->iif = iif;
    rl_punt(core, packet, RL_PUNT_LOCAL);
}

#include "features/firewall/rewrite.h"

#include "features/firewall/tcp.h"

#include <netinet/tcp.h>

/* RFC 1624: `change` is a sum of new words and of old ones' complements. */
RL_INLINE void adjust(uint8_t *checksum, uint64_t change)
{
    rl_store16(checksum, rl_checksum_of_sum(change + (uint16_t)~rl_load16(checksum)));
}

/* These return the change to the sum. */
RL_INLINE uint64_t replace16(uint8_t *place, uint16_t value)
{
    const uint64_t change = (uint16_t)~rl_load16(place) + rte_cpu_to_be_16(value);

    rl_store_be16(place, value);
    return change;
}

RL_INLINE uint64_t replace_address(uint8_t *place, const uint8_t *addr, enum rl_family family)
{
    uint64_t change = 0;

    for (unsigned at = 0; at < rl_addr_size(family); at += 4) {
        change += (uint64_t)~rl_load32(place + at) + rl_load32(addr + at);
        rl_store32(place + at, rl_load32(addr + at));
    }
    return change;
}

/* Makes one side of a packet, of which there are `length` bytes, as the side `end` of the tuple. */
RL_INLINE void rewrite(uint8_t *ip, enum rl_family family, struct rl_transport transport, unsigned length,
                       enum rl_side side, const union rl_tuple *tuple, enum rl_side end)
{
    uint8_t *header = ip + transport.offset;
    uint8_t *address = (uint8_t *)rl_ip_src(ip, family) + (size_t)side * rl_addr_size(family);
    const uint64_t change = replace_address(address, tuple->addrs[end], family);

    if (family == RL_IP4)
        adjust(ip + RL_IP4(hdr_checksum), change);
    if (transport.later_fragment)
        return;
    if (rl_protocol_has_ports(transport.protocol)) {
        const bool tcp = transport.protocol == IPPROTO_TCP;
        const unsigned at = tcp ? RL_TCP(cksum) : RL_UDP_CHECKSUM;
        const uint64_t both = change + replace16(header + (size_t)side * 2, tuple->ports[end]);

        /* RFC 768: in UDP, 0 means that there is no checksum. */
        if (transport.offset + at + 2 > length || (!tcp && !rl_load16(header + at)))
            return;
        adjust(header + at, both);
        if (!tcp && !rl_load16(header + at))
            rl_store16(header + at, UINT16_MAX);
    } else if (transport.protocol == rl_icmp_protocol(family)) {
        const uint64_t id =
            rl_tuple_has_port(tuple, end) ? replace16(header + RL_ICMP_ID, tuple->ports[end]) : 0;

        adjust(header + RL_ICMP_CHECKSUM, id + (family == RL_IP6 ? change : 0));
    }
}

/* RFC 5508 section 4.2. The quoted packet went the other way. */
static __rte_noinline void rewrite_error(uint8_t *ip, const struct rl_passage *passage, enum rl_side side,
                                         const union rl_tuple *tuple, enum rl_side end)
{
    const enum rl_family family = rl_ip_family(ip);
    const struct rl_quote quote = rl_quote_of(ip, passage->transport);
    uint8_t *icmp = ip + passage->transport.offset;
    const unsigned length = passage->length - passage->transport.offset;

    rewrite(quote.ip, family, quote.transport, quote.length, !side, tuple, end);
    rewrite(ip, family, (struct rl_transport){.later_fragment = true}, 0, side, tuple, end);
    rl_store16(icmp + RL_ICMP_CHECKSUM, 0);
    rl_store16(
        icmp + RL_ICMP_CHECKSUM,
        rl_checksum(icmp, length, family == RL_IP6 ? rl_ip_pseudo_sum(ip, IPPROTO_ICMPV6, length) : 0));
}

RL_INLINE void readdress(uint8_t *ip, enum rl_family family, const struct rl_passage *passage,
                         enum rl_side side, const union rl_tuple *tuple, enum rl_side end)
{
    if (unlikely(passage->state == RL_CT_RELATED))
        rewrite_error(ip, passage, side, tuple, end);
    else
        rewrite(ip, family, passage->transport, passage->length, side, tuple, end);
}

RL_INLINE void translate(uint8_t *ip, enum rl_family family, struct rl_passage *passage, enum rl_side side)
{
    readdress(ip, family, passage, side, &passage->flow.tuples[!passage->direction], !side);
    passage->flags |= RL_TRANSLATED << side;
}

void rl_translate(uint8_t *ip, struct rl_passage *passage, enum rl_side side)
{
    translate(ip, rl_ip_family(ip), passage, side);
}

/* Replies would not come back to the address that it has taken. */
RL_INLINE bool has_moved(const struct rl_passage *passage, const struct rl_adjacency *way)
{
    return unlikely(passage->flow.masquerade != way->interface) && passage->flow.masquerade &&
           passage->direction == RL_ORIGINAL && passage->state != RL_CT_RELATED;
}

RL_INLINE rl_packet_set translate_all(const struct rl_vector *vector, enum rl_family family,
                                      rl_packet_set packets, enum rl_side side, bool leaving)
{
    rl_packet_set moved = 0;

    while (packets) {
        const unsigned i = rl_packet_set_pop(&packets);
        struct rl_passage *passage = rl_passage_of(vector->packets[i]);

        if (!rl_is_translated(passage, side) || unlikely(passage->flags & RL_ANSWER))
            continue;
        if (leaving && has_moved(passage, vector->adjacencies[i]))
            moved |= (rl_packet_set)1 << i;
        else
            translate(vector->headers[i], family, passage, side);
    }
    return moved;
}

rl_packet_set rl_translate_all(const struct rl_batch *batch)
{
    const struct rl_vector *vector = batch->vector;

    if (batch->family == RL_IP4 && batch->hook == RL_PREROUTING)
        return translate_all(vector, RL_IP4, batch->live, RL_DESTINATION, false);
    if (batch->family == RL_IP4 && batch->hook == RL_POSTROUTING)
        return translate_all(vector, RL_IP4, batch->live, RL_SOURCE, true);
    return translate_all(vector, batch->family, batch->live, rl_batch_side(batch),
                         batch->hook == RL_POSTROUTING);
}

static void write_dsfield(uint8_t *ip, uint8_t dsfield)
{
    if (rl_ip_family(ip) == RL_IP4)
        adjust(ip + RL_IP4(hdr_checksum), replace16(ip, ip[0] << 8 | dsfield));
    else
        rl_store_be16(ip, (rl_load_be16(ip) & 0xf00f) | dsfield << 4);
}

void rl_set_dscp(uint8_t *ip, struct rl_passage *passage, uint8_t dscp)
{
    const uint8_t old = rl_ip_dsfield(ip, rl_ip_family(ip));

    if (!(passage->flags & RL_REMARKED))
        passage->dsfield = old;
    passage->flags |= RL_REMARKED;
    write_dsfield(ip, dscp << 2 | (old & RTE_IPV4_HDR_ECN_MASK));
}

static uint8_t *find_mss(uint8_t *ip, const struct rl_passage *passage)
{
    const uint8_t *option = rl_tcp_option(ip, passage->transport, TCPOPT_MAXSEG);

    return option && option[1] >= TCPOLEN_MAXSEG ? (uint8_t *)option + 2 : NULL;
}

/* An option may start at an odd offset, where its bytes count the other way round in the sum. */
static void write_mss(uint8_t *ip, const struct rl_passage *passage, uint8_t *place, uint16_t mss)
{
    adjust(ip + passage->transport.offset + RL_TCP(cksum), replace16(place, mss) << (place - ip) % 2 * 8);
}

void rl_clamp_mss(uint8_t *ip, struct rl_passage *passage, uint16_t mss)
{
    uint8_t *place = find_mss(ip, passage);

    if (!place || rl_load_be16(place) <= mss)
        return;
    if (!(passage->flags & RL_CLAMPED))
        passage->mss = rl_load_be16(place);
    passage->flags |= RL_CLAMPED;
    write_mss(ip, passage, place, mss);
}

void rl_undo_rewrites(uint8_t *ip, struct rl_passage *passage)
{
    for (enum rl_side side = RL_SOURCE; side <= RL_DESTINATION; side++)
        if (passage->flags & RL_TRANSLATED << side)
            readdress(ip, rl_ip_family(ip), passage, side, &passage->flow.tuples[passage->direction], side);
    if (passage->flags & RL_REMARKED)
        write_dsfield(ip, passage->dsfield);
    if (passage->flags & RL_CLAMPED)
        write_mss(ip, passage, find_mss(ip, passage), passage->mss);
    passage->flags &= ~(RL_TRANSLATED | RL_TRANSLATED << 1 | RL_REMARKED | RL_CLAMPED);
}

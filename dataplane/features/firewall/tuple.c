#include "features/firewall/tuple.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#define ICMP6_NODE_QUERY 139 /* RFC 4620 */

/* The types of each question and its answer. */
static const struct {
    enum rl_family family;
    uint8_t types[2];
} queries[] = {
    {RL_IP4, {ICMP_ECHO, ICMP_ECHOREPLY}},
    {RL_IP4, {ICMP_TIMESTAMP, ICMP_TIMESTAMPREPLY}},
    {RL_IP4, {ICMP_INFO_REQUEST, ICMP_INFO_REPLY}},
    {RL_IP4, {ICMP_ADDRESS, ICMP_ADDRESSREPLY}},
    {RL_IP6, {ICMP6_ECHO_REQUEST, ICMP6_ECHO_REPLY}},
    {RL_IP6, {ICMP6_NODE_QUERY, ICMP6_NODE_QUERY + 1}},
};

static bool read_query(union rl_tuple *tuple, const uint8_t *icmp)
{
    for (unsigned i = 0; i < RTE_DIM(queries); i++) {
        const bool answers = icmp[0] == queries[i].types[1];

        if (queries[i].family == tuple->family && icmp[0] == queries[i].types[answers]) {
            tuple->answers = answers;
            tuple->ports[answers] = rl_load_be16(icmp + RL_ICMP_ID);
            tuple->ports[!answers] = queries[i].types[0] << 8 | icmp[1];
            return true;
        }
    }
    return false;
}

bool rl_tuple_read(union rl_tuple *tuple, const uint8_t *ip, struct rl_transport transport, unsigned length,
                   uint16_t zone)
{
    const bool whole = !transport.later_fragment && transport.offset + (unsigned)RL_PORTS_SIZE <= length;
    const bool has_ports = rl_protocol_has_ports(transport.protocol) || transport.protocol == IPPROTO_SCTP;

    rl_tuple_set(tuple, ip, rl_ip_family(ip), transport.protocol,
                 whole && has_ports ? rl_load_be32(ip + transport.offset) : 0, zone);
    if (rl_tuple_is_icmp(tuple))
        return whole && read_query(tuple, ip + transport.offset);
    return has_ports ? whole : !transport.later_fragment;
}

union rl_tuple rl_tuple_inverse(const union rl_tuple *tuple)
{
    union rl_tuple inverse = *tuple;

    for (enum rl_side side = RL_SOURCE; side <= RL_DESTINATION; side++) {
        memcpy(inverse.addrs[side], tuple->addrs[!side], sizeof(inverse.addrs[side]));
        inverse.ports[side] = tuple->ports[!side];
    }
    inverse.answers ^= rl_tuple_is_icmp(tuple);
    return inverse;
}

bool rl_is_icmp_error(const uint8_t *ip, struct rl_transport transport)
{
    const enum rl_family family = rl_ip_family(ip);

    if (transport.protocol != rl_icmp_protocol(family) || transport.later_fragment ||
        transport.offset + (unsigned)RL_ICMP_SIZE > rl_ip_length(ip, family))
        return false;

    const uint8_t type = ip[transport.offset];

    if (family == RL_IP6)
        return !(type & ICMP6_INFOMSG_MASK);
    return (type >= ICMP_DEST_UNREACH && type <= ICMP_REDIRECT) || type == ICMP_TIME_EXCEEDED ||
           type == ICMP_PARAMETERPROB;
}

struct rl_quote rl_quote_of(uint8_t *ip, struct rl_transport transport)
{
    const enum rl_family family = rl_ip_family(ip);
    const unsigned at = transport.offset + RL_ICMP_SIZE;
    struct rl_quote quote = {ip + at, rl_ip_length(ip, family) - at};

    if (transport.fragment || !rl_is_icmp_error(ip, transport) || quote.length < rl_ip_base_size(family) ||
        quote.ip[0] >> 4 != ip[0] >> 4 || (family == RL_IP4 && rl_ip4_header_size(quote.ip) < RL_IP4_SIZE))
        return (struct rl_quote){0};
    quote.transport = rl_quoted_transport(quote.ip, quote.length);
    return quote.transport.offset <= quote.length ? quote : (struct rl_quote){0};
}

#include "pipeline/reject.h"

#include "pipeline/punt.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

static const struct {
    uint8_t type, code;
} errors[RL_DROP_COUNT][RL_FAMILIES] = {
    [RL_DROP_NO_ROUTE] = {{ICMP_DEST_UNREACH, ICMP_NET_UNREACH},
                          {ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_NOROUTE}},
    [RL_DROP_UNREACHABLE_RULE] = {{ICMP_DEST_UNREACH, ICMP_NET_UNREACH},
                                  {ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_NOROUTE}},
    [RL_DROP_UNREACHABLE_ROUTE] = {{ICMP_DEST_UNREACH, ICMP_HOST_UNREACH},
                                   {ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_NOROUTE}},
    [RL_DROP_PROHIBIT_RULE] = {{ICMP_DEST_UNREACH, ICMP_PKT_FILTERED},
                               {ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_ADMIN}},
    [RL_DROP_PROHIBIT_ROUTE] = {{ICMP_DEST_UNREACH, ICMP_PKT_FILTERED},
                                {ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_ADMIN}},
    [RL_DROP_NEIGHBOUR_FAILED] = {{ICMP_DEST_UNREACH, ICMP_HOST_UNREACH},
                                  {ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_ADDR}},
    [RL_DROP_PORT_UNREACHABLE] = {{ICMP_DEST_UNREACH, ICMP_PORT_UNREACH},
                                  {ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_NOPORT}},
    [RL_DROP_TTL_EXPIRED] = {{ICMP_TIME_EXCEEDED, ICMP_EXC_TTL},
                             {ICMP6_TIME_EXCEEDED, ICMP6_TIME_EXCEED_TRANSIT}},
    [RL_DROP_TOO_BIG] = {{ICMP_DEST_UNREACH, ICMP_FRAG_NEEDED}, {ICMP6_PACKET_TOO_BIG, 0}},
    [RL_DROP_BAD_OPTION][RL_IP4] = {ICMP_PARAMETERPROB, 0},
    [RL_DROP_BEYOND_SCOPE][RL_IP6] = {ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_BEYONDSCOPE},
};

static bool is_error_type(enum rl_family family, uint8_t type)
{
    if (family == RL_IP6)
        return !(type & ICMP6_INFOMSG_MASK);
    return type > NR_ICMP_TYPES || !(type == ICMP_ECHOREPLY || type == ICMP_ECHO || type >= ICMP_TIMESTAMP);
}

/* RFC 1812 4.3.2.7 and RFC 4443 2.4 (e). */
static bool deserves_error(const struct rte_mbuf *packet)
{
    const uint8_t *ip = rl_packet_ip(packet);
    const enum rl_family family = rl_ip_family(ip);
    const struct rl_transport transport = rl_ip_transport(ip, family);
    const struct rl_addr src = rl_ip_source(ip);
    const struct rl_addr dst = rl_ip_destination(ip);

    if (rl_packet_data(packet)[0] & RTE_ETHER_GROUP_ADDR || rl_addr_is_multicast(&dst) ||
        rl_addr_is_broadcast(&dst) || rl_addr_is_unspecified(&src))
        return false;
    if (transport.later_fragment)
        return family == RL_IP6 && ~packet->ol_flags & (RL_HAS_METADATA | RL_REASSEMBLED);
    if (transport.protocol != rl_icmp_protocol(family))
        return true;
    return transport.offset < rl_ip_length(ip, family) && !is_error_type(family, ip[transport.offset]);
}

void rl_reject_with(struct rl_core *core, struct rte_mbuf *packet, enum rl_drop reason, struct rl_notes error)
{
    const bool due = error.icmp_type && error.iif != RL_LOOPBACK && deserves_error(packet);

    if (rl_acquire(core->plane->starting)) {
        rl_drop(core, packet, RL_DROP_STARTING);
        return;
    }
    if (error.iif == RL_LOOPBACK && core->on_own_drop)
        core->on_own_drop(core, rl_packet_ip(packet), reason);
    if (core->trace) {
        core->trace->has_icmp = due;
        core->trace->icmp_type = error.icmp_type;
        core->trace->icmp_code = error.icmp_code;
    }
    if (!due || core->trace) {
        rl_drop(core, packet, reason);
        return;
    }
    rl_count_drops(core, &packet, 1, reason);
    error.from_destination |= rl_restore(core, packet, false);
    *rl_packet_notes(packet) = error;
    rl_punt(core, packet, reason == RL_DROP_TOO_BIG ? RL_PUNT_TOO_BIG : RL_PUNT_ERROR);
}

void rl_reject(struct rl_core *core, struct rte_mbuf *packet, uint16_t iif, enum rl_drop reason,
               uint32_t detail)
{
    const enum rl_family family = rl_ip_family(rl_packet_ip(packet));

    rl_reject_with(core, packet, reason,
                   (struct rl_notes){.iif = iif,
                                     .icmp_type = errors[reason][family].type,
                                     .icmp_code = errors[reason][family].code,
                                     .from_destination = reason == RL_DROP_PORT_UNREACHABLE,
                                     .detail = detail});
}

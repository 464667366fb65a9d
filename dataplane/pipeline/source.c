#include "pipeline/source.h"

#include "pipeline/punt.h"
#include "pipeline/route.h"

#define REPLY_SIZE (RL_IP6_SIZE + 8)

/* Only as much of it as rules can match. */
static void write_reply(uint8_t *reply, const uint8_t *ip, enum rl_family family)
{
    const struct rl_transport transport = rl_ip_transport(ip, family);
    const uint32_t ports = rl_ip_ports(ip, family, transport);

    rl_ip_write(reply, &(struct rl_ip_fields){.src = rl_addr_from(family, rl_ip_dst(ip, family)),
                                              .dst = rl_addr_from(family, rl_ip_src(ip, family)),
                                              .payload_length = sizeof(ports),
                                              .protocol = transport.protocol,
                                              .dsfield = rl_ip_dsfield(ip, family)});
    rl_store_be32(reply + rl_ip_base_size(family), ports << 16 | ports >> 16);
}

uint32_t rl_route_back(struct rl_core *core, const uint8_t *ip, const struct rl_origin *origin)
{
    uint8_t reply[REPLY_SIZE];

    write_reply(reply, ip, rl_ip_family(ip));
    return rl_route_one(core, reply, origin, true);
}

/* RFC 5881 section 4: a BFD echo is sent to the sender's own address, and the peer routes it back. */
static bool is_own_bfd_echo(const uint8_t *ip)
{
    const struct rl_transport transport = rl_ip_transport(ip, RL_IP4);

    return rl_load32(rl_ip_src(ip, RL_IP4)) == rl_load32(rl_ip_dst(ip, RL_IP4)) &&
           transport.protocol == IPPROTO_UDP &&
           (uint16_t)rl_ip_ports(ip, RL_IP4, transport) == RL_PORT_BFD_ECHO;
}

enum rl_drop rl_judge_own_source(const uint8_t *ip)
{
    return is_own_bfd_echo(ip) ? RL_DROP_NONE : RL_DROP_MARTIAN_SOURCE;
}

void rl_check_sources(struct rl_core *core, struct rl_vector *vector, enum rl_family family,
                      rl_packet_set packets, rl_source_judge *judge)
{
    struct rl_vector replies;
    uint8_t headers[RL_BURST][REPLY_SIZE];
    struct rl_origin origins[RL_BURST];
    rl_packet_set dropped = 0;

    if (vector->vouched)
        return;
    replies.count = 0;
    for (rl_packet_set rest = packets; rest;) {
        const unsigned i = rl_packet_set_pop(&rest);
        const struct rl_origin *origin = vector->origins[i];

        origins[i] = (struct rl_origin){
            .table = origin->table, .iif = rl_vector_onward(core, vector, i)->interface, .vrf = origin->vrf};
        write_reply(headers[i], vector->headers[i], family);
        rl_vector_add(&replies, family, NULL, headers[i], &origins[i]);
    }
    rl_route(core, &replies, family, true);

    for (const uint32_t *leaf = replies.leaves; packets; leaf++) {
        const unsigned i = rl_packet_set_pop(&packets);
        const enum rl_drop reason = judge(core, vector, i, *leaf);

        if (reason) {
            rl_drop(core, vector->packets[i], reason);
            dropped |= (rl_packet_set)1 << i;
        }
    }
    rl_vector_remove(vector, family, dropped);
}

static enum rl_drop judge_martian(const struct rl_core *core, const struct rl_vector *vector, unsigned i,
                                  uint32_t back)
{
    const bool own = rl_leaf_is_local(&core->plane->state.nexthops, back);

    return own ? rl_judge_own_source(vector->headers[i]) : RL_DROP_NONE;
}

void rl_source_stage(struct rl_core *core, struct rl_vector *vector)
{
    const struct rl_local_filter *filter = &core->plane->state.local_filters[RL_IP4];
    rl_packet_set suspects = 0;

    for (unsigned i = 0; i < vector->count; i++)
        if (rl_local_filter_may_hold(filter, RL_IP4, rl_ip_src(vector->headers[i], RL_IP4)) &&
            rl_vector_onward(core, vector, i)->kind != RL_ADJACENCY_REJECT)
            suspects |= (rl_packet_set)1 << i;
    rl_check_sources(core, vector, RL_IP4, suspects, judge_martian);
}

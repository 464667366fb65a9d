/*
 * As in Linux, the way back is that of the packet's reply: addresses and ports swapped, and coming in by
 * the interface that the packet is about to leave by. So the rules apply to it too.
 */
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

static bool leads_out_of(const void *target, uint16_t interface)
{
    const struct rl_ecmp *ecmp = rl_target_ecmp(target);

    for (unsigned m = 1; ecmp && m < ecmp->count; m++)
        if (ecmp->members[m]->interface == interface)
            return true;
    return rl_target_first(target)->interface == interface;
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

static bool fails(enum rl_urpf mode, const void *back, uint16_t iif)
{
    const enum rl_adjacency_kind kind = rl_target_kind(back);

    return mode != RL_URPF_OFF && (kind == RL_ADJACENCY_REJECT || kind == RL_ADJACENCY_LOCAL ||
                                   (mode == RL_URPF_STRICT && !leads_out_of(back, iif)));
}

/* The twin's `rp_filter` is for what we forward. The kernel applies it to whatever it is given. */
static enum rl_urpf twins_check(const struct rl_origin *origin, enum rl_family family,
                                const struct rl_adjacency *onward)
{
    return family == RL_IP4 && onward->kind <= RL_ADJACENCY_CONNECTED ? origin->rp_filter : RL_URPF_OFF;
}

static enum rl_drop judge(const struct rl_state *state, const uint8_t *ip, const struct rl_origin *origin,
                          const struct rl_adjacency *onward, uint32_t leaf)
{
    const enum rl_family family = rl_ip_family(ip);
    const void *back = rl_group_target(&state->nexthops, leaf);

    if (rl_target_kind(back) == RL_ADJACENCY_LOCAL && family == RL_IP4)
        return is_own_bfd_echo(ip) ? RL_DROP_NONE : RL_DROP_MARTIAN_SOURCE;

    /* To the kernel, a route by management is a way back like any other. */
    const enum rl_urpf twins = twins_check(origin, family, onward);
    const bool managed = twins == RL_URPF_LOOSE && rl_target_first(back)->reason == RL_DROP_MANAGEMENT;

    if (fails(origin->urpf, back, origin->iif) || (!managed && fails(twins, back, origin->iif)) ||
        (origin->urpf != RL_URPF_OFF && !rl_leaf_length(leaf) && !origin->urpf_allow_default))
        return RL_DROP_URPF;
    return RL_DROP_NONE;
}

/* With `urpf`, a source that fails draws no error, even where the destination would have. */
static bool is_suspect(const struct rl_state *state, const uint8_t *ip, enum rl_family family,
                       const struct rl_origin *origin, const struct rl_adjacency *onward)
{
    const struct rl_addr src = rl_addr_from(family, rl_ip_src(ip, family));

    if (origin->urpf != RL_URPF_OFF || twins_check(origin, family, onward) != RL_URPF_OFF)
        return !rl_addr_is_link_local(&src);
    return family == RL_IP4 && onward->kind != RL_ADJACENCY_REJECT &&
           rl_sieve_may_hold(&state->sieves[family], family, src.bytes);
}

void rl_source_stage(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    const struct rl_state *state = &core->plane->state;
    struct rl_vector replies;
    uint8_t headers[RL_BURST][REPLY_SIZE];
    struct rl_origin origins[RL_BURST];
    const struct rl_adjacency *onward[RL_BURST];
    rl_packet_set checked = 0;
    rl_packet_set dropped = 0;

    replies.count = 0;
    for (unsigned i = 0; i < vector->count; i++) {
        const struct rl_origin *origin = vector->origins[i];

        onward[i] = rl_target_first(rl_group_target(&state->nexthops, vector->leaves[i]));
        if (!is_suspect(state, vector->headers[i], family, origin, onward[i]))
            continue;
        checked |= (rl_packet_set)1 << i;
        origins[i] =
            (struct rl_origin){.table = origin->table, .iif = onward[i]->interface, .vrf = origin->vrf};
        write_reply(headers[i], vector->headers[i], family);
        rl_vector_add(&replies, family, NULL, headers[i], &origins[i]);
    }
    rl_route(core, &replies, family, true);

    for (const uint32_t *leaf = replies.leaves; checked; leaf++) {
        const unsigned i = rl_packet_set_pop(&checked);
        const enum rl_drop reason = judge(state, vector->headers[i], vector->origins[i], onward[i], *leaf);

        if (reason) {
            rl_drop(core, vector->packets[i], reason);
            dropped |= (rl_packet_set)1 << i;
        }
    }
    rl_vector_remove(vector, family, dropped);
}

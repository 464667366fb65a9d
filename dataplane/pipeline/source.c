/*
 * As in Linux, the way back is that of the packet's reply: addresses and ports swapped, and coming in by
 * the interface that the packet is about to leave by. So the rules apply to it too.
 */
#include "pipeline/source.h"

#include "pipeline/route.h"

#define REPLY_SIZE (RL_IP6_SIZE + 8)

static const struct rl_adjacency *first_member(const void *target)
{
    return rl_target_is_ecmp(target) ? rl_target_ecmp(target)->members[0] : target;
}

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
    return first_member(target)->interface == interface;
}

static enum rl_drop judge(const struct rl_origin *origin, enum rl_family family, uint32_t leaf,
                          const void *target)
{
    const enum rl_adjacency_kind kind = rl_target_kind(target);

    if (kind == RL_ADJACENCY_LOCAL && family == RL_IP4)
        return RL_DROP_MARTIAN_SOURCE;
    if (origin->urpf == RL_URPF_OFF)
        return RL_DROP_NONE;
    if (kind == RL_ADJACENCY_REJECT || kind == RL_ADJACENCY_LOCAL ||
        (!rl_leaf_length(leaf) && !origin->urpf_allow_default) ||
        (origin->urpf == RL_URPF_STRICT && !leads_out_of(target, origin->iif)))
        return RL_DROP_URPF;
    return RL_DROP_NONE;
}

static bool is_suspect(const struct rl_state *state, const uint8_t *ip, enum rl_family family,
                       const struct rl_origin *origin)
{
    const struct rl_addr src = rl_addr_from(family, rl_ip_src(ip, family));

    if (origin->urpf != RL_URPF_OFF)
        return !rl_addr_is_link_local(&src);
    return family == RL_IP4 && rl_sieve_may_hold(&state->sieves[family], family, src.bytes);
}

void rl_source_stage(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    const struct rl_state *state = &core->plane->state;
    struct rl_vector replies;
    uint8_t headers[RL_BURST][REPLY_SIZE];
    struct rl_origin origins[RL_BURST];
    bool checked[RL_BURST];
    const unsigned count = vector->count;
    unsigned kept = 0;

    replies.count = 0;
    for (unsigned i = 0; i < count; i++) {
        const struct rl_origin *origin = vector->origins[i];
        const struct rl_adjacency *onward =
            first_member(rl_group_target(&state->nexthops, vector->leaves[i]));

        /* A source that fails draws no error, even where the destination would have. */
        checked[i] = is_suspect(state, vector->headers[i], family, origin) &&
                     (origin->urpf != RL_URPF_OFF || onward->kind != RL_ADJACENCY_REJECT);
        if (!checked[i])
            continue;
        origins[i] = (struct rl_origin){.table = origin->table, .iif = onward->interface, .vrf = origin->vrf};
        write_reply(headers[i], vector->headers[i], family);
        rl_vector_add(&replies, family, NULL, headers[i], &origins[i]);
    }
    rl_route(core, &replies, family, true);

    for (unsigned i = 0, reply = 0; i < count; i++) {
        if (checked[i]) {
            const uint32_t leaf = replies.leaves[reply++];
            const enum rl_drop reason =
                judge(vector->origins[i], family, leaf, rl_group_target(&state->nexthops, leaf));

            if (reason) {
                rl_drop(core, vector->packets[i], reason);
                continue;
            }
        }
        rl_vector_move(vector, family, kept, i);
        vector->leaves[kept++] = vector->leaves[i];
    }
    vector->count = kept;
}

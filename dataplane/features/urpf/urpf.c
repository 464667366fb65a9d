/* Reverse-path checks (RFC 3704): an interface's own `urpf`, and its twin's `rp_filter`. */
#include "pipeline/route.h"
#include "pipeline/source.h"

static bool fails(enum rl_urpf mode, const void *back, uint16_t iif)
{
    const enum rl_adjacency_kind kind = rl_target_kind(back);

    return mode != RL_URPF_OFF && (kind == RL_ADJACENCY_REJECT || kind == RL_ADJACENCY_LOCAL ||
                                   (mode == RL_URPF_STRICT && !rl_target_leaves_by(back, iif)));
}

static const struct rl_interface *arrival(const struct rl_core *core, const struct rl_vector *vector,
                                          unsigned i)
{
    return rl_core_interface(core, vector->origins[i]->iif);
}

/* The twin's `rp_filter` is for the IPv4 that we forward, hook or may unwrap. The kernel checks the rest. */
static enum rl_urpf twins_mode(const struct rl_core *core, const struct rl_vector *vector, unsigned i)
{
    const enum rl_urpf mode = arrival(core, vector, i)->twin.rp_filter;
    const uint8_t *ip = vector->headers[i];

    if (!mode || rl_ip_family(ip) != RL_IP4)
        return RL_URPF_OFF;

    const enum rl_adjacency_kind onward = rl_vector_onward(core, vector, i)->kind;

    return onward <= RL_ADJACENCY_CONNECTED || onward == RL_ADJACENCY_CLAIMED ||
                   rl_acquire(core->plane->state.interfaces.tunnel_count)
               ? mode
               : RL_URPF_OFF;
}

static enum rl_drop judge(const struct rl_core *core, const struct rl_vector *vector, unsigned i,
                          uint32_t leaf)
{
    const struct rl_interface *interface = arrival(core, vector, i);
    const void *back = rl_group_target(&core->plane->state.nexthops, leaf);
    const enum rl_urpf twins = twins_mode(core, vector, i);
    const uint16_t iif = interface->origin.iif;

    /* To the kernel, a route by management is a way back like any other. */
    const bool managed = twins == RL_URPF_LOOSE && rl_target_first(back)->reason == RL_DROP_MANAGEMENT;

    if (rl_target_kind(back) == RL_ADJACENCY_LOCAL && rl_ip_family(vector->headers[i]) == RL_IP4)
        return rl_judge_own_source(vector->headers[i]);
    if (fails(interface->urpf, back, iif) || (!managed && fails(twins, back, iif)) ||
        (interface->urpf && !rl_leaf_length(leaf) && !interface->urpf_allow_default))
        return RL_DROP_URPF;
    return RL_DROP_NONE;
}

/* A source that fails draws no error, even where the destination would have. */
static void check(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    rl_packet_set checked = 0;

    for (unsigned i = 0; i < vector->count; i++) {
        const struct rl_addr src = rl_ip_source(vector->headers[i]);

        if ((arrival(core, vector, i)->urpf || twins_mode(core, vector, i)) && !rl_addr_is_link_local(&src))
            checked |= (rl_packet_set)1 << i;
    }
    rl_check_sources(core, vector, family, checked, judge);
}

static bool checks_sources(const struct rl_interface *interface)
{
    return interface->urpf || interface->twin.rp_filter;
}

const struct rl_feature rl_urpf_feature = {
    .at[RL_POINT_FORWARD].packets = check,
    .wanted_by = checks_sources,
};

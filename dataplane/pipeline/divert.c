#include "pipeline/divert.h"

#include "pipeline/punt.h"
#include "pipeline/reject.h"
#include "pipeline/route.h"
#include "pipeline/source.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#define KERNEL_DEVICE (RL_MAX_INTERFACES + 1) /* the `iif` of any of the kernel's own devices */

static bool kernel_lacks(const struct rl_state *state, uint32_t leaf)
{
    const struct rl_group *group = rl_group_of(&state->nexthops, leaf);

    return rl_acquire(state->kernel_lacks_rules) || (group && rl_acquire(group->kernel_lacks));
}

static bool crosses_namespaces(const struct rl_state *state, uint16_t iif,
                               const struct rl_adjacency *adjacency)
{
    const struct rl_interface *in = rl_interface_get(&state->interfaces, iif);
    const struct rl_interface *out = rl_interface_get(&state->interfaces, adjacency->interface);

    return adjacency->kind <= RL_ADJACENCY_CONNECTED && in && out && in->origin.vrf != out->origin.vrf &&
           (in->twin.apart || out->twin.apart);
}

/* A VRF's own namespace has that VRF's table, and none of our rules. */
static bool turns_on_a_rule_apart(const struct rl_state *state, const uint8_t *ip, uint16_t iif,
                                  uint32_t leaf)
{
    const struct rl_interface *in = rl_interface_get(&state->interfaces, iif);
    const struct rl_addr dst = rl_ip_destination(ip);

    return in && in->twin.apart &&
           rl_leaf_value(leaf) != rl_leaf_value(rl_table_lookup(&state->nexthops, in->origin.table, &dst));
}

/* The kernel knows nothing of the mark that an interface or a feature gave the packet. */
static bool turns_on_mark(struct rl_core *core, uint8_t *ip, struct rl_origin origin, uint32_t leaf)
{
    if (!origin.mark || origin.kernel_knows_mark)
        return false;
    origin.mark = 0;
    return rl_leaf_value(rl_route_one(core, ip, &origin, true)) != rl_leaf_value(leaf);
}

/* The kernel's rules see no ports in a fragment, and their ranges end at 65534. */
static bool eludes_rules(const uint8_t *ip)
{
    const struct rl_transport transport = rl_ip_transport(ip, rl_ip_family(ip));
    const uint32_t ports = rl_ip_ports(ip, rl_ip_family(ip), transport);

    return transport.fragment || ports >> 16 == UINT16_MAX || (uint16_t)ports == UINT16_MAX;
}

/* What we reject goes to the kernel too if it can, since a firewall may translate or mark it first. */
void rl_divert(struct rl_core *core, struct rte_mbuf *packet, const struct rl_origin *origin, uint32_t leaf)
{
    const struct rl_state *state = &core->plane->state;
    const struct rl_adjacency *adjacency = rl_target_first(rl_group_target(&state->nexthops, leaf));
    uint8_t *ip = rl_packet_ip(packet);
    enum rl_drop reason = RL_DROP_NONE;

    if (rl_acquire(core->plane->starting)) {
        rl_drop(core, packet, RL_DROP_STARTING);
        return;
    }
    if (!rl_has_twin(core, origin->iif))
        reason = RL_DROP_UNSUPPORTED;
    else if (kernel_lacks(state, leaf) || crosses_namespaces(state, origin->iif, adjacency) ||
             turns_on_a_rule_apart(state, ip, origin->iif, leaf) || turns_on_mark(core, ip, *origin, leaf) ||
             (rl_leaf_is_rejecting_rule(leaf) && eludes_rules(ip)))
        reason = RL_DROP_NOT_IN_KERNEL;

    if (reason) {
        rl_reject(core, packet, origin->iif,
                  adjacency->kind == RL_ADJACENCY_REJECT ? adjacency->reason : reason, 0);
    } else {
        rl_restore(core, packet, true);
        rl_packet_notes(packet)->iif = origin->iif;
        rl_punt(core, packet, RL_PUNT_KERNEL);
    }
}

/* The packets that some diversion matches. The origins' `oif` is where each would leave. */
static rl_packet_set find_diverted(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    const struct rl_policy *diversions = rl_acquire(core->plane->state.diversions[family]);
    rl_packet_set diverted = 0;
    struct rl_walk walk;

    if (!diversions || !vector->count)
        return 0;
    rl_walk_init(&walk, core, diversions, vector, true);
    rl_walk_classify(&walk, family);
    for (unsigned i = 0; i < vector->count; i++)
        if (rl_classifier_next(&diversions->classifier, &walk.rows, i, 0) < diversions->classifier.rule_count)
            diverted |= (rl_packet_set)1 << i;
    return diverted;
}

bool rl_is_diverted(struct rl_core *core, struct rte_mbuf *packet, const struct rl_origin *origin,
                    const struct rl_adjacency *adjacency)
{
    const struct rl_origin routed = {.iif = origin->iif, .oif = adjacency->interface, .vrf = origin->vrf};
    uint8_t *ip = rl_packet_ip(packet);
    struct rl_vector vector;

    vector.count = 0;
    rl_vector_add(&vector, rl_ip_family(ip), packet, ip, &routed);
    return find_diverted(core, &vector, rl_ip_family(ip));
}

static bool is_echo_request(const uint8_t *ip, enum rl_family family)
{
    const struct rl_transport transport = rl_ip_transport(ip, family);

    return transport.protocol == rl_icmp_protocol(family) && !transport.fragment &&
           transport.offset < rl_ip_length(ip, family) &&
           ip[transport.offset] == (family == RL_IP4 ? ICMP_ECHO : ICMP6_ECHO_REQUEST);
}

/*
 * Packets for the router reach the twin in any case, but for echo requests, which we would answer. Those for
 * management go no further.
 */
static bool is_exempt(const struct rl_core *core, const uint8_t *ip, enum rl_family family, uint16_t iif,
                      const struct rl_adjacency *adjacency)
{
    if (adjacency->kind == RL_ADJACENCY_LOCAL)
        return !is_echo_request(ip, family) || !rl_has_twin(core, iif);
    return adjacency->reason == RL_DROP_MANAGEMENT;
}

void rl_divert_stage(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    struct rl_vector routed;
    struct rl_origin origins[RL_BURST];
    rl_packet_set exempt = 0;

    routed.count = 0;
    for (unsigned i = 0; i < vector->count; i++) {
        const struct rl_origin *origin = vector->origins[i];
        uint8_t *ip = vector->headers[i];
        const struct rl_adjacency *adjacency =
            rl_choose_adjacency(core->plane, vector->leaves[i], ip, family);

        exempt |= (rl_packet_set)is_exempt(core, ip, family, origin->iif, adjacency) << i;
        origins[i] = (struct rl_origin){.iif = origin->iif, .oif = adjacency->interface, .vrf = origin->vrf};
        rl_vector_add(&routed, family, NULL, ip, &origins[i]);
    }
    const rl_packet_set diverted = find_diverted(core, &routed, family) & ~exempt;

    for (rl_packet_set rest = diverted; rest;) {
        const unsigned i = rl_packet_set_pop(&rest);

        rl_divert(core, vector->packets[i], vector->origins[i], vector->leaves[i]);
    }
    rl_vector_remove(vector, family, diverted);
}

/*
 * The packet may have come out of a tunnel, and so never have met our tables. Where it came in is guessed
 * from the way back. With our own source it may still be transit, if a firewall is there to translate it.
 */
enum rl_drop rl_judge_kernel_output(struct rl_core *core, const struct rte_mbuf *packet,
                                    const struct rl_interface *interface)
{
    const struct rl_state *state = &core->plane->state;

    if ((!rl_acquire(state->nexthops.lacking) && !rl_acquire(state->kernel_lacks_rules)) ||
        rl_packet_data(packet)[0] & RTE_ETHER_GROUP_ADDR || !rl_packet_holds_ip(packet))
        return RL_DROP_NONE;

    uint8_t *ip = rl_packet_ip(packet);
    const enum rl_family family = rl_ip_family(ip);
    const struct rl_addr src = rl_addr_from(family, rl_ip_src(ip, family));
    const struct rl_addr dst = rl_addr_from(family, rl_ip_dst(ip, family));

    if (rl_addr_is_link_local(&src) || rl_addr_is_link_local(&dst))
        return RL_DROP_NONE;

    const struct rl_adjacency *back =
        rl_target_first(rl_group_target(&state->nexthops, rl_route_back(core, ip, &interface->origin)));
    const bool own = back->kind == RL_ADJACENCY_LOCAL;
    const struct rl_interface *in =
        back->kind <= RL_ADJACENCY_CONNECTED ? rl_interface_get(&state->interfaces, back->interface) : NULL;
    const struct rl_origin unknown = {
        .table = interface->origin.table, .iif = KERNEL_DEVICE, .vrf = interface->origin.vrf};

    if (own && !rl_acquire(state->diversions[family]) && !core->plane->kernel_filters)
        return RL_DROP_NONE;

    const uint32_t leaf = rl_route_one(core, ip, in ? &in->origin : &unknown, true);
    const struct rl_adjacency *onward = rl_target_first(rl_group_target(&state->nexthops, leaf));

    if (!kernel_lacks(state, leaf))
        return RL_DROP_NONE;
    if (onward->kind == RL_ADJACENCY_REJECT)
        return onward->reason;
    return own ? RL_DROP_NONE : RL_DROP_NOT_IN_KERNEL;
}

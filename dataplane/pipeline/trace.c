#include "pipeline/trace.h"

#include "base/error.h"
#include "pipeline/forward.h"
#include "pipeline/output.h"
#include "pipeline/punt.h"

#include <errno.h>

static int trace_own(struct rl_core *core, struct rte_mbuf *packet)
{
    const struct rl_trace *trace = core->trace;
    uint8_t *ip = rl_packet_ip(packet);
    const enum rl_family family = rl_ip_family(ip);
    const unsigned length = rl_ip_length(ip, family);
    const struct rl_origin origin = {
        .table = rl_table_get(&core->plane->state.routes.tables, trace->table),
        .mark = trace->mark == RL_ANY ? 0 : (uint32_t)trace->mark,
        .oif = trace->oif,
        .vrf = trace->vrf,
    };

    if (!origin.table) {
        rte_pktmbuf_free(packet);
        return -rl_error_code();
    }
    if (rl_load_be16(ip - 2) != rl_ether_type_of(family) || RL_ETHER_SIZE + length > packet->data_len ||
        length < RL_IP4_SIZE || (family == RL_IP4 && rl_ip4_header_size(ip) > length)) {
        rte_pktmbuf_free(packet);
        return rl_fail(EINVAL, "the router's own packets are whole IP packets, and this is not one");
    }
    rl_packet_set_length(packet, RL_ETHER_SIZE + length);

    const struct rl_addr dst = rl_addr_from(family, rl_ip_dst(ip, family));

    if (rl_addr_is_loopback(&dst))
        rl_punt_local(core, packet, RL_LOOPBACK);
    else
        rl_output_own(core, packet, &origin,
                      rl_choose_adjacency(core->plane, rl_route_one(core, ip, &origin, false), ip, family));
    return 0;
}

static void trace_received(struct rl_core *core, struct rte_mbuf *packet,
                           const struct rl_interface *interface)
{
    uint8_t *frame = rl_packet_data(packet);
    const uint16_t type = rl_load_be16(frame + RL_ETHER_TYPE);
    const struct rl_interface *addressee =
        rl_interface_for_mac(&core->plane->state.interfaces, interface, rl_load_mac(frame));
    const struct rl_features *features = &core->plane->features;
    struct rl_origin marked = addressee->origin;
    struct rl_bursts bursts;

    if (!rl_load_mac(frame))
        rl_store_mac(frame, interface->mac);
    if ((core->trace->mark != RL_ANY || interface->type->output) && addressee->up &&
        rl_load_mac(frame) == addressee->mac &&
        (type == RTE_ETHER_TYPE_IPV4 || type == RTE_ETHER_TYPE_IPV6)) {
        marked.mark = core->trace->mark == RL_ANY ? marked.mark : (uint32_t)core->trace->mark;
        rl_reenter(core, packet, &marked);
        return;
    }
    if (interface->port == RL_NO_PORT) {
        rl_drop(core, packet, interface->up ? RL_DROP_NO_INTERFACE : RL_DROP_INTERFACE_DOWN);
        return;
    }
    /* A frame that starts with the interface's kind of tag is as it would be on the port. */
    if (type != rl_tag_type_of(interface->outer_vlan ? interface->outer_vlan : interface->vlan))
        rl_packet_push_tags(packet, interface->vlan, interface->outer_vlan);
    for (uint32_t rest = rl_attached(features, RL_POINT_PORT_IN) & features->switching; rest;)
        if (!rl_next_handler(&rest, RL_POINT_PORT_IN).frames(core, interface->port, &packet, 1))
            return;
    rl_bursts_init(&bursts);
    core->plane->stages(core, &bursts, interface->port, &packet, 1);
}

int rl_trace_run(struct rl_core *core, struct rl_trace *trace, const uint8_t *frame, size_t length)
{
    struct rl_state *state = &core->plane->state;
    int result = 0;

    if (length < RL_ETHER_SIZE || length > RL_MAX_FRAME)
        return rl_fail(EINVAL, "a frame has %d to %d bytes, not %zu", RL_ETHER_SIZE, RL_MAX_FRAME, length);

    struct rte_mbuf *packet = rl_pool_provide(length) ? rl_packet_copy(frame, length) : NULL;

    if (!packet)
        return rl_fail_memory("a packet");

    /* The lock stands in for being a registered reader: without it nothing is freed. */
    pthread_mutex_lock(&state->nexthops.lock);
    core->trace = trace;
    if (trace->iif == RL_LOOPBACK)
        result = trace_own(core, packet);
    else
        trace_received(core, packet, rl_interface_get(&state->interfaces, trace->iif));
    rl_forward_flush(core);
    pthread_mutex_unlock(&state->nexthops.lock);
    return result;
}

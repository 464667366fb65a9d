#include "service/twin.h"

#include "pipeline/dhcp.h"
#include "pipeline/divert.h"
#include "pipeline/output.h"
#include "pipeline/punt.h"
#include "pipeline/source.h"
#include "port/superframe.h"

/* Takes over packets that all came in on one interface, and are all transit or all not. */
static void give(struct rl_core *core, struct rte_mbuf **packets, unsigned count, struct rl_notes notes)
{
    const struct rl_state *state = &core->plane->state;
    struct rl_port *twin = rl_twin_of(core, notes.iif);

    /* As in Linux, a firewall sees each datagram that it forwards, and may translate one that seems local. */
    if (!notes.transit && !core->plane->kernel_filters && !rl_acquire(state->diversions[RL_IP4]) &&
        !rl_acquire(state->diversions[RL_IP6]))
        for (unsigned i = 0; i < count; i++)
            packets[i]->ol_flags |= RL_MERGEABLE_UDP;

    const unsigned sent = twin ? twin->driver->transmit(twin, 0, packets, count) : 0;

    *(notes.transit ? &core->counters.slow_path : &core->counters.delivered) += sent;
    for (unsigned i = sent; i < count; i++)
        rl_drop(core, packets[i], twin ? RL_DROP_TWIN_FULL : RL_DROP_NO_TWIN);
}

unsigned rl_twins_input(struct rl_core *core)
{
    struct rte_mbuf *packets[RL_BURST];
    const unsigned count = rl_ring_take(core->plane->punts[RL_PUNT_KERNEL], packets, RL_BURST);

    for (unsigned first = 0, end = 0; first < count; first = end) {
        const struct rl_notes notes = *rl_packet_notes(packets[first]);

        while (end < count && rl_packet_notes(packets[end])->iif == notes.iif &&
               rl_packet_notes(packets[end])->transit == notes.transit)
            end++;
        give(core, packets + first, end - first, notes);
    }
    return count;
}

static enum rl_drop refusal(struct rl_core *core, const struct rte_mbuf *packet,
                            const struct rl_interface *interface)
{
    if (!interface || interface->type->loopback)
        return RL_DROP_NO_INTERFACE;
    if (!interface->type->ethernet && !rl_packet_holds_ip(packet))
        return RL_DROP_BAD_HEADER;
    return interface->up ? rl_judge_kernel_output(core, packet, interface) : RL_DROP_INTERFACE_DOWN;
}

/* Whether the kernel made the frame, and did not forward it. Anyone can send transit to BGP's port. */
static bool is_own(struct rl_core *core, struct rte_mbuf *packet, const struct rl_interface *interface)
{
    if (!rl_packet_holds_ip(packet))
        return true;

    uint8_t *ip = rl_packet_ip(packet);
    const struct rl_addr src = rl_ip_source(ip);
    const uint32_t back = rl_route_back(core, ip, &interface->origin);

    return rl_addr_is_link_local(&src) || rl_leaf_is_local(&core->plane->state.nexthops, back);
}

static void send_for_kernel(struct rl_core *core, struct rte_mbuf *packet, uint16_t id)
{
    const struct rl_interface *interface = rl_core_interface(core, id);
    const enum rl_drop reason = refusal(core, packet, interface);

    rl_packet_stamp(packet, id);
    if (reason) {
        rl_drop(core, packet, reason);
        return;
    }
    if (!rl_frame_point(core, RL_POINT_FROM_TWIN, id, &packet, 1))
        return;
    if (rl_punts_expect_answers(core->plane, id, packet) && is_own(core, packet, interface))
        packet->ol_flags |= RL_PRIORITY;
    rl_expect_dhcp_answer(core, packet);
    if (interface->type->output)
        rl_output_from_twin(core, packet, interface);
    else
        rl_transmit_on(core, packet, rl_egress_of(interface));
}

/*
 * A macvlan's frames come by its parent's TAP. They are the parent's while we take it to be down, since a new
 * VRRP master speaks before we have heard of the change.
 */
static uint16_t sender_of(const struct rl_core *core, const struct rte_mbuf *packet, uint16_t id)
{
    const struct rl_interface *sender = rl_core_interface(core, id);

    if (sender)
        sender = rl_interface_for_mac(&core->plane->state.interfaces, sender,
                                      rl_load_mac(rl_packet_data(packet) + RL_ETHER_SOURCE));
    return sender && sender->up ? sender->origin.iif : id;
}

unsigned rl_twin_output(struct rl_core *core, uint16_t id)
{
    struct rl_port *twin = rl_acquire(core->plane->twins[id]);
    struct rte_mbuf *packets[RL_BURST];
    const unsigned count = twin ? twin->driver->receive(twin, 0, packets, RL_BURST) : 0;

    for (unsigned i = 0; i < count; i++)
        send_for_kernel(core, packets[i], sender_of(core, packets[i], id));
    return count;
}

/* The first stage: finds each frame's interface, and sorts IP packets for us to forward by family. */
#pragma once

#include "pipeline/vector.h"

/* Takes every frame that is not IP for this interface's MAC address. */
void rl_ether_other(struct rl_core *core, struct rte_mbuf *packet, const struct rl_interface *interface);

RL_INLINE void rl_ether_stage(struct rl_core *core, uint16_t port, struct rte_mbuf **packets, unsigned count,
                              struct rl_vector vectors[RL_FAMILIES])
{
    const struct rl_interfaces *interfaces = &core->plane->state.interfaces;
    const struct rl_interface *untagged = rl_interface_on(interfaces, port, 0);
    struct rl_tally received = {0}; /* by the untagged interface */
    unsigned count4 = 0;
    unsigned count6 = 0;

    for (unsigned i = 0; i < count; i++)
        rte_prefetch0(rl_packet_data(packets[i]));
    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *packet = packets[i];
        const struct rl_interface *interface = untagged;
        uint8_t *frame = rl_packet_data(packet);
        uint16_t type = rl_load16(frame + RL_ETHER_TYPE);

        if (unlikely(packet->data_len < RL_ETHER_SIZE + RL_VLAN_SIZE)) {
            rl_drop(core, packet, RL_DROP_TRUNCATED);
            continue;
        }
        if (unlikely(type == RTE_BE16(RTE_ETHER_TYPE_VLAN))) {
            /* VLAN 0 carries only a priority, and so is the untagged interface's. */
            interface =
                rl_interface_on(interfaces, port, rl_load_be16(frame + RL_ETHER_SIZE) & RL_VLAN_ID_BITS);
            rl_packet_pop_vlan(packet);
            frame += RL_VLAN_SIZE;
            type = rl_load16(frame + RL_ETHER_TYPE);
        }
        if (unlikely(!interface || !interface->up)) {
            rl_drop(core, packet, interface ? RL_DROP_INTERFACE_DOWN : RL_DROP_NO_INTERFACE);
            continue;
        }
        if (interface == untagged)
            rl_tally_add(&received, 1, packet->data_len);
        else
            rl_tally_add(&core->interfaces[interface->origin.iif].rx, 1, packet->data_len);

        const bool for_us = (rl_load64(frame) & RL_MAC_BITS) == interface->mac;

        if (for_us && type == RTE_BE16(RTE_ETHER_TYPE_IPV4))
            rl_vector_put(&vectors[RL_IP4], count4++, packet, frame + RL_ETHER_SIZE, &interface->origin);
        else if (for_us && type == RTE_BE16(RTE_ETHER_TYPE_IPV6))
            rl_vector_put(&vectors[RL_IP6], count6++, packet, frame + RL_ETHER_SIZE, &interface->origin);
        else
            rl_ether_other(core, packet, interface);
    }
    if (untagged)
        rl_tally_add(&core->interfaces[untagged->origin.iif].rx, received.packets, received.bytes);
    vectors[RL_IP4].count = count4;
    vectors[RL_IP6].count = count6;
}

/* The first stage: finds each frame's interface, and sorts IP packets for us to forward by family. */
#pragma once

#include "pipeline/vector.h"

/* Takes every frame that is not IP for a running interface's MAC address. `interface` may be NULL. */
void rl_ether_other(struct rl_core *core, struct rte_mbuf *packet, const struct rl_interface *interface);

RL_INLINE bool rl_type_precedes(const uint8_t *payload, uint16_t type)
{
    return rl_load16(payload - sizeof(type)) == __builtin_bswap16(type);
}

/* What frames for the interface start with, or what none does. */
RL_INLINE uint64_t rl_mac_to_accept(const struct rl_interface *interface)
{
    return interface && interface->up ? interface->mac : UINT64_MAX;
}

/* Returns whether the payload is IP. */
RL_INLINE bool rl_ether_sort(struct rl_vector vectors[RL_FAMILIES], size_t counts[RL_FAMILIES],
                             struct rte_mbuf *packet, uint8_t *payload, const struct rl_origin *origin)
{
    if (likely(rl_type_precedes(payload, RTE_ETHER_TYPE_IPV4)))
        rl_vector_receive(&vectors[RL_IP4], RL_IP4, counts[RL_IP4]++, packet, payload, origin);
    else if (likely(rl_type_precedes(payload, RTE_ETHER_TYPE_IPV6)))
        rl_vector_receive(&vectors[RL_IP6], RL_IP6, counts[RL_IP6]++, packet, payload, origin);
    else
        return false;
    return true;
}

/* The frames that go into `vectors` are counted for their interfaces by the next stage. */
RL_INLINE void rl_ether_stage(struct rl_core *core, uint16_t port, struct rte_mbuf **packets, size_t count,
                              struct rl_vector vectors[RL_FAMILIES])
{
    const struct rl_interfaces *interfaces = &core->plane->state.interfaces;
    const struct rl_interface *untagged = rl_interface_on(interfaces, port, 0);
    const uint64_t untagged_mac = rl_mac_to_accept(untagged);
    size_t counts[RL_FAMILIES] = {0};

    for (size_t i = 0; i < count; i++) {
        struct rte_mbuf *packet = packets[i];
        const struct rl_interface *interface = untagged;
        const uint64_t mac = rl_load64(rl_packet_data(packet)) & RL_MAC_BITS;
        uint8_t *payload = rl_packet_ip(packet);

        if (likely(mac == untagged_mac) && rl_ether_sort(vectors, counts, packet, payload, &untagged->origin))
            continue;
        if (rl_type_precedes(payload, RTE_ETHER_TYPE_VLAN) && packet->data_len >= RL_ETHER_SIZE + RL_VLAN_SIZE) {
            /* VLAN 0 carries only a priority, and so is the untagged interface's. */
            interface = rl_interface_on(interfaces, port, rl_load_be16(payload) & RL_VLAN_ID_BITS);
            rl_packet_pop_vlan(packet);
            if (mac == rl_mac_to_accept(interface) &&
                rl_ether_sort(vectors, counts, packet, payload + RL_VLAN_SIZE, &interface->origin))
                continue;
        }
        rl_ether_other(core, packet, interface);
    }
    core->counters.processed += count;
    RL_FOREACH_FAMILY(family)
        vectors[family].count = counts[family];
}

/*
 * The first stage: finds each frame's interface, and sorts IP packets for us to forward by family.
 *
 * A full table misses the cache for most packets, so this also starts each one's lookup on its way. The
 * loop is kept short, since a prefetch that misses the TLB holds up the processor's window of instructions.
 */
#pragma once

#include "pipeline/vector.h"

/* Takes every frame that is not IP for a running interface's MAC address. `interface` may be NULL. */
void rl_ether_other(struct rl_core *core, struct rte_mbuf *packet, const struct rl_interface *interface);

RL_INLINE bool rl_frame_has_type(const uint8_t *frame, uint16_t type)
{
    return rl_load16(frame + RL_ETHER_TYPE) == __builtin_bswap16(type);
}

/* VLAN 0 carries only a priority, and so is the untagged interface's. */
RL_INLINE uint16_t rl_packet_vlan(const struct rte_mbuf *packet)
{
    return rl_load_be16(rl_packet_ip(packet)) & RL_VLAN_ID_BITS;
}

RL_INLINE bool rl_packet_is_tagged(const struct rte_mbuf *packet)
{
    return rl_frame_has_type(rl_packet_data(packet), RTE_ETHER_TYPE_VLAN) &&
           packet->data_len >= RL_ETHER_SIZE + RL_VLAN_SIZE;
}

struct rl_sorter {
    struct rl_vector *vectors;
    size_t counts[RL_FAMILIES];
    struct rl_fib_root likeliest; /* where IPv4 is prefetched. IPv6's first levels are in the cache. */
};

/* What frames for the interface start with, or what none does. */
RL_INLINE uint64_t rl_mac_to_accept(const struct rl_interface *interface)
{
    return interface && interface->up ? interface->mac : UINT64_MAX;
}

/* Returns whether the frame is untagged IP for `mac`. */
RL_INLINE bool rl_sort(struct rl_sorter *sorter, struct rte_mbuf *packet,
                       const struct rl_interface *interface, uint64_t mac)
{
    uint8_t *frame = rl_packet_data(packet);
    uint8_t *ip = frame + RL_ETHER_SIZE;

    if (unlikely((rl_load64(frame) & RL_MAC_BITS) != mac))
        return false;
    if (likely(rl_frame_has_type(frame, RTE_ETHER_TYPE_IPV4))) {
        rl_fib_prefetch(sorter->likeliest, rl_ip_dst(ip, RL_IP4));
        rl_vector_receive(&sorter->vectors[RL_IP4], RL_IP4, sorter->counts[RL_IP4]++, packet, ip,
                          &interface->origin);
    } else if (likely(rl_frame_has_type(frame, RTE_ETHER_TYPE_IPV6))) {
        rl_vector_receive(&sorter->vectors[RL_IP6], RL_IP6, sorter->counts[RL_IP6]++, packet, ip,
                          &interface->origin);
    } else {
        return false;
    }
    return true;
}

/* `count` is not 0. Frames that go into `vectors` are counted by the next stage. */
RL_INLINE void rl_ether_stage(struct rl_core *core, uint16_t port, struct rte_mbuf **packets, size_t count,
                              struct rl_vector vectors[RL_FAMILIES])
{
    const struct rl_state *state = &core->plane->state;
    const struct rl_interface *untagged = rl_interface_on(&state->interfaces, port, 0);
    const struct rl_interface *first =
        rl_packet_is_tagged(packets[0])
            ? rl_interface_on(&state->interfaces, port, rl_packet_vlan(packets[0]))
            : untagged;
    const uint64_t mac = rl_mac_to_accept(untagged);
    struct rl_sorter sorter = {.vectors = vectors, .likeliest = RL_NO_FIB_ROOT};

    core->counters.processed += count;
    if (first)
        sorter.likeliest = rl_fib_root_of(rl_acquire(first->origin.table->fibs[RL_IP4]));
    for (size_t i = 0; i < count; i++) {
        struct rte_mbuf *packet = packets[i];
        const struct rl_interface *interface = untagged;

        if (likely(rl_sort(&sorter, packet, untagged, mac)))
            continue;
        if (rl_packet_is_tagged(packet)) {
            interface = rl_interface_on(&state->interfaces, port, rl_packet_vlan(packet));
            rl_packet_pop_vlan(packet);
        }
        if (!rl_sort(&sorter, packet, interface, rl_mac_to_accept(interface)))
            rl_ether_other(core, packet, interface);
    }
    RL_FOREACH_FAMILY(family)
        vectors[family].count = sorter.counts[family];
}

/* The first stage: finds each frame's interface, and sorts IP packets for us to forward by family. */
#pragma once

#include "pipeline/vector.h"

/*
 * For a frame that is not IP for the MAC address of `interface`, which may be NULL. If it is IP for a
 * VLAN or macvlan on top of that, this takes its tags off and returns its origin. Otherwise it takes the
 * frame over, and returns NULL.
 */
const struct rl_origin *rl_ether_other(struct rl_core *core, uint16_t port, struct rte_mbuf *packet,
                                       const struct rl_interface *interface);

/* Takes at least the first frame, which is neither of the ordinary kinds below. Returns how many. */
size_t rl_ether_take_others(struct rl_core *core, uint16_t port, struct rl_vector vectors[RL_FAMILIES],
                            struct rte_mbuf *const *packets, size_t count);

RL_INLINE bool rl_type_precedes(const uint8_t *payload, uint16_t type)
{
    return rl_load16(payload - sizeof(type)) == __builtin_bswap16(type);
}

/* The destination MAC to accept; an impossible value if the interface is down. */
RL_INLINE uint64_t rl_mac_to_accept(const struct rl_interface *interface)
{
    return interface && interface->up ? interface->mac : UINT64_MAX;
}

RL_INLINE struct rl_first_root rl_first_root_for(const struct rl_core *core, enum rl_family family,
                                                 const struct rl_interface *interface)
{
    if (family == RL_IP6 || !interface || core->steered[family])
        return (struct rl_first_root){0};
    return rl_first_root_of(rl_acquire(interface->origin.table->fibs[family]));
}

RL_INLINE bool rl_frame_is_for(const uint8_t *frame, uint64_t mac)
{
    return (rl_load64(frame) & RL_MAC_BITS) == mac;
}

/*
 * Takes frames for as long as they are untagged, of this family and for the interface. Returns how many.
 *
 * The interface's own table nearly always routes them. IPv4's one cache miss there is begun now, where each
 * has a frame's work to hide behind: side by side, they wait for one another's page walks.
 */
RL_INLINE size_t rl_ether_take_run(const struct rl_core *core, struct rl_vector *vector,
                                   enum rl_family family, const struct rl_interface *interface,
                                   struct rte_mbuf *const *packets, size_t count)
{
    const uint64_t mac = rl_mac_to_accept(interface);
    const struct rl_first_root root = rl_first_root_for(core, family, interface);
    const size_t first = vector->count;
    size_t i = 0;

    for (; i < count; i++) {
        uint8_t *ip = rl_packet_ip(packets[i]);

        if (unlikely(!rl_type_precedes(ip, rl_ether_type_of(family))) ||
            unlikely(!rl_frame_is_for(ip - RL_ETHER_SIZE, mac)))
            break;
        if (root.bytes)
            rte_prefetch1(rl_first_root_at(root, rl_load_be32(rl_ip_dst(ip, family))));
        rl_vector_receive(vector, family, first + i, packets[i], ip, &interface->origin);
    }
    vector->count += i;
    vector->prefetched = root.bytes && !first && i == count;
    return i;
}

RL_INLINE bool rl_packet_is_tagged(const struct rte_mbuf *packet)
{
    return rl_type_precedes(rl_packet_ip(packet), RTE_ETHER_TYPE_VLAN) &&
           packet->data_len >= RL_ETHER_SIZE + RL_VLAN_SIZE;
}

/* The same for frames whose first tag is 802.1Q's. VLAN 0 carries only a priority, and so counts as untagged.
 */
RL_INLINE size_t rl_ether_take_tagged(struct rl_core *core, uint16_t port,
                                      struct rl_vector vectors[RL_FAMILIES], struct rte_mbuf *const *packets,
                                      size_t count)
{
    const struct rl_interface *interfaces[RL_BURST];
    size_t counts[] = {[RL_IP4] = vectors[RL_IP4].count, [RL_IP6] = vectors[RL_IP6].count};
    size_t end = 0;

    /* Traffic on many VLANs misses the first-level cache for each interface. */
    for (; end < count && rl_packet_is_tagged(packets[end]); end++) {
        const uint16_t vlan = rl_load_be16(rl_packet_ip(packets[end])) & RL_VLAN_ID_BITS;

        interfaces[end] = rl_interface_on(&core->plane->state.interfaces, port, vlan);
        rte_prefetch0(interfaces[end]);
    }
    for (size_t i = 0; i < end; i++) {
        struct rte_mbuf *packet = packets[i];
        uint8_t *ip = rl_packet_ip(packet) + RL_VLAN_SIZE;
        const bool for_us = rl_frame_is_for(rl_packet_data(packet), rl_mac_to_accept(interfaces[i]));
        const struct rl_origin *origin;

        rl_packet_pop_vlan(packet);
        if (likely(for_us && rl_type_precedes(ip, RTE_ETHER_TYPE_IPV4))) {
            rl_vector_receive(&vectors[RL_IP4], RL_IP4, counts[RL_IP4]++, packet, ip, &interfaces[i]->origin);
        } else if (for_us && rl_type_precedes(ip, RTE_ETHER_TYPE_IPV6)) {
            rl_vector_receive(&vectors[RL_IP6], RL_IP6, counts[RL_IP6]++, packet, ip, &interfaces[i]->origin);
        } else if ((origin = rl_ether_other(core, port, packet, interfaces[i]))) {
            ip = rl_packet_ip(packet);
            if (rl_type_precedes(ip, RTE_ETHER_TYPE_IPV4))
                rl_vector_receive(&vectors[RL_IP4], RL_IP4, counts[RL_IP4]++, packet, ip, origin);
            else
                rl_vector_receive(&vectors[RL_IP6], RL_IP6, counts[RL_IP6]++, packet, ip, origin);
        }
    }
    RL_FOREACH_FAMILY(family)
        vectors[family].count = counts[family];
    return end;
}

/* The frames that go into `vectors` are counted for their interfaces by the next stage. */
RL_INLINE void rl_ether_stage(struct rl_core *core, uint16_t port, struct rte_mbuf **packets, size_t count,
                              struct rl_vector vectors[RL_FAMILIES])
{
    const struct rl_interface *untagged = rl_interface_on(&core->plane->state.interfaces, port, 0);

    core->counters.processed += count;
    RL_FOREACH_FAMILY(family)
        vectors[family].count = 0;
    for (size_t done = 0; done < count;) {
        const size_t before = done;

        done += rl_ether_take_run(core, &vectors[RL_IP4], RL_IP4, untagged, packets + done, count - done);
        done += rl_ether_take_run(core, &vectors[RL_IP6], RL_IP6, untagged, packets + done, count - done);
        done += rl_ether_take_tagged(core, port, vectors, packets + done, count - done);
        if (done == before)
            done += rl_ether_take_others(core, port, vectors, packets + done, count - done);
    }
}

#include "pipeline/ether.h"

#include "pipeline/dhcp.h"
#include "pipeline/punt.h"
#include "pipeline/validate.h"

static bool answers_to(const struct rl_interface *interface, const struct rl_addr *dst)
{
    return interface->up && (rl_interface_has_broadcast(interface, dst) || rl_interface_has(interface, dst));
}

/* RFC 1812 5.3.4: what arrives as a link-layer broadcast or multicast is never forwarded. */
static void group_ip(struct rl_core *core, struct rte_mbuf *packet, const struct rl_interface *interface,
                     enum rl_family family)
{
    if (!rl_validate_one(core, packet, family, &interface->origin))
        return;

    const struct rl_addr dst = rl_addr_from(family, rl_ip_dst(rl_packet_ip(packet), family));

    RL_FOREACH_MACVLAN(id, &core->plane->state.interfaces, interface->origin.iif)
        if (!answers_to(interface, &dst) && answers_to(rl_core_interface(core, id), &dst))
            interface = rl_core_interface(core, id);
    if (answers_to(interface, &dst) ||
        (family == RL_IP4 && rl_is_dhcp_answer(core, rl_packet_ip(packet), interface->origin.iif)))
        rl_punt_local(core, packet, interface->origin.iif);
    else
        rl_drop(core, packet, RL_DROP_MULTICAST);
}

/* Takes over a frame that is not IP for a running interface's MAC address. `interface` may be NULL. */
static void set_aside(struct rl_core *core, uint16_t port, struct rte_mbuf *packet,
                      const struct rl_interface *interface)
{
    const uint8_t *frame = rl_packet_data(packet);
    const uint16_t type = rl_load_be16(frame + RL_ETHER_TYPE);
    const bool listens =
        interface && interface->up && !(type == RTE_ETHER_TYPE_IPV6 && interface->twin.lacks_ip6);
    const struct rl_interface *blamed =
        interface ? interface : rl_interface_on(&core->plane->state.interfaces, port, 0);

    rl_packet_stamp(packet, blamed ? blamed->origin.iif : RL_LOOPBACK);
    /* A runt counts too, as it does when stale bytes beyond its end make it pass for IP. */
    if (listens)
        rl_tally_add(&core->interfaces[interface->origin.iif].rx, 1, packet->data_len);
    if (packet->data_len < RL_ETHER_SIZE + RL_VLAN_SIZE)
        rl_drop(core, packet, RL_DROP_TRUNCATED);
    else if (!listens)
        rl_drop(core, packet, interface ? RL_DROP_INTERFACE_DOWN : RL_DROP_NO_INTERFACE);
    else if (!(frame[0] & RTE_ETHER_GROUP_ADDR) && rl_load_mac(frame) != interface->mac)
        rl_drop(core, packet, RL_DROP_OTHER_HOST);
    else if (type == RTE_ETHER_TYPE_IPV4 || type == RTE_ETHER_TYPE_IPV6)
        group_ip(core, packet, interface, type == RTE_ETHER_TYPE_IPV4 ? RL_IP4 : RL_IP6);
    else if (rl_type_is_tag(type))
        rl_drop(core, packet, RL_DROP_NO_INTERFACE); /* the kernel would strip a tag of 0, and forward */
    else if (type == RTE_ETHER_TYPE_ARP || rl_frame_is_isis(frame) ||
             rl_has_twin(core, interface->origin.iif))
        rl_punt_local(core, packet, interface->origin.iif);
    else
        rl_drop(core, packet, RL_DROP_UNKNOWN_ETHERTYPE);
}

/* Takes off the tags that lead from `interface` to one on top of it, and returns that. */
static const struct rl_interface *untag(const struct rl_interfaces *interfaces, struct rte_mbuf *packet,
                                        const struct rl_interface *interface)
{
    while (packet->data_len >= RL_ETHER_SIZE + RL_VLAN_SIZE) {
        const struct rl_interface *upper =
            rl_interface_for_vlan(interfaces, interface, rl_vlan_of(rl_packet_data(packet) + RL_ETHER_TYPE));

        if (!upper)
            break;
        rl_packet_pop_vlan(packet);
        interface = upper;
    }
    return interface;
}

const struct rl_origin *rl_ether_other(struct rl_core *core, uint16_t port, struct rte_mbuf *packet,
                                       const struct rl_interface *interface)
{
    if (interface) {
        interface = untag(&core->plane->state.interfaces, packet, interface);

        const uint64_t mac = rl_load_mac(rl_packet_data(packet));
        const uint8_t *ip = rl_packet_ip(packet);

        interface = rl_interface_for_mac(&core->plane->state.interfaces, interface, mac);
        if (mac == rl_mac_to_accept(interface) &&
            (rl_type_precedes(ip, RTE_ETHER_TYPE_IPV4) ||
             (rl_type_precedes(ip, RTE_ETHER_TYPE_IPV6) && !interface->twin.lacks_ip6)))
            return &interface->origin;
    }
    set_aside(core, port, packet, interface);
    return NULL;
}

size_t rl_ether_take_others(struct rl_core *core, uint16_t port, struct rl_vector vectors[RL_FAMILIES],
                            struct rte_mbuf *const *packets, size_t count)
{
    const struct rl_interfaces *interfaces = &core->plane->state.interfaces;
    const struct rl_interface *untagged = rl_interface_on(interfaces, port, 0);
    const struct rl_interface *macvlan =
        untagged ? rl_interface_for_mac(interfaces, untagged, rl_load_mac(rl_packet_data(packets[0]))) : NULL;
    size_t done = 0;

    /* Behind VRRP, all of a LAN's transit is for a macvlan, and so comes in runs too. */
    if (macvlan && macvlan != untagged) {
        done = rl_ether_take_run(core, &vectors[RL_IP4], RL_IP4, macvlan, packets, count);
        if (!macvlan->twin.lacks_ip6)
            done += rl_ether_take_run(core, &vectors[RL_IP6], RL_IP6, macvlan, packets + done, count - done);
    }
    for (; !done || (done < count && rl_type_precedes(rl_packet_ip(packets[done]), RTE_ETHER_TYPE_QINQ));
         done++) {
        const struct rl_origin *origin = rl_ether_other(core, port, packets[done], untagged);

        if (origin) {
            uint8_t *ip = rl_packet_ip(packets[done]);
            const enum rl_family family = rl_type_precedes(ip, RTE_ETHER_TYPE_IPV4) ? RL_IP4 : RL_IP6;

            rl_vector_receive(&vectors[family], family, vectors[family].count++, packets[done], ip, origin);
        }
    }
    return done;
}

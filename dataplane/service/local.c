#include "service/local.h"

#include "pipeline/reject.h"
#include "service/address.h"
#include "service/icmp.h"
#include "service/mld.h"
#include "service/neighbour.h"
#include "service/ping.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

static struct rl_port *twin_of(const struct rl_core *core, const struct rl_interface *interface)
{
    return rl_twin_of(core, interface->origin.iif);
}

/* Counts it as the router's, and gives it to `twin` if that is not NULL. */
static void deliver(struct rl_core *core, struct rte_mbuf *packet, struct rl_port *twin)
{
    if (!twin) {
        rte_pktmbuf_free(packet);
    } else if (!twin->driver->transmit(twin, 0, &packet, 1)) {
        rl_drop(core, packet, RL_DROP_TWIN_FULL);
        return;
    }
    core->counters.delivered++;
}

/* The kernel may proxy the requests that we do not answer, and resolves its neighbours from the answers. */
static void conclude(struct rl_core *core, struct rte_mbuf *packet, const struct rl_interface *interface,
                     enum rl_drop reason, bool for_twin)
{
    if (reason)
        rl_drop(core, packet, reason);
    else
        deliver(core, packet, for_twin ? twin_of(core, interface) : NULL);
}

/* As Linux does by default, IPv4 answers no group's echo, and IPv6 only that of all nodes or routers. */
static bool is_echo_for_us(const struct rl_interface *interface, const struct rl_addr *dst)
{
    if (dst->family == RL_IP6 && rl_addr_is_multicast(dst))
        return rl_load_be64(dst->bytes + 8) == 1 || rl_load_be64(dst->bytes + 8) == 2;
    return !rl_addr_is_multicast(dst) && !rl_addr_is_broadcast(dst) &&
           !rl_interface_has_broadcast(interface, dst);
}

/* Returns whether it took the packet over. */
static bool icmp_input(struct rl_core *core, struct rte_mbuf *packet, const struct rl_interface *interface,
                       unsigned offset)
{
    const uint8_t *ip = rl_packet_ip(packet);
    const enum rl_family family = rl_ip_family(ip);
    const struct rl_addr src = rl_ip_source(ip);
    const struct rl_addr dst = rl_ip_destination(ip);
    const uint8_t type = ip[offset];

    if (offset + RL_ICMP_SIZE > rl_ip_length(ip, family)) {
        rl_drop(core, packet, RL_DROP_TRUNCATED);
    } else if (rl_icmp_checksum(ip, offset)) {
        rl_drop(core, packet, RL_DROP_BAD_CHECKSUM);
    } else if (family == RL_IP6 && (type == ND_NEIGHBOR_SOLICIT || type == ND_NEIGHBOR_ADVERT)) {
        const uint64_t sender = rl_load_mac(rl_packet_data(packet) + RL_ETHER_SOURCE);
        bool for_twin = false;
        const enum rl_drop reason = rl_nd_input(core, ip, offset, sender, interface, &for_twin);

        conclude(core, packet, interface, reason, for_twin);
    } else if (type == (family == RL_IP4 ? ICMP_ECHO : ICMP6_ECHO_REQUEST) &&
               is_echo_for_us(interface, &dst) && !rl_addr_is_unspecified(&src) &&
               !(core->plane->kernel_filters && twin_of(core, interface))) {
        core->counters.delivered++;
        rl_icmp_answer_echo(core, packet, interface, offset);
    } else if (rl_ping_claim(core, ip, offset)) {
        deliver(core, packet, NULL);
    } else {
        return false;
    }
    return true;
}

static void ip_input(struct rl_core *core, struct rte_mbuf *packet, const struct rl_interface *interface)
{
    const uint8_t *ip = rl_packet_ip(packet);
    const enum rl_family family = rl_ip_family(ip);
    const struct rl_transport transport = rl_ip_transport(ip, family);
    const struct rl_addr dst = rl_ip_destination(ip);
    /* Fragments and extension headers are for a host's stack to judge, and we have only the twin's. */
    const bool plain = !transport.fragment && (family == RL_IP4 || transport.offset == RL_IP6_SIZE);
    const bool is_icmp = transport.protocol == rl_icmp_protocol(family);
    struct rl_port *twin = twin_of(core, interface);

    if (rl_address_is_yielded(core->plane, interface, &dst)) {
        rl_drop(core, packet, RL_DROP_DUPLICATE_ADDRESS);
        return;
    }
    if (plain && is_icmp && icmp_input(core, packet, interface, transport.offset))
        return;
    if (twin || (family == RL_IP6 && is_icmp && !transport.fragment &&
                 rl_mld_input(core, interface, ip, transport.offset)))
        deliver(core, packet, twin);
    else if (plain && (transport.protocol == IPPROTO_UDP || transport.protocol == IPPROTO_TCP) &&
             !rl_interface_has_broadcast(interface, &dst))
        rl_reject(core, packet, interface->origin.iif, RL_DROP_PORT_UNREACHABLE, 0);
    else
        rl_drop(core, packet, RL_DROP_NO_TWIN);
}

void rl_local_input(struct rl_core *core, struct rte_mbuf *packet)
{
    const struct rl_interface *interface = rl_core_interface(core, rl_packet_notes(packet)->iif);
    const uint16_t type = rl_load_be16(rl_packet_data(packet) + RL_ETHER_TYPE);
    bool for_twin = false;

    if (!interface || interface->type->loopback) {
        rl_drop(core, packet, RL_DROP_NO_INTERFACE);
    } else if (type == RTE_ETHER_TYPE_IPV4 || type == RTE_ETHER_TYPE_IPV6) {
        ip_input(core, packet, interface);
    } else if (type == RTE_ETHER_TYPE_ARP) {
        const enum rl_drop reason = rl_arp_input(core, packet, interface, &for_twin);

        conclude(core, packet, interface, reason, for_twin);
    } else {
        conclude(core, packet, interface, twin_of(core, interface) ? RL_DROP_NONE : RL_DROP_NO_TWIN, true);
    }
}

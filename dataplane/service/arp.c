/* ARP, RFC 826. */
#include "service/address.h"
#include "service/neighbour.h"

#include <rte_arp.h>

#include <net/if_arp.h>

#define ARP_SIZE sizeof(struct rte_arp_hdr)
#define PROTOCOL offsetof(struct rte_arp_hdr, arp_protocol)
#define OPCODE offsetof(struct rte_arp_hdr, arp_opcode)
#define ARP(field) offsetof(struct rte_arp_hdr, arp_data.field)

/* Ethernet and IPv4, with their address lengths. */
static const uint8_t preamble[OPCODE] = {0x00, 0x01, 0x08, 0x00, 6, 4};

static void send_arp(struct rl_core *core, const struct rl_interface *interface, uint16_t opcode,
                     const struct rl_addr *own, const struct rl_addr *peer, uint64_t peer_mac)
{
    struct rte_mbuf *packet = rl_packet_create(RL_ETHER_SIZE + ARP_SIZE);

    if (!packet) {
        core->counters.drops[RL_DROP_NO_BUFFER]++;
        return;
    }
    uint8_t *arp = rl_packet_data(packet) + RL_ETHER_SIZE;

    memcpy(arp, preamble, sizeof(preamble));
    rl_store_be16(arp + OPCODE, opcode);
    rl_store_mac(arp + ARP(arp_sha), interface->mac);
    memcpy(arp + ARP(arp_sip), own->bytes, 4);
    rl_store_mac(arp + ARP(arp_tha), opcode == RTE_ARP_OP_REPLY ? peer_mac : 0);
    memcpy(arp + ARP(arp_tip), peer->bytes, 4);
    rl_transmit_direct(core, packet, interface, peer_mac ? peer_mac : RL_MAC_BITS, RTE_ETHER_TYPE_ARP);
}

void rl_arp_solicit(struct rl_core *core, const struct rl_interface *interface, const struct rl_addr *target,
                    uint64_t mac)
{
    const struct rl_addr *own = rl_address_towards(core->plane, interface, NULL, target);

    send_arp(core, interface, RTE_ARP_OP_REQUEST, own ? own : &(struct rl_addr){.family = RL_IP4}, target,
             mac);
}

/* RFC 5227 2.3. */
void rl_arp_announce(struct rl_core *core, const struct rl_interface *interface, const struct rl_addr *own)
{
    send_arp(core, interface, RTE_ARP_OP_REQUEST, own, own, 0);
}

/* RFC 1042: IEEE 802's hardware type means the same addresses as Ethernet's. */
static bool is_for_ip_on_ethernet(const uint8_t *arp)
{
    const uint16_t hardware = rl_load_be16(arp);

    return (hardware == ARPHRD_ETHER || hardware == ARPHRD_IEEE802) &&
           memcmp(arp + PROTOCOL, preamble + PROTOCOL, sizeof(preamble) - PROTOCOL) == 0;
}

enum rl_drop rl_arp_input(struct rl_core *core, const struct rte_mbuf *packet,
                          const struct rl_interface *interface, bool *for_twin)
{
    const uint8_t *arp = rl_packet_data(packet) + RL_ETHER_SIZE;

    if (packet->data_len < RL_ETHER_SIZE + ARP_SIZE || !is_for_ip_on_ethernet(arp))
        return RL_DROP_BAD_ARP;

    const uint16_t opcode = rl_load_be16(arp + OPCODE);
    const struct rl_addr target = rl_addr_from(RL_IP4, arp + ARP(arp_tip));
    const struct rl_interface *answerer =
        opcode == RTE_ARP_OP_REQUEST ? rl_address_answerer(core->plane, interface, &target) : interface;
    /* Like Linux, we answer for any of our addresses in the VRF, which unnumbered links need. */
    const bool asks_for_us =
        opcode == RTE_ARP_OP_REQUEST && answerer && rl_address_is_in_vrf(core->plane, answerer, &target);
    const struct rl_evidence sender = {
        .addr = rl_addr_from(RL_IP4, arp + ARP(arp_sip)),
        .mac = rl_load_mac(arp + ARP(arp_sha)),
        .create = asks_for_us,
        .confirms = opcode == RTE_ARP_OP_REPLY && rl_load_mac(rl_packet_data(packet)) == interface->mac,
        .override = true,
    };

    /* RFC 1812 3.3.2: never believe that a host is at a broadcast or multicast address. */
    if ((opcode != RTE_ARP_OP_REQUEST && opcode != RTE_ARP_OP_REPLY) || !rl_mac_is_unicast(sender.mac) ||
        rl_addr_is_multicast(&sender.addr) || rl_addr_is_broadcast(&sender.addr) ||
        rl_addr_is_loopback(&sender.addr) || rl_interface_has(answerer ? answerer : interface, &sender.addr))
        return RL_DROP_BAD_ARP;
    *for_twin = answerer && (!asks_for_us || answerer->twin.answers_arp);
    if (asks_for_us && !*for_twin)
        send_arp(core, answerer, RTE_ARP_OP_REPLY, &target, &sender.addr, sender.mac);
    rl_neighbour_learn(core, interface->origin.iif, &sender);
    return RL_DROP_NONE;
}

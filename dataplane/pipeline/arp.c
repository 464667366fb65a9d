/* ARP, RFC 826. */
#include "pipeline/neighbour.h"

#include <rte_arp.h>

#define ARP_SIZE sizeof(struct rte_arp_hdr)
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
    const struct rl_addr *own = rl_interfaces_source(&core->plane->state.interfaces, interface, target);

    send_arp(core, interface, RTE_ARP_OP_REQUEST, own ? own : &(struct rl_addr){.family = RL_IP4}, target,
             mac);
}

/* Like Linux, we answer for any of our addresses in the interface's VRF, which unnumbered links need. */
static bool is_own(const struct rl_interfaces *interfaces, const struct rl_interface *interface,
                   const struct rl_addr *addr)
{
    for (unsigned id = 0, limit = rl_acquire(interfaces->limit); id < limit; id++) {
        const struct rl_interface *other = rl_interface_get(interfaces, id);

        if (other && other->origin.vrf == interface->origin.vrf && rl_interface_has(other, addr))
            return true;
    }
    return false;
}

enum rl_drop rl_arp_input(struct rl_core *core, const struct rte_mbuf *packet,
                          const struct rl_interface *interface, bool *for_twin)
{
    const struct rl_state *state = &core->plane->state;
    const uint8_t *arp = rl_packet_data(packet) + RL_ETHER_SIZE;

    if (packet->data_len < RL_ETHER_SIZE + ARP_SIZE || memcmp(arp, preamble, sizeof(preamble)) != 0)
        return RL_DROP_BAD_ARP;

    const uint16_t opcode = rl_load_be16(arp + OPCODE);
    const struct rl_addr target = rl_addr_from(RL_IP4, arp + ARP(arp_tip));
    const bool asks_for_us = opcode == RTE_ARP_OP_REQUEST &&
                             rl_sieve_may_hold(&state->sieves[RL_IP4], RL_IP4, target.bytes) &&
                             is_own(&state->interfaces, interface, &target);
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
        rl_addr_is_loopback(&sender.addr) || rl_interface_has(interface, &sender.addr))
        return RL_DROP_BAD_ARP;
    if (asks_for_us)
        send_arp(core, interface, RTE_ARP_OP_REPLY, &target, &sender.addr, sender.mac);
    rl_neighbour_learn(core, interface->origin.iif, &sender);
    *for_twin = opcode == RTE_ARP_OP_REPLY || rl_addr_equal(&sender.addr, &target);
    return RL_DROP_NONE;
}

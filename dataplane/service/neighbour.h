/* The neighbour state machine of RFC 4861 7.3, which serves ARP too. All of it is the service thread's. */
#pragma once

#include "service/context.h"

/* What an ARP or ND message says about a neighbour. */
struct rl_evidence {
    struct rl_addr addr;
    uint64_t mac;  /* 0 if it gives none */
    bool create;   /* it asked for us, so we are likely to need it */
    bool confirms; /* it answers our probe */
    bool override; /* it may replace the MAC address that we know */
};

void rl_neighbour_learn(struct rl_core *core, uint16_t interface, const struct rl_evidence *evidence);

/* Takes over a packet whose notes name its neighbour, and sends it once that is resolved. */
void rl_neighbour_hold(struct rl_core *core, struct rte_mbuf *packet);

/* Acts on the deadlines that have passed, and on the writer's changes. */
void rl_neighbours_tick(struct rl_core *core);

/* Frees every held packet. */
void rl_neighbours_release(struct rl_core *core);

/*
 * arp.c and nd.c. A `mac` of 0 asks the whole link. The inputs return a reason if the message is unsound, and
 * otherwise say whether the twin should see it.
 */
void rl_arp_solicit(struct rl_core *core, const struct rl_interface *interface, const struct rl_addr *target,
                    uint64_t mac);
void rl_nd_solicit(struct rl_core *core, const struct rl_interface *interface, const struct rl_addr *target,
                   uint64_t mac);
void rl_arp_announce(struct rl_core *core, const struct rl_interface *interface, const struct rl_addr *own);
void rl_nd_announce(struct rl_core *core, const struct rl_interface *interface, const struct rl_addr *own);
void rl_nd_probe(struct rl_core *core, const struct rl_interface *interface, const struct rl_addr *own);
enum rl_drop rl_arp_input(struct rl_core *core, const struct rte_mbuf *packet,
                          const struct rl_interface *interface, bool *for_twin);
enum rl_drop rl_nd_input(struct rl_core *core, const uint8_t *ip, unsigned offset, uint64_t sender,
                         const struct rl_interface *interface, bool *for_twin);

static inline bool rl_mac_is_unicast(uint64_t mac)
{
    return mac && !(mac & RTE_ETHER_GROUP_ADDR);
}

static inline struct rl_addr rl_solicited_node(const struct rl_addr *target)
{
    struct rl_addr group = {{0xff, 0x02, [11] = 1, 0xff}, RL_IP6};

    memcpy(group.bytes + RL_SOLICITED_PREFIX, target->bytes + RL_SOLICITED_PREFIX, 16 - RL_SOLICITED_PREFIX);
    return group;
}

/* RFC 2464 section 7. */
static inline uint64_t rl_multicast_mac(const struct rl_addr *group)
{
    return 0x3333 | (uint64_t)rl_load32(group->bytes + 12) << 16;
}

/*
 * Packet buffers. A frame always fits one buffer, so no stage meets a chain.
 *
 * Pools last as long as the process, since a packet can outlive the port, and in a lab the router,
 * that received it.
 */
#pragma once

#include "base/common.h"

#include <rte_mbuf.h>

/* Each buffer's private area, where a packet that leaves the fast path carries its notes. */
#define RL_PACKET_NOTES 64

#define RL_MAX_FRAME (RL_MAX_MTU + 18) /* with an Ethernet header and one VLAN tag */

bool rl_pools_start(void);

/* The shared pool for frames of this length. */
struct rte_mempool *rl_pool_shared(uint32_t frame_length);

/* A pool for one device's queues, on its NUMA node. */
struct rte_mempool *rl_pool_for_device(uint16_t device, uint32_t frame_length, unsigned count, int node);

/* Gives the shared pools what this thread has cached. A few dozen idle threads would otherwise empty them. */
void rl_pools_flush(void);

/* A packet of `length` uninitialised bytes, or NULL. */
struct rte_mbuf *rl_packet_create(uint32_t length);
struct rte_mbuf *rl_packet_copy(const void *frame, uint32_t length);

RL_INLINE uint8_t *rl_packet_data(const struct rte_mbuf *packet)
{
    return rte_pktmbuf_mtod(packet, uint8_t *);
}

RL_INLINE void rl_packet_set_length(struct rte_mbuf *packet, uint32_t length)
{
    packet->pkt_len = length;
    packet->data_len = (uint16_t)length;
}

/* Whether the NIC found the IPv4 header's checksum good. In a tunnel its verdict is on the inner header. */
RL_INLINE bool rl_packet_checksum_is_verified(const struct rte_mbuf *packet)
{
    return (packet->ol_flags & RTE_MBUF_F_RX_IP_CKSUM_MASK) == RTE_MBUF_F_RX_IP_CKSUM_GOOD &&
           RTE_ETH_IS_IPV4_HDR(packet->packet_type) && !(packet->packet_type & RTE_PTYPE_TUNNEL_MASK);
}

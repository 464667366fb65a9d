/*
 * Packet buffers. A frame always fits one buffer, so no stage meets a chain.
 *
 * Pools last as long as the process, since a packet can outlive the port, and in a lab the router,
 * that received it.
 */
#pragma once

#include "base/common.h"
#include "base/drop.h"

#include <rte_mbuf.h>

/* Each buffer's private area: the notes of a packet that leaves the fast path, then a feature's metadata. */
#define RL_PACKET_NOTES 64
#define RL_PACKET_METADATA 192

#define RL_MAX_FRAME (RL_MAX_MTU + 22) /* with an Ethernet header and two VLAN tags */

/* The packet types that show a tunnel. Some NICs name only what is inside one. */
#define RL_TUNNEL_TYPES (RTE_PTYPE_TUNNEL_MASK | RTE_PTYPE_INNER_L3_MASK)

bool rl_pools_start(void);

/* The shared pool for frames of this length. For jumbo frames it is NULL until it has been provided. */
struct rte_mempool *rl_pool_shared(uint32_t frame_length);

/* The same, made if need be. That takes tens of milliseconds, so it is not for the packet path. */
struct rte_mempool *rl_pool_provide(uint32_t frame_length);

static inline bool rl_pool_provide_for_mtu(uint32_t mtu)
{
    return rl_pool_provide(mtu + RL_MAX_FRAME - RL_MAX_MTU) != NULL;
}

/* A device's share of a pool. */
struct rl_pool_claim {
    struct rte_mempool *pool;
    unsigned count;
};

/*
 * Sets `count` buffers aside on a NUMA node, in a pool that other devices there use too, so that frames pass
 * between them uncopied. A pool that is to be `mapped` by the kernel is not shared. On failure `pool` is
 * NULL.
 */
struct rl_pool_claim rl_pool_claim(uint32_t frame_length, unsigned count, int node, bool mapped);
void rl_pool_release(struct rl_pool_claim *claim);

/* Gives the shared pools what this thread has cached. A few dozen idle threads would otherwise empty them. */
void rl_pools_flush(void);

/* A packet of `length` uninitialised bytes, or NULL. */
struct rte_mbuf *rl_packet_create(uint32_t length);
struct rte_mbuf *rl_packet_copy(const void *frame, uint32_t length);

/* Why a frame that has arrived could not be given a packet. */
static inline enum rl_drop rl_packet_failure(uint32_t length)
{
    if (length > RL_MAX_FRAME)
        return RL_DROP_RX_TOO_LONG;
    return rl_pool_shared(length) ? RL_DROP_NO_BUFFER : RL_DROP_RX_OVER_MTU;
}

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
           RTE_ETH_IS_IPV4_HDR(packet->packet_type) && !(packet->packet_type & RL_TUNNEL_TYPES);
}

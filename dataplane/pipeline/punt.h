/*
 * The way to the service thread. A packet is classed and policed by the core that has it, before it takes
 * a place in a ring. A port number earns nothing: peers are those to whom the twins have been talking.
 */
#pragma once

#include "pipeline/core.h"

#define RL_PORT_BFD_ECHO 3785

/* A packet in a jumbo buffer counts as this many when it waits, since that pool is the smaller. */
static inline unsigned rl_packet_weight(const struct rte_mbuf *packet)
{
    return packet->buf_len > RTE_MBUF_DEFAULT_BUF_SIZE ? 4 : 1;
}

/* These take the packet over. */
void rl_punt(struct rl_core *core, struct rte_mbuf *packet, enum rl_punt_class class);
void rl_punt_local(struct rl_core *core, struct rte_mbuf *packet, uint16_t iif);

/* `rates` are in packets a second. */
int rl_punts_init(struct rl_plane *plane, const unsigned rates[RL_PUNT_QUEUES]);
void rl_punts_release(struct rl_plane *plane);

/* For the service thread: a neighbour has answered us, or the operator vouches for it. */
void rl_punts_trust(struct rl_plane *plane, uint16_t interface, uint64_t mac);

/*
 * For the service thread: learns whom to expect from a frame that the interface's twin is sending. Returns
 * whether it is a routing protocol's, ARP or ND.
 */
bool rl_punts_expect_answers(struct rl_plane *plane, uint16_t interface, const struct rte_mbuf *packet);

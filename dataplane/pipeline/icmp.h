/* ICMP and ICMPv6: errors, echo, and sending the router's own messages. */
#pragma once

#include "pipeline/core.h"

#define RL_DEFAULT_TTL 64
#define RL_ICMP_SIZE 8
#define RL_ICMP_CHECKSUM 2

static inline uint8_t rl_icmp_protocol(enum rl_family family)
{
    return family == RL_IP4 ? IPPROTO_ICMP : IPPROTO_ICMPV6;
}

/*
 * Drops a validated packet, and has its sender told if the reason has an ICMP error and the RFCs and
 * the rate limit allow one. `detail` is the error's second word. Any core may call this.
 */
void rl_reject(struct rl_core *core, struct rte_mbuf *packet, uint16_t iif, enum rl_drop reason,
               uint32_t detail);

/* The rest is for the service thread. These two take the packet over. */
void rl_icmp_send_error(struct rl_core *core, struct rte_mbuf *packet);
void rl_icmp_answer_echo(struct rl_core *core, struct rte_mbuf *packet, const struct rl_interface *interface,
                         unsigned offset);

/* A packet with this IP header, and after it `fields->payload_length` bytes to fill. NULL if none is free. */
struct rte_mbuf *rl_icmp_create(struct rl_core *core, struct rl_ip_fields fields);

/* The checksum of the ICMP message at `offset`: 0 if it is intact. */
uint16_t rl_icmp_checksum(const uint8_t *ip, unsigned offset);
void rl_icmp_set_checksum(uint8_t *ip);

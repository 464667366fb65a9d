/* ICMP and ICMPv6: errors, echo, and sending the router's own messages. */
#pragma once

#include "service/context.h"

/* These two take the packet over. */
void rl_icmp_send_error(struct rl_core *core, struct rte_mbuf *packet);
void rl_icmp_answer_echo(struct rl_core *core, struct rte_mbuf *packet, const struct rl_interface *interface,
                         unsigned offset);

/* A packet with this IP header, and after it `fields->payload_length` bytes to fill. NULL if none is free. */
struct rte_mbuf *rl_icmp_create(struct rl_core *core, struct rl_ip_fields fields);

void rl_icmp_set_checksum(uint8_t *ip);

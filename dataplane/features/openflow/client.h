/* The switch, as the control plane sees it. Every call but the last needs the writer's lock. */
#pragma once

#include "features/openflow/spec.h"

struct rl_router;

/* Changes wait for a commit or a roll-back. The caller has checked them, and all that they name exists. */

/* Adds a flow, or replaces the one with this match and priority. With no program, it deletes that one. */
int rl_router_put_flow(struct rl_router *router, uint8_t table, uint16_t priority,
                       const uint8_t value[RL_MATCH_SIZE], const uint8_t mask[RL_MATCH_SIZE],
                       uint32_t counter, const void *program, size_t size);

/* Sets the settings, a meter or a group. With a `size` of 0, it deletes it. */
int rl_router_put_switch_object(struct rl_router *router, uint32_t place, const void *object, size_t size);

/* When it returns, no worker has anything that was replaced. After rl_router_prepare() it cannot fail. */
int rl_router_commit_switch(struct rl_router *router);
void rl_router_roll_back_switch(struct rl_router *router);

/* Counter 0 is never used. One may be cleared only while nothing in force names it. */
struct rl_flow_counter rl_router_flow_counter(struct rl_router *router, uint32_t counter);
void rl_router_clear_flow_counter(struct rl_router *router, uint32_t counter);
struct rl_table_counter rl_router_table_counter(struct rl_router *router, uint8_t table);

/* Queues a frame for the first worker to run a program on. Settings must have been committed. */
int rl_router_packet_out(struct rl_router *router, uint32_t in_port, const void *program, size_t size,
                         const void *frame, size_t length);

/* It must succeed before the settings allow packet-ins. Returns an eventfd that tells of them. */
int rl_router_police_packet_ins(struct rl_router *router, unsigned per_second);

/* Visits up to a few hundred, and rings again if there are more. One thread at a time may call it. */
void rl_router_read_packet_ins(struct rl_router *router,
                               void (*visitor)(void *context, const struct rl_packet_in *packet_in),
                               void *context);

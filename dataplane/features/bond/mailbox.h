/*
 * How an LACPDU gets from a worker to the service thread. Only a link's latest is kept, since it says all
 * that the earlier ones did. So a flood takes no room, and no flood of anything else crowds one out.
 */
#pragma once

#include "port/lacp.h"

/* A sequence lock, so that a worker never waits. */
struct rl_mailbox {
    uint64_t version; /* twice the number of LACPDUs, and one more while a worker writes */
    uint64_t head[RL_LACPDU_HEAD / sizeof(uint64_t)];
};

void rl_mailbox_post(struct rl_mailbox *mailbox, const uint8_t head[RL_LACPDU_HEAD]);

/* Returns the version that it has copied, or 0 if it is empty or a worker was writing. */
uint64_t rl_mailbox_read(const struct rl_mailbox *mailbox, uint8_t head[RL_LACPDU_HEAD]);

/* Changes to a packet's headers that keep its checksums right, and their undoing. */
#pragma once

#include "features/firewall/batch.h"

/* Whether the packet's connection translates this side of it. */
RL_INLINE bool rl_is_translated(const struct rl_passage *passage, enum rl_side side)
{
    return rl_has_flow(passage) && passage->flow.status & RL_SOURCE_NAT << (side ^ passage->direction);
}

/* Gives that side the address and port that its connection has for it. */
void rl_translate(uint8_t *ip, struct rl_passage *passage, enum rl_side side);

/* Translates the batch's live packets, except those masqueraded on another interface, which it returns. */
rl_packet_set rl_translate_all(const struct rl_batch *batch);

void rl_set_dscp(uint8_t *ip, struct rl_passage *passage, uint8_t dscp);

/* It only ever lowers the option, and adds none. */
void rl_clamp_mss(uint8_t *ip, struct rl_passage *passage, uint16_t mss);

/* Takes back all of the above. */
void rl_undo_rewrites(uint8_t *ip, struct rl_passage *passage);

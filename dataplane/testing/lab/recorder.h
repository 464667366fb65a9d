/* What one direction of a wire remembers of its frames. Its user serialises all calls. */
#pragma once

#include "testing/lab/spec.h"

#define RL_RECENT_FRAMES 256
#define RL_RECENT_BYTES 232 /* of each: an ICMP error's quoted headers fit */

struct rl_recorder {
    uint64_t count;
    bool capturing;
    uint8_t *captured; /* records, each with its frame and aligned for the next */
    size_t used, room;
    uint64_t missed;
    struct rl_recent_frame {
        struct rl_wire_record record;
        uint8_t frame[RL_RECENT_BYTES];
    } recent[RL_RECENT_FRAMES];
};

/* Returns the `order` of the first of `count` frames. */
uint64_t rl_recorder_take_places(unsigned count);

void rl_recorder_add(struct rl_recorder *recorder, const struct rte_mbuf *packet, uint64_t time,
                     uint64_t order, enum rl_wire_fate fate);
void rl_recorder_list_recent(const struct rl_recorder *recorder, rl_wire_visitor *visitor, void *context);

/* Frees what was captured, too. `visitor` may be NULL. Returns how many frames found no room. */
uint64_t rl_recorder_take_captured(struct rl_recorder *recorder, rl_wire_visitor *visitor, void *context);

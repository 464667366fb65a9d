/* What passes between a hook and its client. */
#pragma once

#include "base/addr.h"

#define RL_MAX_HOOKS 64
#define RL_HOOK_BATCH 1024

struct rl_router;

/* What can become of a packet that a hook's rule matches: a client's verdict, or a cause of the fallback. */
enum rl_fate {
    RL_FATE_UNDECIDED,
    RL_FATE_DROPPED,
    RL_FATE_RESUMED,
    RL_FATE_SENT,
    RL_FATE_REPLIED,
    RL_FATE_ABSENT,
    RL_FATE_FULL,
    RL_FATE_LATE,
    RL_FATES,
};

/* One packet of a batch. The first four are offsets into the batch's bytes. */
struct rl_hooked {
    uint32_t start, transport, payload, end;
    uint32_t protocol, iif, mark, fragment;
};

struct rl_hook_batch {
    unsigned count;
    size_t size;
    struct rl_hooked packets[RL_HOOK_BATCH];
    uint8_t bytes[256 << 10];
};

/* What a verdict may add to its fate. */
struct rl_amendment {
    unsigned index; /* in the batch */
    uint32_t mark;
    uint16_t oif;
    struct rl_addr via;    /* may be unspecified */
    const uint8_t *packet; /* an IP packet to take its place, unless `length` is 0 */
    size_t length;
};

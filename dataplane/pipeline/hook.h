/*
 * Packet hooks. A core copies the packet into the hook's spool and frees its buffer. The client reads the
 * copy and writes its verdict beside it. The service thread takes the records in order, each when it is
 * decided or overdue, and carries out the verdict or the rule's fallback.
 */
#pragma once

#include "base/spool.h"
#include "pipeline/client.h"
#include "state/interface.h"
#include "state/policy.h"

#include <pthread.h>

struct rl_core;
struct rl_plane;

struct rl_hook {
    bool attached;
    uint64_t patience; /* how long a packet may wait for its verdict */
    struct rl_spool spool;

    /* The client and the service thread meet under this. Workers never take it. */
    pthread_mutex_t lock;
    uint64_t abandoned; /* the records before this position were a departed client's */
    unsigned batch_count;
    uint64_t batch[RL_HOOK_BATCH]; /* the positions of the packets that the client holds */
};

struct rl_hooks {
    struct rl_hook *all[RL_MAX_HOOKS]; /* each is published for its first client, and lasts */
    unsigned limit;                    /* no such hook's number has reached this */
    uint64_t deadline;                 /* the service thread's next work here; 0 for at once */
};

/* The way back into the rules, as ids: the list may have changed by then. */
struct rl_bookmark {
    uint32_t priority, counter;
    uint32_t mark;
    uint16_t iif;
    uint8_t hook;
    bool drops; /* the fallback */
};

/* A record in a hook's spool. */
struct rl_away {
    struct rl_record record;
    uint16_t length;
    bool decided;
    uint8_t fate;
    uint64_t deadline;
    struct rl_amendment *amendment; /* one allocation with its packet, or NULL */
    struct rl_bookmark bookmark;
    uint8_t frame[];
};

/* For the walk. Returns whether the rule ends it, after which the packet must come to rl_hook_offer(). */
bool rl_hook_claims(struct rl_core *core, const struct rl_rule *rule, struct rte_mbuf *packet,
                    const struct rl_origin *origin);
void rl_hook_offer(struct rl_core *core, struct rte_mbuf *packet);

/* The service thread's work. Returns how many packets it handled. */
unsigned rl_hooks_step(struct rl_core *core);

/* No core may be left. */
void rl_hooks_release(struct rl_hooks *hooks);

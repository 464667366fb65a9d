/*
 * Rates that are shared fairly, and memories of whom to favour. Every core uses them without a lock.
 *
 * rte_meter would need one: its buckets are several words, and it takes its rates in TSC cycles.
 */
#pragma once

#include "base/common.h"

/* What the service thread is given, in the order that it serves them. Each has a rate and a ring. */
enum rl_punt_class {
    RL_PUNT_ROUTING,
    RL_PUNT_NEIGHBOUR,
    RL_PUNT_ESTABLISHED,
    RL_PUNT_ECHO,
    RL_PUNT_LOCAL, /* whatever else is for the router; rl_punt() picks out the four above */
    RL_PUNT_UNRESOLVED,
    RL_PUNT_TOO_BIG, /* apart from the other errors, so that no flood of those stops MTU discovery */
    RL_PUNT_ERROR,
    RL_PUNT_KERNEL, /* the slow path, which goes to the twins a burst at a time */
    RL_PUNT_QUEUES,
};

/*
 * Anyone may use a whole rate that nobody else wants. But each rank may overdraw it further than the one
 * below, so a flood leaves the higher ranks a reserve that it cannot reach.
 */
enum rl_rank {
    RL_RANK_GREEDY,
    RL_RANK_MODEST_SOURCE, /* which a flood from forged sources has too */
    RL_RANK_QUIET_LINK,
    RL_RANK_KNOWN, /* and modest */
    RL_RANKS,
    RL_RANK_REFUSED = RL_RANKS,
};

/* Of a rate, the part that a modest source or a quiet link keeps within. */
#define RL_POLICE_SHARES 16

#define RL_POLICE_BUCKETS 512

/* Each bucket is one word: the time until which its packets have been paid for. */
struct rl_policer {
    uint64_t interval; /* between packets, on average; 0 to pass none */
    uint64_t depth;    /* how far ahead of the time a bucket may run */
    uint64_t all __attribute__((aligned(64)));
    uint64_t links[RL_POLICE_BUCKETS];
    uint64_t sources[RL_POLICE_BUCKETS];
    uint64_t known[RL_POLICE_BUCKETS]; /* apart, so that forged sources do not use up their shares */
};

struct rl_sender {
    uint64_t hash;
    uint16_t interface;
    bool known;
};

/* Charges one bucket, unless it has run `depth` ahead of the time. Returns whether it could. */
bool rl_bucket_pay(uint64_t *paid_until, uint64_t price, uint64_t depth, uint64_t now);

void rl_policer_init(struct rl_policer *policer, unsigned per_second, unsigned burst);

/* Charges for one packet. */
enum rl_rank rl_police(struct rl_policer *policer, const struct rl_sender *sender, uint64_t now);

/* How much of `whole` a rank may use: from a half, up to all of it. */
static inline uint64_t rl_rank_part(enum rl_rank rank, uint64_t whole)
{
    return whole * (RL_RANK_KNOWN + rank) / (2 * RL_RANK_KNOWN);
}

#define RL_RECENT_ROWS 2048
#define RL_RECENT_WAYS 4

/* The hashes that were added last. The service thread writes it, and a reader may miss one that is moving. */
struct rl_recent {
    uint64_t rows[RL_RECENT_ROWS][RL_RECENT_WAYS];
};

bool rl_recent_has(const struct rl_recent *recent, uint64_t hash);
void rl_recent_add(struct rl_recent *recent, uint64_t hash);
void rl_recent_remove(struct rl_recent *recent, uint64_t hash);

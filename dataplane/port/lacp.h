/*
 * LACP (IEEE 802.1AX-2014, clause 6.4), for a router's bonds and a lab's switches. It is given the time.
 *
 * This end is always active, and has one aggregator. A link with no partner never joins that, and one with a
 * partner does so without the standard's optional wait for others.
 */
#pragma once

#include "base/headers.h"

#define RL_LACPDU_HEAD 56 /* how much of the frame says anything: up to the end of the partner's part */

enum {
    RL_LACP_ACTIVE = 1 << 0,
    RL_LACP_SHORT_TIMEOUT = 1 << 1,
    RL_LACP_AGGREGATING = 1 << 2,
    RL_LACP_IN_SYNC = 1 << 3,
    RL_LACP_COLLECTING = 1 << 4,
    RL_LACP_DISTRIBUTING = 1 << 5,
    RL_LACP_DEFAULTED = 1 << 6,
    RL_LACP_EXPIRED = 1 << 7,
};

struct rl_lacp_end {
    uint64_t system;
    uint16_t system_priority, key, port_priority, port;
    uint8_t state;
};

/* One link. */
struct rl_lacp {
    struct rl_lacp_end actor, partner;
    bool must_tell;    /* the partner is out of date */
    uint64_t expires;  /* what was heard of the partner */
    uint64_t told;     /* when the last LACPDU went */
    uint64_t turns[3]; /* from when the next few may go, since at most three go in a second */
};

/* These two are for a frame of the slow protocols. The second turns a marker into its response (6.5.4.2). */
bool rl_is_lacpdu(const struct rte_mbuf *packet);
bool rl_lacp_answer_marker(struct rte_mbuf *packet, uint64_t source);

/* Call it before the rest, whenever the link has carrier. It starts afresh if it is new or has been zeroed.
 */
void rl_lacp_configure(struct rl_lacp *link, uint64_t system, uint16_t key, uint16_t port, bool fast,
                       uint64_t now);

/* `frame` has passed rl_is_lacpdu(). */
void rl_lacp_hear(struct rl_lacp *link, const uint8_t frame[RL_LACPDU_HEAD], uint64_t now);

/*
 * Runs the timers of one aggregator's links, and sets their actors' states. Of several partners, the one in
 * use is kept for as long as it has `least` links in sync.
 */
void rl_lacp_aggregate(struct rl_lacp *const *links, unsigned count, unsigned least, uint64_t now);

/* The LACPDU that is due, or NULL. It lowers `deadline` to when the link next needs attention. */
struct rte_mbuf *rl_lacp_tell(struct rl_lacp *link, uint64_t source, uint64_t now, uint64_t *deadline);

/* An LACPDU that has the partner stop using the link at once, or NULL for want of a buffer. */
struct rte_mbuf *rl_lacp_farewell(struct rl_lacp *link, uint64_t source);

/* Whether the link leads back to this same system. */
bool rl_lacp_is_looped(const struct rl_lacp *link);

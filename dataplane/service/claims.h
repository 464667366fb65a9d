/*
 * Where the announcing of each of the router's addresses stands.
 *
 * Only the service thread changes any of this. It holds the next-hop lock to change what the writer reads:
 * `links`, and each claim's `rival`.
 */
#pragma once

#include "state/interface.h"

/* RFC 4291 2.7.1: a solicited-node group has the address's bytes from this one on. */
#define RL_SOLICITED_PREFIX 13

enum rl_claim_step {
    RL_CLAIM_PROBE,    /* when it is due, ask whether another node has the address */
    RL_CLAIM_LISTEN,   /* until it is due, an answer makes it a duplicate */
    RL_CLAIM_ANNOUNCE, /* when it is due, tell the link */
    RL_CLAIM_DONE,
};

/* One address of one interface. */
struct rl_claim {
    struct rl_addr addr;
    enum rl_claim_step step;
    uint64_t due;
    uint64_t rival; /* the MAC address of another node that has it, or 0 */
    uint8_t report; /* the type of MLD record that its solicited-node group is owed, or 0 */
};

/* An interface with a port, as it was when last looked at. */
struct rl_claims {
    uint64_t mac;
    uint16_t port, vlan;
    bool running;
    uint64_t due;           /* no claim is due before this */
    uint64_t reports_due;   /* when the MLD records that are owed go */
    uint64_t mld1_until;    /* a querier that knows only version 1 is present until then */
    uint8_t routers_report; /* as a claim's `report`, for the all-routers group */
    unsigned count;
    struct rl_claim claims[]; /* sorted so that those of one solicited-node group are together */
};

struct rl_announcer {
    struct rl_claims *links[RL_MAX_INTERFACES]; /* by interface */
    unsigned limit;                             /* no id has reached this */
    unsigned next;                              /* the interface whose turn it is */
    uint64_t deadline;
    uint64_t refill;     /* when `allowance` is renewed */
    int allowance;       /* of frames */
    bool stale;          /* there was no memory to follow some change */
    bool changed;        /* the duplicates have, since rl_announcer_take_change() */
    unsigned duplicates; /* how many there are; the writer may read this at any time */
};

/* The order of a link's claims. */
int rl_claims_compare(const void *one, const void *other);

/* `link` may be NULL. */
struct rl_claim *rl_claims_find(const struct rl_claims *link, const struct rl_addr *addr);

/* Has the next tick after `time` look at the interface's claims and reports. */
void rl_announcer_schedule(struct rl_announcer *announcer, struct rl_claims *link, uint64_t time);

bool rl_is_duplicate(const struct rl_announcer *announcer, uint16_t interface, const struct rl_addr *addr);

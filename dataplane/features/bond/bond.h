/*
 * Bonds. A bond is an Ethernet interface on a logical port, so its VLANs, neighbours and twin are as on any
 * other. Its members are the ports' own interfaces that have it as their `master`.
 *
 * frames.c moves bursts between the members' ports and the bond's. members.c, on the service thread, decides
 * which members are in use. It looks at the interfaces afresh at each step, so transactions need not tell it.
 */
#pragma once

#include "features/bond/mailbox.h"
#include "features/bond/spec.h"
#include "pipeline/core.h"
#include "port/lacp.h"

#define RL_BOND_BUCKETS 1024

enum rl_bond_policy {
    RL_BOND_LAYER2,
    RL_BOND_LAYER2_3,
    RL_BOND_LAYER3_4
};

/* As routelet/_features/bond/model.py packs them. */
struct rl_bond_settings {
    bool lacp, fast;
    uint8_t policy, min_links;
};

/* The service thread publishes these, and any core reads them. */
struct rl_bond {
    unsigned active;                  /* how many members send */
    uint8_t buckets[RL_BOND_BUCKETS]; /* their ports, by the hash of a frame */
    uint8_t dealt[RL_MAX_PORTS];      /* the same ports, once each; only the service thread reads this */
};

struct rl_bond_member {
    struct rl_mailbox mailbox;
    uint16_t receives_for; /* the id of the bond that takes its frames, or 0; published */

    /* The service thread's own. */
    uint64_t read; /* the mailbox's version */
    struct rl_membership {
        uint16_t master;
        uint64_t mac;
        struct rl_member_report report;
        struct rl_lacp lacp;
    } now;
};

/* Both arrays are by port. */
struct rl_bonds {
    pthread_mutex_t lock; /* between the service thread and the writer's reports */
    bool has_members;     /* as far as the service thread has seen; published */
    struct rl_bond_member members[RL_MAX_PORTS];
    struct rl_bond bonds[RL_MAX_PORTS];
};

extern const struct rl_feature rl_bond_feature;
extern const struct rl_interface_type rl_bond_type;

static inline struct rl_bonds *rl_bonds_of(const struct rl_plane *plane)
{
    return rl_feature_state(&plane->features, &rl_bond_feature);
}

static inline bool rl_is_bond(const struct rl_interface *interface)
{
    return interface && interface->type == &rl_bond_type;
}

static inline const struct rl_bond_settings *rl_bond_settings_of(const struct rl_interface *bond)
{
    return (const struct rl_bond_settings *)bond->settings;
}

/* The feature's handlers. */
unsigned rl_bond_gather(struct rl_core *core, uint16_t port, struct rte_mbuf **frames, unsigned count);
unsigned rl_bond_spread(struct rl_core *core, uint16_t port, struct rte_mbuf **frames, unsigned count);
unsigned rl_bonds_tick(struct rl_core *core, uint64_t *deadline);

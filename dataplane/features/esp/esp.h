/*
 * IPsec: ESP in tunnel mode (RFC 4303), perhaps in UDP (RFC 3948). What is routed to an xfrm interface is
 * encrypted or dropped, and what is decrypted arrives on one.
 */
#pragma once

#include "base/record_queue.h"
#include "features/esp/fragments.h"
#include "features/esp/index.h"

#define RL_MAX_UNKNOWN 512 /* packets that wait for their states */

struct rl_esp {
    struct rl_xfrm_index *index;
    struct rl_xfrm_index *staged;          /* the writer's; once it is published, the old one */
    IMB_MGR *managers[RL_MAX_WORKERS + 2]; /* by core, with the service's and the tracer's */
    bool stopped;                          /* for a restart, which is to take up the sequence numbers */
    uint64_t review_at;                    /* when a learned MTU next comes or goes */

    /* Both rings lead to the first worker. */
    struct rte_ring *own;     /* the service thread's frames, to be encrypted */
    struct rte_ring *unknown; /* packets whose states may be on their way, and that thread's to decrypt */
    struct rl_held {
        struct rte_mbuf *packets[RL_MAX_UNKNOWN]; /* that worker's own, from the ring; oldest first */
        unsigned count;
        uint32_t generation; /* of the index that they were last tried with */
    } held;

    struct rl_esp_fragments fragments;

    bool listening;
    struct rl_record_queue notices;
};

struct rl_notice_record {
    struct rl_record record;
    struct rl_xfrm_notice notice;
};

extern const struct rl_feature rl_esp_feature;

static inline struct rl_esp *rl_esp_of(const struct rl_plane *plane)
{
    return rl_feature_state(&plane->features, &rl_esp_feature);
}

/* output.c: the interface type's `output`, and the first worker's part in it. */
void rl_esp_output(struct rl_core *core, struct rte_mbuf *const *frames, unsigned count);
unsigned rl_esp_send_own(struct rl_core *core, struct rl_esp *esp);

/* input.c: takes over packets for the router whose states have been found. */
struct rl_arrival {
    struct rte_mbuf *packet;
    const struct rl_xfrm_state *state;
    unsigned offset; /* of the ESP header, from the IP header */
};

void rl_esp_input(struct rl_core *core, struct rl_esp *esp, struct rl_arrival *arrivals, unsigned count);

/* claim.c: the handlers at [prerouting] and [forward], and the first worker's timer for held packets. */
void rl_esp_claim_early(struct rl_core *core, struct rl_vector *vector, enum rl_family family);
void rl_esp_claim(struct rl_core *core, struct rl_vector *vector, enum rl_family family);
unsigned rl_esp_retry_held(struct rl_core *core, struct rl_esp *esp, uint64_t *deadline);

/* path.c: the interface type's `path_mtu`, what ICMP errors teach it, and the service thread's timer. */
unsigned rl_esp_path_mtu(struct rl_core *core, const struct rl_interface *interface);
void rl_esp_hear(struct rl_core *core, struct rl_esp *esp, const uint8_t *ip, uint16_t vrf);
void rl_esp_review_paths(struct rl_core *core, struct rl_esp *esp, uint64_t *deadline);

/* lifetime.c: what the key manager must hear of. */
#define RL_REKEY_SEQUENCE 0xf0000000U /* with minutes to spare at any rate that a core can reach */

/* RL_XFRM_SOFT_EXPIRE, RL_XFRM_HARD_EXPIRE or 0. */
enum rl_xfrm_event rl_state_expiry(const struct rl_xfrm_state *state, uint64_t now);
bool rl_state_check_expiry(struct rl_core *core, const struct rl_xfrm_state *state);
void rl_esp_acquire(struct rl_core *core, const struct rl_xfrm_policy_spec *policy, const uint8_t *ip);

/* Under its lock, before a packet is counted. */
RL_INLINE bool rl_state_has_expired(struct rl_core *core, const struct rl_xfrm_state *state)
{
    return unlikely(state->spec.has_limits || state->sa->progress.sent >= RL_REKEY_SEQUENCE) &&
           rl_state_check_expiry(core, state);
}

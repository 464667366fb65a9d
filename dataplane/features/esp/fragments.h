/*
 * Reassembles outer packets. Only a first fragment shows whether its datagram is one, so any other fragment
 * of ESP or UDP for the router waits for its first.
 */
#pragma once

#include "pipeline/core.h"

#include <rte_spinlock.h>

#define RL_ESP_DATAGRAMS 64
#define RL_ESP_PIECES 8

/* Any core uses it, under the lock. A new datagram takes the place of the oldest. */
struct rl_esp_fragments {
    rte_spinlock_t lock;
    unsigned next;
    uint64_t deadline; /* no later than the first of those that hold packets; 0 if none does */
    struct rl_esp_datagram {
        struct rl_esp_datagram_key {
            struct rl_addr src, dst;
            uint32_t id;
            uint16_t protocol, vrf;
        } key;
        uint64_t deadline;
        bool foreign; /* its first fragment is no state's, so the rest pass too */
        unsigned count, received, total;
        struct rte_mbuf *pieces[RL_ESP_PIECES];
    } datagrams[RL_ESP_DATAGRAMS];
};

/*
 * Returns whether it has taken the fragment over, and sets `whole` if that completes a packet. `ours` is for
 * a first fragment that has a state.
 */
bool rl_esp_reassemble(struct rl_core *core, struct rl_esp_fragments *fragments, struct rte_mbuf *packet,
                       bool ours, struct rte_mbuf **whole);

/* A timer, which gives up the datagrams whose time has passed. */
void rl_esp_fragments_expire(struct rl_core *core, struct rl_esp_fragments *fragments, uint64_t *deadline);

/* While no core is running. */
void rl_esp_fragments_clear(struct rl_esp_fragments *fragments);

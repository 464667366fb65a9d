/*
 * An adjacency is where a packet goes next: a neighbour, a connected network, the router itself, or
 * nowhere. Neighbours and networks are in a hash keyed by interface and address, which workers read
 * without a lock. Everything that changes them holds the next-hop lock.
 */
#pragma once

#include "base/drop.h"
#include "base/rcu.h"
#include "state/interface.h"

enum rl_adjacency_kind {
    RL_ADJACENCY_NEIGHBOUR,
    RL_ADJACENCY_CONNECTED, /* the packet's destination is the neighbour */
    RL_ADJACENCY_LOCAL,
    RL_ADJACENCY_REJECT,
    RL_ADJACENCY_CLAIMED, /* by a feature, which takes the packet before any stage reads this */
    RL_ADJACENCY_KERNEL,  /* the slow path */
    RL_ADJACENCY_VRF,     /* which the routing stage follows, so that no later one sees it */
};

/* Why a neighbour may not exist. Anyone can make such entries, so only the newest of each kind are kept. */
enum rl_doubt {
    RL_DOUBT_NONE,
    RL_DOUBT_GUESS,   /* there is only a packet for it */
    RL_DOUBT_HEARSAY, /* there is only its own word, and it has not answered a question of ours */
    RL_DOUBTS,
};

struct rl_doubts {
    struct rl_adjacency *oldest, *newest;
    unsigned count;
};

struct rte_mbuf;

union rl_egress {
    struct {
        uint16_t interface, port, vlan, outer_vlan;
    };
    uint64_t word;
};

RL_INLINE union rl_egress rl_egress_of(const struct rl_interface *interface)
{
    return (union rl_egress){
        {interface->origin.iif, interface->port, interface->vlan, interface->outer_vlan}};
}

struct rl_adjacency {
    /*
     * The prebuilt Ethernet header, as words that each change atomically: the destination MAC under the
     * MTU, the source MAC, and the way out. `to` is 0 unless this is a resolved neighbour or a tunnel, so the
     * fast path's one test of the MTU also sets every other case aside.
     */
    uint64_t to;
    uint64_t from;
    union rl_egress egress;
    uint16_t interface;
    uint8_t kind;
    bool used;      /* set by workers, and cleared to learn whether a stale entry still matters */
    uint8_t reason; /* why a reject drops */
    struct rl_addr addr;
    struct rl_adjacency *next;

    /* Workers read nothing from here on. */
    enum rl_neighbour_state state;
    uint64_t mac;
    uint64_t deadline;
    unsigned references; /* from groups, and from a transaction that is to change it */
    unsigned probes;
    enum rl_doubt doubt;
    struct rl_adjacency *older, *newer; /* with the same doubt */
    bool wanted;                        /* resolve it without waiting for a packet */
    bool running;                       /* its interface, when last looked at */
    bool lapsed;                        /* with its link, which listeners have yet to be told */
    unsigned held_count;
    struct rte_mbuf *held_first, *held_last;
    struct rl_retired retired;
};

#define RL_ADJACENCY_BUCKETS 16384

struct rl_adjacencies {
    struct rl_adjacency *buckets[RL_ADJACENCY_BUCKETS];
    uint64_t seed;
    unsigned count;
    uint64_t deadline; /* the earliest of theirs; 0 asks the service thread to look at them all */
};

RL_INLINE unsigned rl_adjacency_mtu(uint64_t to)
{
    return to >> 48;
}

/* It is read first, so that the workers go on sharing the cache line. */
RL_INLINE void rl_adjacency_use(struct rl_adjacency *adjacency)
{
    if (unlikely(!adjacency->used))
        rl_publish(adjacency->used, true);
}

static inline bool rl_adjacency_is_resolved(const struct rl_adjacency *adjacency)
{
    return adjacency->state != RL_NEIGHBOUR_NONE && adjacency->state != RL_NEIGHBOUR_INCOMPLETE &&
           adjacency->state != RL_NEIGHBOUR_FAILED;
}

struct rl_adjacency *rl_adjacency_find(const struct rl_adjacencies *adjacencies, uint16_t interface,
                                       const struct rl_addr *addr);

/* Makes it if it does not exist. An unspecified address stands for the interface's connected networks. */
struct rl_adjacency *rl_adjacency_get(struct rl_adjacencies *adjacencies,
                                      const struct rl_interfaces *interfaces, uint16_t interface,
                                      const struct rl_addr *addr);

void rl_adjacency_remove(struct rl_adjacencies *adjacencies, struct rl_adjacency *adjacency,
                         struct rl_defer_queue *deferred);

/* Brings the header into line with the entry's state and its interface. */
void rl_adjacency_refresh(struct rl_adjacency *adjacency, const struct rl_interfaces *interfaces);

struct rl_neighbour rl_adjacency_describe(const struct rl_adjacency *adjacency);

/* The adjacency after `previous`, which may have been removed, or the first if that is NULL. */
struct rl_adjacency *rl_adjacency_next(const struct rl_adjacencies *adjacencies,
                                       const struct rl_adjacency *previous);

#define RL_FOREACH_NEIGHBOUR(adjacency, adjacencies)                                          \
    for (struct rl_adjacency * (adjacency) = rl_adjacency_next(adjacencies, NULL); adjacency; \
         (adjacency) = rl_adjacency_next(adjacencies, adjacency))

/*
 * A plane is what a router's threads share, and a core is what each has to itself. A core reads no
 * clock: whoever steps it sets `now`.
 */
#pragma once

#include "base/headers.h"
#include "base/ring.h"
#include "pipeline/announce.h"
#include "pipeline/hook.h"
#include "pipeline/notice.h"
#include "pipeline/ping.h"
#include "pipeline/police.h"
#include "pipeline/report.h"
#include "port/port.h"
#include "state/state.h"

struct rl_bursts;
struct rl_core;

/*
 * Takes the waiting burst through to the core's outboxes, and then this one from `port`, unless it is to wait
 * in its turn. `count` may be 0.
 */
typedef void rl_forward(struct rl_core *core, struct rl_bursts *bursts, uint16_t port,
                        struct rte_mbuf **packets, unsigned count);

struct rl_plane {
    struct rl_state state;
    struct rl_port *ports[RL_MAX_PORTS];      /* published by the writer */
    unsigned port_limit;                      /* no port's number has reached this */
    struct rl_port *twins[RL_MAX_INTERFACES]; /* by interface; published by the writer */
    struct rte_ring *punts[RL_PUNT_QUEUES];
    struct rl_core *workers[RL_MAX_WORKERS];
    unsigned worker_count;
    bool handoff; /* a port with fewer queues than there are workers spreads its flows in software */
    struct rl_core *service;
    rl_forward *forward; /* `stages`, or pipeline/offload.h's queue before them; published by the writer */
    rl_forward *stages;
    uint64_t seed;
    uint64_t dhcp_until; /* a twin's DHCP client may be awaiting an answer; published by the service thread */
    unsigned capture_limit; /* no capture's slot has reached this, so it is 0 when there is none */
    struct rl_capture *captures[RL_MAX_CAPTURES]; /* published by the writer */
    struct rl_hooks hooks;

    /* Any core charges the policers. They favour those whom the service thread has put in the rest. */
    struct rl_policer policers[RL_PUNT_QUEUES];
    struct rl_recent stations, peers, conversations, flows;

    /* The service thread's. */
    unsigned held; /* the weight of the packets that wait for neighbours */
    struct rl_doubts doubts[RL_DOUBTS];
    uint16_t next_ip_id;
    struct rl_announcer announcer;

    /* The service thread shares these with the writer. */
    struct rl_notices notices;
    struct rl_echoes echoes;
};

struct rl_outbox {
    unsigned count;
    struct rte_mbuf *packets[RL_BURST];
};

struct rl_core {
    struct rl_plane *plane;
    unsigned index; /* as a worker and a reader; the service's follows the last worker's */
    uint64_t now;
    struct rl_trace *trace;     /* if set, nothing that this core does is seen outside it */
    struct rl_offload *offload; /* NULL without a `gpu` table; published by the writer */
    struct rl_counters counters;
    bool punted;

    /* Packets for ports, gathered until rl_core_flush(). */
    unsigned busy_count;
    uint16_t busy[RL_MAX_PORTS];
    struct rl_outbox outboxes[RL_MAX_PORTS];

    struct rl_interface_counters interfaces[RL_MAX_INTERFACES];
    struct rl_tally rules[RL_MAX_RULE_COUNTERS];
    uint64_t fates[RL_MAX_HOOKS][RL_FATES];

    /* Other cores use these. In both rings a packet's `port` is the router's number for its port. */
    struct rte_ring *handed_off __rte_cache_aligned; /* received by another worker, for this one's flows */
    struct rte_ring *to_transmit;                    /* for a queue that this worker owns */
    int alarm;                                       /* an eventfd that ends its sleep */
    bool sleeping;
};

/* Why a packet is on its way to the service thread. Ids and addresses, never pointers: rings outlast them. */
struct rl_notes {
    struct rte_mbuf *next_held;
    struct rl_addr neighbour;
    uint32_t detail; /* an ICMP error's MTU or pointer, or the route's MTU if it waits for a neighbour */
    uint16_t iif, oif;
    enum rl_drop reason;
    bool transit; /* on the slow path: it is not for the router itself */
};

_Static_assert(sizeof(struct rl_notes) <= RL_PACKET_NOTES, "notes fit a packet's private area");

RL_INLINE struct rl_notes *rl_packet_notes(struct rte_mbuf *packet)
{
    return rte_mbuf_to_priv(packet);
}

struct rl_core *rl_core_create(struct rl_plane *plane, unsigned index);
void rl_core_destroy(struct rl_core *core);

/* Ends its sleep, if it is asleep. Call it after giving the core work. */
void rl_core_wake(struct rl_core *core);

/* Sends what has gathered for the ports, and wakes those who were given work. */
void rl_core_flush(struct rl_core *core);
void rl_core_flush_port(struct rl_core *core, uint16_t port);

/* Each of these takes the packet over. */
void rl_drop(struct rl_core *core, struct rte_mbuf *packet, enum rl_drop reason);
void rl_drop_many(struct rl_core *core, struct rte_mbuf **packets, unsigned count, enum rl_drop reason);
void rl_punt(struct rl_core *core, struct rte_mbuf *packet, enum rl_punt_class class);
void rl_punt_local(struct rl_core *core, struct rte_mbuf *packet, uint16_t iif);

RL_INLINE bool rl_has_twin(const struct rl_core *core, uint16_t interface)
{
    return rl_acquire(core->plane->twins[interface]) != NULL;
}

RL_INLINE void rl_tally_add(struct rl_tally *tally, uint64_t packets, uint64_t bytes)
{
    tally->packets += packets;
    tally->bytes += bytes;
}

/* Queues a finished frame. */
RL_INLINE void rl_transmit(struct rl_core *core, struct rte_mbuf *packet, uint16_t port)
{
    struct rl_outbox *outbox = &core->outboxes[port];

    if (unlikely(outbox->count % RL_BURST == 0)) {
        if (outbox->count)
            rl_core_flush_port(core, port);
        else
            core->busy[core->busy_count++] = port;
    }
    outbox->packets[outbox->count++] = packet;
}

/* Counts and finishes a frame whose Ethernet header is written, but for the tag. */
RL_INLINE void rl_leave_interface(struct rl_core *core, struct rte_mbuf *packet, union rl_egress egress)
{
    rl_tally_add(&core->interfaces[egress.interface].tx, 1, packet->data_len);
    if (egress.vlan)
        rl_packet_push_vlan(packet, RTE_ETHER_TYPE_VLAN, egress.vlan);
}

/* The same, and queues it. */
RL_INLINE void rl_transmit_on(struct rl_core *core, struct rte_mbuf *packet, union rl_egress egress)
{
    rl_leave_interface(core, packet, egress);
    rl_transmit(core, packet, egress.port);
}

/* Queues finished frames, at least one and at most a burst. */
void rl_transmit_many(struct rl_core *core, struct rte_mbuf *const *packets, unsigned count, uint16_t port);

/* Writes the Ethernet header for a resolved neighbour, whose `to` the caller has read. */
RL_INLINE union rl_egress rl_address_to(uint8_t *frame, enum rl_family family, struct rl_adjacency *neighbour,
                                        uint64_t to)
{
    const uint64_t type = __builtin_bswap16(rl_ether_type_of(family));

    rl_store64(frame, to);
    rl_store64(frame + RL_ETHER_SOURCE, rl_acquire(neighbour->from) | type << 48);
    return (union rl_egress){.word = rl_acquire(neighbour->egress.word)};
}

/* The same, and queues the frame. */
RL_INLINE void rl_transmit_to(struct rl_core *core, struct rte_mbuf *packet, enum rl_family family,
                              struct rl_adjacency *neighbour, uint64_t to)
{
    if (!core->trace)
        rl_adjacency_use(neighbour);
    rl_transmit_on(core, packet, rl_address_to(rl_packet_data(packet), family, neighbour, to));
}

/* Writes an Ethernet header from the interface to `mac`, and queues the frame. */
void rl_transmit_direct(struct rl_core *core, struct rte_mbuf *packet, const struct rl_interface *interface,
                        uint64_t mac, uint16_t type);

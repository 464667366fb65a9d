/*
 * A plane is what a router's threads share, and a core is what each has to itself. A core reads no
 * clock: whoever steps it sets `now`.
 */
#pragma once

#include "base/headers.h"
#include "base/ring.h"
#include "pipeline/feature.h"
#include "pipeline/police.h"
#include "pipeline/report.h"
#include "port/port.h"
#include "state/state.h"

#define RL_MAX_DEPTH 4 /* of tunnels */

struct rl_bursts;
struct rl_service;

/*
 * Takes the waiting burst through to the core's outboxes, and then this one from `port`, unless it is to wait
 * in its turn. `count` may be 0.
 */
typedef void rl_forward(struct rl_core *core, struct rl_bursts *bursts, uint16_t port,
                        struct rte_mbuf **packets, unsigned count);

/* In `ol_flags`. */
#define RL_PRIORITY (RTE_MBUF_F_LAST_FREE >> 1)     /* the frame is for pipeline/priority.h */
#define RL_HAS_METADATA (RTE_MBUF_F_LAST_FREE >> 2) /* until it leaves by an interface */
#define RL_REASSEMBLED (RTE_MBUF_F_LAST_FREE >> 3)  /* with that: its first fragment draws any ICMP error */

struct rl_priority {
    struct rte_ring *ring; /* to the first worker; a frame's `port` is the router's number for its port */
    bool reserved[RL_MAX_PORTS]; /* the port has refused some; published by that worker */

    /* That worker's own. */
    unsigned waiting; /* in all the backlogs */
    struct rl_backlog {
        struct rte_mbuf *first, *last; /* chained by their notes */
        uint64_t since;                /* when the port last took one, or the first came */
    } backlogs[RL_MAX_PORTS];
};

struct rl_plane {
    struct rl_state state;
    struct rl_port *ports[RL_MAX_PORTS];      /* published by the writer */
    unsigned port_limit;                      /* no port's number has reached this */
    struct rl_port *twins[RL_MAX_INTERFACES]; /* by interface; published by the writer */
    struct rte_ring *punts[RL_PUNT_QUEUES];
    struct rl_core *workers[RL_MAX_WORKERS];
    unsigned worker_count;
    bool handoff; /* a port with fewer queues than there are workers spreads its flows in software */
    struct rl_core *service_core;
    enum rl_simd simd;
    rl_forward *stages; /* built for that */
    struct rl_features features;
    uint64_t seed;
    bool starting;       /* so transit is dropped, and no ICMP error claims that it cannot be delivered */
    bool kernel_filters; /* the twins have a firewall, which must see pings, and may translate transit */
    uint64_t dhcp_until; /* a twin's DHCP client may be awaiting an answer; published by the service thread */
    struct rl_service *service; /* which only the service thread and the writer use */

    /* Any core charges the policers. They favour those whom the service thread has put in the rest. */
    struct rl_policer policers[RL_PUNT_QUEUES];
    struct rl_recent stations, peers, conversations, flows;

    struct rl_priority priority;
};

struct rl_outbox {
    unsigned count;
    struct rte_mbuf *packets[RL_BURST];
};

struct rl_core {
    struct rl_plane *plane;
    unsigned index; /* as a worker and a reader; the service's follows the last worker's */
    uint64_t now;
    uint64_t deadline;        /* of the features' timers; another thread may lower it to 0 */
    struct rl_trace *trace;   /* if set, nothing that this core does is seen outside it */
    struct rl_bursts *bursts; /* during a worker's step */

    /* If set, hears that one of the router's own packets is being dropped. */
    void (*on_own_drop)(struct rl_core *core, const uint8_t *ip, enum rl_drop reason);

    struct rl_counters counters;
    bool punted;
    bool steered[RL_FAMILIES]; /* rules took all of the last burst, so the next is not looked up ahead */

    /* Packets for ports, gathered until rl_core_flush(). */
    unsigned busy_count;
    uint16_t busy[RL_MAX_PORTS];
    struct rl_outbox outboxes[RL_MAX_PORTS];

    struct rl_interface_counters interfaces[RL_MAX_INTERFACES];
    struct rl_tally rules[RL_MAX_RULE_COUNTERS];
    uint64_t drops[RL_MAX_INTERFACES][RL_DROP_COUNT];

    /* Packets that are to go through the stages again, by how many times they have. */
    unsigned depth;
    struct rl_reentries {
        unsigned count;
        struct rte_mbuf *packets[RL_BURST];
        struct rl_origin origins[RL_BURST];
    } reentries[RL_MAX_DEPTH];

    /* Other cores use these. In both rings a packet's `port` is the router's number for its port. */
    struct rte_ring *handed_off __rte_cache_aligned; /* received by another worker, for this one's flows */
    struct rte_ring *to_transmit;                    /* for a queue that this worker owns */
    int alarm;                                       /* an eventfd that ends its sleep */
    bool sleeping;
};

/*
 * A packet's notes, which survive a ring and a wait for a neighbour. They are written only when the packet
 * leaves the fast path. They have ids and addresses, and never pointers into the state, which a ring
 * outlasts.
 */
struct rl_notes {
    struct rte_mbuf *next_held;
    struct rl_addr neighbour;
    uint32_t detail; /* an ICMP error's MTU or pointer, or the route's MTU if it waits for a neighbour */
    uint16_t iif, oif;
    uint8_t icmp_type, icmp_code;
    bool from_destination; /* the error is to come from the address that the packet was sent to */
    bool transit;          /* on the slow path: it is not for the router itself */
    uint64_t scratch[2];   /* for the feature that has claimed it */
};

_Static_assert(sizeof(struct rl_notes) <= RL_PACKET_NOTES, "notes fit a packet's private area");

RL_INLINE struct rl_notes *rl_packet_notes(struct rte_mbuf *packet)
{
    return rte_mbuf_to_priv(packet);
}

/*
 * What a feature keeps with the packet from one point to the next, if it has set RL_HAS_METADATA. An ICMP
 * error has that of the packet which drew it.
 */
RL_INLINE void *rl_packet_metadata(struct rte_mbuf *packet)
{
    return RTE_PTR_ADD(rte_mbuf_to_priv(packet), RL_PACKET_NOTES);
}

/*
 * Notes the interface that a drop of the packet is counted for. No port is asked to fill or read this field,
 * and in a new buffer it is 0, which is the loopback's id and so right for the router's own packets.
 */
RL_INLINE void rl_packet_stamp(struct rte_mbuf *packet, uint16_t interface)
{
    packet->vlan_tci_outer = interface;
}

RL_INLINE uint16_t rl_stamp_of(const struct rte_mbuf *packet)
{
    return packet->vlan_tci_outer % RL_MAX_INTERFACES;
}

struct rl_core *rl_core_create(struct rl_plane *plane, unsigned index);
void rl_core_destroy(struct rl_core *core);

/* Ends its sleep, if it is asleep. Call it after giving the core work. */
void rl_core_wake(struct rl_core *core);

/* Sends what has gathered for the ports, and wakes those who were given work. */
void rl_core_flush(struct rl_core *core);
void rl_core_flush_port(struct rl_core *core, uint16_t port);

/* The same for a worker that has handled the service thread's frames, and so must heed RL_PRIORITY. */
void rl_core_flush_priority(struct rl_core *core);

/* Gives a port frames that have passed [port out]. Returns as its driver's `transmit` does. */
unsigned rl_send(struct rl_core *core, uint16_t number, struct rl_port *port, unsigned queue,
                 struct rte_mbuf **frames, unsigned count);

/* These three take the packets over. The last is for frames as they are on a port, with their tags. */
void rl_drop(struct rl_core *core, struct rte_mbuf *packet, enum rl_drop reason);
void rl_drop_many(struct rl_core *core, struct rte_mbuf **packets, unsigned count, enum rl_drop reason);
void rl_drop_at_port(struct rl_core *core, uint16_t port, struct rte_mbuf **frames, unsigned count,
                     enum rl_drop reason);

/* The interface of a frame on a port, in either direction: the uppermost that it fits, or RL_LOOPBACK. */
uint16_t rl_frame_interface(const struct rl_core *core, uint16_t port, const struct rte_mbuf *frame);

/* The same, but a member's frame is its bond's, unless it is of the slow protocols. */
uint16_t rl_frame_upper_interface(const struct rl_core *core, uint16_t port, const struct rte_mbuf *frame);

/* Counts drops, and leaves the packets to the caller. */
void rl_count_drops(struct rl_core *core, struct rte_mbuf **packets, unsigned count, enum rl_drop reason);

/* Runs the features at one of the points for frames. Returns how many frames are left. */
RL_INLINE unsigned rl_frame_point(struct rl_core *core, enum rl_point point, uint16_t port,
                                  struct rte_mbuf **frames, unsigned count)
{
    for (uint32_t rest = rl_attached(&core->plane->features, point); unlikely(rest) && count;)
        count = rl_next_handler(&rest, point).frames(core, port, frames, count);
    return count;
}

/* See `restore` in rl_feature. */
bool rl_restore(struct rl_core *core, struct rte_mbuf *packet, bool for_kernel);

/* Runs the features' timers. Returns how much they had to do. */
unsigned rl_core_run_timers(struct rl_core *core);

RL_INLINE const struct rl_interface *rl_core_interface(const struct rl_core *core, uint16_t id)
{
    return rl_interface_get(&core->plane->state.interfaces, id);
}

/* Where an interface's frames for the kernel go. A macvlan's go by its parent's TAP, as they came. */
RL_INLINE struct rl_port *rl_twin_of(const struct rl_core *core, uint16_t id)
{
    struct rl_port *own = rl_acquire(core->plane->twins[id]);
    const struct rl_interface *interface = own ? NULL : rl_core_interface(core, id);

    return interface && interface->type->macvlan ? rl_acquire(core->plane->twins[interface->parent]) : own;
}

RL_INLINE bool rl_has_twin(const struct rl_core *core, uint16_t interface)
{
    return rl_twin_of(core, interface) != NULL;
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

/* Counts and finishes a frame whose Ethernet header is written, but for the tags. */
RL_INLINE void rl_leave_interface(struct rl_core *core, struct rte_mbuf *packet, union rl_egress egress)
{
    const union rl_egress uncommon = {.vlan = RL_VLAN_8021AD, .outer_vlan = UINT16_MAX};

    rl_tally_add(&core->interfaces[egress.interface].tx, 1, packet->data_len);
    if (!egress.vlan)
        return;
    if (unlikely(egress.word & uncommon.word))
        rl_packet_push_tags(packet, egress.vlan, egress.outer_vlan);
    else
        rl_packet_push_vlan(packet, RTE_ETHER_TYPE_VLAN, egress.vlan);
}

/* Counts and stamps a frame that is to leave by a tunnel. Returns the type that must then be given it. */
RL_INLINE const struct rl_interface_type *rl_leave_by_tunnel(struct rl_core *core, struct rte_mbuf *frame,
                                                             uint16_t id)
{
    rl_tally_add(&core->interfaces[id].tx, 1, frame->data_len);
    rl_packet_stamp(frame, id);
    return rl_core_interface(core, id)->type;
}

static inline void rl_enter_tunnel(struct rl_core *core, struct rte_mbuf *frame, uint16_t id)
{
    rl_leave_by_tunnel(core, frame, id)->output(core, &frame, 1);
}

/* Counts, finishes and queues a frame. */
RL_INLINE void rl_transmit_on(struct rl_core *core, struct rte_mbuf *packet, union rl_egress egress)
{
    if (unlikely(egress.port == RL_NO_PORT)) {
        rl_enter_tunnel(core, packet, egress.interface);
        return;
    }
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

/* For ARP, ND and MLD: writes an Ethernet header to `mac`, and queues the frame ahead of transit. */
void rl_transmit_direct(struct rl_core *core, struct rte_mbuf *packet, const struct rl_interface *interface,
                        uint64_t mac, uint16_t type);

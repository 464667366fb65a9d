/* Interfaces. The writer publishes each one whole, and never changes it in place. */
#pragma once

#include "state/spec.h"
#include "state/table.h"

/* Where a packet comes from, as far as rules and routes can tell. */
struct rl_origin {
    const struct rl_table *table; /* its VRF's, or main */
    uint32_t mark;
    uint16_t iif, oif, vrf;
    bool kernel_knows_mark; /* since it would give the packet the same one */
    uint32_t flow;          /* in a tunnel: the inner flow's hash, which chooses among next hops */
};

struct rl_core;
struct rl_interface;
struct rte_mbuf;

/* All that depends on what an interface is. */
struct rl_interface_type {
    const char *name;
    bool ethernet; /* it has a MAC address and neighbours, and unless it is a tunnel a port */
    bool loopback; /* it only holds addresses */
    bool macvlan;  /* it takes the frames on its parent that are for its own MAC address */
    bool encrypts;

    /*
     * A tunnel's. It takes over at most a burst of frames, each of which fits the tunnel that it is stamped
     * with. Unless that is Ethernet, the frame's own header means nothing.
     */
    void (*output)(struct rl_core *core, struct rte_mbuf *const *frames, unsigned count);

    /* A tunnel's, for pipeline/paths.h: the longest packet that its route can carry, or 0 for no carrier. */
    unsigned (*path_mtu)(struct rl_core *core, const struct rl_interface *interface);
};

struct rl_interface {
    struct rl_origin origin; /* of the packets that it receives; `iif` is its id */
    uint64_t mac;
    uint16_t port, parent, mtu;
    uint16_t vlan, outer_vlan; /* as in its spec; a macvlan has its parent's */
    bool up;
    bool urpf_allow_default;
    uint16_t master; /* the id of the interface that has its port's frames, or RL_LOOPBACK for none */
    enum rl_urpf urpf;
    const struct rl_interface_type *type;
    struct rl_twin_settings twin;
    uint8_t settings[RL_MAX_SETTINGS];
    unsigned address_count;
    struct rl_prefix addresses[];
};

struct rl_interfaces {
    struct rl_interface *by_id[RL_MAX_INTERFACES];
    unsigned limit;                  /* no id has reached this */
    uint16_t *by_vlan[RL_MAX_PORTS]; /* ids by port and single 802.1Q tag, or RL_LOOPBACK for none */
    bool carriers[RL_MAX_PORTS];     /* the service thread's, once the port is in use */

    /* Chains of ids that end in RL_LOOPBACK. They change only while the readers are paused. */
    struct rl_interface_chains {
        uint16_t first[RL_MAX_INTERFACES], next[RL_MAX_INTERFACES];
    } uppers,     /* those that `by_vlan` cannot hold, by a hash of their parents and keys */
        macvlans; /* by parent */

    /* Of tunnels, by id, and changed under the next-hop lock. Without carrier the MTU is 0. */
    unsigned tunnel_count;
    uint16_t path_mtus[RL_MAX_INTERFACES];
    bool flipped[RL_MAX_INTERFACES], any_flipped; /* carriers that the service thread has yet to tell of */

    /* The writer's: each id that a transaction changes, once. */
    struct rl_staged_interface {
        uint16_t id;
        struct rl_interface *old, *new; /* either may be NULL */
    } * staged;
    size_t staged_count;
};

int rl_interfaces_stage(struct rl_interfaces *interfaces, const struct rl_interface_spec *spec,
                        const struct rl_interface_type *type, const struct rl_table *table);
int rl_interfaces_stage_removal(struct rl_interfaces *interfaces, uint16_t id);

/* Fills `running`, by id, with what rl_interface_is_running() will say once they are published. */
void rl_interfaces_foresee(const struct rl_interfaces *interfaces, bool running[RL_MAX_INTERFACES]);

/* For the writer: whether any interface passes the test, of those in force and those that are staged. */
bool rl_interfaces_any(const struct rl_interfaces *interfaces, bool (*test)(const struct rl_interface *));

/* While the readers are paused. */
void rl_interfaces_publish(struct rl_interfaces *interfaces);

/* Ends a transaction: before a publish this undoes it, and after one it needs a grace period. */
void rl_interfaces_unstage(struct rl_interfaces *interfaces);
void rl_interfaces_release(struct rl_interfaces *interfaces);

RL_INLINE const struct rl_interface *rl_interface_get(const struct rl_interfaces *interfaces, uint16_t id)
{
    return rl_acquire(interfaces->by_id[id]);
}

RL_INLINE const struct rl_interface *rl_interface_on(const struct rl_interfaces *interfaces, uint16_t port,
                                                     uint16_t vlan)
{
    const uint16_t *ids = rl_acquire(interfaces->by_vlan[port]);
    const uint16_t id = ids ? rl_acquire(ids[vlan]) : RL_LOOPBACK;

    return id == RL_LOOPBACK ? NULL : rl_interface_get(interfaces, id);
}

/* The macvlan on `parent` that has this MAC address, or else `parent`. */
const struct rl_interface *rl_interface_for_mac(const struct rl_interfaces *interfaces,
                                                const struct rl_interface *parent, uint64_t mac);

/* The VLAN on `parent`, or NULL. One with a single 802.1Q tag is found only by rl_interface_on(). */
const struct rl_interface *rl_interface_for_vlan(const struct rl_interfaces *interfaces,
                                                 const struct rl_interface *parent, uint16_t vlan);

#define RL_FOREACH_MACVLAN(id, interfaces, parent) \
    for (uint16_t(id) = (interfaces)->macvlans.first[parent]; (id); (id) = (interfaces)->macvlans.next[id])

#define RL_LEAST_IP6_MTU 1280

static inline unsigned rl_interface_mtu(const struct rl_interfaces *interfaces,
                                        const struct rl_interface *interface, enum rl_family family)
{
    const unsigned mtu6 = family == RL_IP6 ? interface->twin.mtu6 : 0;
    const unsigned mtu = mtu6 && mtu6 < interface->mtu ? mtu6 : interface->mtu;
    const unsigned path =
        interface->type->output ? rl_acquire(interfaces->path_mtus[interface->origin.iif]) : 0;

    return path ? RTE_MIN(mtu, family == RL_IP6 && path < RL_LEAST_IP6_MTU ? RL_LEAST_IP6_MTU : path) : mtu;
}

/* Whether it exists, is up and has carrier. */
bool rl_interface_is_running(const struct rl_interfaces *interfaces, uint16_t id);

bool rl_interface_has(const struct rl_interface *interface, const struct rl_addr *addr);

/* Whether `addr` is the broadcast address of one of its networks. */
bool rl_interface_has_broadcast(const struct rl_interface *interface, const struct rl_addr *addr);

/* The broadcast address of an interface's address, if its network has one (RFC 3021). */
bool rl_broadcast_of(const struct rl_prefix *address, struct rl_addr *broadcast);

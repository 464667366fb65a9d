/*
 * Point-to-point tunnels: IP in IP (RFC 2003, 4213 and 2473), GRE (RFC 2784 and 2890) and VXLAN (RFC 7348).
 * They differ only in their outer headers, which the control plane writes.
 */
#pragma once

#include "pipeline/outer.h"

#define RL_GRE_SIZE 4
#define RL_GRE_TYPE 2
#define RL_VXLAN_SIZE (RL_UDP_SIZE + 8)

/* An interface's `settings`, from _features/tunnel/model.py. */
struct rl_tunnel {
    uint16_t dev;                                /* which the outer packets use, or RL_LOOPBACK for any */
    uint8_t size;                                /* of the header */
    uint8_t families;                            /* a bit for each that it carries */
    uint8_t header[RL_IP6_SIZE + RL_VXLAN_SIZE]; /* a TTL of 0 stands for the inner packet's */
};

/* The index has this many slots for each tunnel, so that a search seldom meets another. */
#define RL_SLOTS_FOR_EACH 8

struct rl_tunnel_slot {
    const struct rl_interface *interface; /* NULL if the slot is free */
    uint64_t label;
    uint16_t vrf; /* of the outer packets */
    uint8_t family;
    bool shared; /* a later slot's tunnel may have the same ends, label and VRF */
};

struct rl_tunnels {
    bool changing; /* the writer is in a transaction, so the underlays' leaves may be out of date */

    /* Hashed by remote end and label. It changes with the interfaces, while the cores pause. */
    uint32_t mask;
    struct rl_tunnel_slot slots[RL_SLOTS_FOR_EACH * RL_MAX_INTERFACES];

    bool heard;      /* an ICMP error has set some `learned_mtu`, which the service thread has yet to apply */
    uint64_t expiry; /* the service thread's: the earliest of `learned_until` */

    /* By id. Any core may write what has been learned, and whoever follows the paths writes the rest. */
    struct rl_underlay {
        uint64_t learned_until;
        uint32_t leaf; /* the outer packets', if the main table alone decides for them; or else a miss */
        uint16_t learned_mtu; /* for outer packets; 0 if there is none */
        uint16_t home;        /* the interface that last had the local address */
        uint8_t depth;        /* 1 more than that of the tunnels under it; above RL_MAX_DEPTH in a loop */
        bool multipath;

        /* The longest frame that needs only plain GRE over one path, and no more checks; 0 if there is none.
         */
        uint16_t longest_plain;
    } underlays[RL_MAX_INTERFACES];
};

extern const struct rl_feature rl_tunnel_feature;

static inline struct rl_tunnels *rl_tunnels_of(const struct rl_plane *plane)
{
    return rl_feature_state(&plane->features, &rl_tunnel_feature);
}

RL_INLINE const struct rl_tunnel *rl_tunnel_of(const struct rl_interface *interface)
{
    return (const struct rl_tunnel *)interface->settings;
}

/* GRE in IPv4, with no options and no fragment. It is so common that it has code of its own both ways. */
RL_INLINE bool rl_is_plain_gre(const uint8_t *ip)
{
    return ip[0] == RTE_IPV4_VHL_DEF && rl_ip_protocol(ip, RL_IP4) == IPPROTO_GRE &&
           !rl_ip_transport(ip, RL_IP4).fragment;
}

/* The outer packets'. */
RL_INLINE uint16_t rl_outer_vrf(const struct rl_interfaces *interfaces, const struct rl_tunnel *tunnel)
{
    return rl_interface_get(interfaces, tunnel->dev)->origin.vrf;
}

/* An interface type's `output`, and the handlers at [prerouting] and [forward]. */
void rl_encapsulate(struct rl_core *core, struct rte_mbuf *const *frames, unsigned count);
void rl_decapsulate_early(struct rl_core *core, struct rl_vector *vector, enum rl_family family);
void rl_decapsulate(struct rl_core *core, struct rl_vector *vector, enum rl_family family);

/* An interface type's `path_mtu`, what it learns from ICMP errors, and the timer that applies and ages that.
 */
unsigned rl_underlay_mtu(struct rl_core *core, const struct rl_interface *interface);
void rl_underlay_hear(struct rl_core *core, const uint8_t *ip, const struct rl_origin *origin);
unsigned rl_underlay_tick(struct rl_core *core, uint64_t *deadline);

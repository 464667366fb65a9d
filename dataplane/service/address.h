/* The router's own addresses: which the service thread answers for, and which it sends from. */
#pragma once

#include "service/context.h"

/* As a peer, it asks for a link-local source. */
static const struct rl_addr rl_link_local_prefix = {{0xfe, 0x80}, RL_IP6};

/* Whether a packet that `interface` received for `dst` is for an address that has been found a duplicate. */
bool rl_address_is_yielded(const struct rl_plane *plane, const struct rl_interface *interface,
                           const struct rl_addr *dst);

/* The rest pass over duplicates. Whether any interface has it. */
bool rl_address_is_own(const struct rl_plane *plane, const struct rl_addr *addr);

/* Whether any interface in the same VRF as `interface` has it. */
bool rl_address_is_in_vrf(const struct rl_plane *plane, const struct rl_interface *interface,
                          const struct rl_addr *addr);

/*
 * Which of `interface` and its macvlans answers when ARP or ND asks there for `target`. That is none, if it
 * is the address of a macvlan that is down, as a VRRP backup's is.
 */
const struct rl_interface *rl_address_answerer(const struct rl_plane *plane,
                                               const struct rl_interface *interface,
                                               const struct rl_addr *target);

/* The source for a packet to `peer`: an address on its network, else any of the right scope, or NULL. */
const struct rl_addr *rl_address_on_link(const struct rl_plane *plane, const struct rl_interface *interface,
                                         const struct rl_addr *peer);

/*
 * The source of a packet for `dst` that leaves by `interface`, through `gateway` unless that is NULL or
 * unspecified. An unnumbered interface borrows from another in its VRF, loopbacks first. May be NULL.
 */
const struct rl_addr *rl_address_towards(const struct rl_plane *plane, const struct rl_interface *interface,
                                         const struct rl_addr *gateway, const struct rl_addr *dst);

/* A DPDK device's insides, shared by the device*.c files. */
#pragma once

#include "base/pool.h"
#include "port/capabilities.h"
#include "port/netdev.h"

#include <pthread.h>

#define RL_MOST_MACS 128 /* beside a device's own */

struct rl_device {
    struct rl_port port;
    uint16_t id;
    unsigned workers;
    bool probed;
    bool xdp;
    bool misleads;      /* it gives verdicts on checksums that cannot be trusted */
    bool filters;       /* it is not promiscuous, or may not be */
    uint16_t ring_size; /* of each receive queue; 0 if no wire sets the pace at which that fills */
    struct rl_device_plan plan;
    uint16_t mtu;
    struct rl_link_settings link;

    /* What it has been told to receive since it started. */
    struct rte_ether_addr macs[RL_MOST_MACS];
    unsigned mac_count;
    bool vlans[RL_VLAN_IDS];

    struct rte_eth_stats earlier; /* from before it was last probed, which zeroes its own counters */
    struct rl_pool_claim buffers;
    struct rl_netdev netdev;
    char name[RTE_ETH_NAME_MAX_LEN];
    char *arguments;
    char failure[256]; /* why it has the stopped driver */
};

/* DPDK's control calls are not thread-safe, and one process may hold many routers. */
extern pthread_mutex_t rl_device_lock;

static inline struct rl_device *rl_device_of(const struct rl_port *port)
{
    return (struct rl_device *)((const char *)port - offsetof(struct rl_device, port));
}

/* Words a failure of DPDK's, whose result was `code`. */
int rl_device_fail(const struct rl_device *self, const char *action, int code);

/* Its counters, with those from before it was last probed. */
struct rte_eth_stats rl_device_stats(const struct rl_device *self);

/* The caller holds the lock. On failure it runs as it did, or else has the stopped driver. */
int rl_device_restart(struct rl_device *self, uint16_t mtu, const struct rl_link_settings *link);

/* Applies the settings that need no restart, and are lost by one. */
int rl_device_apply_link(const struct rl_device *self, const struct rl_link_settings *link);

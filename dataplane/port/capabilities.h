/* What to ask of a DPDK device. These only choose, so they can be tested with no NIC. */
#pragma once

#include "base/common.h"

#include <rte_ethdev.h>

/* What a driver does that it does not report. */
enum rl_habit {
    RL_HABIT_POWER_OF_TWO = 1 << 0,  /* it starts with no other number of receive queues */
    RL_HABIT_PAIRS = 1 << 1,         /* a transmit queue brings a receive queue with it */
    RL_HABIT_STEERS = 1 << 2,        /* it spreads flows over its queues without RSS */
    RL_HABIT_FILTERS = 1 << 3,       /* it may agree to be promiscuous, and not be */
    RL_HABIT_FILTERS_VLANS = 1 << 4, /* it receives only the VLANs that it is told of */
    RL_HABIT_KEEPS_BUFFERS = 1 << 5, /* when it is only stopped, and would spread a long frame over several */
    RL_HABIT_MAPS_POOL = 1 << 6,     /* it hands its pool to the kernel */
};

struct rl_device_plan {
    unsigned habits;
    uint16_t rx_queues, tx_queues;
    bool priority_queue;   /* one more to transmit on */
    uint32_t packet_types; /* the layers that the device should classify */
    bool checksum;         /* it is to check IPv4 headers */
    bool fast_free;        /* it must be given only unshared buffers, all of one pool */
    struct rte_eth_conf conf;
};

struct rl_device_plan rl_device_plan_for(const struct rte_eth_dev_info *info, unsigned workers);

/* Whether rl_packet_checksum_is_verified() is right about a device that reports these packet types. */
bool rl_device_trusts_checksum(const struct rte_eth_dev_info *info, const uint32_t *types, unsigned count);

unsigned rl_device_largest_mtu(const struct rte_eth_dev_info *info);

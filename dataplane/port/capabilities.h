/* Which of a DPDK device's features to use. These only choose, so they can be tested with no NIC. */
#pragma once

#include "base/common.h"

#include <rte_ethdev.h>

struct rl_features {
    uint16_t rx_queues, tx_queues;
    uint32_t packet_types; /* the layers that the device should classify */
    bool checksum;         /* it is to check IPv4 headers */
    bool fast_free;        /* it must be given only unshared buffers, all of one pool */
    bool maps_pool;        /* it hands its pool to the kernel, as AF_XDP does */
    struct rte_eth_conf conf;
};

struct rl_features rl_features_choose(const struct rte_eth_dev_info *info, unsigned workers);

/* Whether rl_packet_checksum_is_verified() is right about a device that reports these packet types. */
bool rl_features_trust_checksum(const struct rte_eth_dev_info *info, const uint32_t *types, unsigned count);

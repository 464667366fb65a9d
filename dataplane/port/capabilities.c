#include "port/capabilities.h"

#include "base/pool.h"

#define FLOW_HASHES (RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP)
#define TUNNEL_TX_OFFLOADS                                                    \
    (RTE_ETH_TX_OFFLOAD_OUTER_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_VXLAN_TNL_TSO | \
     RTE_ETH_TX_OFFLOAD_GRE_TNL_TSO | RTE_ETH_TX_OFFLOAD_IPIP_TNL_TSO | RTE_ETH_TX_OFFLOAD_GENEVE_TNL_TSO)

/* A queue for each worker, if the device can spread flows over them. */
static void choose_queues(struct rl_features *features, const struct rte_eth_dev_info *info, unsigned workers)
{
    const uint64_t hashes = info->flow_type_rss_offloads & FLOW_HASHES;

    features->rx_queues = hashes ? RTE_MIN(workers, (unsigned)info->max_rx_queues) : 1;
    features->tx_queues = hashes ? RTE_MIN(workers, (unsigned)info->max_tx_queues) : 1;
    if (features->rx_queues > 1) {
        features->conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        features->conf.rx_adv_conf.rss_conf.rss_hf = hashes;
    }
}

struct rl_features rl_features_choose(const struct rte_eth_dev_info *info, unsigned workers)
{
    struct rl_features features = {
        .conf.rxmode.offloads = info->rx_offload_capa & RTE_ETH_RX_OFFLOAD_IPV4_CKSUM,
        .conf.txmode.offloads = info->tx_offload_capa & RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE,
        .maps_pool = strcmp(info->driver_name, "net_af_xdp") == 0,
    };

    features.checksum = features.conf.rxmode.offloads != 0;
    features.fast_free = features.conf.txmode.offloads != 0;
    features.packet_types = features.checksum ? RTE_PTYPE_L3_MASK | RL_TUNNEL_TYPES : RTE_PTYPE_UNKNOWN;
    choose_queues(&features, info, workers);
    return features;
}

/* A device that looks inside tunnels judges the inner header, so it must say which packets those were. */
bool rl_features_trust_checksum(const struct rte_eth_dev_info *info, const uint32_t *types, unsigned count)
{
    const bool knows_tunnels = info->rx_offload_capa & RTE_ETH_RX_OFFLOAD_OUTER_IPV4_CKSUM ||
                               info->tx_offload_capa & TUNNEL_TX_OFFLOADS;
    bool names_ip4 = false;
    bool names_tunnels = false;

    for (unsigned i = 0; i < count; i++) {
        names_ip4 |= RTE_ETH_IS_IPV4_HDR(types[i]) != 0;
        names_tunnels |= (types[i] & RL_TUNNEL_TYPES) != 0;
    }
    return info->rx_offload_capa & RTE_ETH_RX_OFFLOAD_IPV4_CKSUM && names_ip4 &&
           (names_tunnels || !knows_tunnels);
}

#include "port/capabilities.h"

#include "base/pool.h"

#define FLOW_HASHES (RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP)
#define TUNNEL_TX_OFFLOADS                                                    \
    (RTE_ETH_TX_OFFLOAD_OUTER_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_VXLAN_TNL_TSO | \
     RTE_ETH_TX_OFFLOAD_GRE_TNL_TSO | RTE_ETH_TX_OFFLOAD_IPIP_TNL_TSO | RTE_ETH_TX_OFFLOAD_GENEVE_TNL_TSO)

#define VIRTUAL_FUNCTION (RL_HABIT_FILTERS | RL_HABIT_FILTERS_VLANS)

static unsigned habits_of(const char *driver)
{
    static const struct {
        const char *driver;
        unsigned habits;
    } known[] = {
        {"mlx5_pci", RL_HABIT_FILTERS}, /* which drives its virtual functions too */
        {"net_af_xdp", RL_HABIT_MAPS_POOL},
        {"net_e1000_igb_vf", VIRTUAL_FUNCTION},
        {"net_hns3_vf", VIRTUAL_FUNCTION},
        {"net_iavf", VIRTUAL_FUNCTION},
        {"net_ixgbe_vf", VIRTUAL_FUNCTION | RL_HABIT_POWER_OF_TWO},
        {"net_netvsc", RL_HABIT_PAIRS},
        {"net_qede_vf", VIRTUAL_FUNCTION},
        {"net_tap", RL_HABIT_PAIRS},
        {"net_tun", RL_HABIT_PAIRS},
        {"net_txgbe_vf", VIRTUAL_FUNCTION | RL_HABIT_POWER_OF_TWO},
        {"net_virtio", RL_HABIT_PAIRS | RL_HABIT_STEERS | RL_HABIT_KEEPS_BUFFERS},
        {"net_virtio_user", RL_HABIT_PAIRS | RL_HABIT_STEERS},
        {"net_vmxnet3", RL_HABIT_POWER_OF_TWO | RL_HABIT_PAIRS},
    };

    for (size_t i = 0; i < RTE_DIM(known); i++)
        if (strcmp(driver, known[i].driver) == 0)
            return known[i].habits;
    return 0;
}

/* A queue for each worker, if the device can spread flows over them. */
static void choose_queues(struct rl_device_plan *plan, const struct rte_eth_dev_info *info, unsigned workers)
{
    const uint64_t hashes = info->flow_type_rss_offloads & FLOW_HASHES;
    const unsigned wanted = hashes || plan->habits & RL_HABIT_STEERS ? workers : 1;

    plan->rx_queues = RTE_MIN(wanted, (unsigned)info->max_rx_queues);
    plan->tx_queues = RTE_MIN(wanted, (unsigned)info->max_tx_queues);
    if (plan->habits & RL_HABIT_POWER_OF_TWO)
        plan->rx_queues = rte_align32prevpow2(plan->rx_queues);
    if (plan->habits & RL_HABIT_PAIRS)
        plan->rx_queues = plan->tx_queues = RTE_MIN(plan->rx_queues, plan->tx_queues);
    else
        plan->priority_queue = hashes && plan->tx_queues < info->max_tx_queues;
    if (hashes && plan->rx_queues > 1) {
        plan->conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        plan->conf.rx_adv_conf.rss_conf.rss_hf = hashes;
    }
}

struct rl_device_plan rl_device_plan_for(const struct rte_eth_dev_info *info, unsigned workers)
{
    struct rl_device_plan plan = {
        .habits = habits_of(info->driver_name),
        .conf.rxmode.offloads = info->rx_offload_capa & RTE_ETH_RX_OFFLOAD_IPV4_CKSUM,
        .conf.txmode.offloads = info->tx_offload_capa & RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE,
        .conf.intr_conf.rmv = info->dev_flags && *info->dev_flags & RTE_ETH_DEV_INTR_RMV,
    };

    plan.checksum = plan.conf.rxmode.offloads != 0;
    plan.fast_free = plan.conf.txmode.offloads != 0;
    plan.packet_types = plan.checksum ? RTE_PTYPE_L3_MASK | RL_TUNNEL_TYPES : RTE_PTYPE_UNKNOWN;
    if (plan.habits & RL_HABIT_FILTERS_VLANS)
        plan.conf.rxmode.offloads |= info->rx_offload_capa & RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
    choose_queues(&plan, info, workers);
    return plan;
}

/* Not every driver reports it, but each reports its longest frame. */
unsigned rl_device_largest_mtu(const struct rte_eth_dev_info *info)
{
    return RTE_MIN((unsigned)info->max_mtu, info->max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN);
}

/* A device that looks inside tunnels judges the inner header, so it must say which packets those were. */
bool rl_device_trusts_checksum(const struct rte_eth_dev_info *info, const uint32_t *types, unsigned count)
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

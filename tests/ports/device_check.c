/*
 * DPDK devices' features, for test_features.py.
 *
 *   choose MODEL WORKERS   prints what is chosen for a device like that one
 *   loop MODEL             sends frames round a real ring device that claims the model's offloads
 *   pools                  prints which of several devices share buffers, and how those are laid out
 */
#include "base/eal.h"
#include "base/error.h"
#include "base/pool.h"
#include "port/capabilities.h"
#include "port/port.h"

#include <dlfcn.h>
#include <err.h>
#include <stdlib.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

#define RX(name) RTE_ETH_RX_OFFLOAD_##name
#define TX(name) RTE_ETH_TX_OFFLOAD_##name
#define TYPE(name) RTE_PTYPE_##name
#define HASHES (RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP | RTE_ETH_RSS_SCTP)

static const struct model {
    const char *name;
    uint16_t queues;
    uint64_t hashes, rx, tx;
    uint32_t types[3];
} models[] = {
    {"net_ixgbe",
     128,
     HASHES,
     RX(CHECKSUM) | RX(OUTER_IPV4_CKSUM) | RX(SCATTER),
     TX(OUTER_IPV4_CKSUM),
     {TYPE(L3_IPV4), TYPE(TUNNEL_IP), TYPE(INNER_L3_IPV6)}},
    {"net_i40e",
     320,
     HASHES,
     RX(CHECKSUM) | RX(OUTER_IPV4_CKSUM),
     TX(MBUF_FAST_FREE) | TX(VXLAN_TNL_TSO),
     {TYPE(L3_IPV4_EXT_UNKNOWN), TYPE(TUNNEL_GRENAT), TYPE(INNER_L3_IPV4_EXT_UNKNOWN)}},
    {"net_ice",
     256,
     HASHES,
     RX(CHECKSUM) | RX(OUTER_IPV4_CKSUM),
     TX(MBUF_FAST_FREE) | TX(OUTER_IPV4_CKSUM),
     {TYPE(L3_IPV4_EXT_UNKNOWN), TYPE(TUNNEL_GRENAT), TYPE(TUNNEL_GTPU)}},
    {"mlx5_pci",
     1024,
     HASHES,
     RX(CHECKSUM),
     TX(MBUF_FAST_FREE) | TX(VXLAN_TNL_TSO),
     {TYPE(L3_IPV4_EXT_UNKNOWN), TYPE(INNER_L3_IPV4_EXT_UNKNOWN)}},
    {"net_virtio", 4, 0, RX(TCP_CKSUM) | RX(UDP_CKSUM), TX(MULTI_SEGS), {0}},
    {"net_e1000_em", 2, 0, RX(CHECKSUM), TX(IPV4_CKSUM), {0}},
    {"net_e1000_igb", 2, HASHES, RX(CHECKSUM), TX(IPV4_CKSUM), {TYPE(L3_IPV4), TYPE(TUNNEL_IP)}},
    {"net_ena", 8, HASHES, RX(CHECKSUM), TX(IPV4_CKSUM), {TYPE(L3_IPV4), TYPE(L4_TCP)}},
    {"net_null", 1024, HASHES, 0, 0, {0}},
    {"net_af_xdp", 1, 0, 0, 0, {0}},
    {"hides_tunnels", 8, HASHES, RX(CHECKSUM), TX(GRE_TNL_TSO), {TYPE(L3_IPV4), TYPE(L4_UDP)}},
};

static const struct model *model;

/* No virtual device has these offloads, so the next three stand between the port and DPDK to claim them. */
int rte_eth_dev_info_get(uint16_t port_id, struct rte_eth_dev_info *dev_info)
{
    const int result = REAL(rte_eth_dev_info_get)(port_id, dev_info);

    if (model) {
        dev_info->rx_offload_capa |= model->rx;
        dev_info->tx_offload_capa |= model->tx;
    }
    return result;
}

int rte_eth_dev_configure(uint16_t port_id, uint16_t nb_rx_queue, uint16_t nb_tx_queue,
                          const struct rte_eth_conf *eth_conf)
{
    struct rte_eth_conf plain = *eth_conf;

    plain.rxmode.offloads = plain.txmode.offloads = 0;
    return REAL(rte_eth_dev_configure)(port_id, nb_rx_queue, nb_tx_queue, &plain);
}

int rte_eth_dev_get_supported_ptypes(uint16_t port_id __rte_unused, uint32_t ptype_mask __rte_unused,
                                     uint32_t *ptypes, int num __rte_unused)
{
    memcpy(ptypes, model->types, sizeof(model->types));
    return RTE_DIM(model->types);
}

static void choose(unsigned workers)
{
    const struct rte_eth_dev_info info = {
        .driver_name = model->name,
        .max_rx_queues = model->queues,
        .max_tx_queues = model->queues,
        .flow_type_rss_offloads = model->hashes,
        .rx_offload_capa = model->rx,
        .tx_offload_capa = model->tx,
    };
    const struct rl_device_plan plan = rl_device_plan_for(&info, workers);
    const struct rte_eth_conf *conf = &plan.conf;

    if (conf->rxmode.offloads & ~model->rx || conf->txmode.offloads & ~model->tx ||
        conf->rx_adv_conf.rss_conf.rss_hf & ~model->hashes)
        errx(1, "it was asked for what it does not offer");
    printf("%u/%u%s%s%s%s%s%s\n", plan.rx_queues, plan.tx_queues,
           conf->rxmode.mq_mode == RTE_ETH_MQ_RX_RSS ? " rss" : "",
           conf->rxmode.offloads == RX(IPV4_CKSUM) ? " checksum" : "", plan.packet_types ? " types" : "",
           rl_device_trusts_checksum(&info, model->types, RTE_DIM(model->types)) ? " trusted" : "",
           conf->txmode.offloads == TX(MBUF_FAST_FREE) ? " fast_free" : "",
           plan.habits & RL_HABIT_MAPS_POOL ? " maps_pool" : "");
}

static struct rl_port *open_device(const char *driver, unsigned number)
{
    char name[RTE_ETH_NAME_MAX_LEN];

    (void)snprintf(name, sizeof(name), "%s%u", driver, number);
    struct rl_port *port = rl_eal_start(RL_MEMORY_SMALL, 256) ? NULL : rl_port_open_device(name, 1);

    if (!port)
        errx(1, "%s", rl_error_text());
    return port;
}

static struct rte_mbuf *receive(struct rl_port *port)
{
    struct rte_mbuf *packet = NULL;

    if (!port->driver->receive(port, 0, &packet, 1))
        errx(1, "nothing was received");
    return packet;
}

/* A ring device receives the very buffers that it was given to send. */
static void send_round(struct rl_port *ring, const char *name, struct rte_mbuf *packet, uint32_t type)
{
    const struct rte_mbuf *original = packet;
    const struct rte_mempool *pool = packet->pool;
    const uint32_t length = packet->pkt_len;

    memcpy(rl_packet_data(packet), name, strlen(name) + 1);
    packet->ol_flags = RTE_MBUF_F_RX_IP_CKSUM_GOOD;
    packet->packet_type = type;
    if (!ring->driver->transmit(ring, 0, &packet, 1)) {
        printf("%s: refused\n", name);
    } else {
        packet = receive(ring);
        if (packet->pkt_len != length)
            errx(1, "the length changed");
        printf("%s: %s%s%s\n", rl_packet_data(packet), packet == original ? "same" : "copied",
               packet->pool == pool ? "" : " moved",
               rl_packet_checksum_is_verified(packet) ? " verified" : "");
    }
    rte_pktmbuf_free(packet);
}

static void loop(void)
{
    struct rl_port *ring = open_device("net_ring", 0);
    struct rl_port *null = open_device("net_null", 0);
    struct rte_mbuf *shared = receive(null);

    rl_pool_provide(9000);
    rte_mbuf_refcnt_update(shared, 1);
    send_round(ring, "neighbour", receive(null), TYPE(L3_IPV4));
    send_round(ring, "tunnel", receive(null), TYPE(L3_IPV4) | TYPE(INNER_L3_IPV4));
    send_round(ring, "shared", shared, 0);
    send_round(ring, "own", rl_packet_create(100), 0);
    send_round(ring, "jumbo", rl_packet_create(9000), 0);
    rte_pktmbuf_free(shared);
    printf("leaked: %u\n",
           rte_mempool_in_use_count(rl_pool_shared(0)) + rte_mempool_in_use_count(rl_pool_provide(9000)));
    rl_port_close(null);
    rl_port_close(ring);
}

static void note_offset(struct rte_mempool *pool __rte_unused, void *seen, void *buffer,
                        unsigned index __rte_unused)
{
    *(uint64_t *)seen |= 1ULL << (uintptr_t)buffer / RTE_CACHE_LINE_SIZE % 64;
}

static void pools(void)
{
    struct rl_port *ports[6];
    uint64_t sets = 0;

    for (unsigned i = 0; i < RTE_DIM(ports); i++) {
        if (i == RTE_DIM(ports) - 1)
            rl_port_close(ports[0]);
        ports[i] = open_device("net_null", i);

        struct rte_mbuf *packet = receive(ports[i]);

        printf("%s ", packet->pool->name);
        rte_mempool_obj_iter(packet->pool, note_offset, &sets);
        rte_pktmbuf_free(packet);
    }
    printf("%d\n", __builtin_popcountll(sets));
    for (unsigned i = 1; i < RTE_DIM(ports); i++)
        rl_port_close(ports[i]);
}

int main(int argc, char **argv)
{
    for (unsigned i = 0; argc > 2 && i < RTE_DIM(models); i++)
        if (strcmp(argv[2], models[i].name) == 0)
            model = &models[i];
    if (argc == 4 && model && strcmp(argv[1], "choose") == 0)
        choose(strtoul(argv[3], NULL, 10));
    else if (argc == 3 && model && strcmp(argv[1], "loop") == 0)
        loop();
    else if (argc == 2 && strcmp(argv[1], "pools") == 0)
        pools();
    else
        errx(2, "usage: device_check choose MODEL WORKERS | loop MODEL | pools");
    return 0;
}

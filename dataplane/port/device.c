/* DPDK's Ethernet devices: NICs on PCI, AF_XDP, memif and any other virtual device. */
#include "port/device.h"

#include "base/eal.h"
#include "base/error.h"
#include "base/headers.h"
#include "base/memory.h"
#include "port/netdev.h"
#include "port/offload.h"

#include <rte_dev.h>
#include <rte_ethdev.h>

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#define RX_DESCRIPTORS 1024
#define TX_DESCRIPTORS 512

/* A NIC frees what it has sent only when it sends more, so each idle queue can keep a ring of our buffers. */
#define OTHER_NICS 8
#define BUFFERS_PER_WORKER (RX_DESCRIPTORS + OTHER_NICS * TX_DESCRIPTORS + RTE_MEMPOOL_CACHE_MAX_SIZE)
#define SPARE_BUFFERS 8191 /* for those that are in rings, or held */

struct device_port {
    struct rl_port port;
    uint16_t id;
    uint16_t mtu;
    unsigned workers;
    bool probed;
    bool xdp;
    struct rl_netdev netdev;
    char name[RTE_ETH_NAME_MAX_LEN];
};

/* DPDK's control calls are not thread-safe, and one process may hold many routers. */
static pthread_mutex_t control_lock = PTHREAD_MUTEX_INITIALIZER;

static struct device_port *device_of(const struct rl_port *port)
{
    return (struct device_port *)((const char *)port - offsetof(struct device_port, port));
}

static unsigned device_receive(struct rl_port *port, unsigned queue, struct rte_mbuf **packets,
                               unsigned count)
{
    const struct device_port *self = device_of(port);
    const unsigned received = rte_eth_rx_burst(self->id, queue, packets, count);

    for (unsigned i = 0; self->xdp && i < received; i++)
        rl_offload_guess_checksum(packets[i]);
    return received;
}

static unsigned device_transmit(struct rl_port *port, unsigned queue, struct rte_mbuf **packets,
                                unsigned count)
{
    return rte_eth_tx_burst(device_of(port)->id, queue, packets, count);
}

static bool device_has_carrier(struct rl_port *port)
{
    const struct device_port *self = device_of(port);
    struct rte_eth_link link;

    if (self->xdp)
        return rl_netdev_is_running(&self->netdev);
    return rte_eth_link_get_nowait(self->id, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
}

static void device_update_drops(struct rl_port *port)
{
    const struct device_port *self = device_of(port);
    struct rte_eth_stats stats;

    if (rte_eth_stats_get(self->id, &stats) == 0) {
        port->drops[RL_DROP_RX_OVERRUN] = stats.imissed;
        port->drops[RL_DROP_NO_BUFFER] = stats.rx_nombuf;
    }
}

static int device_fail(const struct device_port *self, const char *action, int code)
{
    const char *complaint = rl_eal_take_complaint();

    return rl_fail(ENODEV, "DPDK cannot %s %s: %s", action, self->name,
                   *complaint ? complaint : rte_strerror(-code));
}

/* A queue for each worker, if the device can spread flows over them; otherwise workers hand off. */
static struct rte_eth_conf choose_queues(struct device_port *self, const struct rte_eth_dev_info *info)
{
    const uint64_t rss = info->flow_type_rss_offloads & (RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP);
    struct rte_eth_conf conf = {0};

    self->port.rx_queues = rss ? RTE_MIN(self->workers, (unsigned)info->max_rx_queues) : 1;
    self->port.tx_queues = rss ? RTE_MIN(self->workers, (unsigned)info->max_tx_queues) : 1;
    if (self->port.rx_queues > 1) {
        conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        conf.rx_adv_conf.rss_conf.rss_hf = rss;
    }
    return conf;
}

static int set_up_queues(const struct device_port *self, uint16_t mtu)
{
    const struct rl_port *port = &self->port;
    const int node = rte_eth_dev_socket_id(self->id);
    uint16_t rx_size = RX_DESCRIPTORS;
    uint16_t tx_size = TX_DESCRIPTORS;
    int code = rte_eth_dev_adjust_nb_rx_tx_desc(self->id, &rx_size, &tx_size);
    struct rte_mempool *pool =
        rl_pool_for_device(self->id, mtu + RL_ETHER_SIZE + 2 * RL_VLAN_SIZE + RTE_ETHER_CRC_LEN,
                           self->workers * BUFFERS_PER_WORKER + SPARE_BUFFERS, node);

    if (!pool)
        return -ENOMEM;
    for (uint16_t queue = 0; !code && queue < port->rx_queues; queue++)
        code = rte_eth_rx_queue_setup(self->id, queue, rx_size, node, NULL, pool);
    for (uint16_t queue = 0; !code && queue < port->tx_queues; queue++)
        code = rte_eth_tx_queue_setup(self->id, queue, tx_size, node, NULL);
    return code ? device_fail(self, "make queues for", code) : 0;
}

static int start(struct device_port *self, uint16_t mtu)
{
    struct rte_eth_dev_info info;
    int code = rte_eth_dev_info_get(self->id, &info);

    if (code)
        return device_fail(self, "examine", code);

    struct rte_eth_conf conf = choose_queues(self, &info);

    conf.rxmode.mtu = mtu;
    code = rte_eth_dev_configure(self->id, self->port.rx_queues, self->port.tx_queues, &conf);
    if (code)
        return device_fail(self, "configure", code);
    if (set_up_queues(self, mtu))
        return -rl_error_code();
    code = rte_eth_dev_start(self->id);
    if (code)
        return device_fail(self, "start", code);
    /* Interfaces choose their own MAC addresses, and the Ethernet stage filters. Not all devices need this.
     */
    rte_eth_promiscuous_enable(self->id);
    rte_eth_allmulticast_enable(self->id);
    self->mtu = mtu;
    return 0;
}

static int device_set_mtu(struct rl_port *port, uint16_t mtu)
{
    struct device_port *self = device_of(port);

    if (mtu <= self->mtu)
        return 0;
    if (self->xdp)
        return rl_fail(EINVAL, "AF_XDP carries no jumbo frames; use an MTU of %u, or af_packet", self->mtu);

    pthread_mutex_lock(&control_lock);
    rl_eal_take_complaint();
    rte_eth_dev_stop(self->id);
    const int result = start(self, mtu);

    if (result)
        start(self, self->mtu);
    pthread_mutex_unlock(&control_lock);
    return result;
}

static void device_close(struct rl_port *port)
{
    struct device_port *self = device_of(port);
    struct rte_eth_dev_info info;

    pthread_mutex_lock(&control_lock);
    if (self->probed && rte_eth_dev_info_get(self->id, &info) == 0) {
        rte_eth_promiscuous_disable(self->id);
        rte_eth_dev_stop(self->id);
        rte_eth_dev_close(self->id);
        rte_dev_remove(info.device);
    }
    pthread_mutex_unlock(&control_lock);
    rl_netdev_release(&self->netdev);
    free(self);
}

static const struct rl_port_driver device_driver = {
    .receive = device_receive,
    .transmit = device_transmit,
    .has_carrier = device_has_carrier,
    .close = device_close,
    .set_mtu = device_set_mtu,
    .update_drops = device_update_drops,
};

static int probe(struct device_port *self, const char *arguments)
{
    struct rte_ether_addr mac;

    (void)snprintf(self->name, sizeof(self->name), "%.*s", (int)strcspn(arguments, ","), arguments);
    rl_eal_take_complaint();
    if (rte_eth_dev_get_port_by_name(self->name, &self->id) == 0)
        return rl_fail(ENODEV, "another port in this process is using %s", self->name);

    const int code = rte_dev_probe(arguments);

    if (code)
        return device_fail(self, "open", code);
    if (rte_eth_dev_get_port_by_name(self->name, &self->id))
        return rl_fail(ENODEV, "%s is not an Ethernet device with one port", self->name);
    self->probed = true;
    if (rte_eth_macaddr_get(self->id, &mac) == 0)
        memcpy(self->port.mac, mac.addr_bytes, sizeof(self->port.mac));
    self->port.mtu = RTE_MIN(self->port.mtu, RTE_ETHER_MTU);
    return start(self, RTE_ETHER_MTU);
}

static struct device_port *create(unsigned workers)
{
    struct device_port *self = rl_allocate(sizeof(*self), "a port");

    if (self) {
        self->port = (struct rl_port){&device_driver, .descriptor = RL_NO_DESCRIPTOR, .mtu = RTE_ETHER_MTU};
        self->netdev = RL_NO_NETDEV;
        self->workers = workers;
    }
    return self;
}

static struct rl_port *open_or_close(struct device_port *self, const char *arguments)
{
    pthread_mutex_lock(&control_lock);
    const int result = probe(self, arguments);

    pthread_mutex_unlock(&control_lock);
    if (!result)
        return &self->port;
    device_close(&self->port);
    return NULL;
}

struct rl_port *rl_port_open_device(const char *arguments, unsigned workers)
{
    struct device_port *self = create(workers);

    return self ? open_or_close(self, arguments) : NULL;
}

struct rl_port *rl_port_open_xdp(const char *interface)
{
    struct device_port *self = create(1);
    char arguments[64];

    if (!self)
        return NULL;
    self->xdp = true;
    if (rl_netdev_open(&self->netdev, interface, &self->port) ||
        rl_netdev_silence(&self->netdev, interface)) {
        device_close(&self->port);
        return NULL;
    }
    (void)snprintf(arguments, sizeof(arguments), "net_af_xdp_%s,iface=%s", interface, interface);
    return open_or_close(self, arguments);
}

int rl_port_device_id(const struct rl_port *port)
{
    return port->driver == &device_driver ? device_of(port)->id : -1;
}

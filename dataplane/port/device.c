/* DPDK's Ethernet devices: NICs on PCI, AF_XDP, memif and any other virtual device. */
#include "port/device.h"

#include "base/eal.h"
#include "base/error.h"
#include "base/headers.h"
#include "base/memory.h"
#include "port/capabilities.h"
#include "port/netdev.h"
#include "port/superframe.h"

#include <rte_dev.h>
#include <rte_ethdev.h>

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#define RX_DESCRIPTORS 1024
#define TX_DESCRIPTORS 512
#define MOST_PACKET_TYPES 128

struct device_port {
    struct rl_port port;
    uint16_t id;
    uint16_t mtu;
    unsigned workers;
    bool probed;
    bool xdp;
    bool fast_free;
    bool misleads; /* it gives verdicts on checksums that cannot be trusted */
    struct {
        uint64_t overruns, no_buffers;
    } earlier; /* from before it was last probed, which zeroes its own counters */
    struct rl_pool_claim buffers;
    struct rl_netdev netdev;
    char name[RTE_ETH_NAME_MAX_LEN];
    char *arguments;
    char failure[256]; /* why it has the stopped driver */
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
    for (unsigned i = 0; self->misleads && i < received; i++)
        packets[i]->ol_flags &= ~RTE_MBUF_F_RX_IP_CKSUM_MASK;
    return received;
}

/* Puts a copy from `pool` in place of each packet that is not all that pool's own. Returns how far it got. */
static unsigned copy_strays(struct rte_mempool *pool, struct rte_mbuf **packets, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *packet = packets[i];

        if (likely(packet->pool == pool && rte_mbuf_refcnt_read(packet) == 1))
            continue;

        const bool fits = packet->data_len + RTE_PKTMBUF_HEADROOM <= rte_pktmbuf_data_room_size(pool);
        struct rte_mbuf *copy = fits ? rte_pktmbuf_copy(packet, pool, 0, UINT32_MAX) : NULL;

        if (!copy)
            return i;
        packets[i] = copy;
        rte_pktmbuf_free(packet);
    }
    return count;
}

static unsigned device_transmit(struct rl_port *port, unsigned queue, struct rte_mbuf **packets,
                                unsigned count)
{
    const struct device_port *self = device_of(port);

    if (self->fast_free)
        count = copy_strays(self->buffers.pool, packets, count);
    return rte_eth_tx_burst(self->id, queue, packets, count);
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

    if (self->probed && rte_eth_stats_get(self->id, &stats) == 0) {
        port->drops[RL_DROP_RX_OVERRUN] = self->earlier.overruns + stats.imissed;
        port->drops[RL_DROP_NO_BUFFER] = self->earlier.no_buffers + stats.rx_nombuf;
    }
}

static int device_fail(const struct device_port *self, const char *action, int code)
{
    const char *complaint = rl_eal_take_complaint();

    return rl_fail(ENODEV, "DPDK cannot %s %s: %s", action, self->name,
                   *complaint ? complaint : rte_strerror(-code));
}

/* Queues and buffers are on the device's own NUMA node. */
static int set_up_queues(struct device_port *self, uint16_t mtu, bool maps_pool)
{
    const struct rl_port *port = &self->port;
    const int node = rte_eth_dev_socket_id(self->id);
    uint16_t rx_size = RX_DESCRIPTORS;
    uint16_t tx_size = TX_DESCRIPTORS;
    int code = rte_eth_dev_adjust_nb_rx_tx_desc(self->id, &rx_size, &tx_size);
    /* A NIC frees what it has sent only when it sends more, so even an idle queue keeps a ring of buffers. */
    const unsigned needed =
        port->rx_queues * rx_size + port->tx_queues * tx_size + self->workers * RTE_MEMPOOL_CACHE_MAX_SIZE;

    rl_pool_release(&self->buffers);
    self->buffers =
        rl_pool_claim(mtu + RL_ETHER_SIZE + 2 * RL_VLAN_SIZE + RTE_ETHER_CRC_LEN, needed, node, maps_pool);
    if (!self->buffers.pool)
        return -ENOMEM;
    for (uint16_t queue = 0; !code && queue < port->rx_queues; queue++)
        code = rte_eth_rx_queue_setup(self->id, queue, rx_size, node, NULL, self->buffers.pool);
    for (uint16_t queue = 0; !code && queue < port->tx_queues; queue++)
        code = rte_eth_tx_queue_setup(self->id, queue, tx_size, node, NULL);
    return code ? device_fail(self, "make queues for", code) : 0;
}

/* A driver knows its packet types only once it has started, and many give verdicts that nobody asked for. */
static bool checksum_is_trusted(const struct device_port *self, const struct rte_eth_dev_info *info)
{
    uint32_t types[MOST_PACKET_TYPES];
    const int count = rte_eth_dev_get_supported_ptypes(self->id, RTE_PTYPE_ALL_MASK, types, RTE_DIM(types));

    return count > 0 && rl_features_trust_checksum(info, types, RTE_MIN(count, MOST_PACKET_TYPES));
}

static int start(struct device_port *self, uint16_t mtu)
{
    struct rte_eth_dev_info info;
    int code = rte_eth_dev_info_get(self->id, &info);

    if (code)
        return device_fail(self, "examine", code);

    struct rl_features features = rl_features_choose(&info, self->workers);

    self->port.rx_queues = features.rx_queues;
    self->port.tx_queues = features.tx_queues;
    self->fast_free = features.fast_free;
    features.conf.rxmode.mtu = mtu;
    code = rte_eth_dev_configure(self->id, features.rx_queues, features.tx_queues, &features.conf);
    if (code)
        return device_fail(self, "configure", code);
    rte_eth_dev_set_ptypes(self->id, features.packet_types, NULL, 0); /* a hint, which spares it work */
    if (set_up_queues(self, mtu, features.maps_pool))
        return -rl_error_code();
    code = rte_eth_dev_start(self->id);
    if (code)
        return device_fail(self, "start", code);
    /* Interfaces choose their own MAC addresses, so the Ethernet stage filters, and not the device. */
    rte_eth_promiscuous_enable(self->id);
    rte_eth_allmulticast_enable(self->id);
    self->misleads = features.checksum && !checksum_is_trusted(self, &info);
    self->mtu = mtu;
    return 0;
}

static int probe(struct device_port *self)
{
    const int code = rte_dev_probe(self->arguments);

    if (code)
        return device_fail(self, "open", code);
    if (rte_eth_dev_get_port_by_name(self->name, &self->id))
        return rl_fail(ENODEV, "%s is not an Ethernet device with one port", self->name);
    self->probed = true;
    return 0;
}

static void unprobe(struct device_port *self)
{
    struct rte_eth_dev_info info;

    if (self->probed && rte_eth_dev_info_get(self->id, &info) == 0) {
        rte_eth_promiscuous_disable(self->id);
        rte_eth_dev_stop(self->id);
        rte_eth_dev_close(self->id);
        rte_dev_remove(info.device);
    }
    self->probed = false;
}

/* A virtio NIC that is only stopped keeps its receive buffers, and would spread a long frame over several. */
static int restart(struct device_port *self, uint16_t mtu)
{
    struct rte_eth_dev_info info;

    if (self->probed && rte_eth_dev_info_get(self->id, &info) == 0 &&
        strcmp(info.driver_name, "net_virtio") == 0) {
        device_update_drops(&self->port);
        self->earlier.overruns = self->port.drops[RL_DROP_RX_OVERRUN];
        self->earlier.no_buffers = self->port.drops[RL_DROP_NO_BUFFER];
        unprobe(self);
    }
    if (self->probed)
        rte_eth_dev_stop(self->id);
    else if (probe(self))
        return -rl_error_code();
    return start(self, mtu);
}

static const struct rl_port_driver stopped_driver;

static int device_set_mtu(struct rl_port *port, uint16_t mtu)
{
    struct device_port *self = device_of(port);

    if (mtu <= self->mtu)
        return 0;
    if (self->xdp)
        return rl_fail(EINVAL, "AF_XDP carries no jumbo frames; use an MTU of %u, or af_packet", self->mtu);

    pthread_mutex_lock(&control_lock);
    rl_eal_take_complaint();
    const int result = restart(self, mtu);

    if (result && restart(self, self->mtu)) {
        (void)snprintf(self->failure, sizeof(self->failure), "%s", rl_error_text());
        rl_fail(ENODEV, "%s; it did not restart with the old MTU either, so the interface is down",
                self->failure);
        device_update_drops(port);
        unprobe(self);
        port->driver = &stopped_driver;
    }
    pthread_mutex_unlock(&control_lock);
    return result;
}

static void device_close(struct rl_port *port)
{
    struct device_port *self = device_of(port);

    pthread_mutex_lock(&control_lock);
    unprobe(self);
    pthread_mutex_unlock(&control_lock);
    rl_pool_release(&self->buffers);
    rl_netdev_release(&self->netdev);
    free(self->arguments);
    free(self);
}

static const char *device_failure(struct rl_port *port)
{
    const struct device_port *self = device_of(port);

    if (*self->failure)
        return self->failure;
    return rl_netdev_is_gone(&self->netdev) ? RL_DEVICE_DELETED : NULL;
}

static const struct rl_port_driver device_driver = {
    .receive = device_receive,
    .transmit = device_transmit,
    .has_carrier = device_has_carrier,
    .close = device_close,
    .set_mtu = device_set_mtu,
    .failure = device_failure,
    .update_drops = device_update_drops,
};

static unsigned move_nothing(struct rl_port *port __rte_unused, unsigned queue __rte_unused,
                             struct rte_mbuf **packets __rte_unused, unsigned count __rte_unused)
{
    return 0;
}

static bool has_no_carrier(struct rl_port *port __rte_unused)
{
    return false;
}

/* For a device that could not be restarted, whose queues are no longer there to be used. */
static const struct rl_port_driver stopped_driver = {
    .receive = move_nothing,
    .transmit = move_nothing,
    .has_carrier = has_no_carrier,
    .close = device_close,
    .failure = device_failure,
};

static int open_device(struct device_port *self, const char *arguments)
{
    struct rte_ether_addr mac;

    self->arguments = strdup(arguments);
    if (!self->arguments)
        return rl_fail_memory("a port");
    memcpy(self->name, arguments, RTE_MIN(strcspn(arguments, ","), sizeof(self->name) - 1));
    rl_eal_take_complaint();
    if (rte_eth_dev_get_port_by_name(self->name, &self->id) == 0)
        return rl_fail(ENODEV, "another port in this process is using %s", self->name);
    if (probe(self))
        return -rl_error_code();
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
    const int result = open_device(self, arguments);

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

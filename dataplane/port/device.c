/* DPDK's Ethernet devices: NICs on PCI, AF_XDP, memif and any other virtual device. */
#include "port/device.h"
#include "port/device_internal.h"

#include "base/eal.h"
#include "base/error.h"
#include "base/headers.h"
#include "base/memory.h"
#include "port/superframe.h"

#include <rte_dev.h>

#include <errno.h>
#include <stdlib.h>

/* `routelet doctor` counts huge pages by these two, and by base/pool.c. */
#define RX_DESCRIPTORS 1024
#define TX_DESCRIPTORS 512
#define MOST_PACKET_TYPES 128
#define LEAST_FRAME_BITS 672 /* with its preamble and gap */

pthread_mutex_t rl_device_lock = PTHREAD_MUTEX_INITIALIZER;

static const struct rl_port_driver stopped_driver;

/* The events after which a device must be opened anew. */
static const struct {
    enum rte_eth_event_type type;
    const char *meaning;
} fatal_events[] = {
    {RTE_ETH_EVENT_INTR_RESET, "it was reset, as a virtual function is when its parent restarts"},
    {RTE_ETH_EVENT_INTR_RMV, "it was removed"},
    {RTE_ETH_EVENT_RECOVERY_FAILED, "it did not recover from an error of its own"},
};

static unsigned device_receive(struct rl_port *port, unsigned queue, struct rte_mbuf **packets,
                               unsigned count)
{
    const struct rl_device *self = rl_device_of(port);
    unsigned received = 0;
    unsigned latest;

    /* Intel's drivers give at most 32 at a time, however many are waiting. */
    do
        received += latest = rte_eth_rx_burst(self->id, queue, packets + received, count - received);
    while (latest >= RL_BUSY_BURST && received < count);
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
    const struct rl_device *self = rl_device_of(port);

    if (self->plan.fast_free)
        count = copy_strays(self->buffers.pool, packets, count);
    return rte_eth_tx_burst(self->id, queue, packets, count);
}

static bool device_has_carrier(struct rl_port *port)
{
    const struct rl_device *self = rl_device_of(port);
    struct rte_eth_link link;

    if (self->xdp)
        return rl_netdev_is_running(&self->netdev);
    if (rte_eth_link_get_nowait(self->id, &link) || link.link_status != RTE_ETH_LINK_UP)
        link = (struct rte_eth_link){0};

    const bool paced = link.link_speed && link.link_speed != RTE_ETH_SPEED_NUM_UNKNOWN;

    rl_publish(port->fill_time,
               paced ? RL_MICROSECOND * self->ring_size * LEAST_FRAME_BITS / link.link_speed : 0);
    return link.link_status;
}

static void device_update_drops(struct rl_port *port)
{
    const struct rte_eth_stats stats = rl_device_stats(rl_device_of(port));

    port->drops[RL_DROP_RX_OVERRUN] = RTE_MAX(port->drops[RL_DROP_RX_OVERRUN], stats.imissed);
    port->drops[RL_DROP_NO_BUFFER] = RTE_MAX(port->drops[RL_DROP_NO_BUFFER], stats.rx_nombuf);
}

int rl_device_fail(const struct rl_device *self, const char *action, int code)
{
    const char *complaint = rl_eal_take_complaint();

    return rl_fail(ENODEV, "DPDK cannot %s %s: %s", action, self->name,
                   *complaint ? complaint : rte_strerror(-code));
}

/* Queues and buffers are on the device's own NUMA node. */
static int set_up_queues(struct rl_device *self, uint16_t mtu, bool has_wire)
{
    const struct rl_port *port = &self->port;
    const unsigned tx_queues = port->tx_queues + port->has_priority_queue;
    const int node = rte_eth_dev_socket_id(self->id);
    uint16_t rx_size = RX_DESCRIPTORS;
    uint16_t tx_size = TX_DESCRIPTORS;
    int code = rte_eth_dev_adjust_nb_rx_tx_desc(self->id, &rx_size, &tx_size);
    /* A NIC frees what it has sent only when it sends more, so even an idle queue keeps a ring of buffers. */
    const unsigned needed =
        port->rx_queues * rx_size + tx_queues * tx_size + self->workers * RTE_MEMPOOL_CACHE_MAX_SIZE;

    self->ring_size = has_wire ? rx_size : 0;
    rl_pool_release(&self->buffers);
    self->buffers = rl_pool_claim(mtu + RL_ETHER_SIZE + 2 * RL_VLAN_SIZE + RTE_ETHER_CRC_LEN, needed, node,
                                  self->plan.habits & RL_HABIT_MAPS_POOL);
    if (!self->buffers.pool)
        return -ENOMEM;
    for (uint16_t queue = 0; !code && queue < port->rx_queues; queue++)
        code = rte_eth_rx_queue_setup(self->id, queue, rx_size, node, NULL, self->buffers.pool);
    for (uint16_t queue = 0; !code && queue < tx_queues; queue++)
        code = rte_eth_tx_queue_setup(self->id, queue, tx_size, node, NULL);
    return code ? rl_device_fail(self, "make queues for", code) : 0;
}

/* A driver knows its packet types only once it has started, and many give verdicts that nobody asked for. */
static bool checksum_is_trusted(const struct rl_device *self, const struct rte_eth_dev_info *info)
{
    uint32_t types[MOST_PACKET_TYPES];
    const int count = rte_eth_dev_get_supported_ptypes(self->id, RTE_PTYPE_ALL_MASK, types, RTE_DIM(types));

    return count > 0 && rl_device_trusts_checksum(info, types, RTE_MIN(count, MOST_PACKET_TYPES));
}

/* Interfaces choose their own MAC addresses, so the Ethernet stage filters, if the device lets it. */
static void receive_all(struct rl_device *self)
{
    const int unicast = rte_eth_promiscuous_enable(self->id);
    const int multicast = rte_eth_allmulticast_enable(self->id);

    self->filters = self->plan.habits & RL_HABIT_FILTERS || (unicast && unicast != -ENOTSUP) ||
                    (multicast && multicast != -ENOTSUP);
    memset(self->vlans, 0, sizeof(self->vlans)); /* DPDK restores only the MAC addresses */
    rl_eal_take_complaint();
}

static uint32_t speed_flag(const struct rl_link_settings *link)
{
    return rte_eth_speed_bitflag(link->speed, RTE_ETH_LINK_FULL_DUPLEX);
}

static int start(struct rl_device *self, uint16_t mtu, const struct rl_link_settings *link)
{
    struct rte_eth_dev_info info;
    struct rl_device_plan *plan = &self->plan;
    int code = rte_eth_dev_info_get(self->id, &info);

    if (code)
        return rl_device_fail(self, "examine", code);
    *plan = rl_device_plan_for(&info, self->workers);
    plan->conf.rxmode.mtu = mtu;
    plan->conf.link_speeds = speed_flag(link) | (link->fixed ? RTE_ETH_LINK_SPEED_FIXED : 0);
    self->port.rx_queues = plan->rx_queues;
    self->port.tx_queues = plan->tx_queues;
    self->port.has_priority_queue = plan->priority_queue;
    code =
        rte_eth_dev_configure(self->id, plan->rx_queues, plan->tx_queues + plan->priority_queue, &plan->conf);
    if (code)
        return rl_device_fail(self, "configure", code);
    rte_eth_dev_set_ptypes(self->id, plan->packet_types, NULL, 0); /* a hint, which spares it work */
    if (set_up_queues(self, mtu,
                      info.speed_capa != 0)) /* a virtual device makes a speed up, and offers none */
        return -rl_error_code();
    code = rte_eth_dev_start(self->id);
    if (code)
        return rl_device_fail(self, "start", code);
    receive_all(self);
    if (rl_device_apply_link(self, link))
        return -rl_error_code();
    self->misleads = plan->checksum && !checksum_is_trusted(self, &info);
    self->mtu = mtu;
    self->link = *link;
    return 0;
}

static void stop_using(struct rl_device *self, const char *why)
{
    if (!*self->failure)
        (void)snprintf(self->failure, sizeof(self->failure), "%s", why);
    rl_publish(self->port.driver, &stopped_driver);
}

/* It runs on a thread of DPDK's, which may not close the device. The control plane will. */
static int on_event(uint16_t id __rte_unused, enum rte_eth_event_type type, void *self,
                    void *result __rte_unused)
{
    for (size_t i = 0; i < RTE_DIM(fatal_events); i++)
        if (fatal_events[i].type == type)
            stop_using(self, fatal_events[i].meaning);
    return 0;
}

static int probe(struct rl_device *self)
{
    const int code = rte_dev_probe(self->arguments);

    if (code)
        return rl_device_fail(self, "open", code);
    if (rte_eth_dev_get_port_by_name(self->name, &self->id))
        return rl_fail(ENODEV, "%s is not an Ethernet device with one port", self->name);
    for (size_t i = 0; i < RTE_DIM(fatal_events); i++)
        rte_eth_dev_callback_register(self->id, fatal_events[i].type, on_event, self);
    self->probed = true;
    self->mac_count = 0;
    return 0;
}

static void unprobe(struct rl_device *self)
{
    struct rte_eth_dev_info info;

    for (size_t i = 0; self->probed && i < RTE_DIM(fatal_events); i++)
        while (rte_eth_dev_callback_unregister(self->id, fatal_events[i].type, on_event, self) == -EAGAIN)
            continue;
    self->earlier = rl_device_stats(self);
    if (self->probed && rte_eth_dev_info_get(self->id, &info) == 0) {
        rte_eth_promiscuous_disable(self->id);
        rte_eth_dev_stop(self->id);
        rte_eth_dev_close(self->id);
        rte_dev_remove(info.device);
    }
    self->probed = false;
}

static int restart(struct rl_device *self, uint16_t mtu, const struct rl_link_settings *link)
{
    if (self->plan.habits & RL_HABIT_KEEPS_BUFFERS)
        unprobe(self);
    if (self->probed)
        rte_eth_dev_stop(self->id);
    else if (probe(self))
        return -rl_error_code();
    return start(self, mtu, link);
}

int rl_device_restart(struct rl_device *self, uint16_t mtu, const struct rl_link_settings *link)
{
    struct rte_eth_dev_info info;
    const struct rl_link_settings old = self->link;

    if (rte_eth_dev_info_get(self->id, &info) == 0) {
        if (mtu > self->mtu && mtu > rl_device_largest_mtu(&info))
            return rl_fail(EINVAL, "%s carries an MTU of at most %u", self->name,
                           RTE_MAX(rl_device_largest_mtu(&info), (unsigned)self->mtu));
        if (link->speed && !(info.speed_capa & speed_flag(link)))
            return rl_fail(EINVAL, "%s does not offer a speed of %u Mbit/s", self->name, link->speed);
    }
    const int result = restart(self, mtu, link);

    if (result && restart(self, self->mtu, &old)) {
        unprobe(self);
        stop_using(self, rl_error_text());
        rl_fail(ENODEV, "%s; it did not restart as it was either, so the interface is down", self->failure);
        device_update_drops(&self->port);
    }
    return result;
}

static int device_set_mtu(struct rl_port *port, uint16_t mtu)
{
    struct rl_device *self = rl_device_of(port);

    if (mtu <= self->mtu)
        return 0;
    if (self->xdp)
        return rl_fail(EINVAL, "AF_XDP carries no jumbo frames; use an MTU of %u, or af_packet", self->mtu);
    pthread_mutex_lock(&rl_device_lock);
    rl_eal_take_complaint();

    const int result = rl_device_restart(self, mtu, &self->link);

    pthread_mutex_unlock(&rl_device_lock);
    return result;
}

static void device_close(struct rl_port *port)
{
    struct rl_device *self = rl_device_of(port);

    pthread_mutex_lock(&rl_device_lock);
    unprobe(self);
    pthread_mutex_unlock(&rl_device_lock);
    rl_pool_release(&self->buffers);
    rl_netdev_release(&self->netdev);
    free(self->arguments);
    free(self);
}

static const char *device_failure(struct rl_port *port)
{
    const struct rl_device *self = rl_device_of(port);

    if (rl_acquire(port->driver) == &stopped_driver)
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

static bool has_no_carrier(struct rl_port *port __rte_unused)
{
    return false;
}

/* For a device that has failed, whose queues are no longer there to be used. */
static const struct rl_port_driver stopped_driver = {
    .receive = rl_port_move_nothing,
    .transmit = rl_port_move_nothing,
    .has_carrier = has_no_carrier,
    .close = device_close,
    .failure = device_failure,
};

static int open_device(struct rl_device *self, const char *arguments)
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
    return start(self, RTE_ETHER_MTU, &self->link);
}

static struct rl_device *create(unsigned workers)
{
    struct rl_device *self = rl_allocate(sizeof(*self), "a port");

    if (self) {
        self->port = (struct rl_port){&device_driver, .descriptor = RL_NO_DESCRIPTOR, .mtu = RTE_ETHER_MTU};
        self->netdev = RL_NO_NETDEV;
        self->workers = workers;
    }
    return self;
}

static struct rl_port *open_or_close(struct rl_device *self, const char *arguments)
{
    pthread_mutex_lock(&rl_device_lock);
    const int result = open_device(self, arguments);

    pthread_mutex_unlock(&rl_device_lock);
    if (!result)
        return &self->port;
    device_close(&self->port);
    return NULL;
}

struct rl_port *rl_port_open_device(const char *arguments, unsigned workers)
{
    struct rl_device *self = create(workers);

    return self ? open_or_close(self, arguments) : NULL;
}

struct rl_port *rl_port_open_xdp(const char *interface)
{
    struct rl_device *self = create(1);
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
    return port->driver == &device_driver ? rl_device_of(port)->id : -1;
}

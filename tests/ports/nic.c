/*
 * Preloaded into a daemon, this turns DPDK's null device into a NIC with the habits of the driver NIC_DRIVER.
 *
 * Its wire is the datagram socket NIC_SOCKET, whose peer is the test. What the daemon asks of it goes there
 * too, as text after a '#'. Such text from the test is an event: "reset", "remove" or "burst".
 */
#include <rte_ethdev.h>

#include <dlfcn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))
#define MOST_MACS 16 /* of an untrusted virtual function */
#define MOST_AT_ONCE 32

static const struct model {
    const char *driver;
    bool is_vf, power_of_two, lacks_rss;
    uint32_t longest_frame, speed;
} models[] = {
    {"net_ixgbe", .longest_frame = 15872, .speed = RTE_ETH_SPEED_NUM_10G},
    {"net_ixgbe_vf", .is_vf = true, .power_of_two = true, .longest_frame = 9728},
    {"net_iavf", .is_vf = true, .longest_frame = 9728},
    {"net_vmxnet3", .power_of_two = true, .longest_frame = 16384},
    {"net_virtio", .lacks_rss = true, .longest_frame = 9728},
    {"net_e1000_em", .lacks_rss = true, .longest_frame = 4096, .speed = RTE_ETH_SPEED_NUM_100M},
};

static const struct model *model;
static int wire;
static struct {
    uint16_t rx_queues, tx_queues;
    struct rte_mempool *pool;
    struct rte_ether_addr macs[MOST_MACS], groups[MOST_MACS];
    bool vlans[RTE_ETHER_MAX_VLAN_ID + 1];
    bool down;
    unsigned owed; /* frames of a "burst" */
    rte_eth_dev_cb_fn on_event;
    void *context;
} nic;
static bool removed;

static void __rte_format_printf(1, 2) say(const char *format, ...)
{
    char text[64] = "#";
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text + 1, sizeof(text) - 1, format, arguments); // NOLINT(clang-analyzer-valist.*)
    va_end(arguments);
    send(wire, text, strlen(text), MSG_DONTWAIT);
}

int rte_dev_probe(const char *devargs)
{
    const char *driver = getenv("NIC_DRIVER");
    struct sockaddr_un peer = {.sun_family = AF_UNIX};

    for (size_t i = 0; driver && i < RTE_DIM(models); i++)
        if (strcmp(models[i].driver, driver) == 0)
            model = &models[i];
    if (!wire) {
        wire = socket(AF_UNIX, SOCK_SEQPACKET, 0);
        (void)snprintf(peer.sun_path, sizeof(peer.sun_path), "%s", getenv("NIC_SOCKET"));
        if (connect(wire, (struct sockaddr *)&peer, sizeof(peer)))
            abort();
    }
    memset(&nic, 0, sizeof(nic));
    return removed ? -ENODEV : REAL(rte_dev_probe)(devargs);
}

int rte_eth_dev_info_get(uint16_t port_id, struct rte_eth_dev_info *dev_info)
{
    const int result = REAL(rte_eth_dev_info_get)(port_id, dev_info);

    dev_info->driver_name = model->driver;
    dev_info->max_rx_queues = dev_info->max_tx_queues = 8;
    dev_info->max_rx_pktlen = model->longest_frame;
    dev_info->flow_type_rss_offloads *= !model->lacks_rss;
    dev_info->rx_offload_capa |= RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
    dev_info->speed_capa = model->speed ? RTE_ETH_LINK_SPEED_1G | RTE_ETH_LINK_SPEED_10G : 0;
    return result;
}

int rte_eth_dev_configure(uint16_t port_id, uint16_t nb_rx_queue, uint16_t nb_tx_queue,
                          const struct rte_eth_conf *eth_conf)
{
    struct rte_eth_conf plain = *eth_conf;

    if (model->power_of_two && !rte_is_power_of_2(nb_rx_queue))
        return -EINVAL;
    say("queues %u/%u", nic.rx_queues = nb_rx_queue, nic.tx_queues = nb_tx_queue);
    say("speeds %#x", eth_conf->link_speeds);
    plain.rxmode.offloads = plain.link_speeds = 0;
    return REAL(rte_eth_dev_configure)(port_id, nb_rx_queue, nb_tx_queue, &plain);
}

int rte_eth_rx_queue_setup(uint16_t port_id, uint16_t rx_queue_id, uint16_t nb_rx_desc,
                           unsigned int socket_id, const struct rte_eth_rxconf *rx_conf,
                           struct rte_mempool *mb_pool)
{
    nic.pool = mb_pool;
    return REAL(rte_eth_rx_queue_setup)(port_id, rx_queue_id, nb_rx_desc, socket_id, rx_conf, mb_pool);
}

static struct rte_ether_addr *find(struct rte_ether_addr *macs, const struct rte_ether_addr *mac)
{
    for (size_t i = 0; i < MOST_MACS; i++)
        if (rte_is_same_ether_addr(&macs[i], mac))
            return &macs[i];
    return NULL;
}

static bool passes_filter(uint16_t port_id, const struct rte_ether_hdr *frame)
{
    const struct rte_ether_addr *to = &frame->dst_addr;
    const struct rte_vlan_hdr *tag = (const struct rte_vlan_hdr *)(frame + 1);
    struct rte_ether_addr own;

    rte_eth_macaddr_get(port_id, &own);
    if (frame->ether_type == RTE_BE16(RTE_ETHER_TYPE_VLAN) &&
        !nic.vlans[rte_be_to_cpu_16(tag->vlan_tci) & RTE_ETHER_MAX_VLAN_ID])
        return false;
    return rte_is_broadcast_ether_addr(to) || rte_is_same_ether_addr(to, &own) || find(nic.macs, to) ||
           find(nic.groups, to);
}

static void obey(uint16_t port_id, const char *text)
{
    removed = strncmp(text, "remove", strlen("remove")) == 0;
    if (strncmp(text, "burst", strlen("burst")) == 0)
        nic.owed = 2 * MOST_AT_ONCE;
    else
        nic.on_event(port_id, removed ? RTE_ETH_EVENT_INTR_RMV : RTE_ETH_EVENT_INTR_RESET, nic.context, NULL);
}

static uint16_t receive(uint16_t port_id, uint16_t queue, struct rte_mbuf **frames, uint16_t count,
                        uint16_t room, void *context __rte_unused)
{
    const unsigned owed = RTE_MIN(RTE_MIN(nic.owed, (unsigned)room), (unsigned)MOST_AT_ONCE);

    if (count || queue || rte_pktmbuf_alloc_bulk(nic.pool, frames, owed ? owed : 1))
        return count; /* from the callback of an earlier start */
    if (owed) {
        say("gave %u of room for %u", owed, room);
        nic.owed -= owed;
        return owed;
    }
    char *data = rte_pktmbuf_mtod(frames[0], char *);
    const ssize_t length = recv(wire, data, RTE_ETHER_MAX_LEN, MSG_DONTWAIT);

    if (length > 0 && *data == '#') {
        obey(port_id, data + 1);
    } else if (length > 0 && (!model->is_vf || passes_filter(port_id, (struct rte_ether_hdr *)data))) {
        rte_pktmbuf_append(frames[0], length);
        return 1;
    }
    rte_pktmbuf_free(frames[0]);
    return 0;
}

static uint16_t transmit(uint16_t port_id __rte_unused, uint16_t queue, struct rte_mbuf **frames,
                         uint16_t count, void *context __rte_unused)
{
    for (unsigned i = 0; i < count; i++) {
        say("sent on %u", queue);
        send(wire, rte_pktmbuf_mtod(frames[i], void *), frames[i]->data_len, MSG_DONTWAIT);
    }
    return count;
}

int rte_eth_dev_start(uint16_t port_id)
{
    rte_eth_add_rx_callback(port_id, 0, receive, NULL);
    for (uint16_t queue = 0; queue < nic.tx_queues; queue++)
        rte_eth_add_tx_callback(port_id, queue, transmit, NULL);
    nic.down = false;
    return REAL(rte_eth_dev_start)(port_id);
}

int rte_eth_dev_callback_register(uint16_t port_id __rte_unused, enum rte_eth_event_type event __rte_unused,
                                  rte_eth_dev_cb_fn cb_fn, void *cb_arg)
{
    nic.on_event = cb_fn;
    nic.context = cb_arg;
    return 0;
}

/* ixgbe's parent refuses. i40e's agrees, and does nothing. */
int rte_eth_promiscuous_enable(uint16_t port_id __rte_unused)
{
    return strcmp(model->driver, "net_ixgbe_vf") ? 0 : -EAGAIN;
}

int rte_eth_dev_mac_addr_add(uint16_t port_id __rte_unused, struct rte_ether_addr *mac_addr,
                             uint32_t pool __rte_unused)
{
    struct rte_ether_addr *place = find(nic.macs, &(struct rte_ether_addr){{0}});

    if (place)
        *place = *mac_addr;
    return place ? 0 : -ENOSPC;
}

int rte_eth_dev_mac_addr_remove(uint16_t port_id __rte_unused, struct rte_ether_addr *mac_addr)
{
    struct rte_ether_addr *place = find(nic.macs, mac_addr);

    if (place)
        memset(place, 0, sizeof(*place));
    return 0;
}

int rte_eth_dev_set_mc_addr_list(uint16_t port_id __rte_unused, struct rte_ether_addr *mc_addr_set,
                                 uint32_t nb_mc_addr)
{
    if (nb_mc_addr > MOST_MACS)
        return -EINVAL;
    memset(nic.groups, 0, sizeof(nic.groups));
    memcpy(nic.groups, mc_addr_set, nb_mc_addr * sizeof(*mc_addr_set));
    say("groups %u", nb_mc_addr);
    return 0;
}

int rte_eth_dev_vlan_filter(uint16_t port_id __rte_unused, uint16_t vlan_id, int on)
{
    nic.vlans[vlan_id] = on;
    return 0;
}

int rte_eth_link_get_nowait(uint16_t port_id __rte_unused, struct rte_eth_link *link)
{
    *link = (struct rte_eth_link){.link_speed = model->speed ? model->speed : RTE_ETH_SPEED_NUM_UNKNOWN,
                                  .link_duplex = RTE_ETH_LINK_FULL_DUPLEX,
                                  .link_status = !nic.down};
    return 0;
}

int rte_eth_dev_set_link_down(uint16_t port_id __rte_unused)
{
    nic.down = true;
    say("laser off");
    return 0;
}

int rte_eth_dev_set_link_up(uint16_t port_id __rte_unused)
{
    nic.down = false;
    say("laser on");
    return 0;
}

int rte_eth_fec_set(uint16_t port_id __rte_unused, uint32_t fec_capa)
{
    say("fec %#x", fec_capa);
    return model->is_vf ? -ENOTSUP : 0;
}

int rte_eth_stats_get(uint16_t port_id __rte_unused, struct rte_eth_stats *stats)
{
    *stats = (struct rte_eth_stats){.imissed = 5, .ierrors = 7, .oerrors = 9};
    return 0;
}

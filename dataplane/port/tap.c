/* TAP devices, driven by their descriptors: DPDK's driver cannot send jumbo frames, or adopt a twin. */
#include "base/error.h"
#include "base/headers.h"
#include "base/memory.h"
#include "base/pool.h"
#include "port/netdev.h"
#include "port/superframe.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

struct tap_port {
    struct rl_port port;
    struct rl_netdev netdev;
    bool merges_udp;
    unsigned missing; /* bytes of a frame that the device does not pass: a TUN has no Ethernet header */
};

static struct tap_port *tap_of(struct rl_port *port)
{
    return container_of(port, struct tap_port, port);
}

static unsigned tap_receive(struct rl_port *port, unsigned queue __rte_unused, struct rte_mbuf **packets,
                            unsigned count)
{
    const unsigned missing = tap_of(port)->missing;
    uint8_t frame[RL_MAX_FRAME + 1];
    unsigned received = 0;

    memset(frame, 0, missing);
    for (unsigned i = 0; i < count; i++) {
        const ssize_t length = read(port->descriptor, frame + missing, sizeof(frame) - missing);

        /* A deleted device's descriptor is always readable, and would keep its worker awake. */
        if (length < 0 && errno == EBADFD)
            rl_publish(port->gone, true);
        if (length <= 0)
            break;
        if (missing)
            rl_store_be16(frame + RL_ETHER_TYPE, rl_ether_type_of(rl_ip_family(frame + missing)));
        packets[received] = rl_packet_copy(frame, missing + length);
        if (packets[received])
            received++;
        else
            rl_port_count_drops(port, rl_packet_failure(missing + length), 1);
    }
    return received;
}

static unsigned tap_transmit(struct rl_port *port, unsigned queue __rte_unused, struct rte_mbuf **packets,
                             unsigned count)
{
    const unsigned missing = tap_of(port)->missing;
    unsigned sent = 0;

    while (sent < count && write(port->descriptor, rl_packet_data(packets[sent]) + missing,
                                 packets[sent]->data_len - missing) > 0)
        sent++;
    rte_pktmbuf_free_bulk(packets, sent);
    return sent;
}

/* A twin with offloads. It reads a frame only while there is room for all that it may be cut into. */
static unsigned twin_receive(struct rl_port *port, unsigned queue __rte_unused, struct rte_mbuf **packets,
                             unsigned count)
{
    uint8_t frame[RL_SUPERFRAME_SIZE];
    unsigned received = 0;

    for (unsigned i = 0; i < count && received + RL_MOST_SEGMENTS <= count; i++) {
        struct rl_superframe super = {.data = frame};
        const struct iovec parts[] = {{&super.offloads, sizeof(super.offloads)}, {frame, sizeof(frame)}};
        const ssize_t length = readv(port->descriptor, parts, RTE_DIM(parts));

        if (length < 0 && errno == EBADFD)
            rl_publish(port->gone, true);
        if (length <= (ssize_t)sizeof(super.offloads))
            break;
        super.length = RTE_MIN(length - sizeof(super.offloads), sizeof(frame));
        while (super.length && received < count) {
            const enum rl_drop failure = rl_superframe_next(&super, &packets[received]);

            if (failure)
                rl_port_count_drops(port, failure, 1);
            else
                packets[received++]->ol_flags |= RL_MERGEABLE_UDP;
        }
        if (super.length) /* somebody has raised the twin's gso_max_segs */
            rl_port_count_drops(port, RL_DROP_RX_TOO_LONG, 1);
    }
    return received;
}

static unsigned twin_transmit(struct rl_port *port, unsigned queue __rte_unused, struct rte_mbuf **packets,
                              unsigned count)
{
    const bool udp = tap_of(port)->merges_udp;
    unsigned sent = 0;

    while (sent < count) {
        struct iovec parts[2 + RL_MOST_SEGMENTS];
        struct rl_train train;
        const unsigned taken = rl_train_make(&train, parts, packets + sent, count - sent, udp);

        if (writev(port->descriptor, parts, (int)train.part_count) <= 0)
            break;
        sent += taken;
    }
    rte_pktmbuf_free_bulk(packets, sent);
    return sent;
}

/* Once it has been moved to another namespace its state is out of sight, and it counts as up. */
static bool tap_has_carrier(struct rl_port *port)
{
    return !rl_acquire(port->gone) && rl_netdev_flags(&tap_of(port)->netdev) & IFF_UP;
}

static int tap_set_mtu(struct rl_port *port, uint16_t mtu)
{
    return rl_netdev_set_mtu(&tap_of(port)->netdev, mtu);
}

static void tap_close(struct rl_port *port)
{
    rl_netdev_release(&tap_of(port)->netdev);
    close(port->descriptor);
    free(tap_of(port));
}

static const struct rl_port_driver tap_driver = {
    .receive = tap_receive,
    .transmit = tap_transmit,
    .has_carrier = tap_has_carrier,
    .close = tap_close,
    .set_mtu = tap_set_mtu,
};

static const struct rl_port_driver twin_driver = {
    .receive = twin_receive,
    .transmit = twin_transmit,
    .has_carrier = tap_has_carrier,
    .close = tap_close,
};

struct rl_port *rl_port_adopt_tap(int descriptor)
{
    struct tap_port *self = rl_allocate(sizeof(*self), "a port");
    struct ifreq request = {0};

    if (!self)
        return NULL;
    ioctl(descriptor, TUNGETIFF, &request);

    /* With this flag, the kernel can leave checksums and TCP's segmentation to us. */
    const bool offloads = request.ifr_flags & IFF_VNET_HDR;

    if (offloads)
        ioctl(descriptor, TUNSETOFFLOAD,
              (unsigned long)(TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6 | TUN_F_TSO_ECN));
    self->missing = request.ifr_flags & IFF_TUN ? RL_ETHER_SIZE : 0;
    self->netdev = RL_NO_NETDEV;
    self->merges_udp = rl_kernel_segments_udp();
    self->port = (struct rl_port){offloads ? &twin_driver : &tap_driver, .rx_queues = 1, .tx_queues = 1,
                                  .descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, 0)};
    if (self->port.descriptor < 0) {
        rl_netdev_fail("keep", "a TAP's descriptor");
        free(self);
        return NULL;
    }
    fcntl(self->port.descriptor, F_SETFL, O_NONBLOCK);
    return &self->port;
}

struct rl_port *rl_port_open_tap(const char *name, unsigned workers)
{
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI};
    const int descriptor = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    struct rl_port *port = NULL;

    (void)snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
    if (descriptor >= 0 && ioctl(descriptor, TUNSETIFF, &request) == 0)
        port = rl_port_adopt_tap(descriptor);
    else if (errno == EINVAL || errno == EBUSY)
        rl_fail(ENODEV, "cannot make the TAP %s: another interface has that name", name);
    else
        rl_netdev_fail("make the TAP", name);
    if (descriptor >= 0)
        close(descriptor);
    if (!port)
        return NULL;
    if (rl_netdev_open(&tap_of(port)->netdev, name, port)) {
        tap_close(port);
        return NULL;
    }
    memset(port->mac, 0, sizeof(port->mac)); /* the device's address is the far end's */
    port->tx_queues = workers;
    return port;
}

void rl_tap_set_carrier(struct rl_port *tap, bool carrier)
{
    const int on = carrier;

    ioctl(tap->descriptor, TUNSETCARRIER, &on);
}

/* TAP devices, driven by their descriptors: DPDK's driver cannot send jumbo frames, or adopt a twin. */
#include "base/error.h"
#include "base/memory.h"
#include "base/pool.h"
#include "port/netdev.h"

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
};

static struct rl_netdev *netdev_of(struct rl_port *port)
{
    return &container_of(port, struct tap_port, port)->netdev;
}

static unsigned tap_receive(struct rl_port *port, unsigned queue __rte_unused, struct rte_mbuf **packets,
                            unsigned count)
{
    uint8_t frame[RL_MAX_FRAME + 1];
    unsigned received = 0;

    for (unsigned i = 0; i < count; i++) {
        const ssize_t length = read(port->descriptor, frame, sizeof(frame));

        /* A deleted device's descriptor is always readable, and would keep its worker awake. */
        if (length < 0 && errno == EBADFD)
            rl_publish(port->gone, true);
        if (length <= 0)
            break;
        packets[received] = rl_packet_copy(frame, length);
        if (packets[received])
            received++;
        else
            rl_port_count_drops(port, length > RL_MAX_FRAME ? RL_DROP_RX_TOO_LONG : RL_DROP_NO_BUFFER, 1);
    }
    return received;
}

static unsigned tap_transmit(struct rl_port *port, unsigned queue __rte_unused, struct rte_mbuf **packets,
                             unsigned count)
{
    unsigned sent = 0;

    while (sent < count &&
           write(port->descriptor, rl_packet_data(packets[sent]), packets[sent]->data_len) > 0)
        sent++;
    rte_pktmbuf_free_bulk(packets, sent);
    return sent;
}

/* Once it has been moved to another namespace its state is out of sight, and it counts as up. */
static bool tap_has_carrier(struct rl_port *port)
{
    return !rl_acquire(port->gone) && rl_netdev_flags(netdev_of(port)) & IFF_UP;
}

static int tap_set_mtu(struct rl_port *port, uint16_t mtu)
{
    return rl_netdev_set_mtu(netdev_of(port), mtu);
}

static void tap_close(struct rl_port *port)
{
    rl_netdev_release(netdev_of(port));
    close(port->descriptor);
    free(container_of(port, struct tap_port, port));
}

static const struct rl_port_driver tap_driver = {
    .receive = tap_receive,
    .transmit = tap_transmit,
    .has_carrier = tap_has_carrier,
    .close = tap_close,
    .set_mtu = tap_set_mtu,
};

struct rl_port *rl_port_adopt_tap(int descriptor)
{
    struct tap_port *self = rl_allocate(sizeof(*self), "a port");

    if (!self)
        return NULL;
    self->netdev = RL_NO_NETDEV;
    self->port = (struct rl_port){&tap_driver, .rx_queues = 1, .tx_queues = 1,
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
    if (rl_netdev_open(netdev_of(port), name, port)) {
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

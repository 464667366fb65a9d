/*
 * A packet socket on a kernel interface.
 *
 * DPDK has a driver for this, but it cannot learn of a frame's unfinished offloads, so TCP from an
 * ordinary veth peer does not get through it. It also cuts long frames short, reassembles fragments,
 * and hides its descriptor.
 */
#include "base/headers.h"
#include "base/memory.h"
#include "port/netdev.h"
#include "port/superframe.h"

#include <errno.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/pkt_sched.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define MESSAGES 16
#define SOCKET_BUFFER (8 << 20)

struct message {
    struct rl_superframe super;
    struct iovec parts[2];
    union {
        char bytes[CMSG_SPACE(sizeof(struct tpacket_auxdata))];
        size_t alignment;
    } control;
    uint8_t data[RL_SUPERFRAME_SIZE];
};

struct packet_port {
    struct rl_port port;
    struct rl_netdev netdev;
    int priority_socket; /* which only sends, with a buffer of its own and ahead in the qdisc */
    bool merges_udp;
    unsigned next, count; /* the messages that have been read but not yet handed on */
    struct mmsghdr headers[MESSAGES];
    struct message messages[MESSAGES];
};

static struct packet_port *packet_port_of(struct rl_port *port)
{
    return container_of(port, struct packet_port, port);
}

static void read_messages(struct packet_port *self)
{
    for (unsigned i = 0; i < MESSAGES; i++) {
        struct message *message = &self->messages[i];

        message->parts[0] = (struct iovec){&message->super.offloads, sizeof(message->super.offloads)};
        message->parts[1] = (struct iovec){message->data, sizeof(message->data)};
        self->headers[i].msg_hdr = (struct msghdr){.msg_iov = message->parts,
                                                   .msg_iovlen = RTE_DIM(message->parts),
                                                   .msg_control = &message->control,
                                                   .msg_controllen = sizeof(message->control)};
    }
    const int count = recvmmsg(self->port.descriptor, self->headers, MESSAGES, MSG_DONTWAIT, NULL);

    /* The kernel discards a super-frame of a kind that it cannot describe to us. */
    if (count < 0 && errno == EINVAL)
        rl_port_count_drops(&self->port, RL_DROP_RX_OFFLOAD, 1);
    self->next = 0;
    self->count = RTE_MAX(count, 0);
    for (unsigned i = 0; i < self->count; i++) {
        struct message *message = &self->messages[i];

        message->super.data = message->data;
        message->super.length = self->headers[i].msg_len - sizeof(message->super.offloads);
        message->super.done = 0;
    }
}

/* The kernel has taken the frame's outer VLAN tag off, and reports it on the side. */
static void restore_vlan(struct rte_mbuf *packet, const struct msghdr *header)
{
    const struct cmsghdr *control = CMSG_FIRSTHDR(header);
    struct tpacket_auxdata details;

    if (!control || packet->data_len < RL_ETHER_SIZE)
        return;
    memcpy(&details, CMSG_DATA(control), sizeof(details));
    if (details.tp_status & TP_STATUS_VLAN_VALID)
        rl_packet_push_vlan(packet, details.tp_vlan_tpid, details.tp_vlan_tci);
}

static unsigned packet_receive(struct rl_port *port, unsigned queue __rte_unused, struct rte_mbuf **packets,
                               unsigned count)
{
    struct packet_port *self = packet_port_of(port);
    unsigned received = 0;

    if (self->next == self->count)
        read_messages(self);
    while (received < count && self->next < self->count) {
        struct rl_superframe *super = &self->messages[self->next].super;
        const enum rl_drop failure = rl_superframe_next(super, &packets[received]);

        if (failure)
            rl_port_count_drops(port, failure, 1);
        else
            restore_vlan(packets[received++], &self->headers[self->next].msg_hdr);
        self->next += super->length == 0;
    }
    return received;
}

static unsigned packet_transmit(struct rl_port *port, unsigned queue, struct rte_mbuf **packets,
                                unsigned count)
{
    const int descriptor = queue < port->tx_queues ? port->descriptor : packet_port_of(port)->priority_socket;
    struct mmsghdr headers[RL_BURST];
    struct rl_train trains[RL_BURST];
    struct iovec parts[3 * RL_BURST];
    unsigned starts[RL_BURST + 1] = {0}; /* of each message, among the packets */
    unsigned total = 0;
    unsigned done = 0;

    for (struct iovec *free = parts; starts[total] < count; free += trains[total++].part_count) {
        const unsigned start = starts[total];

        starts[total + 1] = start + rl_train_make(&trains[total], free, packets + start, count - start,
                                                  packet_port_of(port)->merges_udp);
        headers[total].msg_hdr = (struct msghdr){.msg_iov = free, .msg_iovlen = trains[total].part_count};
    }
    while (done < total) {
        const int sent = sendmmsg(descriptor, headers + done, total - done, MSG_DONTWAIT);

        if (sent > 0) {
            done += sent;
        } else if (errno == EMSGSIZE) { /* the device's MTU has been lowered, and shorter frames still fit */
            rl_port_count_drops(port, RL_DROP_TOO_BIG, 1);
            done++;
        } else {
            break;
        }
    }
    rte_pktmbuf_free_bulk(packets, starts[done]);
    return starts[done];
}

static bool packet_has_carrier(struct rl_port *port)
{
    return rl_netdev_is_running(&packet_port_of(port)->netdev);
}

static int packet_set_mtu(struct rl_port *port, uint16_t mtu)
{
    return rl_netdev_check_mtu(&packet_port_of(port)->netdev, mtu);
}

static const char *packet_failure(struct rl_port *port)
{
    return rl_netdev_is_gone(&packet_port_of(port)->netdev) ? RL_DEVICE_DELETED : NULL;
}

static void packet_update_drops(struct rl_port *port)
{
    struct tpacket_stats since_last_read;
    socklen_t size = sizeof(since_last_read);

    if (getsockopt(port->descriptor, SOL_PACKET, PACKET_STATISTICS, &since_last_read, &size) == 0)
        rl_port_count_drops(port, RL_DROP_RX_OVERRUN, since_last_read.tp_drops);
}

static void packet_close(struct rl_port *port)
{
    if (port->descriptor >= 0)
        close(port->descriptor);
    if (packet_port_of(port)->priority_socket >= 0)
        close(packet_port_of(port)->priority_socket);
    rl_netdev_release(&packet_port_of(port)->netdev);
    free(packet_port_of(port));
}

static const struct rl_port_driver packet_driver = {
    .receive = packet_receive,
    .transmit = packet_transmit,
    .has_carrier = packet_has_carrier,
    .close = packet_close,
    .set_mtu = packet_set_mtu,
    .failure = packet_failure,
    .update_drops = packet_update_drops,
};

static int set_option(int descriptor, int level, int option, int value)
{
    return setsockopt(descriptor, level, option, &value, sizeof(value));
}

/* It receives the frames of `protocol`, or with 0 none. */
static int open_socket(const struct packet_port *self, int *descriptor, uint16_t protocol, int priority)
{
    static const int options[] = {PACKET_VNET_HDR, PACKET_AUXDATA, PACKET_IGNORE_OUTGOING};
    const struct packet_mreq promiscuous = {.mr_ifindex = self->netdev.index, .mr_type = PACKET_MR_PROMISC};
    const struct sockaddr_ll address = {.sll_family = AF_PACKET,
                                        .sll_protocol = rte_cpu_to_be_16(protocol),
                                        .sll_ifindex = self->netdev.index};
    const int made = *descriptor = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);

    if (made < 0)
        return -1;
    for (unsigned i = 0; i < RTE_DIM(options); i++)
        if (set_option(made, SOL_PACKET, options[i], true))
            return -1;
    /* Only the real root may pass the system's limit; in a container, take what there is. */
    if (set_option(made, SOL_SOCKET, SO_RCVBUFFORCE, SOCKET_BUFFER))
        set_option(made, SOL_SOCKET, SO_RCVBUF, SOCKET_BUFFER);
    if (set_option(made, SOL_SOCKET, SO_SNDBUFFORCE, SOCKET_BUFFER))
        set_option(made, SOL_SOCKET, SO_SNDBUF, SOCKET_BUFFER);
    return set_option(made, SOL_SOCKET, SO_MARK, RL_OWN_MARK) ||
           set_option(made, SOL_SOCKET, SO_PRIORITY, priority) ||
           setsockopt(made, SOL_PACKET, PACKET_ADD_MEMBERSHIP, &promiscuous, sizeof(promiscuous)) ||
           bind(made, (const struct sockaddr *)&address, sizeof(address));
}

static bool open_sockets(struct packet_port *self)
{
    return !open_socket(self, &self->port.descriptor, ETH_P_ALL, TC_PRIO_BESTEFFORT) &&
           !open_socket(self, &self->priority_socket, 0, TC_PRIO_INTERACTIVE);
}

struct rl_port *rl_port_open_packet(const char *interface, unsigned workers)
{
    struct packet_port *self = rl_allocate(sizeof(*self), "a port");

    if (!self)
        return NULL;
    /* Sending keeps no state, so every worker may use the one socket as a queue of its own. */
    self->port = (struct rl_port){&packet_driver, .rx_queues = 1, .tx_queues = workers,
                                  .has_priority_queue = true, .descriptor = -1};
    self->priority_socket = -1;
    self->merges_udp = rl_kernel_segments_udp();
    if (rl_netdev_open(&self->netdev, interface, &self->port) ||
        (!open_sockets(self) && rl_netdev_fail("open a packet socket on", interface)) ||
        rl_netdev_silence(&self->netdev, interface)) {
        packet_close(&self->port);
        return NULL;
    }
    return &self->port;
}

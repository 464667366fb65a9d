/* A port moves frames. Each of its queues is used by one thread at a time. */
#pragma once

#include "base/common.h"
#include "base/drop.h"

#define RL_NO_DESCRIPTOR (-1)
#define RL_DEVICE_DELETED "its device was deleted"

struct rte_mbuf;

struct rl_port {
    const struct rl_port_driver *driver;
    uint16_t rx_queues, tx_queues;
    bool has_priority_queue; /* one more to transmit on, whose frames do not wait behind the others' */
    int descriptor;          /* readable when frames are waiting, if the port has such a thing */
    uint64_t fill_time;      /* how soon a receive queue can overflow at the link's speed; 0 if unknown */
    bool gone;               /* the device has been deleted, so its descriptor is not worth waiting on */
    uint16_t mtu;            /* the device's when it was opened */
    uint8_t mac[6];          /* all zero if the device has none of its own */
    uint64_t drops[RL_DROP_COUNT]; /* of frames that never reached the router, or were too long to leave */
};

/* What only a DPDK device can be told. */
struct rl_link_settings {
    bool down;      /* so that the peer sees no link */
    uint32_t speed; /* in Mbit/s; 0 for the best */
    bool fixed;     /* without autonegotiation */
    unsigned fec;   /* 1 more than an rte_eth_fec_mode; 0 leaves it alone */
};

struct rl_port_driver {
    unsigned (*receive)(struct rl_port *port, unsigned queue, struct rte_mbuf **packets, unsigned count);
    /* Returns how many of the first packets it took. The rest, or copies put there, are the caller's. */
    unsigned (*transmit)(struct rl_port *port, unsigned queue, struct rte_mbuf **packets, unsigned count);
    bool (*has_carrier)(struct rl_port *port);
    void (*close)(struct rl_port *port);

    /* These may be NULL. */
    int (*set_mtu)(struct rl_port *port, uint16_t mtu); /* while no queue is in use */
    const char *(*failure)(struct rl_port *port);       /* why it will never carry frames again, or NULL */
    void (*update_drops)(struct rl_port *port);
    void (*arm)(struct rl_port *port); /* by whoever receives, before each wait on the descriptor */
};

/* A DPDK device, by its device arguments. It gets a queue for each worker if it has that many. */
struct rl_port *rl_port_open_device(const char *arguments, unsigned workers);

/* The same for DPDK's AF_XDP driver on a kernel interface, whose own stack is silenced. */
struct rl_port *rl_port_open_xdp(const char *interface);

/* A packet socket on a kernel interface, whose own stack is silenced. */
struct rl_port *rl_port_open_packet(const char *interface, unsigned workers);

/* A new TAP device, whose kernel side is the far end of the link. */
struct rl_port *rl_port_open_tap(const char *name, unsigned workers);

/* A TAP that is open already. The port has its own copy of the descriptor. */
struct rl_port *rl_port_adopt_tap(int descriptor);
void rl_tap_set_carrier(struct rl_port *tap, bool carrier);

/* A port with no device, whose frames a feature takes at [port out]. The second returns whether it changed.
 */
struct rl_port *rl_port_open_logical(void);
bool rl_logical_set_carrier(struct rl_port *port, bool carrier);

static inline void rl_port_close(struct rl_port *port)
{
    if (port)
        port->driver->close(port);
}

int rl_port_set_mtu(struct rl_port *port, uint16_t mtu);

static inline unsigned rl_port_priority_queue(const struct rl_port *port)
{
    return port->has_priority_queue ? port->tx_queues : 0;
}

/* Returns the descriptor, ready to be waited on. */
static inline int rl_port_arm(struct rl_port *port)
{
    if (port->driver->arm)
        port->driver->arm(port);
    return port->descriptor;
}

static inline void rl_port_count_drops(struct rl_port *port, enum rl_drop reason, uint64_t count)
{
    __atomic_fetch_add(&port->drops[reason], count, __ATOMIC_RELAXED);
}

/* A driver's `receive` or `transmit`, for a port that has no queues to use. */
unsigned rl_port_move_nothing(struct rl_port *port, unsigned queue, struct rte_mbuf **packets,
                              unsigned count);

/* One frame at a time, on queue 0, for a port that no router has. The second returns the length, or 0. */
bool rl_port_send_frame(struct rl_port *port, const void *frame, size_t length);
size_t rl_port_receive_frame(struct rl_port *port, void *frame, size_t room);

/* What a port can do if it is a DPDK device. For a port of another kind these do nothing. */
#pragma once

#include "port/port.h"

/* Its ethdev number, or -1. */
int rl_port_device_id(const struct rl_port *port);

/* While no queue is in use, since it may restart the device. */
int rl_port_set_link(struct rl_port *port, const struct rl_link_settings *link);

/* What a device that is not promiscuous is to receive. */
struct rl_port_filter {
    const uint8_t *unicast, *multicast; /* MAC addresses, end to end */
    size_t unicast_count, multicast_count;
    const uint16_t *vlans;
    size_t vlan_count;
};

bool rl_port_needs_filter(const struct rl_port *port);

/* After a failure, the device has as much of the filter as it would take. */
int rl_port_set_filter(struct rl_port *port, const struct rl_port_filter *filter);

struct rl_port_report {
    uint32_t speed; /* 0 if it is not known */
    bool full_duplex;
    uint64_t rx_errors, tx_errors;
};

/* Returns whether it has anything to report. The visitor is given the driver's own counters. */
bool rl_port_describe(struct rl_port *port, struct rl_port_report *report,
                      void (*visitor)(void *context, const char *name, uint64_t value), void *context);

/* A running DPDK device's link, receive filters and statistics. */
#include "port/device.h"
#include "port/device_internal.h"

#include "base/eal.h"
#include "base/error.h"

#include <errno.h>
#include <stdlib.h>

int rl_device_apply_link(const struct rl_device *self, const struct rl_link_settings *link)
{
    const int code = link->fec ? rte_eth_fec_set(self->id, RTE_ETH_FEC_MODE_TO_CAPA(link->fec - 1)) : 0;

    if (code)
        return rl_device_fail(self, "set the FEC of", code);
    /* A device that has no such switch, as a virtual function, has no laser of its own either. */
    if (link->down)
        rte_eth_dev_set_link_down(self->id);
    else if (self->link.down)
        rte_eth_dev_set_link_up(self->id);
    return 0;
}

int rl_port_set_link(struct rl_port *port, const struct rl_link_settings *link)
{
    if (rl_port_device_id(port) < 0)
        return 0;

    struct rl_device *self = rl_device_of(port);
    struct rl_link_settings change = *link;
    int result;

    pthread_mutex_lock(&rl_device_lock);
    rl_eal_take_complaint();
    if (link->fec == self->link.fec)
        change.fec = 0;
    else if (!link->fec)
        change.fec = 1 + RTE_ETH_FEC_AUTO;
    result = rl_device_apply_link(self, &change);
    if (!result) {
        self->link.down = link->down;
        self->link.fec = link->fec;
    }
    if (!result && (link->speed != self->link.speed || link->fixed != self->link.fixed))
        result = rl_device_restart(self, self->mtu, link);
    pthread_mutex_unlock(&rl_device_lock);
    return result;
}

bool rl_port_needs_filter(const struct rl_port *port)
{
    return rl_port_device_id(port) >= 0 && rl_device_of(port)->filters;
}

static bool is_among(const void *mac, const void *macs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (memcmp(mac, (const struct rte_ether_addr *)macs + i, RTE_ETHER_ADDR_LEN) == 0)
            return true;
    return false;
}

static int filter_unicast(struct rl_device *self, const struct rl_port_filter *filter)
{
    int result = 0;

    for (unsigned i = self->mac_count; i--;) {
        if (!is_among(&self->macs[i], filter->unicast, filter->unicast_count)) {
            rte_eth_dev_mac_addr_remove(self->id, &self->macs[i]);
            self->macs[i] = self->macs[--self->mac_count];
        }
    }
    for (size_t i = 0; i < filter->unicast_count; i++) {
        struct rte_ether_addr mac;

        memcpy(&mac, filter->unicast + i * sizeof(mac), sizeof(mac));
        if (is_among(&mac, self->port.mac, 1) || is_among(&mac, self->macs, self->mac_count))
            continue;
        if (self->mac_count < RL_MOST_MACS && rte_eth_dev_mac_addr_add(self->id, &mac, 0) == 0)
            self->macs[self->mac_count++] = mac;
        else
            result = rl_fail(ENOSPC, "the MAC address " RTE_ETHER_ADDR_PRT_FMT, RTE_ETHER_ADDR_BYTES(&mac));
    }
    return result;
}

static int filter_vlans(struct rl_device *self, const struct rl_port_filter *filter)
{
    bool wanted[RL_VLAN_IDS] = {false};
    int result = 0;

    if (!(self->plan.conf.rxmode.offloads & RTE_ETH_RX_OFFLOAD_VLAN_FILTER))
        return 0;
    for (size_t i = 0; i < filter->vlan_count; i++)
        wanted[filter->vlans[i] % RL_VLAN_IDS] = true;
    for (unsigned on = 0; on <= 1; on++) { /* those that go make room first */
        for (unsigned vlan = 1; vlan < RL_VLAN_IDS; vlan++) {
            if (wanted[vlan] != on || self->vlans[vlan] == on)
                continue;
            if (rte_eth_dev_vlan_filter(self->id, vlan, (int)on) == 0)
                self->vlans[vlan] = on;
            else if (on)
                result = rl_fail(ENOSPC, "VLAN %u", vlan);
        }
    }
    return result;
}

int rl_port_set_filter(struct rl_port *port, const struct rl_port_filter *filter)
{
    if (!rl_port_needs_filter(port))
        return 0;

    struct rl_device *self = rl_device_of(port);
    int result = 0;

    pthread_mutex_lock(&rl_device_lock);
    if (rte_eth_dev_set_mc_addr_list(self->id, (struct rte_ether_addr *)filter->multicast,
                                     filter->multicast_count))
        result = rl_fail(ENOSPC, "its %zu multicast addresses", filter->multicast_count);
    result |= filter_vlans(self, filter);
    result |= filter_unicast(self, filter);
    pthread_mutex_unlock(&rl_device_lock);
    return result;
}

struct rte_eth_stats rl_device_stats(const struct rl_device *self)
{
    struct rte_eth_stats stats = {0};

    if (self->probed && !*self->failure)
        rte_eth_stats_get(self->id, &stats);
    stats.imissed += self->earlier.imissed;
    stats.rx_nombuf += self->earlier.rx_nombuf;
    stats.ierrors += self->earlier.ierrors;
    stats.oerrors += self->earlier.oerrors;
    return stats;
}

static void list_counters(uint16_t id, void (*visitor)(void *context, const char *name, uint64_t value),
                          void *context)
{
    const int count = rte_eth_xstats_get_names(id, NULL, 0);
    struct rte_eth_xstat_name *names = count > 0 ? calloc(count, sizeof(*names)) : NULL;
    struct rte_eth_xstat *values = names ? calloc(count, sizeof(*values)) : NULL;

    if (values && rte_eth_xstats_get_names(id, names, count) == count &&
        rte_eth_xstats_get(id, values, count) == count)
        for (int i = 0; i < count; i++)
            visitor(context, names[values[i].id].name, values[i].value);
    free(values);
    free(names);
}

bool rl_port_describe(struct rl_port *port, struct rl_port_report *report,
                      void (*visitor)(void *context, const char *name, uint64_t value), void *context)
{
    if (rl_port_device_id(port) < 0)
        return false;

    const struct rl_device *self = rl_device_of(port);
    const struct rte_eth_stats stats = rl_device_stats(self);
    struct rte_eth_link link;

    if (rte_eth_link_get_nowait(self->id, &link))
        link = (struct rte_eth_link){0};
    *report = (struct rl_port_report){
        .speed = link.link_status && link.link_speed != RTE_ETH_SPEED_NUM_UNKNOWN ? link.link_speed : 0,
        .full_duplex = link.link_duplex == RTE_ETH_LINK_FULL_DUPLEX,
        .rx_errors = stats.ierrors,
        .tx_errors = stats.oerrors,
    };
    list_counters(self->id, visitor, context);
    return true;
}

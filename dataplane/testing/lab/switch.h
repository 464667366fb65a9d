/* A lab's learning switch, with 802.1Q VLANs, LACP and no spanning tree. Any thread may call it. */
#pragma once

#include "port/port.h"

struct rl_switch;

struct rl_switch_vlans {
    uint16_t untagged;               /* or 0, to take no frame without a tag */
    uint8_t tagged[RL_VLAN_IDS / 8]; /* a bit for each */
};

/* Where an address was last heard. */
struct rl_station {
    uint8_t mac[6];
    uint16_t vlan;
    uint16_t port;
};

/* Frames that it dropped: for a VLAN that their port lacks, and for want of room on the way out. */
struct rl_switch_drops {
    uint64_t vlan, full;
};

/* In real time it has a thread of its own. An address is forgotten `ageing` after it was last heard. */
struct rl_switch *rl_switch_create(bool real_time, uint64_t ageing, uint64_t mac);
void rl_switch_destroy(struct rl_switch *self);

/*
 * Takes the port over, and closes any that had its number. With NULL the number is left free. `bond` is 0, or
 * one more than the lowest number among the ports that LACP is to join with it.
 */
void rl_switch_set_port(struct rl_switch *self, uint8_t number, struct rl_port *port,
                        const struct rl_switch_vlans *vlans, unsigned bond);

/* Follows the carriers, and forwards a burst from each port. Returns whether there was one. */
bool rl_switch_step(struct rl_switch *self, uint64_t now);
uint64_t rl_switch_deadline(struct rl_switch *self); /* of the next step, if no frame comes first */

void rl_switch_list_stations(struct rl_switch *self, uint64_t now,
                             void (*visitor)(void *context, const struct rl_station *station), void *context);
struct rl_switch_drops rl_switch_count_drops(struct rl_switch *self);

#include "state/interface.h"

#include "base/error.h"
#include "base/memory.h"

#include <errno.h>
#include <stdlib.h>

static int stage(struct rl_interfaces *interfaces, uint16_t id, struct rl_interface *interface)
{
    void *grown = reallocarray(interfaces->staged, interfaces->staged_count + 1, sizeof(*interfaces->staged));

    if (!grown) {
        free(interface);
        return rl_fail_memory("an interface");
    }
    interfaces->staged = grown;
    interfaces->staged[interfaces->staged_count++] =
        (struct rl_staged_interface){id, interfaces->by_id[id], interface};
    return 0;
}

int rl_interfaces_stage(struct rl_interfaces *interfaces, const struct rl_interface_spec *spec,
                        const struct rl_interface_type *type, const struct rl_table *table)
{
    if (spec->port != RL_NO_PORT && !interfaces->by_vlan[spec->port]) {
        rl_publish(interfaces->by_vlan[spec->port], rl_allocate(RL_VLAN_IDS * sizeof(uint16_t), "a port"));
        if (!interfaces->by_vlan[spec->port])
            return -ENOMEM;
    }
    struct rl_interface *interface = rl_allocate_aligned(
        sizeof(*interface) + spec->address_count * sizeof(*spec->addresses), "an interface");

    if (!interface)
        return -ENOMEM;
    *interface = (struct rl_interface){
        .origin = {.table = table, .mark = spec->mark, .iif = spec->id, .vrf = spec->vrf},
        .mac = rl_load_mac(spec->mac),
        .port = spec->port,
        .parent = spec->parent,
        .vlan = spec->vlan,
        .outer_vlan = spec->outer_vlan,
        .mtu = spec->mtu,
        .up = spec->up,
        .urpf_allow_default = spec->urpf_allow_default,
        .urpf = spec->urpf,
        .type = type,
        .twin = spec->twin,
        .master = spec->master,
        .address_count = spec->address_count,
    };
    memcpy(interface->settings, spec->settings, sizeof(spec->settings));
    for (unsigned i = 0; i < spec->address_count; i++)
        interface->addresses[i] = spec->addresses[i];
    return stage(interfaces, spec->id, interface);
}

int rl_interfaces_stage_removal(struct rl_interfaces *interfaces, uint16_t id)
{
    return stage(interfaces, id, NULL);
}

/* No MAC address is the same. */
static uint64_t vlan_key(uint16_t vlan)
{
    return (uint64_t)vlan << 48;
}

/* What tells an interface's frames from its parent's, or 0 if `by_vlan` does. */
static uint64_t key_of(const struct rl_interface *interface)
{
    if (interface->type->macvlan)
        return interface->mac;
    return interface->outer_vlan || interface->vlan & RL_VLAN_8021AD ? vlan_key(interface->vlan) : 0;
}

static uint16_t *slot_of(const struct rl_interfaces *interfaces, const struct rl_interface *interface)
{
    return interface && interface->port != RL_NO_PORT && !key_of(interface)
               ? &interfaces->by_vlan[interface->port][interface->vlan]
               : NULL;
}

static unsigned bucket_of(uint16_t parent, uint64_t key)
{
    return rl_hash_word(parent, key) % RL_MAX_INTERFACES;
}

static const struct rl_interface *find_upper(const struct rl_interfaces *interfaces, uint16_t parent,
                                             uint64_t key)
{
    for (uint16_t id = interfaces->uppers.first[bucket_of(parent, key)]; id; id = interfaces->uppers.next[id])
        if (interfaces->by_id[id]->parent == parent && key_of(interfaces->by_id[id]) == key)
            return interfaces->by_id[id];
    return NULL;
}

const struct rl_interface *rl_interface_for_mac(const struct rl_interfaces *interfaces,
                                                const struct rl_interface *parent, uint64_t mac)
{
    const uint16_t id = parent->origin.iif;
    const struct rl_interface *macvlan =
        interfaces->macvlans.first[id] ? find_upper(interfaces, id, mac) : NULL;

    return macvlan ? macvlan : parent;
}

const struct rl_interface *rl_interface_for_vlan(const struct rl_interfaces *interfaces,
                                                 const struct rl_interface *parent, uint16_t vlan)
{
    return vlan ? find_upper(interfaces, parent->origin.iif, vlan_key(vlan)) : NULL;
}

static void prepend(struct rl_interface_chains *chains, unsigned chain, uint16_t id)
{
    chains->next[id] = chains->first[chain];
    chains->first[chain] = id;
}

static void chain_uppers(struct rl_interfaces *interfaces)
{
    memset(interfaces->uppers.first, 0, sizeof(interfaces->uppers.first));
    memset(interfaces->macvlans.first, 0, sizeof(interfaces->macvlans.first));
    for (unsigned id = interfaces->limit; id--;) {
        const struct rl_interface *interface = interfaces->by_id[id];

        if (interface && key_of(interface))
            prepend(&interfaces->uppers, bucket_of(interface->parent, key_of(interface)), id);
        if (interface && interface->type->macvlan)
            prepend(&interfaces->macvlans, interface->parent, id);
    }
}

static bool is_tunnel(const struct rl_interface *interface)
{
    return interface && interface->type->output;
}

/* A new tunnel has carrier until its path has been followed, so that no wider route takes its packets. */
static bool runs(const struct rl_interfaces *interfaces, const struct rl_interface *interface)
{
    if (!interface || !interface->up)
        return false;
    if (is_tunnel(interface))
        return !is_tunnel(rl_interface_get(interfaces, interface->origin.iif)) ||
               rl_acquire(interfaces->path_mtus[interface->origin.iif]);
    return interface->port == RL_NO_PORT || rl_acquire(interfaces->carriers[interface->port]);
}

void rl_interfaces_foresee(const struct rl_interfaces *interfaces, bool running[RL_MAX_INTERFACES])
{
    for (unsigned id = 0; id < RL_MAX_INTERFACES; id++)
        running[id] = id < interfaces->limit && runs(interfaces, interfaces->by_id[id]);
    for (size_t i = 0; i < interfaces->staged_count; i++)
        running[interfaces->staged[i].id] = runs(interfaces, interfaces->staged[i].new);
}

bool rl_interfaces_any(const struct rl_interfaces *interfaces, bool (*test)(const struct rl_interface *))
{
    for (size_t i = 0; i < interfaces->staged_count; i++)
        if (interfaces->staged[i].new &&test(interfaces->staged[i].new))
            return true;
    for (unsigned id = 0; id < interfaces->limit; id++)
        if (interfaces->by_id[id] && test(interfaces->by_id[id]))
            return true;
    return false;
}

void rl_interfaces_publish(struct rl_interfaces *interfaces)
{
    for (size_t i = 0; i < interfaces->staged_count; i++) {
        const struct rl_staged_interface *staged = &interfaces->staged[i];
        uint16_t *taken = slot_of(interfaces, staged->new);
        uint16_t *vacated = slot_of(interfaces, staged->old);

        if (!is_tunnel(staged->old))
            rl_publish(interfaces->path_mtus[staged->id], RL_MAX_MTU);
        rl_publish(interfaces->tunnel_count,
                   interfaces->tunnel_count + is_tunnel(staged->new) - is_tunnel(staged->old));
        rl_publish(interfaces->by_id[staged->id], staged->new);
        if (staged->id >= interfaces->limit)
            rl_publish(interfaces->limit, staged->id + 1);
        if (taken)
            rl_publish(*taken, staged->id);
        if (vacated && vacated != taken && *vacated == staged->id)
            rl_publish(*vacated, RL_LOOPBACK);
    }
    chain_uppers(interfaces);
}

void rl_interfaces_unstage(struct rl_interfaces *interfaces)
{
    while (interfaces->staged_count) {
        const struct rl_staged_interface *staged = &interfaces->staged[--interfaces->staged_count];

        free(interfaces->by_id[staged->id] == staged->old ? staged->new : staged->old);
    }
    free(interfaces->staged);
    interfaces->staged = NULL;
}

void rl_interfaces_release(struct rl_interfaces *interfaces)
{
    rl_interfaces_unstage(interfaces);
    for (unsigned id = 0; id < interfaces->limit; id++)
        free(interfaces->by_id[id]);
    for (unsigned port = 0; port < RL_MAX_PORTS; port++)
        free(interfaces->by_vlan[port]);
}

bool rl_interface_is_running(const struct rl_interfaces *interfaces, uint16_t id)
{
    return runs(interfaces, rl_interface_get(interfaces, id));
}

bool rl_interface_has(const struct rl_interface *interface, const struct rl_addr *addr)
{
    for (unsigned i = 0; i < interface->address_count; i++)
        if (rl_addr_equal(&interface->addresses[i].addr, addr))
            return true;
    return false;
}

bool rl_broadcast_of(const struct rl_prefix *address, struct rl_addr *broadcast)
{
    if (address->addr.family != RL_IP4 || address->length > 30)
        return false;
    *broadcast = address->addr;
    rl_store_be32(broadcast->bytes, rl_load_be32(address->addr.bytes) | UINT32_MAX >> address->length);
    return true;
}

bool rl_interface_has_broadcast(const struct rl_interface *interface, const struct rl_addr *addr)
{
    struct rl_addr broadcast;

    for (unsigned i = 0; i < interface->address_count; i++)
        if (rl_broadcast_of(&interface->addresses[i], &broadcast) && rl_addr_equal(&broadcast, addr))
            return true;
    return false;
}

#include "state/adjacency.h"

#include "base/memory.h"

static size_t bucket_of(const struct rl_adjacencies *adjacencies, uint16_t interface,
                        const struct rl_addr *addr)
{
    return rl_hash_word(rl_hash_addr(adjacencies->seed, addr->family, addr->bytes), interface) %
           RL_ADJACENCY_BUCKETS;
}

struct rl_adjacency *rl_adjacency_find(const struct rl_adjacencies *adjacencies, uint16_t interface,
                                       const struct rl_addr *addr)
{
    struct rl_adjacency *adjacency =
        rl_acquire(adjacencies->buckets[bucket_of(adjacencies, interface, addr)]);

    while (adjacency && (adjacency->interface != interface || !rl_addr_equal(&adjacency->addr, addr)))
        adjacency = rl_acquire(adjacency->next);
    return adjacency;
}

struct rl_adjacency *rl_adjacency_get(struct rl_adjacencies *adjacencies,
                                      const struct rl_interfaces *interfaces, uint16_t interface,
                                      const struct rl_addr *addr)
{
    struct rl_adjacency *adjacency = rl_adjacency_find(adjacencies, interface, addr);

    if (adjacency)
        return adjacency;
    adjacency = rl_allocate_aligned(sizeof(*adjacency), "a neighbour");
    if (!adjacency)
        return NULL;

    struct rl_adjacency **bucket = &adjacencies->buckets[bucket_of(adjacencies, interface, addr)];

    adjacency->interface = interface;
    adjacency->kind = rl_addr_is_unspecified(addr) ? RL_ADJACENCY_CONNECTED : RL_ADJACENCY_NEIGHBOUR;
    adjacency->addr = *addr;
    adjacency->deadline = RL_NEVER;
    adjacency->next = *bucket;
    rl_adjacency_refresh(adjacency, interfaces);
    rl_publish(*bucket, adjacency);
    adjacencies->count++;
    return adjacency;
}

void rl_adjacency_remove(struct rl_adjacencies *adjacencies, struct rl_adjacency *adjacency,
                         struct rl_defer_queue *deferred)
{
    struct rl_adjacency **link =
        &adjacencies->buckets[bucket_of(adjacencies, adjacency->interface, &adjacency->addr)];

    while (*link != adjacency)
        link = &(*link)->next;
    rl_publish(*link, adjacency->next);
    adjacencies->count--;
    rl_defer_queue_add(deferred, &adjacency->retired, adjacency);
}

void rl_adjacency_refresh(struct rl_adjacency *adjacency, const struct rl_interfaces *interfaces)
{
    const struct rl_interface *interface = rl_interface_get(interfaces, adjacency->interface);
    const bool runs = rl_interface_is_running(interfaces, adjacency->interface);
    const bool running = runs && interface->type->ethernet;

    if (running != adjacency->running) {
        /* After a link has been down, anything may be at its other end. */
        if (adjacency->state != RL_NEIGHBOUR_PERMANENT && adjacency->state != RL_NEIGHBOUR_NONE) {
            adjacency->state = RL_NEIGHBOUR_NONE;
            adjacency->lapsed = true;
        }
        adjacency->wanted = running && adjacency->references;
        adjacency->running = running;
    }
    /* A tunnel for bare IP has nothing to resolve. */
    if (running ? rl_adjacency_is_resolved(adjacency) : runs && interface->type->output) {
        rl_publish(adjacency->egress.word, rl_egress_of(interface).word);
        rl_publish(adjacency->from, interface->mac);
        rl_publish(adjacency->to,
                   adjacency->mac | (uint64_t)rl_interface_mtu(interfaces, interface, adjacency->addr.family)
                                        << 48);
    } else {
        rl_publish(adjacency->to, 0);
    }
}

struct rl_neighbour rl_adjacency_describe(const struct rl_adjacency *adjacency)
{
    struct rl_neighbour neighbour = {
        .interface = adjacency->interface,
        .addr = adjacency->addr,
        .state = adjacency->state,
        .resolved = rl_adjacency_is_resolved(adjacency),
    };

    rl_store_mac(neighbour.mac, adjacency->mac);
    return neighbour;
}

struct rl_adjacency *rl_adjacency_next(const struct rl_adjacencies *adjacencies,
                                       const struct rl_adjacency *previous)
{
    if (previous && previous->next)
        return previous->next;
    if (!adjacencies->count)
        return NULL;
    for (size_t bucket = previous ? bucket_of(adjacencies, previous->interface, &previous->addr) + 1 : 0;
         bucket < RL_ADJACENCY_BUCKETS; bucket++)
        if (adjacencies->buckets[bucket])
            return adjacencies->buckets[bucket];
    return NULL;
}

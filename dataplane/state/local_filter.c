#include "state/local_filter.h"

/* A local route of up to this many host bits is entered address by address. A larger fills the filter. */
#define MAX_HOST_BITS 8

static void add_to_list(struct rl_local_filter_list *list, uint32_t tag)
{
    if (list->count > RL_LOCAL_FILTER_FEW)
        return;
    for (unsigned i = 0; i < list->count; i++)
        if (list->tags[i] == tag)
            return;
    if (list->count < RL_LOCAL_FILTER_FEW)
        list->tags[list->count] = tag;
    list->count++;
}

static void add(struct rl_local_filter *filter, const struct rl_addr *addr)
{
    const uint32_t tag = rl_local_filter_tag(addr->family, addr->bytes);
    const uint32_t bit = rl_local_filter_bit(tag);

    filter->words[bit / 32] |= 1U << bit % 32;
    add_to_list(&filter->lists[filter->turn], tag);
}

static void add_prefix(struct rl_local_filter *filter, struct rl_prefix prefix)
{
    const unsigned size = rl_addr_size(prefix.addr.family);
    const unsigned host_bits = 8 * size - prefix.length;

    if (host_bits > MAX_HOST_BITS) {
        memset(filter->words, 0xff, sizeof(filter->words));
        filter->lists[filter->turn].count = RL_LOCAL_FILTER_FEW + 1;
        return;
    }
    for (unsigned host = 0; host < 1U << host_bits; host++, prefix.addr.bytes[size - 1]++)
        add(filter, &prefix.addr);
}

void rl_local_filter_update(struct rl_local_filter *filter, const struct rl_interfaces *interfaces,
                            const struct rl_rib *local, bool exact)
{
    struct rl_local_filter wanted = exact ? (struct rl_local_filter){0} : *filter;
    struct rl_addr broadcast;

    RL_FOREACH_ROUTE(entry, local)
        add_prefix(&wanted, rl_rib_prefix(local, entry));
    for (unsigned id = 0; id < interfaces->limit; id++) {
        const struct rl_interface *interface = interfaces->by_id[id];

        for (unsigned i = 0; interface && i < interface->address_count; i++) {
            if (interface->addresses[i].addr.family != local->family)
                continue;
            add(&wanted, &interface->addresses[i].addr);
            if (rl_broadcast_of(&interface->addresses[i], &broadcast))
                add(&wanted, &broadcast);
        }
    }
    for (unsigned word = 0; word < RL_LOCAL_FILTER_WORDS; word++)
        rl_publish(filter->words[word], wanted.words[word]);
    filter->lists[!filter->turn] = wanted.lists[wanted.turn];
    rl_publish(filter->turn, !filter->turn);
}

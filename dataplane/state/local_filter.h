/*
 * A bitmap over hashed addresses that says which may be the router's own. Linux looks every packet up
 * in the local table first; with this, nearly all skip that lookup for the price of one bit.
 */
#pragma once

#include "state/interface.h"

#define RL_LOCAL_FILTER_BITS 15
#define RL_LOCAL_FILTER_WORDS ((1U << RL_LOCAL_FILTER_BITS) / 32)

#define RL_LOCAL_FILTER_ROW 8
#define RL_LOCAL_FILTER_FEW (2 * RL_LOCAL_FILTER_ROW)

/* While the tags are few, comparing a burst with each is quicker than fetching its bits. The rest are 0. */
struct rl_local_filter_list {
    unsigned count; /* above RL_LOCAL_FILTER_FEW if they do not all fit */
    uint32_t tags[RL_LOCAL_FILTER_FEW];
};

struct rl_local_filter {
    unsigned turn; /* the list in force; the writer fills the other */
    struct rl_local_filter_list lists[2];
    uint32_t words[RL_LOCAL_FILTER_WORDS];
};

/* What the filter knows of an address. An IPv4 one's tag is its four bytes as they lie. */
RL_INLINE uint32_t rl_local_filter_tag(enum rl_family family, const uint8_t *address)
{
    return family == RL_IP4 ? rl_load32(address)
                            : rl_load32(address) + rl_load32(address + 4) + rl_load_be32(address + 12);
}

RL_INLINE uint32_t rl_local_filter_bit(uint32_t tag)
{
    return tag * 0x9e3779b1U >> (32 - RL_LOCAL_FILTER_BITS);
}

RL_INLINE uint32_t rl_local_filter_word(const struct rl_local_filter *filter, uint32_t index)
{
    return __atomic_load_n(&filter->words[index], __ATOMIC_RELAXED);
}

/* False only if the address is on no interface and has no route in the local table. */
RL_INLINE bool rl_local_filter_may_hold(const struct rl_local_filter *filter, enum rl_family family,
                                        const uint8_t *address)
{
    const uint32_t bit = rl_local_filter_bit(rl_local_filter_tag(family, address));

    return rl_local_filter_word(filter, bit / 32) >> bit % 32 & 1;
}

RL_INLINE bool rl_local_filter_list_may_hold(const struct rl_local_filter_list *list, const uint32_t *tags,
                                             size_t count)
{
    uint32_t least = list->count <= RL_LOCAL_FILTER_FEW;

    for (const uint32_t *row = list->tags; least && row < list->tags + list->count;
         row += RL_LOCAL_FILTER_ROW)
        for (size_t i = 0; i < count; i++)
            for (size_t k = 0; k < RL_LOCAL_FILTER_ROW; k++)
                least = RTE_MIN(least, tags[i] ^ row[k]);
    return !least;
}

/* The same for a burst's tags. Only the fetching is done one by one. */
RL_INLINE rl_packet_set rl_local_filter_match(const struct rl_local_filter *filter, const uint32_t *tags,
                                              size_t count)
{
    uint32_t words[RL_BURST];
    uint32_t any = 0;
    rl_packet_set held = 0;

    if (!rl_local_filter_list_may_hold(&filter->lists[rl_acquire(filter->turn)], tags, count))
        return 0;
    for (size_t i = 0; i < count; i++)
        words[i] = rl_local_filter_bit(tags[i]) / 32;
    RL_UNROLL
    for (size_t i = 0; i < count; i++)
        words[i] = rl_local_filter_word(filter, words[i]);
    for (size_t i = 0; i < count; i++)
        any |= words[i] >>= rl_local_filter_bit(tags[i]) % 32;
    for (size_t i = 0; any & 1 && i < count; i++)
        held |= (rl_packet_set)(words[i] & 1) << i;
    return held;
}

/*
 * Adds what is there now. With `exact` it also forgets what has gone, so call that after it has. A grace
 * period must pass between any two calls.
 */
void rl_local_filter_update(struct rl_local_filter *filter, const struct rl_interfaces *interfaces,
                            const struct rl_rib *local, bool exact);

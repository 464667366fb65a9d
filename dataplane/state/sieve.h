/*
 * A bitmap over hashed addresses that says which may be the router's own. Linux looks every packet up
 * in the local table first; with this, nearly all skip that lookup for the price of one bit.
 */
#pragma once

#include "state/interface.h"

#define RL_SIEVE_BITS 15
#define RL_SIEVE_WORDS ((1U << RL_SIEVE_BITS) / 32)

#define RL_SIEVE_ROW 8
#define RL_SIEVE_FEW (2 * RL_SIEVE_ROW)

/* While the tags are few, comparing a burst with each is quicker than fetching its bits. The rest are 0. */
struct rl_sieve_list {
    unsigned count; /* above RL_SIEVE_FEW if they do not all fit */
    uint32_t tags[RL_SIEVE_FEW];
};

struct rl_sieve {
    unsigned turn; /* the list in force; the writer fills the other */
    struct rl_sieve_list lists[2];
    uint32_t words[RL_SIEVE_WORDS];
};

/* What the sieve knows of an address. An IPv4 one's tag is its four bytes as they lie. */
RL_INLINE uint32_t rl_sieve_tag(enum rl_family family, const uint8_t *address)
{
    return family == RL_IP4 ? rl_load32(address)
                            : rl_load32(address) + rl_load32(address + 4) + rl_load_be32(address + 12);
}

RL_INLINE uint32_t rl_sieve_bit(uint32_t tag)
{
    return tag * 0x9e3779b1U >> (32 - RL_SIEVE_BITS);
}

RL_INLINE uint32_t rl_sieve_word(const struct rl_sieve *sieve, uint32_t index)
{
    return __atomic_load_n(&sieve->words[index], __ATOMIC_RELAXED);
}

/* False only if the address is on no interface and has no route in the local table. */
RL_INLINE bool rl_sieve_may_hold(const struct rl_sieve *sieve, enum rl_family family, const uint8_t *address)
{
    const uint32_t bit = rl_sieve_bit(rl_sieve_tag(family, address));

    return rl_sieve_word(sieve, bit / 32) >> bit % 32 & 1;
}

RL_INLINE bool rl_sieve_list_may_hold(const struct rl_sieve_list *list, const uint32_t *tags, size_t count)
{
    uint32_t least = list->count <= RL_SIEVE_FEW;

    for (const uint32_t *row = list->tags; least && row < list->tags + list->count; row += RL_SIEVE_ROW)
        for (size_t i = 0; i < count; i++)
            for (size_t k = 0; k < RL_SIEVE_ROW; k++)
                least = RTE_MIN(least, tags[i] ^ row[k]);
    return !least;
}

/* The same for a burst's tags. Only the fetching is done one by one. */
RL_INLINE rl_packet_set rl_sieve_sift(const struct rl_sieve *sieve, const uint32_t *tags, size_t count)
{
    uint32_t words[RL_BURST];
    uint32_t any = 0;
    rl_packet_set held = 0;

    if (!rl_sieve_list_may_hold(&sieve->lists[rl_acquire(sieve->turn)], tags, count))
        return 0;
    for (size_t i = 0; i < count; i++)
        words[i] = rl_sieve_bit(tags[i]) / 32;
    RL_UNROLL
    for (size_t i = 0; i < count; i++)
        words[i] = rl_sieve_word(sieve, words[i]);
    for (size_t i = 0; i < count; i++)
        any |= words[i] >>= rl_sieve_bit(tags[i]) % 32;
    for (size_t i = 0; any & 1 && i < count; i++)
        held |= (rl_packet_set)(words[i] & 1) << i;
    return held;
}

/*
 * Adds what is there now. With `exact` it also forgets what has gone, so call that after it has. A grace
 * period must pass between any two calls.
 */
void rl_sieve_update(struct rl_sieve *sieve, const struct rl_interfaces *interfaces,
                     const struct rl_rib *local, bool exact);

/*
 * A bitmap over hashed addresses that says which may be the router's own. Linux looks every packet up
 * in the local table first; with this, nearly all skip that lookup for the price of one bit.
 */
#pragma once

#include "state/interface.h"

#define RL_SIEVE_BITS 15
#define RL_SIEVE_WORDS ((1U << RL_SIEVE_BITS) / 64)

struct rl_sieve {
    uint64_t words[RL_SIEVE_WORDS];
};

RL_INLINE uint32_t rl_sieve_bit(enum rl_family family, const uint8_t *address)
{
    if (family == RL_IP4)
        return rl_load32(address) * 0x9e3779b1U >> (32 - RL_SIEVE_BITS);
    return (rl_load64(address) ^ rl_load_be64(address + 8)) * UINT64_C(0x9e3779b97f4a7c15) >>
           (64 - RL_SIEVE_BITS);
}

/* False only if the address is on no interface and has no route in the local table. */
RL_INLINE bool rl_sieve_may_hold(const struct rl_sieve *sieve, enum rl_family family, const uint8_t *address)
{
    const uint32_t bit = rl_sieve_bit(family, address);

    return __atomic_load_n(&sieve->words[bit / 64], __ATOMIC_RELAXED) >> bit % 64 & 1;
}

/* Adds what is there now. With `exact` it also forgets what has gone, so call that after it has. */
void rl_sieve_update(struct rl_sieve *sieve, const struct rl_interfaces *interfaces,
                     const struct rl_rib *local, bool exact);

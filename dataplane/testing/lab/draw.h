/* Chance that repeats for a seed. */
#pragma once

#include "base/bytes.h"

/* The seed's draw of this number: between 0 and 1, and never 1. */
static inline double rl_draw(uint64_t seed, uint64_t number)
{
    const uint64_t state = seed + number * UINT64_C(0xa0761d6478bd642f);

    return (double)(rl_hash_word(rl_hash_word(state, 1), 2) >> 11) * 0x1p-53;
}

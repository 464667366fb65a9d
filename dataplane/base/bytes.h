/* Unaligned loads and stores, and hashes of what they load. */
#pragma once

#include "base/addr.h"

#include <rte_byteorder.h>

#define RL_ACCESSORS(bits)                                              \
    RL_INLINE uint##bits##_t rl_load##bits(const void *place)           \
    {                                                                   \
        uint##bits##_t value;                                           \
        memcpy(&value, place, sizeof(value));                           \
        return value;                                                   \
    }                                                                   \
    RL_INLINE void rl_store##bits(void *place, uint##bits##_t value)    \
    {                                                                   \
        memcpy(place, &value, sizeof(value));                           \
    }                                                                   \
    RL_INLINE uint##bits##_t rl_load_be##bits(const void *place)        \
    {                                                                   \
        return __builtin_bswap##bits(rl_load##bits(place));             \
    }                                                                   \
    RL_INLINE void rl_store_be##bits(void *place, uint##bits##_t value) \
    {                                                                   \
        rl_store##bits(place, __builtin_bswap##bits(value));            \
    }

_Static_assert(RTE_BYTE_ORDER == RTE_LITTLE_ENDIAN, "words are compared with frames as little-endian");
RL_ACCESSORS(16)
RL_ACCESSORS(32)
RL_ACCESSORS(64)

/* A MAC address in the low 48 bits of a word, laid out as a frame has it. */
#define RL_MAC_BITS UINT64_C(0xffffffffffff)

RL_INLINE uint64_t rl_load_mac(const uint8_t *place)
{
    return rl_load32(place) | (uint64_t)rl_load16(place + 4) << 32;
}

RL_INLINE void rl_store_mac(uint8_t *place, uint64_t mac)
{
    memcpy(place, &mac, 6);
}

/* Folds a word into a hash. Unlike a CRC it is not linear, so hashes with different seeds are unrelated. */
RL_INLINE uint64_t rl_hash_word(uint64_t hash, uint64_t word)
{
    const __uint128_t product = (__uint128_t)(hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);

    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

RL_INLINE uint64_t rl_hash_addr(uint64_t hash, enum rl_family family, const uint8_t *bytes)
{
    if (family == RL_IP4)
        return rl_hash_word(hash, rl_load32(bytes));
    return rl_hash_word(rl_hash_word(hash, rl_load64(bytes)), rl_load64(bytes + 8));
}

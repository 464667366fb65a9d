/*
 * What marks a generated packet: the last bytes of its IP payload, which no router on the way changes.
 * They are two words: the magic number over the packet's place in its run, and the run over the time sent.
 */
#pragma once

#include "base/bytes.h"

#define RL_SIGNATURE_SIZE 16
#define RL_SIGNATURE_MAGIC UINT64_C(0xd1a7c5)
#define RL_SEQUENCE_BITS 40
#define RL_STAMP_BITS 48
#define RL_STAMP_MASK ((UINT64_C(1) << RL_STAMP_BITS) - 1)

struct rl_signature {
    uint64_t sequence;
    uint64_t stamp; /* the low bits of the time */
    uint16_t run;
};

RL_INLINE uint64_t rl_signature_first(uint64_t sequence)
{
    return RL_SIGNATURE_MAGIC << RL_SEQUENCE_BITS | sequence;
}

RL_INLINE uint64_t rl_signature_second(uint16_t run, uint64_t now)
{
    return (uint64_t)run << RL_STAMP_BITS | (now & RL_STAMP_MASK);
}

RL_INLINE bool rl_signature_read(const uint8_t *bytes, struct rl_signature *signature)
{
    const uint64_t second = rl_load64(bytes + 8);

    signature->sequence = rl_load64(bytes) ^ rl_signature_first(0);
    signature->stamp = second & RL_STAMP_MASK;
    signature->run = (uint16_t)(second >> RL_STAMP_BITS);
    return !(signature->sequence >> RL_SEQUENCE_BITS);
}

/*
 * A leaf is what a lookup returns: a value and the length of the prefix that gave it. Zero is a miss.
 *
 * It is laid out as rte_lpm's table entry, so that DIR-24-8 hands its entries over untranslated. That
 * entry has six bits of length; the two more that IPv6 needs are taken from the top of the value.
 *
 *     31      26   25      24     23    22  21         0
 *     length 5..0  child   valid  length 7..6    value       a leaf
 *          0         1       1          node number          a pointer to the next level
 */
#pragma once

#include "base/common.h"

#define RL_LEAF_VALUE_BITS 0x003fffffU
#define RL_LEAF_VALID 0x01000000U
#define RL_LEAF_CHILD 0x02000000U
#define RL_LEAF_NODE_BITS 0x00ffffffU

RL_INLINE uint32_t rl_leaf(uint32_t value, unsigned length)
{
    return value | RL_LEAF_VALID | length << 26 | (length >> 6) << 22;
}

RL_INLINE uint32_t rl_leaf_value(uint32_t leaf)
{
    return leaf & RL_LEAF_VALUE_BITS;
}

RL_INLINE unsigned rl_leaf_length(uint32_t leaf)
{
    return leaf >> 26 | (leaf >> 22 & 3) << 6;
}

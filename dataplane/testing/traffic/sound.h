/* The one check that the generator makes of an IP packet from outside, before it reads any further. */
#pragma once

#include "base/headers.h"

/* Whether an IP header lies within `present` bytes, and claims a possible length of at most `longest`. */
RL_INLINE bool rl_ip_is_sound(const uint8_t *ip, size_t present, size_t longest)
{
    if (present < RL_IP4_SIZE || (ip[0] >> 4 != 4 && ip[0] >> 4 != 6))
        return false;

    const enum rl_family family = rl_ip_family(ip);
    const unsigned header = family == RL_IP4 ? rl_ip4_header_size(ip) : RL_IP6_SIZE;
    const unsigned length = rl_ip_length(ip, family);

    return header >= RL_IP4_SIZE && header <= present && header <= length && length <= longest;
}

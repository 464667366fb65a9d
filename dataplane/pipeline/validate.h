/*
 * The second stage: the header checks of RFC 1812 and RFC 8200.
 *
 * The loop asks only whether a packet is ordinary. Any other gets the careful function, which makes
 * each check in the RFC's order and is the one that decides.
 */
#pragma once

#include "pipeline/vector.h"

/* Trims link-layer padding. Returns whether the packet is to be routed; if not, it has been taken over. */
bool rl_validate_carefully(struct rl_core *core, struct rte_mbuf *packet, enum rl_family family,
                           const struct rl_origin *origin);

RL_INLINE bool rl_ip4_checksum_holds(const uint8_t *ip)
{
    /* Ones' complement addition is addition modulo 0xffff, of words of any multiple of 16 bits. */
    const uint64_t sum = (uint64_t)rl_load32(ip) + rl_load32(ip + 4) + rl_load32(ip + 8) +
                         rl_load32(ip + 12) + rl_load32(ip + 16);

    return sum % 0xffff == 0;
}

RL_INLINE bool rl_is_ordinary_address(const uint8_t *address, enum rl_family family)
{
    if (family == RL_IP4)
        return (uint8_t)(address[0] - 1) < 223 && address[0] != 127;
    return (uint8_t)(address[0] - 1) < 0xfd;
}

RL_INLINE bool rl_is_ordinary(const uint8_t *ip, enum rl_family family, unsigned available)
{
    const unsigned length = rl_ip_length(ip, family);

    /* A buffer is far longer than any header, so these reads are safe even in a runt. */
    if (length > available || !rl_is_ordinary_address(rl_ip_src(ip, family), family) ||
        !rl_is_ordinary_address(rl_ip_dst(ip, family), family))
        return false;
    if (family == RL_IP4)
        return ip[0] == RTE_IPV4_VHL_DEF && length >= RL_IP4_SIZE && rl_ip4_checksum_holds(ip);
    return ip[0] >> 4 == 6 && length > RL_IP6_SIZE;
}

RL_INLINE void rl_validate_stage(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    const struct rl_sieve *sieve = &core->plane->state.sieves[family];
    const struct rl_fib *likeliest = rl_acquire(vector->origins[0]->table->fibs[family]);
    const struct rl_fib fib = {.root = likeliest->root, .root_bits = likeliest->root_bits};
    const unsigned count = vector->count;
    unsigned suspects = 0;
    unsigned kept = 0;

    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *packet = vector->packets[i];
        uint8_t *ip = vector->headers[i];
        const struct rl_origin *origin = vector->origins[i];

        rl_fib_prefetch(&fib, rl_ip_dst(ip, family));
        if (unlikely(!rl_is_ordinary(ip, family, packet->data_len - RL_ETHER_SIZE)) &&
            !rl_validate_carefully(core, packet, family, origin))
            continue;
        rl_packet_set_length(packet, RL_ETHER_SIZE + rl_ip_length(ip, family)); /* without padding */
        suspects |= origin->urpf;
        if (family == RL_IP4)
            suspects |= rl_sieve_may_hold(sieve, family, rl_ip_src(ip, family));
        if (unlikely(kept != i))
            rl_vector_put(vector, kept, packet, ip, origin);
        rl_keys_set(&vector->destinations, family, kept++, rl_ip_dst(ip, family));
    }
    vector->count = kept;
    vector->suspects = suspects;
}

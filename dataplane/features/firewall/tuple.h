/* What tells one flow's packets from another's. */
#pragma once

#include "base/headers.h"
#include "features/firewall/spec.h"

#define RL_PORTS_SIZE 8 /* as much of a transport header as an ICMP error must quote */

RL_INLINE bool rl_tuple_equal(const union rl_tuple *a, const union rl_tuple *b)
{
    uint64_t difference = 0;

    for (unsigned i = 0; i < RTE_DIM(a->words); i++)
        difference |= a->words[i] ^ b->words[i];
    return !difference;
}

RL_INLINE uint64_t rl_tuple_hash(const union rl_tuple *tuple, enum rl_family family, uint64_t seed)
{
    const uint64_t *words = tuple->words;

    if (family == RL_IP4)
        return rl_hash_word(rl_hash_word(seed, words[0] | words[2] << 32), words[4]);
    for (unsigned i = 0; i < RTE_DIM(tuple->words); i++)
        seed = rl_hash_word(seed, words[i]);
    return seed;
}

static inline bool rl_tuple_is_icmp(const union rl_tuple *tuple)
{
    return tuple->protocol == rl_icmp_protocol(tuple->family);
}

RL_INLINE bool rl_protocol_has_ports(uint8_t protocol)
{
    return protocol == IPPROTO_TCP || protocol == IPPROTO_UDP || protocol == IPPROTO_UDPLITE;
}

/* Whether NAT may change this side's port. */
static inline bool rl_tuple_has_port(const union rl_tuple *tuple, enum rl_side side)
{
    return rl_protocol_has_ports(tuple->protocol) || (rl_tuple_is_icmp(tuple) && side == tuple->answers);
}

/* The last word is made in one piece, since it is at once read so. */
RL_INLINE void rl_tuple_set(union rl_tuple *tuple, const uint8_t *ip, enum rl_family family, uint8_t protocol,
                            uint32_t ports, uint16_t zone)
{
    const uint8_t *addrs = rl_ip_src(ip, family);

    if (family == RL_IP4) {
        tuple->words[0] = rl_load32(addrs);
        tuple->words[2] = rl_load32(addrs + 4);
        tuple->words[1] = tuple->words[3] = 0;
    } else {
        memcpy(tuple->addrs, addrs, sizeof(tuple->addrs));
    }
    tuple->words[4] = (ports << 16 | ports >> 16) | (uint64_t)(zone | protocol << 16 | family << 24) << 32;
}

/*
 * Reads the tuple of a packet of which there are `length` bytes. Returns false if it has none, being cut
 * short or ICMP other than a query. The addresses are set in any case.
 */
bool rl_tuple_read(union rl_tuple *tuple, const uint8_t *ip, struct rl_transport transport, unsigned length,
                   uint16_t zone);

/* That of the packets which answer it. */
union rl_tuple rl_tuple_inverse(const union rl_tuple *tuple);

/* What an ICMP error says of the packet that drew it. */
struct rl_quote {
    uint8_t *ip; /* NULL if this is no such error, or quotes too little */
    unsigned length;
    struct rl_transport transport;
};

bool rl_is_icmp_error(const uint8_t *ip, struct rl_transport transport);
struct rl_quote rl_quote_of(uint8_t *ip, struct rl_transport transport);

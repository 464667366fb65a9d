/*
 * One family's packets of a burst, on their way through the stages. A stage closes up the gaps it makes.
 *
 * What the stages need of the headers is copied into arrays, so that a plain loop over one becomes vector
 * code of whatever width it is compiled for.
 */
#pragma once

#include "lookup/lookahead.h"
#include "lookup/mixed.h"
#include "pipeline/core.h"

#define RL_HEAD_WORDS 4

/* A flag in `lengths`: the packet must leave by rl_output_one(), and not by the fast path. */
#define RL_LENGTH_BITS 0xffffU
#define RL_LENGTH_EXCEPTION 0x10000U

struct rl_vector {
    struct rte_mbuf *packets[RL_BURST];
    uint8_t *headers[RL_BURST];
    const struct rl_origin *origins[RL_BURST];
    union rl_keys destinations;
    uint32_t lengths[RL_BURST];              /* of the frame, and once it is validated of the IP packet */
    uint32_t heads[RL_HEAD_WORDS][RL_BURST]; /* how the IP header starts; only for validating */
    uint32_t ttl_words[RL_BURST];            /* the header's word that has the TTL, as it is to leave */
    uint32_t leaves[RL_BURST];
    struct rl_adjacency *adjacencies[RL_BURST]; /* only off the fast path */

    /* The lookup that has been begun, in one table or in several, and the rules that chose them, or NULL. */
    struct rl_lookahead ahead;
    struct rl_mixed mixed;
    const struct rl_policy *ahead_policy;

    unsigned count;
    bool prefetched;  /* all came by one interface, and the first stage has asked for their routes */
    bool one_table;   /* for certain, all the origins have the same */
    bool all_in_vrfs; /* for certain, too */
    bool answered;    /* unless `one_table`: a feature has set the leaves already */
    bool vouched;     /* a feature has given the packets their sources, so those are not checked */
    bool suspects;    /* some packet's source may be one of the router's addresses */
} __rte_cache_aligned;

RL_INLINE void rl_vector_put(struct rl_vector *vector, enum rl_family family, size_t i,
                             struct rte_mbuf *packet, uint8_t *ip, const struct rl_origin *origin)
{
    vector->packets[i] = packet;
    vector->headers[i] = ip;
    vector->origins[i] = origin;
    rl_keys_set(&vector->destinations, family, i, rl_ip_dst(ip, family));
}

/* For a frame that is yet to be validated. */
RL_INLINE void rl_vector_receive(struct rl_vector *vector, enum rl_family family, size_t i,
                                 struct rte_mbuf *packet, uint8_t *ip, const struct rl_origin *origin)
{
    vector->lengths[i] = packet->data_len;
    rl_packet_stamp(packet, origin->iif);
    rl_vector_put(vector, family, i, packet, ip, origin);
    for (size_t word = 0; word < (family == RL_IP4 ? RL_HEAD_WORDS : RL_HEAD_WORDS - 1); word++)
        vector->heads[word][i] = rl_load32(ip + 4 * word);
}

/* For a packet that is known to be sound. It needs no buffer, unless it is to be sent. */
RL_INLINE void rl_vector_add(struct rl_vector *vector, enum rl_family family, struct rte_mbuf *packet,
                             uint8_t *ip, const struct rl_origin *origin)
{
    vector->lengths[vector->count] = rl_ip_length(ip, family) | RL_LENGTH_EXCEPTION;
    vector->ttl_words[vector->count] = 0;
    rl_vector_put(vector, family, vector->count++, packet, ip, origin);
}

RL_INLINE void rl_vector_move(struct rl_vector *vector, enum rl_family family, size_t to, size_t from)
{
    rl_vector_put(vector, family, to, vector->packets[from], vector->headers[from], vector->origins[from]);
    vector->lengths[to] = vector->lengths[from];
    vector->ttl_words[to] = vector->ttl_words[from];
}

/* Closes the gaps left by packets that have been taken over. */
static inline void rl_vector_remove(struct rl_vector *vector, enum rl_family family, rl_packet_set taken)
{
    unsigned kept = 0;

    for (rl_packet_set rest = taken ? rl_packet_set_of(vector->count) & ~taken : 0; rest;) {
        const unsigned i = rl_packet_set_pop(&rest);

        rl_vector_move(vector, family, kept, i);
        vector->adjacencies[kept] = vector->adjacencies[i];
        vector->leaves[kept++] = vector->leaves[i];
    }
    vector->count -= __builtin_popcountll(taken);
}

/* Where a routed packet's leaf leads, or with several next hops the first. */
RL_INLINE const struct rl_adjacency *rl_vector_onward(const struct rl_core *core,
                                                      const struct rl_vector *vector, unsigned i)
{
    return rl_target_first(rl_group_target(&core->plane->state.nexthops, vector->leaves[i]));
}

/* Runs the features at one of the points for packets. */
void rl_packet_point(struct rl_core *core, enum rl_point point, struct rl_vector *vector,
                     enum rl_family family);

RL_INLINE bool rl_vector_has_one_origin(const struct rl_vector *vector)
{
    uintptr_t difference = 0;

    for (size_t i = 0; i < vector->count; i++)
        difference |= (uintptr_t)vector->origins[i] ^ (uintptr_t)vector->origins[0];
    return !difference;
}

RL_INLINE rl_packet_set rl_vector_maybe_local(const struct rl_vector *vector, enum rl_family family,
                                              const struct rl_local_filter *filter)
{
    const size_t count = vector->count;
    uint32_t tags[RL_BURST];

    for (size_t i = 0; i < count; i++)
        tags[i] = family == RL_IP4
                      ? __builtin_bswap32(vector->destinations.ip4[i])
                      : rl_local_filter_tag(family, (const uint8_t *)vector->destinations.ip6[i]);
    return rl_local_filter_match(filter, tags, count);
}

RL_INLINE uint32_t rl_vector_bytes(const struct rl_vector *vector, size_t first, size_t end)
{
    uint32_t bytes = 0;

    for (size_t i = first; i < end; i++)
        bytes += vector->lengths[i] & RL_LENGTH_BITS;
    return bytes;
}

/* Adds these packets to a tally, by looking at them or at the others, whichever are fewer. */
RL_INLINE void rl_vector_tally(const struct rl_vector *vector, rl_packet_set packets, struct rl_tally *tally)
{
    const unsigned count = __builtin_popcountll(packets);
    const bool most = 2 * count > vector->count;
    uint32_t bytes = 0;

    for (rl_packet_set rest = most ? packets ^ rl_packet_set_of(vector->count) : packets; rest;)
        bytes += vector->lengths[rl_packet_set_pop(&rest)] & RL_LENGTH_BITS;
    rl_tally_add(tally, count, most ? rl_vector_bytes(vector, 0, vector->count) - bytes : bytes);
}

/*
 * The second stage: the header checks of RFC 1812 and RFC 8200.
 *
 * The loop asks only whether a packet is ordinary, and has no branches. Any other gets rl_validate_one(),
 * which makes each check in the RFC's order and is the one that decides. A buffer is far longer than any
 * header, so the loop's reads are safe even in a runt.
 */
#pragma once

#include "pipeline/vector.h"

/* Trims link-layer padding. Returns whether the packet is to be routed; if not, it has been taken over. */
bool rl_validate_one(struct rl_core *core, struct rte_mbuf *packet, enum rl_family family,
                     const struct rl_origin *origin);

/* Gives rl_validate_one() the packets whose `exceptions` are not 0. */
void rl_validate_exceptions(struct rl_core *core, struct rl_vector *vector, enum rl_family family,
                            const uint32_t *exceptions);

/* A head's words are little-endian. */
RL_INLINE uint32_t rl_head_byte(const uint32_t *head, size_t offset)
{
    return head[offset / 4] >> offset % 4 * 8 & 0xff;
}

RL_INLINE uint32_t rl_head_length(const uint32_t *head, enum rl_family family)
{
    const size_t at = family == RL_IP4 ? RL_IP4(total_length) : RL_IP6(payload_len);

    return (rl_head_byte(head, at) << 8 | rl_head_byte(head, at + 1)) + (family == RL_IP4 ? 0 : RL_IP6_SIZE);
}

RL_INLINE uint32_t rl_fold(uint32_t sum)
{
    return (sum & 0xffff) + (sum >> 16);
}

/*
 * The tests give 0 or 1, and are joined with & so that they make no branches. `dst` is the destination's
 * first 32 bits, in host order.
 */
RL_INLINE uint32_t rl_ip4_checksum_holds(const uint32_t *head, uint32_t dst)
{
    const uint32_t sum = rl_fold(head[0]) + rl_fold(head[1]) + rl_fold(head[2]) + rl_fold(head[3]);

    /* In ones' complement, swapping the bytes of a sum multiplies it by 256. */
    return rl_fold(rl_fold(sum + (rl_fold(dst) << 8))) == 0xffff;
}

RL_INLINE uint32_t rl_is_ordinary_address(uint32_t first_byte, enum rl_family family)
{
    return family == RL_IP4 ? (first_byte - 1 < 223) & (first_byte != 127) : first_byte - 1 < 0xfd;
}

RL_INLINE uint32_t rl_is_ordinary(const uint32_t *head, uint32_t dst, enum rl_family family)
{
    const uint32_t length = rl_head_length(head, family);
    const uint32_t src_byte = rl_head_byte(head, family == RL_IP4 ? RL_IP4(src_addr) : RL_IP6(src_addr));
    const uint32_t addresses =
        rl_is_ordinary_address(src_byte, family) & rl_is_ordinary_address(dst >> 24, family);

    if (family == RL_IP6)
        return addresses & (rl_head_byte(head, 0) >> 4 == 6) & (length > RL_IP6_SIZE);
    return addresses & (rl_head_byte(head, 0) == RTE_IPV4_VHL_DEF) & (length >= RL_IP4_SIZE) &
           rl_ip4_checksum_holds(head, dst);
}

/* Counts each frame, sound or not, for its interface. */
RL_INLINE void rl_validate_note_origins(struct rl_core *core, struct rl_vector *vector)
{
    const struct rl_origin *first = vector->origins[0];
    uintptr_t difference = 0;
    unsigned outside_vrfs = !first->vrf;

    if (rl_vector_has_one_origin(vector)) {
        rl_tally_add(&core->interfaces[first->iif].rx, vector->count,
                     rl_vector_bytes(vector, 0, vector->count));
    } else {
        for (size_t i = 0; i < vector->count; i++) {
            const struct rl_origin *origin = vector->origins[i];

            outside_vrfs |= !origin->vrf;
            difference |= (uintptr_t)origin->table ^ (uintptr_t)first->table;
            rl_tally_add(&core->interfaces[origin->iif].rx, 1, vector->lengths[i]);
        }
    }
    vector->all_in_vrfs = !outside_vrfs;
    vector->one_table = !difference;
}

RL_INLINE void rl_validate_stage(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    const size_t count = vector->count;
    uint32_t firsts[RL_BURST], exceptions[RL_BURST];
    uint32_t any = 0;
    uint32_t padding = 0;

    rl_validate_note_origins(core, vector);
    for (size_t i = 0; i < count; i++)
        firsts[i] = rl_key_head(family, &vector->destinations, i);
    for (size_t i = 0; i < count; i++) {
        const uint32_t head[] = {vector->heads[0][i], vector->heads[1][i], vector->heads[2][i],
                                 family == RL_IP4 ? vector->heads[3][i] : 0};
        const uint32_t length = rl_head_length(head, family);
        const int32_t spare = (int32_t)(vector->lengths[i] - RL_ETHER_SIZE - length);
        const uint32_t ttl_word = head[rl_ip_ttl_offset(family) / 4];
        const bool expires = rl_head_byte(head, rl_ip_ttl_offset(family)) <= 1;

        exceptions[i] = (spare < 0) | !rl_is_ordinary(head, firsts[i], family);
        any |= exceptions[i];
        padding |= spare;
        vector->lengths[i] = length | (expires ? RL_LENGTH_EXCEPTION : 0);
        vector->ttl_words[i] = rl_ttl_word_decrement(ttl_word, family);
    }
    vector->suspects =
        family == RL_IP4 && rl_local_filter_match(&core->plane->state.local_filters[family],
                                                  vector->heads[RL_IP4(src_addr) / 4], count) != 0;
    if (unlikely(any))
        rl_validate_exceptions(core, vector, family, exceptions);
    for (size_t i = 0; padding && i < vector->count; i++)
        rl_packet_set_length(vector->packets[i], RL_ETHER_SIZE + (vector->lengths[i] & RL_LENGTH_BITS));
}

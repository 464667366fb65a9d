/*
 * The states and policies in force, and how a packet finds its own. A transaction makes a whole new index,
 * and swaps it in while the readers pause.
 */
#pragma once

#include "features/esp/sa.h"
#include "pipeline/outer.h"

#define RL_FEW_POLICIES 4 /* are quicker to try in turn than to hash */

struct rl_xfrm_state {
    struct rl_sa *sa;
    bool local, loops; /* where the route to its destination leads; see rl_esp_path_mtu() */
    struct rl_xfrm_state_spec spec;
} __rte_cache_aligned;

struct rl_range {
    uint32_t first, count;
};

/* An interface's parts of the index's arrays. */
struct rl_xfrm_link {
    struct rl_range policies[RL_XFRM_DIRECTIONS];
    struct rl_range shapes[RL_XFRM_DIRECTIONS]; /* the distinct ones of those policies */
    struct rl_range states;
    bool forwards_alike; /* its `in` and `fwd` policies are the same */
} __rte_cache_aligned;

struct rl_xfrm_index {
    struct rl_xfrm_link *links; /* by id */
    struct rl_xfrm_state *states;
    struct rl_xfrm_policy_spec *policies;
    struct rl_shape *shapes;
    uint64_t *quiet_until; /* by policy: it has lately asked for a state. Any core writes it. */
    uint32_t *kernel_spis;

    /* Hash tables with linear probing. A slot has a place in the array, plus 1; 0 ends a search. */
    uint32_t *state_slots, *policy_slots;
    uint32_t state_mask, policy_mask;
    uint64_t seed;

    unsigned interface_limit, state_count, kernel_spi_count;
    uint32_t generation;
    bool holds_unknown;
    bool large;  /* so it is unlikely to be in the cache, and is worth prefetching */
    size_t size; /* with its arrays, which follow it */
};

struct rl_xfrm_index *rl_xfrm_index_create(const struct rl_xfrm_spec *spec, uint64_t seed);
void rl_xfrm_index_destroy(struct rl_xfrm_index *index);

bool rl_is_kernels_spi(const struct rl_xfrm_index *index, uint32_t spi);

/* Where the ESP header would be in the first `length` bytes of a packet, or 0 if it can have none. */
RL_INLINE unsigned rl_esp_offset(struct rl_transport transport, unsigned length)
{
    const unsigned offset = transport.offset + (transport.protocol == IPPROTO_UDP ? RL_UDP_SIZE : 0);
    const bool possible = transport.protocol == IPPROTO_ESP || transport.protocol == IPPROTO_UDP;

    return possible && !transport.later_fragment && offset + RL_ESP_SIZE <= length ? offset : 0;
}

RL_INLINE uint32_t rl_state_hash(const struct rl_xfrm_index *index, enum rl_family family, const uint8_t *dst,
                                 uint32_t spi)
{
    return rl_hash_addr(index->seed ^ (uint64_t)spi << 32, family, dst);
}

/* The state that has the packet's destination, SPI and any UDP port, and whose outer packets are in `vrf`. */
RL_INLINE const struct rl_xfrm_state *rl_state_for(const struct rl_core *core,
                                                   const struct rl_xfrm_index *index, const uint8_t *ip,
                                                   enum rl_family family, struct rl_transport transport,
                                                   unsigned length, uint16_t vrf)
{
    const unsigned offset = rl_esp_offset(transport, length);
    const unsigned base = rl_ip_base_size(family);
    const uint8_t *dst = rl_ip_dst(ip, family);

    if (!offset)
        return NULL;

    const uint32_t spi = rl_load_be32(ip + offset);
    const uint16_t port = offset == transport.offset ? 0 : rl_load16(ip + transport.offset + RL_UDP_DPORT);

    for (uint32_t slot = rl_state_hash(index, family, dst, spi), place;
         (place = index->state_slots[slot & index->state_mask]); slot++) {
        const struct rl_xfrm_state *state = &index->states[place - 1];
        const struct rl_xfrm_state_spec *spec = &state->spec;

        if (spec->spi == spi && spec->header_size == base + offset - transport.offset &&
            memcmp(rl_ip_dst(spec->header, family), dst, rl_addr_size(family)) == 0)
            return rl_load16(spec->header + base + RL_UDP_DPORT) == port &&
                           (spec->dev ? rl_core_interface(core, spec->dev)->origin.vrf : 0) == vrf
                       ? state
                       : NULL;
    }
    return NULL;
}

/* What selectors compare in place of ports: as in Linux, ICMP's type and code. */
uint32_t rl_selector_ports(const uint8_t *ip, struct rl_transport transport);

bool rl_policy_selects_transport(const struct rl_xfrm_policy_spec *policy, const uint8_t *ip);

RL_INLINE uint64_t rl_first_bits(uint64_t word, int count)
{
    return count <= 0 ? 0 : count >= 64 ? word : word >> (64 - count);
}

/* The packet's addresses, as a policy of this shape has its prefixes. */
RL_INLINE void rl_cut_to_shape(uint64_t prefixes[4], const uint8_t *ip, enum rl_family family,
                               struct rl_shape shape)
{
    const uint8_t *src = rl_ip_src(ip, family);

    if (family == RL_IP4) {
        prefixes[0] = (uint64_t)rl_load_be32(src) >> (32 - shape.src_length);
        prefixes[2] = (uint64_t)rl_load_be32(src + 4) >> (32 - shape.dst_length);
        prefixes[1] = prefixes[3] = 0;
        return;
    }
    for (int half = 0; half < 4; half++)
        prefixes[half] = rl_first_bits(rl_load_be64(src + 8 * half),
                                       (half < 2 ? shape.src_length : shape.dst_length) - half % 2 * 64);
}

RL_INLINE bool rl_policy_selects(const struct rl_xfrm_policy_spec *policy, const uint8_t *ip,
                                 enum rl_family family)
{
    const uint64_t *own = policy->prefixes;
    uint64_t cut[4];

    if (policy->shape.family != family)
        return false;
    rl_cut_to_shape(cut, ip, family, policy->shape);
    return !((cut[0] ^ own[0]) | (cut[1] ^ own[1]) | (cut[2] ^ own[2]) | (cut[3] ^ own[3])) &&
           (likely(!policy->protocol) || rl_policy_selects_transport(policy, ip));
}

/* rl_policy_for() among many: a hash lookup for each of their shapes. */
const struct rl_xfrm_policy_spec *rl_policy_among_many(const struct rl_xfrm_index *index, uint16_t id,
                                                       enum rl_xfrm_direction direction, const uint8_t *ip);

/* The first of an xfrm interface's policies that selects the packet, or NULL. */
RL_INLINE const struct rl_xfrm_policy_spec *rl_policy_for(const struct rl_xfrm_index *index, uint16_t id,
                                                          enum rl_xfrm_direction direction, const uint8_t *ip)
{
    const struct rl_range range = index->links[id].policies[direction];
    const struct rl_xfrm_policy_spec *policy = &index->policies[range.first];

    if (range.count > RL_FEW_POLICIES)
        return rl_policy_among_many(index, id, direction, ip);
    for (const struct rl_xfrm_policy_spec *end = policy + range.count; policy < end; policy++)
        if (rl_ip_family(ip) == RL_IP4 ? rl_policy_selects(policy, ip, RL_IP4)
                                       : rl_policy_selects(policy, ip, RL_IP6))
            return policy;
    return NULL;
}

/* Fetches what rl_policy_for() is about to need for these packets of these interfaces. */
void rl_prefetch_policies(const struct rl_xfrm_index *index, enum rl_xfrm_direction direction,
                          const uint16_t *ids, const uint8_t *const *ips, unsigned count);

/* `policy` may be NULL. */
RL_INLINE enum rl_drop rl_policy_refusal(const struct rl_xfrm_policy_spec *policy)
{
    if (likely(policy && policy->action == RL_XFRM_ALLOW))
        return RL_DROP_NONE;
    return policy && policy->action == RL_XFRM_UNSUPPORTED ? RL_DROP_ESP_UNSUPPORTED : RL_DROP_ESP_POLICY;
}

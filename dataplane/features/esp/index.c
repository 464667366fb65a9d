#include "features/esp/index.h"

#include "base/memory.h"

#include <stdlib.h>

#define SLOTS_EACH 8 /* since each collision costs a mispredicted branch */
#define MANY_STATES 64

RL_INLINE uint32_t policy_hash(const struct rl_xfrm_index *index, uint16_t id, unsigned direction,
                               const uint64_t prefixes[4])
{
    const uint64_t list = index->seed ^ (uint64_t)(id * RL_XFRM_DIRECTIONS + direction) << 32;

    return rl_hash_word(rl_hash_word(list, prefixes[0] ^ prefixes[1] << 1), prefixes[2] ^ prefixes[3] << 1);
}

static void insert(uint32_t *slots, uint32_t mask, uint32_t hash, uint32_t place)
{
    while (slots[hash & mask])
        hash++;
    slots[hash & mask] = place + 1;
}

static void extend(struct rl_range *range, uint32_t place)
{
    if (!range->count++)
        range->first = place;
}

static void add_states(struct rl_xfrm_index *index, const struct rl_xfrm_spec *all)
{
    for (unsigned place = 0; place < all->state_count; place++) {
        const struct rl_xfrm_state_spec *spec = &all->states[place];
        const enum rl_family family = rl_ip_family(spec->header);

        index->states[index->state_count++] =
            (struct rl_xfrm_state){rl_sa_share(all->sas[place]), .spec = *spec};
        if (spec->interface == RL_LOOPBACK)
            continue;
        extend(&index->links[spec->interface].states, place);
        insert(index->state_slots, index->state_mask,
               rl_state_hash(index, family, rl_ip_dst(spec->header, family), spec->spi), place);
    }
}

static bool has_shape(const struct rl_xfrm_index *index, struct rl_range shapes, const struct rl_shape *shape)
{
    for (uint32_t place = shapes.first; place < shapes.first + shapes.count; place++)
        if (memcmp(&index->shapes[place], shape, sizeof(*shape)) == 0)
            return true;
    return false;
}

static void add_policies(struct rl_xfrm_index *index, const struct rl_xfrm_spec *all)
{
    for (unsigned place = 0, shape_count = 0; place < all->policy_count; place++) {
        const struct rl_xfrm_policy_spec *policy = &all->policies[place];
        struct rl_xfrm_link *link = &index->links[policy->interface];

        index->policies[place] = *policy;
        extend(&link->policies[policy->direction], place);
        insert(index->policy_slots, index->policy_mask,
               policy_hash(index, policy->interface, policy->direction, policy->prefixes), place);
        if (!has_shape(index, link->shapes[policy->direction], &policy->shape)) {
            extend(&link->shapes[policy->direction], shape_count);
            index->shapes[shape_count++] = policy->shape;
        }
    }
}

static bool forwards_alike(const struct rl_xfrm_index *index, const struct rl_xfrm_link *link)
{
    const struct rl_range in = link->policies[RL_XFRM_IN];
    const struct rl_range forward = link->policies[RL_XFRM_FORWARD];
    bool alike = in.count == forward.count;

    for (uint32_t i = 0; alike && i < in.count; i++) {
        struct rl_xfrm_policy_spec turned = index->policies[in.first + i];

        turned.direction = RL_XFRM_FORWARD;
        alike = memcmp(&turned, &index->policies[forward.first + i], sizeof(turned)) == 0;
    }
    return alike;
}

/* Takes the next `bytes` of a block, from the start of a cache line. */
static void *carve(char *block, size_t *used, size_t bytes)
{
    const size_t at = *used;

    *used += RTE_CACHE_LINE_ROUNDUP(bytes);
    return block ? block + at : NULL;
}

/* Points the arrays into `block`, which may be NULL. Returns how long that must be. */
static size_t lay_out(struct rl_xfrm_index *index, const struct rl_xfrm_spec *spec, char *block)
{
    size_t used = RTE_CACHE_LINE_ROUNDUP(sizeof(*index));

    index->state_mask = rte_align32pow2(SLOTS_EACH * spec->state_count + 1) - 1;
    index->policy_mask = rte_align32pow2(SLOTS_EACH * spec->policy_count + 1) - 1;
    index->links = carve(block, &used, spec->interface_limit * sizeof(*index->links));
    index->states = carve(block, &used, spec->state_count * sizeof(*index->states));
    index->policies = carve(block, &used, spec->policy_count * sizeof(*index->policies));
    index->shapes = carve(block, &used, spec->policy_count * sizeof(*index->shapes));
    index->quiet_until = carve(block, &used, spec->policy_count * sizeof(uint64_t));
    index->kernel_spis = carve(block, &used, spec->kernel_spi_count * sizeof(uint32_t));
    index->state_slots = carve(block, &used, (index->state_mask + 1) * sizeof(uint32_t));
    index->policy_slots = carve(block, &used, (index->policy_mask + 1) * sizeof(uint32_t));
    return used;
}

struct rl_xfrm_index *rl_xfrm_index_create(const struct rl_xfrm_spec *spec, uint64_t seed)
{
    const size_t size = lay_out(&(struct rl_xfrm_index){0}, spec, NULL);
    const bool large = spec->state_count > MANY_STATES && spec->interface_limit;
    struct rl_xfrm_index *index = rl_map(size, large ? 0 : size, "IPsec's states and policies");

    if (!index)
        return NULL;
    lay_out(index, spec, (char *)index);
    index->size = size;
    index->large = large;
    index->seed = seed;
    index->interface_limit = spec->interface_limit;
    index->generation = spec->generation;
    index->holds_unknown = spec->holds_unknown;
    for (; index->kernel_spi_count < spec->kernel_spi_count; index->kernel_spi_count++)
        index->kernel_spis[index->kernel_spi_count] = spec->kernel_spis[index->kernel_spi_count];
    add_states(index, spec);
    add_policies(index, spec);
    for (unsigned id = 0; id < index->interface_limit; id++)
        index->links[id].forwards_alike = forwards_alike(index, &index->links[id]);
    return index;
}

void rl_xfrm_index_destroy(struct rl_xfrm_index *index)
{
    for (unsigned place = 0; index && place < index->state_count; place++)
        rl_sa_release(index->states[place].sa);
    rl_unmap(index, index ? index->size : 0);
}

static int compare_spis(const void *a, const void *b)
{
    return (rl_load32(a) > rl_load32(b)) - (rl_load32(a) < rl_load32(b));
}

bool rl_is_kernels_spi(const struct rl_xfrm_index *index, uint32_t spi)
{
    return bsearch(&spi, index->kernel_spis, index->kernel_spi_count, sizeof(spi), compare_spis) != NULL;
}

uint32_t rl_selector_ports(const uint8_t *ip, struct rl_transport transport)
{
    const enum rl_family family = rl_ip_family(ip);

    if (transport.protocol == rl_icmp_protocol(family) && !transport.fragment &&
        transport.offset + 2U <= rl_ip_length(ip, family))
        return (uint32_t)ip[transport.offset] << 16 | ip[transport.offset + 1];
    return rl_ip_ports(ip, family, transport);
}

bool rl_policy_selects_transport(const struct rl_xfrm_policy_spec *policy, const uint8_t *ip)
{
    const struct rl_transport transport = rl_ip_transport(ip, rl_ip_family(ip));
    const uint32_t ports = rl_selector_ports(ip, transport);
    const uint16_t sport = ports >> 16;
    const uint16_t dport = ports;

    return transport.protocol == policy->protocol && policy->sports[0] <= sport &&
           sport <= policy->sports[1] && policy->dports[0] <= dport && dport <= policy->dports[1];
}

RL_INLINE const struct rl_xfrm_policy_spec *search(const struct rl_xfrm_index *index, uint16_t id,
                                                   enum rl_xfrm_direction direction, const uint8_t *ip,
                                                   enum rl_family family)
{
    const struct rl_range shapes = index->links[id].shapes[direction];
    const struct rl_range policies = index->links[id].policies[direction];
    uint32_t best = policies.count; /* from the first of them */
    uint64_t prefixes[4];

    for (uint32_t shape = shapes.first; shape < shapes.first + shapes.count; shape++) {
        if (index->shapes[shape].family != family)
            continue;
        rl_cut_to_shape(prefixes, ip, family, index->shapes[shape]);
        for (uint32_t slot = policy_hash(index, id, direction, prefixes), place;
             (place = index->policy_slots[slot & index->policy_mask]); slot++)
            if (place - 1 - policies.first < best &&
                rl_policy_selects(&index->policies[place - 1], ip, family))
                best = place - 1 - policies.first;
    }
    return best < policies.count ? &index->policies[policies.first + best] : NULL;
}

const struct rl_xfrm_policy_spec *rl_policy_among_many(const struct rl_xfrm_index *index, uint16_t id,
                                                       enum rl_xfrm_direction direction, const uint8_t *ip)
{
    return rl_ip_family(ip) == RL_IP4 ? search(index, id, direction, ip, RL_IP4)
                                      : search(index, id, direction, ip, RL_IP6);
}

void rl_prefetch_policies(const struct rl_xfrm_index *index, enum rl_xfrm_direction direction,
                          const uint16_t *ids, const uint8_t *const *ips, unsigned count)
{
    const uint32_t *slots[RL_BURST];
    unsigned hashed = 0;

    for (unsigned i = 0; i < count; i++)
        rte_prefetch0(&index->links[ids[i]]);
    for (unsigned i = 0; i < count; i++) {
        const struct rl_xfrm_link *link = &index->links[ids[i]];
        const struct rl_shape likeliest = index->shapes[link->shapes[direction].first];
        uint64_t prefixes[4];

        if (link->policies[direction].count <= RL_FEW_POLICIES) {
            rte_prefetch0(&index->policies[link->policies[direction].first]);
        } else if (likeliest.family == rl_ip_family(ips[i])) {
            rl_cut_to_shape(prefixes, ips[i], likeliest.family, likeliest);
            slots[hashed] =
                &index->policy_slots[policy_hash(index, ids[i], direction, prefixes) & index->policy_mask];
            rte_prefetch0(slots[hashed++]);
        }
    }
    for (unsigned i = 0; i < hashed; i++)
        rte_prefetch0(&index->policies[*slots[i]] - 1);
}

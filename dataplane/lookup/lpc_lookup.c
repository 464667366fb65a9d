/* Takes a burst down LPC-tries level by level, so that the cache misses of a level overlap. */
#include "lookup/lpc.h"

/* The keys that are still on their way. */
struct burst {
    rl_lpc_entry entries[RL_BURST]; /* the child that each has reached */
    uint8_t places[RL_BURST];       /* and which key it is */
    unsigned count;
};

RL_INLINE rl_lpc_entry root_of(const struct rl_fib *fib)
{
    return rl_acquire(((const struct rl_lpc *)fib->state)->root);
}

RL_INLINE rl_lpc_key key_at(const union rl_keys *keys, enum rl_family family, size_t place)
{
    return family == RL_IP4 ? (rl_lpc_key)keys->ip4[place] << 96 : rl_lpc_key_of(keys->ip6[place]);
}

/* Whether two keys differ in their first `bits`. */
RL_INLINE bool part_within(rl_lpc_key a, rl_lpc_key b, unsigned bits, enum rl_family family)
{
    if (family == RL_IP4)
        return (uint64_t)((a ^ b) >> 64) & ~(UINT64_MAX >> bits);
    return rl_lpc_common(a, b) < bits;
}

RL_INLINE const rl_lpc_entry *slot_for(rl_lpc_entry entry, rl_lpc_key key, enum rl_family family)
{
    const unsigned position = rl_lpc_position(entry), bits = rl_lpc_bits(entry);
    const size_t index = family == RL_IP4 ? (uint64_t)(key >> 64) << position >> 1 >> (63 - bits)
                                          : rl_lpc_index(key, position, bits);

    return &rl_lpc_child(entry)->slots[index];
}

/* Gives the key its entry, and keeps it in the burst, with no branch, if that is a child. */
RL_INLINE void arrive(struct burst *burst, unsigned place, rl_lpc_entry entry, uint32_t *leaves)
{
    leaves[place] = (uint32_t)entry;
    burst->entries[burst->count] = entry;
    burst->places[burst->count] = place;
    burst->count += entry >> 63;
}

/* The key `place` is looked up in `fibs[place * stride]`. */
RL_INLINE void descend(struct burst *burst, const struct rl_fib *const *fibs, size_t stride,
                       enum rl_family family, const union rl_keys *keys, uint32_t *restrict leaves)
{
    const rl_lpc_entry *slots[RL_BURST];

    for (unsigned count; (count = burst->count);) {
        for (unsigned i = 0; i < count; i++) {
            slots[i] = slot_for(burst->entries[i], key_at(keys, family, burst->places[i]), family);
            rte_prefetch0(&rl_lpc_child(burst->entries[i])->outside);
            rte_prefetch0(slots[i]);
        }
        burst->count = 0;
        for (unsigned i = 0; i < count; i++) {
            const struct rl_lpc_node *node = rl_lpc_child(burst->entries[i]);
            const unsigned place = burst->places[i];
            const rl_lpc_key key = key_at(keys, family, place);
            rl_lpc_entry entry = rl_acquire(*slots[i]);

            if (part_within(key, node->key, rl_lpc_position(burst->entries[i]), family)) {
                entry = rl_acquire(node->outside);
                /* The node has moved down since the key was led to it, and answers for fewer addresses. */
                if (unlikely(part_within(key, node->key, rl_leaf_length(entry), family)))
                    entry = root_of(fibs[place * stride]);
            }
            arrive(burst, place, entry, leaves);
        }
    }
}

RL_INLINE void lookup(const struct rl_fib *fib, enum rl_family family, const union rl_keys *keys,
                      uint32_t *leaves, unsigned count)
{
    const rl_lpc_entry root = root_of(fib);
    struct burst burst = {0};

    for (unsigned place = 0; place < count; place++)
        arrive(&burst, place, root, leaves);
    descend(&burst, &fib, 0, family, keys, leaves);
}

RL_INLINE void lookup_each(const struct rl_fib *const *fibs, enum rl_family family, const union rl_keys *keys,
                           uint32_t *leaves, rl_packet_set which)
{
    struct burst burst = {0};

    while (which) {
        const unsigned place = rl_packet_set_pop(&which);

        arrive(&burst, place, root_of(fibs[place]), leaves);
    }
    descend(&burst, fibs, 1, family, keys, leaves);
}

void rl_lpc_lookup4(const struct rl_fib *fib, const union rl_keys *keys, uint32_t *leaves, unsigned count)
{
    lookup(fib, RL_IP4, keys, leaves, count);
}

void rl_lpc_lookup6(const struct rl_fib *fib, const union rl_keys *keys, uint32_t *leaves, unsigned count)
{
    lookup(fib, RL_IP6, keys, leaves, count);
}

void rl_lpc_lookup_each4(const struct rl_fib *const *fibs, const union rl_keys *keys, uint32_t *leaves,
                         rl_packet_set which)
{
    lookup_each(fibs, RL_IP4, keys, leaves, which);
}

void rl_lpc_lookup_each6(const struct rl_fib *const *fibs, const union rl_keys *keys, uint32_t *leaves,
                         rl_packet_set which)
{
    lookup_each(fibs, RL_IP6, keys, leaves, which);
}

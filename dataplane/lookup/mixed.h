/* A burst's lookup when each key has a FIB of its own, with the misses of all overlapping. */
#pragma once

#include "lookup/descend.h"

struct rl_mixed {
    const struct rl_fib *fibs[RL_BURST]; /* the caller's to fill in; they share one node pool */
    const void *places[RL_BURST];        /* a range index's bottom line, or a root's entry */
    uint64_t fallbacks[RL_BURST];
    uint32_t starts[RL_BURST]; /* the byte of the key that is left after its place */
    uint32_t slots[RL_BURST];
    rl_packet_set rootless;    /* the keys that are left to their engines */
    struct rl_descent descent; /* its byte is 0 until the places have been read */
};

/*
 * The caller may do other work between these, while memory answers. The keys and the leaves must stay where
 * they are, and `count` is not 0. Advancing is optional, for IPv6 only, and at most 11 times.
 */
void rl_mixed_begin(struct rl_mixed *mixed, enum rl_family family, const union rl_keys *keys,
                    uint32_t *leaves, unsigned count);
void rl_mixed_advance(struct rl_mixed *mixed);
void rl_mixed_finish(struct rl_mixed *mixed, enum rl_family family);

/* All at once, or a plain lookup if the FIBs are all one. */
void rl_mixed_lookup(struct rl_mixed *mixed, enum rl_family family, const union rl_keys *keys,
                     uint32_t *leaves, unsigned count);

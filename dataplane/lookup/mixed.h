/* A burst's lookup when each key has a FIB of its own, with the misses of all overlapping. */
#pragma once

#include "lookup/fib.h"

struct rl_mixed {
    const struct rl_fib *fibs[RL_BURST]; /* the caller's to fill in; they share one node pool */
    const void *places[RL_BURST];        /* a digest's bottom line, or a root's entry */
    uint64_t fallbacks[RL_BURST];
    uint32_t starts[RL_BURST]; /* the byte of the key that is left after its place */
    rl_packet_set rootless;    /* the keys that are left to their engines */
};

/* The caller may do other work between these two, while memory answers. `count` is not 0. */
void rl_mixed_begin(struct rl_mixed *mixed, enum rl_family family, const union rl_keys *keys, unsigned count);
void rl_mixed_finish(struct rl_mixed *mixed, enum rl_family family, const union rl_keys *keys,
                     uint32_t *leaves, unsigned count);

/* Both at once, or a plain lookup if the FIBs are all one. */
void rl_mixed_lookup(struct rl_mixed *mixed, enum rl_family family, const union rl_keys *keys,
                     uint32_t *leaves, unsigned count);

/*
 * What a lookup engine provides, and the FIB that it fills.
 *
 * An engine that is a root over 256-way nodes shows that root, so that lookahead.h, mixed.h and range_index.h
 * can walk it by themselves. Any other keeps its structure in `state`, and is reached only by its functions.
 */
#pragma once

#include "base/bytes.h"
#include "lookup/nodes.h"

#include <rte_branch_prediction.h>
#include <rte_prefetch.h>

#define RL_DIR24_BITS 24 /* what a table has when it is too large for the caches */

/* A burst of addresses, each family in the form that is quickest to look up. */
union rl_keys {
    uint32_t ip4[RL_BURST];    /* in host order */
    uint32_t ip6[RL_BURST][4]; /* as they lie in the packets */
};

struct rl_fib {
    const struct rl_engine *engine;
    uint32_t *root;     /* indexed by the address's first root_bits; NULL, and they 0, if there is none */
    uint8_t *byte_root; /* see lookup/byte_root.h; NULL if it has none */
    unsigned root_bits;
    uint8_t family;
    bool reads_bytes; /* the byte root is worth reading */
    bool bare;        /* it has never had a route but the default */
    /* The default route stays out of the engine, where it would fill every entry. Above its leaf is a
     * count of changes, by which readers know that they saw it and the engine at one moment. */
    uint64_t fallback;
    struct rl_range_index *range_index; /* may be NULL */
    struct rl_nodes *nodes;
    size_t node_count;                /* of 256-way nodes, or as many as would take as long to index */
    struct rl_range_index *withdrawn; /* until no reader can have it */
    int64_t byte_balance;             /* of the byte root's entries that fit, against those that do not */
    void *state;                      /* the engine's own */
};

/* A route's depth is how many nodes a lookup reads to reach it, the root included. A default has none. */
struct rl_fib_stats {
    size_t nodes, bytes;
    size_t routes, total_depth; /* the one over the other is the mean depth */
    unsigned max_depth;
};

/* `leaf` is the answer from the address `first` on, until the next call's. */
typedef void rl_range_visitor(void *context, uint32_t first, uint32_t leaf);

struct rl_engine {
    const char *name;
    unsigned root_bits;
    int (*init)(struct rl_fib *fib);
    void (*release)(struct rl_fib *fib);
    size_t (*bytes_needed)(const struct rl_fib *fib, unsigned length);
    void (*insert)(struct rl_fib *fib, const struct rl_prefix *prefix, uint32_t leaf);
    void (*remove)(struct rl_fib *fib, const struct rl_prefix *prefix, uint32_t cover);
    void (*lookup[RL_FAMILIES])(const struct rl_fib *fib, const union rl_keys *keys, uint32_t *leaves,
                                unsigned count);
    void (*measure)(const struct rl_fib *fib, const uint32_t *count_by_length, struct rl_fib_stats *stats);

    /* Optional: called by rl_fib_commit(). */
    void (*commit)(struct rl_fib *fib);

    /* Only without a root: looks up some of the keys, each in a FIB of its own that has this engine. */
    void (*lookup_each[RL_FAMILIES])(const struct rl_fib *const *fibs, const union rl_keys *keys,
                                     uint32_t *leaves, rl_packet_set which);

    /* Only without a root: visits an IPv4 table's address ranges in order. */
    void (*list_ranges)(const struct rl_fib *fib, rl_range_visitor *visitor, void *context);
};

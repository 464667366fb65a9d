/*
 * A burst's lookup in parts, between which the caller does other work while memory answers.
 *
 * In a full table, IPv4 misses the cache in the root, and IPv6 in the three levels from /24 to /48.
 */
#pragma once

#include "lookup/byte_root.h"
#include "lookup/descend.h"

struct rl_lookahead {
    uint32_t slots[RL_BURST];
    struct rl_descent descent;
    const struct rl_fib *fib; /* NULL unless a descent is under way */
    uint64_t fallback;
};

/* The keys and the leaves must stay where they are until it is finished. */
RL_INLINE void rl_lookahead_begin(struct rl_lookahead *ahead, const struct rl_fib *fib, enum rl_family family,
                                  const union rl_keys *keys, uint32_t *leaves, size_t count)
{
    if (family == RL_IP4)
        rl_first_root_prefetch(fib, keys, count);
    if (family == RL_IP4 || fib->root_bits < RL_DIR24_BITS)
        return;
    ahead->fib = fib;
    ahead->fallback = rl_acquire(fib->fallback);

    struct rl_descent descent = rl_descent_begin(fib, family, keys, leaves, count);

    rl_descent_aim_ahead(&descent, family, ahead->slots);
    ahead->descent = descent;
}

/* Goes down a level, unchecked: a key has bytes enough for 12 calls. */
RL_INLINE void rl_lookahead_advance(struct rl_lookahead *ahead, enum rl_family family)
{
    if (family == RL_IP4 || !ahead->fib)
        return;

    struct rl_descent descent = ahead->descent;

    descent.starts = NULL; /* as it was, but now the compiler knows */
    rl_descent_take(&descent, ahead->slots);
    rl_descent_aim_ahead(&descent, family, ahead->slots);
    ahead->descent = descent;
}

/*
 * Looks the keys up in `fib`, from the start if that is not where they were begun. A leaf's length may be too
 * great, unless it is the default route's.
 */
RL_INLINE void rl_lookahead_finish(struct rl_lookahead *ahead, const struct rl_fib *fib,
                                   enum rl_family family, const union rl_keys *keys, uint32_t *leaves,
                                   size_t count)
{
    if (family == RL_IP4 && rl_acquire(fib->reads_bytes)) {
        const uint64_t fallback = rl_acquire(fib->fallback);

        rl_byte_root_lookup(fib, keys, leaves, count);
        if (likely(rl_fib_fall_back(fib, fallback, leaves, count)))
            return;
    }
    if (family == RL_IP6 && ahead->fib == fib) {
        struct rl_descent descent = ahead->descent;

        descent.starts = NULL;
        rl_descent_take(&descent, ahead->slots);
        rl_descent_finish(descent, family);
        if (likely(rl_fib_fall_back(fib, ahead->fallback, leaves, count)))
            return;
    }
    rl_fib_lookup(fib, family, keys, leaves, count);
}

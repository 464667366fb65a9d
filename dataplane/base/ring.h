/* Rings of packets. They are not memzones, of which a process has too few for a large lab. */
#pragma once

#include "base/common.h"

#include <rte_mbuf.h>
#include <rte_ring.h>

/* Many producers and one consumer. `size` is a power of two. */
struct rte_ring *rl_ring_create(unsigned size);

/* Frees the packets that are still in it, too. */
void rl_ring_destroy(struct rte_ring *ring);

RL_INLINE unsigned rl_ring_put(struct rte_ring *ring, struct rte_mbuf *const *packets, unsigned count)
{
    return rte_ring_mp_enqueue_burst(ring, (void *const *)packets, count, NULL);
}

RL_INLINE unsigned rl_ring_take(struct rte_ring *ring, struct rte_mbuf **packets, unsigned count)
{
    return rte_ring_sc_dequeue_burst(ring, (void **)packets, count, NULL);
}

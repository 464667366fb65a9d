#include "base/ring.h"

#include "base/error.h"

#include <stdlib.h>

struct rte_ring *rl_ring_create(unsigned size)
{
    struct rte_ring *ring = aligned_alloc(RTE_CACHE_LINE_SIZE, rte_ring_get_memsize(size));

    if (!ring) {
        rl_fail_memory("a ring");
        return NULL;
    }
    rte_ring_init(ring, "routelet", size, RING_F_SC_DEQ);
    return ring;
}

void rl_ring_destroy(struct rte_ring *ring)
{
    struct rte_mbuf *packet;

    while (ring && rl_ring_take(ring, &packet, 1))
        rte_pktmbuf_free(packet);
    free(ring);
}

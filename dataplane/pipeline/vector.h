/* One family's packets of a burst, on their way through the stages. A stage closes up the gaps it makes. */
#pragma once

#include "pipeline/core.h"

struct rl_vector {
    unsigned count;
    bool suspects; /* some packet's source needs a reverse lookup */
    struct rte_mbuf *packets[RL_BURST];
    uint8_t *headers[RL_BURST];
    const struct rl_origin *origins[RL_BURST];
    union rl_keys destinations;
    uint32_t leaves[RL_BURST];
};

RL_INLINE void rl_vector_put(struct rl_vector *vector, unsigned i, struct rte_mbuf *packet, uint8_t *header,
                             const struct rl_origin *origin)
{
    vector->packets[i] = packet;
    vector->headers[i] = header;
    vector->origins[i] = origin;
}

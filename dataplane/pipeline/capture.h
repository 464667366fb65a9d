/*
 * Captures. The core that has a frame runs each capture's filter, and copies what matches into its spool.
 * With no capture, that costs one test for each burst.
 */
#pragma once

#include "base/spool.h"
#include "pipeline/core.h"

struct bpf_program;

/* The writer publishes it whole. After that only the counts and the spool change. */
struct rl_capture {
    struct bpf_program *filter;
    unsigned directions;
    uint32_t sample, count;
    uint16_t snaplen;
    bool interfaces[RL_MAX_INTERFACES];
    uint64_t matched __rte_cache_aligned;
    uint64_t copied, lost;
    struct rl_spool spool;
};

void rl_capture_burst(struct rl_core *core, uint16_t port, struct rte_mbuf **packets, unsigned count,
                      enum rl_direction direction);
void rl_capture_dropped(struct rl_core *core, struct rte_mbuf **packets, unsigned count, enum rl_drop reason);

/* For frames as a port has given them, or is about to get them. */
RL_INLINE void rl_capture_frames(struct rl_core *core, uint16_t port, struct rte_mbuf **packets,
                                 unsigned count, enum rl_direction direction)
{
    if (unlikely(rl_acquire(core->plane->capture_limit)))
        rl_capture_burst(core, port, packets, count, direction);
}

RL_INLINE void rl_capture_drops(struct rl_core *core, struct rte_mbuf **packets, unsigned count,
                                enum rl_drop reason)
{
    if (unlikely(rl_acquire(core->plane->capture_limit)))
        rl_capture_dropped(core, packets, count, reason);
}

/*
 * Notes the interface that a packet came by, in case it is dropped. No port is asked to fill or read this
 * field, and in a new buffer it is 0, which is the loopback's id and so right for the router's own packets.
 */
RL_INLINE void rl_capture_stamp(struct rte_mbuf *packet, uint16_t interface)
{
    packet->vlan_tci_outer = interface;
}

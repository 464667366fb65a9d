/* Makes a run's frames. Packet N belongs to flow N modulo the flows, so a sequence number tells all. */
#pragma once

#include "base/common.h"

struct rte_mbuf;
struct rl_flows;

struct rl_frame {
    const uint8_t *bytes;
    size_t length;
};

/*
 * The templates take turns, and differ only in length. Each ends with room for a signature, and has zeros
 * there and where the patch goes, with checksums to match. A flow's patch is its source and destination
 * addresses and perhaps its ports. All is copied.
 */
struct rl_flows_spec {
    const struct rl_frame *templates;
    size_t template_count;
    size_t ip_offset;
    const uint8_t *patches;
    size_t patch_count, patch_length;
};

struct rl_flows *rl_flows_create(const struct rl_flows_spec *spec);
void rl_flows_destroy(struct rl_flows *flows);
uint32_t rl_flows_count(const struct rl_flows *flows);

/* Makes all `count` packets from `sequence` on or, for want of buffers, none. */
unsigned rl_flows_make(const struct rl_flows *flows, uint16_t run, uint64_t sequence, uint64_t now,
                       struct rte_mbuf **packets, unsigned count);

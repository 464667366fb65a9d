/*
 * Finishes the work that a sender's kernel left to a NIC. On a veth there is no NIC, so frames arrive
 * with their checksums undone, and TCP arrives in super-frames of up to 64 KiB.
 */
#pragma once

#include "base/drop.h"
#include "base/pool.h"

#include <linux/virtio_net.h>

struct rl_superframe {
    struct virtio_net_hdr offloads;
    const uint8_t *data;
    uint32_t length;
    uint32_t done; /* payload bytes in the segments so far */
};

/*
 * Makes the next finished frame, or says why not. Afterwards `length` is 0 if there are no more.
 */
enum rl_drop rl_superframe_next(struct rl_superframe *super, struct rte_mbuf **packet);

/* For ports that cannot tell: completes a TCP or UDP checksum that holds just its pseudo-header's sum. */
void rl_offload_guess_checksum(struct rte_mbuf *packet);

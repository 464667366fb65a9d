/*
 * Super-frames: up to 64 KiB of one flow's segments under one set of headers, as the kernel passes them.
 *
 * On a veth or a TAP there is no NIC to finish a sender's work, so we complete checksums and cut super-frames
 * up. On the way back we merge segments again, since the kernel's cost is for each frame.
 */
#pragma once

#include "base/drop.h"
#include "base/pool.h"

#include <linux/virtio_net.h>
#include <sys/uio.h>

#define RL_SUPERFRAME_SIZE (65536 + 256)
#define RL_MOST_SEGMENTS 32 /* in a super-frame that we merge, or that a twin sends */
#define RL_MOST_HEADERS 128 /* bytes, in one that we merge */

/* In `ol_flags`: this datagram is the kernel's own, or for it, and so may be merged as TCP is. */
#define RL_MERGEABLE_UDP RTE_MBUF_F_LAST_FREE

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

/* Frames that the kernel is given in one message, which is `parts`. Their payloads stay in their buffers. */
struct rl_train {
    struct virtio_net_hdr offloads;
    uint8_t headers[RL_MOST_HEADERS];
    unsigned part_count;
};

/*
 * Merges the first frame with as many of the next as cutting would give back bit for bit. Returns how many
 * frames that is, and fills up to two more of `parts`. Without `udp`, it merges only TCP.
 */
unsigned rl_train_make(struct rl_train *train, struct iovec *parts, struct rte_mbuf **packets, unsigned count,
                       bool udp);

/* Whether this kernel takes super-frames of UDP, as it has since Linux 6.2. */
bool rl_kernel_segments_udp(void);

/* For ports that cannot tell: completes a TCP or UDP checksum that holds just its pseudo-header's sum. */
void rl_offload_guess_checksum(struct rte_mbuf *packet);

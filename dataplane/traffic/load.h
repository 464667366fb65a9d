/*
 * Full load without a NIC or a second core. Callbacks on a null device write the frames that it
 * "receives", and count and sample the frames that it "transmits", in the worker's own time.
 */
#pragma once

#include "port/port.h"

#define RL_LOAD_FRAME_SIZE 64 /* the most that a frame may have */

struct rl_load;

struct rl_load_counts {
    uint64_t offered, transmitted;
    uint64_t sampled, faulty; /* a sample is faulty unless its TTL fell by one and its checksum holds */
};

/*
 * Each frame is `frame` with the next of `patches`, round and round, written at `offset`, and for IPv4 a
 * checksum to match. The port has one queue. Both buffers are copied.
 */
struct rl_load_spec {
    const uint8_t *frame;
    size_t frame_length;
    const uint8_t *patches;
    size_t patch_count, patch_length, offset;
};

struct rl_load *rl_load_start(struct rl_port *port, const struct rl_load_spec *spec);
struct rl_load_counts rl_load_read(const struct rl_load *load);

/* Takes the callbacks off. Free it only after the workers have passed a quiescent state. */
void rl_load_stop(struct rl_load *load);
void rl_load_free(struct rl_load *load);

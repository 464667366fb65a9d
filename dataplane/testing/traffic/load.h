/*
 * Full load without a NIC or a second core. Callbacks on a null device write the frames that it
 * "receives", and count and check the frames that it "transmits", in the worker's own time.
 *
 * A load is one block of plain data, which _cli/bench/load.py lays out and watches. It depends on nothing
 * else of the router's, so any DPDK program can be given the same one.
 */
#pragma once

#include "base/addr.h"

#define RL_LOAD_FRAME_SIZE 64 /* how much of a frame is written, whatever its length */
#define RL_LOAD_CHUNK 16
#define RL_LOAD_QUEUES 2

/* Only the queue's worker writes it. */
struct __attribute__((aligned(64))) rl_load_queue {
    uint64_t offered, transmitted, checked, faulty;
    uint32_t next; /* record */
    const void *rx_callback, *tx_callback;
};

struct rl_load {
    struct rl_load_queue queues[RL_LOAD_QUEUES];

    /* Each frame is this one with the next record's `chunks`, round and round, written at `offset`. */
    uint8_t frame[RL_LOAD_FRAME_SIZE];
    uint32_t record_count;
    uint8_t offset, chunks;

    /*
     * A frame is faulty unless it leaves with its family's TTL, a checksum that holds, and a destination MAC
     * address that ends as its destination IP address does, in the `next_hop_bits`.
     */
    uint8_t ttls[RL_FAMILIES], next_hop_bits;
    bool thorough; /* check every frame, and not one of each burst */

    uint8_t records[] __attribute__((aligned(64))); /* the chunks, and then the frame's length in 16 bits */
};

/* On each of the device's queues. Returns false if it has too many. */
bool rl_load_start(struct rl_load *load, uint16_t device);

/* Takes the callbacks off. Release them only after the workers have passed a quiescent state. */
void rl_load_stop(struct rl_load *load, uint16_t device);
void rl_load_release(struct rl_load *load);

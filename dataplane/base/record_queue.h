/*
 * A queue of records of any size, in memory of its own, so that a slow reader ties up no packet buffer.
 *
 * Any core may add, and none waits for another: it claims room by advancing `head`, and the record counts
 * once its size is stored. Readers take turns under a lock of their own. Positions only ever rise.
 */
#pragma once

#include "base/pool.h"

/* Every record starts with this. */
struct rl_record {
    uint32_t size; /* 0 until it is complete */
};

struct rl_record_queue {
    uint8_t *bytes;
    uint64_t capacity;
    int bell; /* an eventfd that rings when a reader who has read everything has more to read */
    uint64_t head __rte_cache_aligned;
    uint64_t unread __rte_cache_aligned;
    uint64_t tail; /* the oldest record that is kept */
};

/* `capacity` is a power of two. A queue that is all zeros may be released, too. */
int rl_record_queue_init(struct rl_record_queue *queue, uint64_t capacity);
void rl_record_queue_release(struct rl_record_queue *queue);

bool rl_record_queue_has_room(const struct rl_record_queue *queue, size_t size);

/* Returns `size` zeroed bytes to fill and commit, or NULL. That is at most a frame and a short header. */
void *rl_record_queue_claim(struct rl_record_queue *queue, size_t size, uint64_t *position);

/* Fetches the room for the next record, which the reader's cache had last. It suits a sparse writer. */
void rl_record_queue_prefetch(const struct rl_record_queue *queue, size_t size);

/* Returns whether the queue held nothing else. */
bool rl_record_queue_commit(struct rl_record_queue *queue, uint64_t position, size_t size);

/* The record at `position`, or NULL if there is no complete one yet. */
void *rl_record_queue_at(const struct rl_record_queue *queue, uint64_t position);

/* Moves `unread` past the record there. */
void rl_record_queue_skip(struct rl_record_queue *queue);

/* Frees the oldest record, read or not. */
void rl_record_queue_pop(struct rl_record_queue *queue);

/* Call it before reading. If the reader then stops at a NULL, the next record rings the bell. */
void rl_record_queue_silence(const struct rl_record_queue *queue);

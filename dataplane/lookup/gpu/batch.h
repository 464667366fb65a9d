/*
 * A batch of one table's addresses, on its way to the device and back. It belongs to one thread. Each has a
 * queue of its own, so that one's copies overlap another's kernel.
 */
#pragma once

#include "lookup/gpu/device.h"

struct rl_gpu_batch {
    struct rl_gpu *gpu;

    uint64_t stamp;
    enum rl_family family;
    size_t count;
    bool sent;

    /* Pinned, so that the device copies them by itself. */
    uint8_t *keys;
    uint32_t *leaves;

    cl_command_queue queue;
    cl_kernel kernel;
    cl_mem pinned, device_keys, device_leaves;
    struct rl_gpu_work work;
};

/* It may take seconds. If the device fails meanwhile, the batch is good only for releasing. */
void rl_gpu_batch_init(struct rl_gpu_batch *batch, struct rl_gpu *gpu, size_t capacity);
void rl_gpu_batch_release(struct rl_gpu_batch *batch);

/* The stamp of the FIB's mirror, or 0 if it has none that is up to date. */
RL_INLINE uint64_t rl_gpu_stamp(const struct rl_fib *fib)
{
    return fib->engine == &rl_gpu_engine ? rl_acquire(((const struct rl_gpu_table *)fib->state)->stamp) : 0;
}

/* Empties an idle batch, for keys to look up in a FIB that has just given this `stamp`. */
void rl_gpu_batch_begin(struct rl_gpu_batch *batch, enum rl_family family, uint64_t stamp);

/* There must be room. Returns the place of the first. */
size_t rl_gpu_batch_add(struct rl_gpu_batch *batch, const void *keys, size_t count);

/* Whether these are the keys from `first` on. */
bool rl_gpu_batch_has(const struct rl_gpu_batch *batch, size_t first, const void *keys, size_t count);

/* Starts the device on it. The caller has been a reader ever since it took the stamp. */
void rl_gpu_batch_send(struct rl_gpu_batch *batch, const struct rl_fib *fib);

/* Neither waits for a batch that was not sent, or whose device has failed. */
bool rl_gpu_batch_is_idle(struct rl_gpu_batch *batch);
void rl_gpu_batch_wait(struct rl_gpu_batch *batch);

/* Gives what rl_fib_lookup() would give now for the keys from `first` on, or returns false. */
bool rl_gpu_batch_read(struct rl_gpu_batch *batch, const struct rl_fib *fib, size_t first, uint32_t *leaves,
                       size_t count);

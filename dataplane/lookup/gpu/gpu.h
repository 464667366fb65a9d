/*
 * The `gpu` engine: a 256-way trie that the CPU can always read, and a mirror of it on an OpenCL device.
 *
 * Each state of a mirror has a stamp, which the writer withdraws before it changes the trie, and replaces
 * when the change has been uploaded. A batch notes the stamp before it is sent, and its leaves are used only
 * if the table still has that stamp when they are read. So a batch holds nothing that a grace period must
 * protect, the writer never waits for one, and a leaf's group is as safe as if the trie had just given it.
 *
 * Nothing in this folder calls DPDK.
 */
#pragma once

#include "lookup/engine.h"
#include "lookup/gpu/status.h"

/* Fewer addresses than this are not worth a journey to the device. */
#define RL_GPU_LEAST_BATCH 256

/* A device that has not finished something in this time has failed. */
#define RL_GPU_TIMEOUT (5 * RL_SECOND)

/* Its FIBs need `gpu` set in their node pool. rl_fib_commit() brings the mirror up to date. */
extern const struct rl_engine rl_gpu_engine;

struct rl_gpu;

/* Returns NULL only for want of memory. Without a usable device, it is one that has failed. */
struct rl_gpu *rl_gpu_open(void);

/* After all its FIBs, batches and streams. */
void rl_gpu_close(struct rl_gpu *gpu);

/* False for good after any error. Any thread may ask. `gpu` may be NULL. */
bool rl_gpu_works(const struct rl_gpu *gpu);

struct rl_gpu_status rl_gpu_describe(const struct rl_gpu *gpu);

/* Blocking lookups for one thread, `depth` batches at a time. NULL if the device has failed. */
struct rl_gpu_stream *rl_gpu_stream_create(struct rl_gpu *gpu, size_t batch_size, unsigned depth);
void rl_gpu_stream_destroy(struct rl_gpu_stream *stream);

/*
 * `keys` are as in union rl_keys, but any number. Returns false, and leaves nothing of use, if the FIB has
 * another engine, or was changing, or the device has failed.
 */
bool rl_gpu_stream_lookup(struct rl_gpu_stream *stream, const struct rl_fib *fib, const void *keys,
                          uint32_t *leaves, size_t count);

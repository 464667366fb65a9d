/*
 * An OpenCL device, for the other files of this folder.
 *
 * Its first error ends its use. A device that has failed may still write to our memory, and may never answer
 * a call, so from then on none is made, and nothing that it was given is freed.
 */
#pragma once

#include "lookup/gpu/gpu.h"
#include "lookup/gpu/opencl.h"

/* A mirror is an array of blocks, each like a node: first the root's, and then the nodes. */
#define RL_GPU_ROOT_BITS 16
#define RL_GPU_ROOT_BLOCKS ((1U << RL_GPU_ROOT_BITS) / RL_NODE_ENTRIES)

#define RL_GPU_UPLOAD_BLOCKS 256 /* at a time */

/* Commands that have been queued, and not yet seen to finish. */
struct rl_gpu_work {
    unsigned count;
    cl_event events[RL_GPU_UPLOAD_BLOCKS];
};

struct rl_gpu {
    struct rl_opencl cl;
    cl_device_id device;
    cl_context context;
    cl_program program;
    bool is_gpu;
    char name[256];

    /* The first thread to set `failed` writes the sentence, and then publishes `error`. */
    bool failed;
    const char *error;
    char sentence[512];

    /* The writer's. */
    cl_command_queue uploads;
    uint32_t (*staging)[RL_NODE_ENTRIES];
    uint64_t last_stamp;

    struct rl_gpu_counters counters; /* any thread adds to them */
};

/* A mirror, as batches see it. The other fields change only a grace period after the stamp is withdrawn. */
struct rl_gpu_table {
    uint64_t stamp; /* 0 while it is behind the trie */
    cl_mem memory;
    uint32_t blocks;
};

/* These return false, for the caller to pass on. */
bool rl_gpu_fail(struct rl_gpu *gpu, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool rl_gpu_time_out(struct rl_gpu *gpu);

/* Returns whether `code` is success, and otherwise fails the device. */
bool rl_gpu_check(struct rl_gpu *gpu, const char *call, int32_t code);

/* Makes a call that returns its error code. Like the next, it does nothing once the device has failed. */
#define RL_GPU_CALL(gpu, name, ...) \
    (rl_gpu_works(gpu) && rl_gpu_check(gpu, #name, (gpu)->cl.name(__VA_ARGS__)))

/* Makes a call that returns an object, or NULL. */
#define RL_GPU_MAKE(gpu, name, ...)                                                         \
    ({                                                                                      \
        int32_t code_ = 0;                                                                  \
        __auto_type made_ = rl_gpu_works(gpu) ? (gpu)->cl.name(__VA_ARGS__, &code_) : NULL; \
        rl_gpu_check(gpu, #name, code_);                                                    \
        made_;                                                                              \
    })

/* Queues a command as a part of `work`. */
#define RL_GPU_QUEUE(gpu, work, name, ...) \
    RL_GPU_CALL(gpu, name, __VA_ARGS__, 0, NULL, &(work)->events[(work)->count++])

/* Returns whether the work has finished well. If the device still works, false means not yet. */
bool rl_gpu_poll(struct rl_gpu *gpu, struct rl_gpu_work *work);

/* Polls until it has, or the device fails. */
bool rl_gpu_await(struct rl_gpu *gpu, struct rl_gpu_work *work, uint64_t timeout);

#define rl_gpu_count(gpu, counter, amount) \
    __atomic_fetch_add(&(gpu)->counters.counter, amount, __ATOMIC_RELAXED)

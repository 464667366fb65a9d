#include "lookup/gpu/batch.h"

#include "lookup/fib.h"

#include <stdlib.h>

#define WORK_GROUP 64
#define FIRST_RUN_TIMEOUT (60 * RL_SECOND)

struct rl_gpu_stream {
    size_t batch_size;
    unsigned depth;
    struct rl_gpu_batch batches[];
};

static size_t whole_groups(size_t count)
{
    return (count + WORK_GROUP - 1) / WORK_GROUP * WORK_GROUP;
}

static bool enqueue(struct rl_gpu_batch *batch, const struct rl_gpu_table *table)
{
    struct rl_gpu *gpu = batch->gpu;
    struct rl_gpu_work *work = &batch->work;
    const uint32_t size = rl_addr_size(batch->family);
    const size_t items = whole_groups(batch->count);
    const size_t group = WORK_GROUP;

    return RL_GPU_CALL(gpu, clSetKernelArg, batch->kernel, 0, sizeof(cl_mem), &table->memory) &&
           RL_GPU_CALL(gpu, clSetKernelArg, batch->kernel, 1, sizeof(table->blocks), &table->blocks) &&
           RL_GPU_CALL(gpu, clSetKernelArg, batch->kernel, 2, sizeof(cl_mem), &batch->device_keys) &&
           RL_GPU_CALL(gpu, clSetKernelArg, batch->kernel, 3, sizeof(size), &size) &&
           RL_GPU_CALL(gpu, clSetKernelArg, batch->kernel, 4, sizeof(cl_mem), &batch->device_leaves) &&
           RL_GPU_QUEUE(gpu, work, clEnqueueWriteBuffer, batch->queue, batch->device_keys, false, 0,
                        batch->count * size, batch->keys) &&
           RL_GPU_QUEUE(gpu, work, clEnqueueNDRangeKernel, batch->queue, batch->kernel, 1, NULL, &items,
                        &group) &&
           RL_GPU_QUEUE(gpu, work, clEnqueueReadBuffer, batch->queue, batch->device_leaves, false, 0,
                        batch->count * sizeof(*batch->leaves), batch->leaves) &&
           RL_GPU_CALL(gpu, clFlush, batch->queue);
}

void rl_gpu_batch_init(struct rl_gpu_batch *batch, struct rl_gpu *gpu, size_t capacity)
{
    const size_t keys = whole_groups(capacity) * rl_addr_size(RL_IP6);
    const size_t leaves = whole_groups(capacity) * sizeof(*batch->leaves);

    *batch = (struct rl_gpu_batch){.gpu = gpu, .family = RL_IP6, .count = capacity};
    batch->queue = RL_GPU_MAKE(gpu, clCreateCommandQueue, gpu->context, gpu->device, 0);
    batch->kernel = RL_GPU_MAKE(gpu, clCreateKernel, gpu->program, "look_up");
    batch->device_keys = RL_GPU_MAKE(gpu, clCreateBuffer, gpu->context, CL_MEM_READ_WRITE, keys, NULL);
    batch->device_leaves = RL_GPU_MAKE(gpu, clCreateBuffer, gpu->context, CL_MEM_READ_WRITE, leaves, NULL);
    batch->pinned = RL_GPU_MAKE(gpu, clCreateBuffer, gpu->context, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR,
                                keys + leaves, NULL);
    batch->keys = RL_GPU_MAKE(gpu, clEnqueueMapBuffer, batch->queue, batch->pinned, true,
                              CL_MAP_READ | CL_MAP_WRITE, 0, keys + leaves, 0, NULL, NULL);
    if (!batch->keys)
        return;
    batch->leaves = (uint32_t *)(batch->keys + keys);

    /* Drivers put off allocating and compiling until the first run, which had better not be a worker's. */
    if (enqueue(batch, &(struct rl_gpu_table){.memory = batch->device_keys}))
        rl_gpu_await(gpu, &batch->work, FIRST_RUN_TIMEOUT);
}

void rl_gpu_batch_release(struct rl_gpu_batch *batch)
{
    struct rl_gpu *gpu = batch->gpu;

    if (!RL_GPU_QUEUE(gpu, &batch->work, clEnqueueUnmapMemObject, batch->queue, batch->pinned, batch->keys) ||
        !RL_GPU_CALL(gpu, clFlush, batch->queue) || !rl_gpu_await(gpu, &batch->work, RL_GPU_TIMEOUT))
        return;
    gpu->cl.clReleaseKernel(batch->kernel);
    gpu->cl.clReleaseMemObject(batch->pinned);
    gpu->cl.clReleaseMemObject(batch->device_keys);
    gpu->cl.clReleaseMemObject(batch->device_leaves);
    gpu->cl.clReleaseCommandQueue(batch->queue);
}

void rl_gpu_batch_begin(struct rl_gpu_batch *batch, enum rl_family family, uint64_t stamp)
{
    batch->stamp = stamp;
    batch->family = family;
    batch->count = 0;
    batch->sent = false;
}

size_t rl_gpu_batch_add(struct rl_gpu_batch *batch, const void *keys, size_t count)
{
    const size_t size = rl_addr_size(batch->family);
    const size_t first = batch->count;

    memcpy(batch->keys + first * size, keys, count * size);
    batch->count += count;
    return first;
}

bool rl_gpu_batch_has(const struct rl_gpu_batch *batch, size_t first, const void *keys, size_t count)
{
    const size_t size = rl_addr_size(batch->family);

    return memcmp(batch->keys + first * size, keys, count * size) == 0;
}

void rl_gpu_batch_send(struct rl_gpu_batch *batch, const struct rl_fib *fib)
{
    batch->sent = rl_gpu_stamp(fib) == batch->stamp && enqueue(batch, fib->state);
    rl_gpu_count(batch->gpu, batches, batch->sent);
}

bool rl_gpu_batch_is_idle(struct rl_gpu_batch *batch)
{
    return rl_gpu_poll(batch->gpu, &batch->work) || !rl_gpu_works(batch->gpu);
}

void rl_gpu_batch_wait(struct rl_gpu_batch *batch)
{
    rl_gpu_await(batch->gpu, &batch->work, RL_GPU_TIMEOUT);
}

/* The stamp is read after the device has finished, so no upload began while it ran. */
bool rl_gpu_batch_read(struct rl_gpu_batch *batch, const struct rl_fib *fib, size_t first, uint32_t *leaves,
                       size_t count)
{
    if (!batch->sent || !rl_gpu_poll(batch->gpu, &batch->work))
        return false;

    const uint64_t fallback = rl_acquire(fib->fallback);

    if (rl_gpu_stamp(fib) != batch->stamp)
        return false;
    memcpy(leaves, batch->leaves + first, count * sizeof(*leaves));
    if (!rl_fib_fall_back(fib, fallback, leaves, count))
        return false;
    rl_gpu_count(batch->gpu, lookups, count);
    return true;
}

struct rl_gpu_stream *rl_gpu_stream_create(struct rl_gpu *gpu, size_t batch_size, unsigned depth)
{
    struct rl_gpu_stream *stream = malloc(sizeof(*stream) + depth * sizeof(*stream->batches));

    if (!stream) {
        rl_gpu_fail(gpu, "out of memory for batches");
        return NULL;
    }
    *stream = (struct rl_gpu_stream){batch_size, depth};
    for (unsigned i = 0; i < depth; i++)
        rl_gpu_batch_init(&stream->batches[i], gpu, batch_size);
    if (rl_gpu_works(gpu))
        return stream;
    free(stream);
    return NULL;
}

void rl_gpu_stream_destroy(struct rl_gpu_stream *stream)
{
    for (unsigned i = 0; stream && i < stream->depth; i++)
        rl_gpu_batch_release(&stream->batches[i]);
    free(stream);
}

bool rl_gpu_stream_lookup(struct rl_gpu_stream *stream, const struct rl_fib *fib, const void *keys,
                          uint32_t *leaves, size_t count)
{
    const uint64_t stamp = rl_gpu_stamp(fib);
    const size_t size = stream->batch_size;
    const size_t turns = (count + size - 1) / size;
    bool answered = true;

    if (!stamp)
        return false;

    /* In each turn a batch gives up the answers to its last keys, and takes the next. */
    for (size_t turn = 0; turn < turns + stream->depth; turn++) {
        struct rl_gpu_batch *batch = &stream->batches[turn % stream->depth];

        if (turn >= stream->depth) {
            rl_gpu_batch_wait(batch);
            answered &=
                rl_gpu_batch_read(batch, fib, 0, leaves + (turn - stream->depth) * size, batch->count);
        }
        if (turn < turns) {
            const size_t left = count - turn * size;

            rl_gpu_batch_begin(batch, fib->family, stamp);
            rl_gpu_batch_add(batch, (const uint8_t *)keys + turn * size * rl_addr_size(fib->family),
                             left < size ? left : size);
            rl_gpu_batch_send(batch, fib);
        }
    }
    return answered;
}

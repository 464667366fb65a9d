/*
 * The engine itself: trie256's writer, and a note of the blocks that it has touched, which are all that is
 * uploaded. The device numbers nodes in its own way, since the pool holds other tables' too.
 */
#include "base/memory.h"
#include "lookup/gpu/device.h"
#include "lookup/stride.h"

#include <errno.h>
#include <stdlib.h>

struct mirror {
    struct rl_gpu_table table; /* first, since batches take the FIB's state for one */

    /* A node keeps its block when it is retired, for the pool soon gives the same one out again. */
    uint32_t *blocks; /* by node; 0 for none yet */
    uint32_t *nodes;  /* by block */
    bool *dirty;      /* by block */
    size_t blocks_room, nodes_room, dirty_room;
    uint32_t count;
};

/* Returns the array with at least `wanted` items, the new ones zero. If it cannot, the device has failed. */
static void *grown(struct rl_gpu *gpu, void *array, size_t *room, size_t wanted, size_t size)
{
    if (wanted <= *room)
        return array;

    char *larger = realloc(array, 2 * wanted * size);

    if (!larger) {
        rl_gpu_fail(gpu, "out of memory for a table's mirror");
        return array;
    }
    memset(larger + *room * size, 0, (2 * wanted - *room) * size);
    *room = 2 * wanted;
    return larger;
}

static bool make_room(struct rl_gpu *gpu, struct mirror *mirror, uint32_t node)
{
    mirror->blocks = grown(gpu, mirror->blocks, &mirror->blocks_room, node + 1, sizeof(*mirror->blocks));
    mirror->nodes = grown(gpu, mirror->nodes, &mirror->nodes_room, mirror->count + 1, sizeof(*mirror->nodes));
    mirror->dirty = grown(gpu, mirror->dirty, &mirror->dirty_room, mirror->count + 1, sizeof(*mirror->dirty));
    return rl_gpu_works(gpu);
}

static void touch_node(const struct rl_fib *fib, uint32_t pointer)
{
    struct mirror *mirror = fib->state;
    const uint32_t node = pointer & RL_LEAF_NODE_BITS;

    if (!make_room(fib->nodes->gpu, mirror, node))
        return;
    if (!mirror->blocks[node]) {
        mirror->nodes[mirror->count] = node;
        mirror->blocks[node] = mirror->count++;
    }
    mirror->dirty[mirror->blocks[node]] = true;
}

/* Touches every node under an entry. */
static void touch_below(const struct rl_fib *fib, uint32_t entry)
{
    if (!(entry & RL_LEAF_CHILD))
        return;
    touch_node(fib, entry);
    for (unsigned i = 0; i < RL_NODE_ENTRIES; i++)
        touch_below(fib, rl_node_at(fib->nodes->entries, entry)[i]);
}

/* After a change to the prefix: touches the nodes on the way to it, and all that it covers. */
static void touch(const struct rl_fib *fib, const struct rl_prefix *prefix)
{
    const struct mirror *mirror = fib->state;
    const uint8_t *bytes = prefix->addr.bytes;
    const uint32_t first = rl_load_be16(bytes);
    uint32_t entry = fib->root[first];

    if (!rl_gpu_works(fib->nodes->gpu))
        return;
    mirror->dirty[first / RL_NODE_ENTRIES] = true;
    for (uint32_t i = 0; prefix->length <= RL_GPU_ROOT_BITS && i >> (RL_GPU_ROOT_BITS - prefix->length) == 0;
         i++) {
        mirror->dirty[(first + i) / RL_NODE_ENTRIES] = true;
        touch_below(fib, fib->root[first + i]);
    }
    for (unsigned bits = RL_GPU_ROOT_BITS; bits < prefix->length && entry & RL_LEAF_CHILD; bits += 8) {
        const uint32_t pointer = entry;
        const uint32_t *node = rl_node_at(fib->nodes->entries, pointer);
        const unsigned covered = prefix->length <= bits + 8 ? 1U << (bits + 8 - prefix->length) : 0;

        touch_node(fib, pointer);
        for (unsigned i = 0; i < covered; i++)
            touch_below(fib, node[rl_node_index(pointer, bytes[bits / 8] + i, fib->family)]);
        entry = node[rl_node_index(pointer, bytes[bits / 8], fib->family)];
    }
}

/* Writes a block as the kernel reads it: in plain order, and pointing to blocks. */
static void translate(const struct rl_fib *fib, uint32_t block, uint32_t *out)
{
    const struct mirror *mirror = fib->state;
    const uint32_t node = mirror->nodes[block]; /* 0 in the root, whose order is plain already */
    const uint32_t *in = node ? rl_node_at(fib->nodes->entries, node) : fib->root + block * RL_NODE_ENTRIES;

    for (unsigned i = 0; i < RL_NODE_ENTRIES; i++) {
        const uint32_t entry = in[rl_node_index(node, i, fib->family)];

        out[i] = entry & RL_LEAF_CHILD ? mirror->blocks[entry & RL_LEAF_NODE_BITS] | RL_LEAF_CHILD : entry;
    }
}

static bool finish(struct rl_gpu *gpu, struct rl_gpu_work *work)
{
    return RL_GPU_CALL(gpu, clFlush, gpu->uploads) && rl_gpu_await(gpu, work, RL_GPU_TIMEOUT);
}

/* The device copies the old memory itself, and keeps it until the batches that read it have finished. */
static bool enlarge(struct rl_gpu *gpu, struct rl_gpu_table *table, uint32_t blocks)
{
    cl_mem memory =
        RL_GPU_MAKE(gpu, clCreateBuffer, gpu->context, CL_MEM_READ_WRITE, blocks * RL_NODE_BYTES, NULL);
    struct rl_gpu_work work = {0};

    if (table->memory &&
        RL_GPU_QUEUE(gpu, &work, clEnqueueCopyBuffer, gpu->uploads, table->memory, memory, 0, 0,
                     table->blocks * RL_NODE_BYTES) &&
        finish(gpu, &work))
        gpu->cl.clReleaseMemObject(table->memory);
    table->memory = memory;
    table->blocks = blocks;
    return rl_gpu_works(gpu);
}

/* Each run of neighbouring blocks is one copy. */
static bool upload(struct rl_gpu *gpu, const struct rl_fib *fib)
{
    struct mirror *mirror = fib->state;
    struct rl_gpu_work work = {0};
    unsigned staged = 0;

    for (const bool *next = mirror->dirty;
         (next = memchr(next, true, mirror->dirty + mirror->count - next));) {
        const uint32_t first = next - mirror->dirty;
        uint32_t run = 0;

        for (; first + run < mirror->count && next[run] && staged + run < RL_GPU_UPLOAD_BLOCKS; run++) {
            translate(fib, first + run, gpu->staging[staged + run]);
            mirror->dirty[first + run] = false;
        }
        if (!RL_GPU_QUEUE(gpu, &work, clEnqueueWriteBuffer, gpu->uploads, mirror->table.memory, false,
                          first * RL_NODE_BYTES, run * RL_NODE_BYTES, gpu->staging[staged]))
            return false;
        rl_gpu_count(gpu, uploaded, run * RL_NODE_BYTES);
        staged = (staged + run) % RL_GPU_UPLOAD_BLOCKS;
        if (!staged && !finish(gpu, &work))
            return false;
    }
    return finish(gpu, &work);
}

static void gpu_commit(struct rl_fib *fib)
{
    struct rl_gpu *gpu = fib->nodes->gpu;
    struct mirror *mirror = fib->state;
    struct rl_gpu_table *table = &mirror->table;

    if (table->stamp || !rl_gpu_works(gpu))
        return;
    if ((mirror->count <= table->blocks || enlarge(gpu, table, mirror->count + mirror->count / 4)) &&
        upload(gpu, fib))
        rl_publish(table->stamp, ++gpu->last_stamp);
}

static void withdraw_stamp(const struct rl_fib *fib)
{
    rl_publish(((struct mirror *)fib->state)->table.stamp, 0);
}

static void gpu_insert(struct rl_fib *fib, const struct rl_prefix *prefix, uint32_t leaf)
{
    withdraw_stamp(fib);
    rl_stride_insert(fib, prefix, leaf);
    touch(fib, prefix);
}

static void gpu_remove(struct rl_fib *fib, const struct rl_prefix *prefix, uint32_t cover)
{
    withdraw_stamp(fib);
    rl_stride_remove(fib, prefix, cover);
    touch(fib, prefix);
}

static int gpu_init(struct rl_fib *fib)
{
    struct mirror *mirror = rl_allocate(sizeof(*mirror), "a table");

    if (!mirror || rl_trie256_wide.init(fib)) {
        free(mirror);
        return -ENOMEM;
    }
    fib->state = mirror;
    mirror->count = RL_GPU_ROOT_BLOCKS;
    if (make_room(fib->nodes->gpu, mirror, 0))
        memset(mirror->dirty, true, RL_GPU_ROOT_BLOCKS);
    return 0;
}

static void gpu_release(struct rl_fib *fib)
{
    struct mirror *mirror = fib->state;

    if (mirror->table.memory && rl_gpu_works(fib->nodes->gpu))
        fib->nodes->gpu->cl.clReleaseMemObject(mirror->table.memory);
    free(mirror->blocks);
    free(mirror->nodes);
    free(mirror->dirty);
    free(mirror);
    rl_trie256_wide.release(fib);
}

static void on_the_cpu(const struct rl_fib *fib, const union rl_keys *keys, uint32_t *leaves, unsigned count)
{
    rl_trie256_wide.lookup[fib->family](fib, keys, leaves, count);
}

const struct rl_engine rl_gpu_engine = {
    .name = "gpu",
    .root_bits = RL_GPU_ROOT_BITS,
    .init = gpu_init,
    .release = gpu_release,
    .bytes_needed = rl_stride_bytes_needed,
    .insert = gpu_insert,
    .remove = gpu_remove,
    .lookup = {on_the_cpu, on_the_cpu},
    .measure = rl_stride_measure,
    .commit = gpu_commit,
};

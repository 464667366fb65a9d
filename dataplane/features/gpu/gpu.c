/* A router has an OpenCL device for as long as any of its tables asks for the `gpu` engine. */
#include "features/gpu/gpu.h"

#include "features/gpu/queue.h"
#include "lookup/gpu/gpu.h"
#include "runtime/internal.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* For the control plane's lookups. */
#define QUERY_BATCH 4096
#define QUERY_DEPTH 2

/* The writer's. It is attached only while every worker has a queue. */
struct offload {
    struct rl_burst_queue *queues[RL_MAX_WORKERS];
    struct rl_gpu_stream *queries;
};

extern const struct rl_feature rl_gpu_feature;

static struct offload *offload_of(const struct rl_plane *plane)
{
    return rl_feature_state(&plane->features, &rl_gpu_feature);
}

static unsigned hold_burst(struct rl_core *core, uint16_t port, struct rte_mbuf **frames, unsigned count)
{
    return rl_burst_queue_add(offload_of(core->plane)->queues[core->index], core, port, frames, count)
               ? 0
               : count;
}

static unsigned release_bursts(struct rl_core *core, uint64_t *deadline __rte_unused)
{
    return core->bursts ? rl_burst_queue_step(offload_of(core->plane)->queues[core->index], core) : 0;
}

static bool is_wanted(const struct rl_tables *tables)
{
    for (unsigned i = 0; i < tables->count; i++)
        if (tables->all[i]->staged_choice == RL_ENGINE_GPU)
            return true;
    return false;
}

/* To have no device is no error, but a failed device. */
static int open_device(struct rl_plane *plane)
{
    const struct rl_router *router = container_of(plane, struct rl_router, plane);
    struct rl_tables *tables = &plane->state.routes.tables;
    struct offload *offload = offload_of(plane);

    if (tables->nodes.gpu || !is_wanted(tables))
        return 0;

    struct rl_gpu *gpu = tables->nodes.gpu = rl_gpu_open();

    if (!gpu)
        return -ENOMEM;
    offload->queries = rl_gpu_stream_create(gpu, QUERY_BATCH, QUERY_DEPTH);
    if (!rl_gpu_works(gpu))
        return 0;
    for (unsigned i = 0; i < plane->worker_count; i++)
        if (!(offload->queues[i] = rl_burst_queue_create(plane, gpu, !router->workers[i].started)))
            return -ENOMEM;
    rl_feature_attach_all(&plane->features, &rl_gpu_feature, true);
    return 0;
}

/* Frees every batch, and any packets that wait for one. No worker may be using them. */
static void close_device(struct rl_plane *plane)
{
    struct offload *offload = offload_of(plane);

    for (unsigned i = 0; i < plane->worker_count; i++)
        rl_burst_queue_destroy(offload->queues[i]);
    rl_gpu_stream_destroy(offload->queries);
    *offload = (struct offload){0};
    rl_gpu_close(plane->state.routes.tables.nodes.gpu);
    plane->state.routes.tables.nodes.gpu = NULL;
}

static void close_if_unwanted(struct rl_plane *plane)
{
    struct rl_burst_queue *const *queues = offload_of(plane)->queues;

    if (!plane->state.routes.tables.nodes.gpu || is_wanted(&plane->state.routes.tables))
        return;
    for (unsigned i = 0; i < plane->worker_count && queues[i]; i++)
        rl_burst_queue_drain(queues[i]);
    rl_rcu_wait(plane->state.rcu);
    for (unsigned i = 0; i < plane->worker_count && queues[i]; i++)
        while (!rl_burst_queue_is_empty(queues[i]))
            usleep(20);
    rl_feature_attach_all(&plane->features, &rl_gpu_feature, false);
    rl_rcu_wait(plane->state.rcu);
    close_device(plane);
}

bool rl_router_describe_gpu(struct rl_router *router, struct rl_gpu_status *status)
{
    const struct rl_gpu *gpu = router->plane.state.routes.tables.nodes.gpu;

    if (gpu)
        *status = rl_gpu_describe(gpu);
    return gpu != NULL;
}

static bool look_up(struct rl_plane *plane, const struct rl_fib *fib, const struct rl_addr *addrs,
                    uint32_t *leaves, size_t count)
{
    const size_t words = rl_addr_size(fib->family) / sizeof(uint32_t);
    size_t wanted = 0;

    for (size_t i = 0; i < count; i++)
        wanted += addrs[i].family == fib->family;
    if (fib->engine != &rl_gpu_engine || !offload_of(plane)->queries || wanted < RL_GPU_LEAST_BATCH)
        return false;

    uint32_t *answers = calloc(wanted, (1 + words) * sizeof(uint32_t));

    if (!answers)
        return false;

    uint32_t *keys = answers + wanted;

    for (size_t i = 0, k = 0; i < count; i++) {
        if (addrs[i].family != fib->family)
            continue;
        if (fib->family == RL_IP4)
            keys[k++] = rl_load_be32(addrs[i].bytes);
        else
            memcpy(&keys[k++ * words], addrs[i].bytes, sizeof(addrs[i].bytes));
    }
    const bool answered = rl_gpu_stream_lookup(offload_of(plane)->queries, fib, keys, answers, wanted);

    for (size_t i = 0, k = 0; answered && i < count; i++)
        if (addrs[i].family == fib->family)
            leaves[i] = answers[k++];
    free(answers);
    return answered;
}

const struct rl_feature rl_gpu_feature = {
    .at[RL_POINT_PORT_IN].frames = hold_burst,
    .at[RL_POINT_TIMER].timer = release_bursts,
    .state_size = sizeof(struct offload),
    .prepare = open_device,
    .finish = close_if_unwanted,
    .look_up = look_up,
    .release = close_device,
};

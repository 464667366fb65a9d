/* A router has an OpenCL device for as long as any of its tables asks for the `gpu` engine. */
#include "runtime/internal.h"

#include "lookup/gpu/gpu.h"
#include "pipeline/offload.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* For the control plane's lookups. */
#define QUERY_BATCH 4096
#define QUERY_DEPTH 2

static struct rl_tables *tables_of(struct rl_router *router)
{
    return &router->plane.state.routes.tables;
}

int rl_router_open_gpu(struct rl_router *router)
{
    struct rl_plane *plane = &router->plane;
    struct rl_nodes *nodes = &tables_of(router)->nodes;

    if (nodes->gpu)
        return 0;
    nodes->gpu = rl_gpu_open();
    if (!nodes->gpu)
        return -ENOMEM;
    router->queries = rl_gpu_stream_create(nodes->gpu, QUERY_BATCH, QUERY_DEPTH);
    for (unsigned i = 0; i < plane->worker_count && rl_gpu_works(nodes->gpu); i++) {
        struct rl_offload *offload = rl_offload_create(plane, nodes->gpu, !router->workers[i].started);

        if (!offload)
            return -ENOMEM;
        rl_publish(plane->workers[i]->offload, offload);
    }
    if (rl_gpu_works(nodes->gpu))
        rl_publish(plane->forward, rl_offload_forward);
    return 0;
}

/* Returns when no worker holds a packet back, or ever will again. */
static void drain_workers(struct rl_router *router)
{
    struct rl_plane *plane = &router->plane;

    for (unsigned i = 0; i < plane->worker_count; i++)
        if (plane->workers[i]->offload)
            rl_offload_drain(plane->workers[i]->offload);
    rl_router_synchronise(router);
    for (unsigned i = 0; i < plane->worker_count; i++)
        while (plane->workers[i]->offload && !rl_offload_is_empty(plane->workers[i]->offload))
            usleep(20);
}

void rl_router_stop_offload(struct rl_router *router)
{
    struct rl_plane *plane = &router->plane;

    rl_publish(plane->forward, plane->stages);
    for (unsigned i = 0; i < plane->worker_count && plane->workers[i]; i++) {
        struct rl_offload *offload = plane->workers[i]->offload;

        if (offload) {
            rl_publish(plane->workers[i]->offload, NULL);
            rl_router_synchronise(router);
            rl_offload_destroy(offload);
        }
    }
    rl_gpu_stream_destroy(router->queries);
    router->queries = NULL;
}

void rl_router_review_gpu(struct rl_router *router)
{
    struct rl_tables *tables = tables_of(router);

    if (!tables->nodes.gpu)
        return;
    for (unsigned i = 0; i < tables->count; i++)
        if (tables->all[i]->choice == RL_ENGINE_GPU)
            return;
    drain_workers(router);
    rl_router_stop_offload(router);
    rl_gpu_close(tables->nodes.gpu);
    tables->nodes.gpu = NULL;
}

bool rl_router_describe_gpu(struct rl_router *router, struct rl_gpu_status *status)
{
    const struct rl_gpu *gpu = tables_of(router)->nodes.gpu;

    if (gpu)
        *status = rl_gpu_describe(gpu);
    return gpu != NULL;
}

bool rl_router_ask_gpu(struct rl_router *router, const struct rl_fib *fib, const struct rl_addr *addrs,
                       uint32_t *leaves, size_t count)
{
    const size_t words = rl_addr_size(fib->family) / sizeof(uint32_t);
    size_t wanted = 0;

    for (size_t i = 0; i < count; i++)
        wanted += addrs[i].family == fib->family;
    if (fib->engine != &rl_gpu_engine || !router->queries || wanted < RL_GPU_LEAST_BATCH)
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
    const bool answered = rl_gpu_stream_lookup(router->queries, fib, keys, answers, wanted);

    for (size_t i = 0, k = 0; answered && i < count; i++)
        if (addrs[i].family == fib->family)
            leaves[i] = answers[k++];
    free(answers);
    return answered;
}

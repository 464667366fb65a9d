/* A router's life, and its step in virtual time. */
#include "runtime/router.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/memory.h"
#include "pipeline/forward.h"
#include "pipeline/priority.h"
#include "pipeline/punt.h"
#include "pipeline/worker.h"
#include "runtime/internal.h"
#include "service/announce.h"
#include "service/neighbour.h"
#include "service/ping.h"
#include "service/service.h"
#include "service/twin.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define TWINS_PER_STEP 16

static int plane_init(struct rl_plane *plane, const struct rl_router_settings *settings)
{
    plane->worker_count = settings->workers;
    plane->handoff = settings->handoff;
    plane->simd = settings->simd;
    plane->stages = rl_forward_for(settings->simd);
    plane->seed = rl_hash_word(settings->seed, 1);
    if (rl_state_init(&plane->state, settings->workers + 1, rl_hash_word(settings->seed, 2)))
        return -ENOMEM;
    if (rl_punts_init(plane, settings->punt_rates) || rl_priority_init(&plane->priority) ||
        rl_features_init(&plane->features))
        return -ENOMEM;
    for (unsigned index = 0; index < settings->workers; index++)
        if (!(plane->workers[index] = rl_core_create(plane, index)))
            return -ENOMEM;
    plane->service_core = rl_core_create(plane, settings->workers);
    if (!plane->service_core)
        return -ENOMEM;
    plane->service_core->on_own_drop = rl_ping_dropped;
    return 0;
}

static void plane_release(struct rl_plane *plane)
{
    if (plane->service_core)
        rl_neighbours_release(plane->service_core);
    rl_announcer_release(&plane->service->announcer);
    rl_core_destroy(plane->service_core);
    for (unsigned index = 0; index < plane->worker_count; index++)
        rl_core_destroy(plane->workers[index]);
    rl_punts_release(plane);
    rl_priority_release(&plane->priority);
    for (unsigned id = 0; id < plane->state.interfaces.limit; id++)
        rl_port_close(plane->twins[id]);
    for (unsigned number = 0; number < plane->port_limit; number++)
        rl_port_close(plane->ports[number]);
    rl_state_release(&plane->state);
    RL_FOREACH_FEATURE(feature)
        if (feature->release && plane->service_core)
            feature->release(plane);
    rl_features_release(&plane->features);
}

static int router_init(struct rl_router *router, const struct rl_router_settings *settings)
{
    pthread_mutexattr_t recursive;

    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&router->writer, &recursive);
    pthread_mutexattr_destroy(&recursive);

    router->virtual_time = settings->virtual_time;
    router->plane.service = &router->service_state;
    router->kernel_links = router->failover_alarm = RL_NO_DESCRIPTOR;
    router->twin_poll = epoll_create1(EPOLL_CLOEXEC);
    router->link_events = eventfd(0, EFD_CLOEXEC);
    if (router->twin_poll < 0 || router->link_events < 0)
        return rl_fail(ENOSPC, "cannot make a router: %s", strerror(errno));
    if (plane_init(&router->plane, settings))
        return -ENOMEM;
    router->tracer = rl_core_create(&router->plane, settings->workers + 1);
    if (!router->tracer)
        return -ENOMEM;
    return settings->virtual_time ? 0 : rl_threads_start(router, settings->cpus);
}

struct rl_router *rl_router_create(const struct rl_router_settings *settings)
{
    struct rl_router *router = rl_map(sizeof(*router), sizeof(*router), "a router");

    if (router && router_init(router, settings)) {
        rl_router_destroy(router);
        return NULL;
    }
    return router;
}

void rl_router_destroy(struct rl_router *router)
{
    const int descriptors[] = {router->twin_poll, router->link_events, router->kernel_links,
                               router->failover_alarm};

    rl_threads_stop(router);
    rl_core_destroy(router->tracer);
    plane_release(&router->plane);
    for (unsigned i = 0; i < RTE_DIM(descriptors); i++)
        if (descriptors[i] >= 0)
            close(descriptors[i]);
    pthread_mutex_destroy(&router->writer);
    rl_unmap(router, sizeof(*router));
}

void rl_router_lock(struct rl_router *router)
{
    pthread_mutex_lock(&router->writer);
}

void rl_router_unlock(struct rl_router *router)
{
    pthread_mutex_unlock(&router->writer);
}

int rl_router_link_events(const struct rl_router *router)
{
    return router->link_events;
}

void rl_router_check_links(struct rl_router *router)
{
    rl_publish(router->links_unsure, true);
    rl_core_wake(router->plane.service_core);
}

void rl_router_wake_all(struct rl_router *router)
{
    for (unsigned index = 0; index < router->plane.worker_count; index++)
        rl_core_wake(router->plane.workers[index]);
    rl_core_wake(router->plane.service_core);
}

void rl_router_reselect(struct rl_router *router)
{
    rl_router_lock(router);
    rl_router_follow_groups(router);
    rl_router_unlock(router);
    eventfd_write(router->link_events, 1);
}

void rl_router_follow_links(struct rl_router *router)
{
    rl_router_check_links(router);
    while (rl_acquire(router->links_unsure))
        usleep(20);
    rl_router_synchronise(router);
    rl_router_reselect(router);
}

static unsigned serve_twins(struct rl_router *router)
{
    struct epoll_event ready[TWINS_PER_STEP];
    const int count = epoll_wait(router->twin_poll, ready, TWINS_PER_STEP, 0);
    unsigned handled = 0;

    for (int i = 0; i < count; i++) {
        const struct rl_port *twin = rl_acquire(router->plane.twins[ready[i].data.u32]);

        handled += rl_twin_output(router->plane.service_core, ready[i].data.u32);
        if (twin && twin->gone)
            epoll_ctl(router->twin_poll, EPOLL_CTL_DEL, twin->descriptor, NULL);
    }
    return handled;
}

unsigned rl_router_serve(struct rl_router *router)
{
    const unsigned from_twins = rl_acquire(router->twin_count) ? serve_twins(router) : 0;

    return from_twins + rl_twins_input(router->plane.service_core) +
           rl_service_step(router->plane.service_core);
}

/* The writer's lock keeps everything in place, so these cores need not be readers. */
bool rl_router_step(struct rl_router *router, uint64_t now)
{
    struct rl_plane *plane = &router->plane;
    bool worked = false;

    rl_router_lock(router);
    plane->service_core->now = now;
    if (rl_service_check_links(plane->service_core,
                               __atomic_exchange_n(&router->links_unsure, false, __ATOMIC_ACQ_REL))) {
        rl_router_reselect(router);
        worked = true;
    }
    worked |= rl_router_serve(router) != 0;
    for (unsigned index = 0; index < plane->worker_count; index++) {
        plane->workers[index]->now = now;
        worked |= rl_worker_step(plane->workers[index], 1) != 0;
    }
    rl_router_unlock(router);
    return worked;
}

uint64_t rl_router_now(const struct rl_router *router)
{
    return router->virtual_time ? router->plane.service_core->now : rl_clock_now();
}

uint64_t rl_router_deadline(const struct rl_router *router)
{
    uint64_t deadline = rl_service_deadline(&router->plane);

    for (unsigned index = 0; index < router->plane.worker_count; index++)
        deadline = RTE_MIN(deadline, rl_acquire(router->plane.workers[index]->deadline));
    return deadline;
}

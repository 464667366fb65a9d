/*
 * The threads of a router in real time. They read the clock, step their cores, and sleep when idle.
 * None of them ever runs Python.
 */
#include "runtime/internal.h"
#include "runtime/router.h"

#include "base/clock.h"
#include "base/error.h"
#include "pipeline/worker.h"
#include "service/service.h"

#include <rte_lcore.h>

#include <errno.h>
#include <linux/rtnetlink.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#define SPIN_TIME (100 * RL_MICROSECOND)   /* how long a worker polls in vain before it sleeps */
#define LONGEST_NAP RL_MILLISECOND         /* for a port that cannot wake it */
#define WAKING_TIME (100 * RL_MICROSECOND) /* by which a nap may overrun */
#define LINK_POLL_TIME (100 * RL_MILLISECOND)
#define STEPS_PER_CLOCK_READ 16
#define ROUNDS_PER_STEP 32 /* under full load, which is also how long a writer may have to wait */

static struct rl_router *router_of(const struct rl_core *core)
{
    return container_of(core->plane, struct rl_router, plane);
}

/* From here on, whoever gives the core work also wakes it. It must look for work once more. */
static void announce_sleep(struct rl_core *core)
{
    rl_publish(core->sleeping, true);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

/* The first of `waits` is the core's alarm. A sleeper holds up no writer, and keeps no shared buffers. */
static void sleep_on(struct rl_core *core, struct pollfd *waits, unsigned count, uint64_t duration)
{
    const struct timespec timeout = rl_timespec(duration);
    struct rte_rcu_qsbr *rcu = core->plane->state.rcu;
    eventfd_t ignored;

    rte_rcu_qsbr_thread_offline(rcu, core->index);
    if (duration)
        rl_pools_flush();
    if (!rl_acquire(router_of(core)->stopping))
        ppoll(waits, count, duration == RL_NEVER ? NULL : &timeout, NULL);
    if (waits[0].revents)
        eventfd_read(core->alarm, &ignored);
    rte_rcu_qsbr_thread_online(rcu, core->index);
}

/* A burst that begins just as the worker falls asleep must fit the receive queue. */
static uint64_t longest_nap(const struct rl_port *port)
{
    const uint64_t half = rl_acquire(port->fill_time) / 2;

    if (!half)
        return LONGEST_NAP;
    return half < WAKING_TIME ? 0 : RTE_MIN(half, LONGEST_NAP);
}

/* A port with no descriptor is polled between naps, which lengthen with the time since its last frame. */
static void worker_sleep(struct rl_core *core, uint64_t idle_time)
{
    const struct rl_plane *plane = core->plane;
    struct pollfd waits[1 + RL_MAX_PORTS] = {{.fd = core->alarm, .events = POLLIN}};
    const uint64_t nap = idle_time / 8;
    const uint64_t deadline = rl_acquire(core->deadline);
    uint64_t duration = deadline == RL_NEVER ? RL_NEVER : deadline - RTE_MIN(deadline, core->now);
    unsigned count = 1;

    for (unsigned number = 0, limit = rl_acquire(plane->port_limit); number < limit; number++) {
        struct rl_port *port = rl_acquire(plane->ports[number]);

        if (!port || port->gone || rl_worker_queue(core, number) >= port->rx_queues)
            continue;
        if (port->descriptor == RL_NO_DESCRIPTOR)
            duration = RTE_MIN(longest_nap(port), duration < nap ? duration : nap);
        else
            waits[count++] = (struct pollfd){.fd = rl_port_arm(port), .events = POLLIN};
    }
    sleep_on(core, waits, count, duration);
}

static void worker_loop(struct rl_core *core)
{
    struct rte_rcu_qsbr *rcu = core->plane->state.rcu;
    const struct rl_router *router = router_of(core);
    uint64_t last_busy = core->now = rl_clock_now();

    for (unsigned steps = 0; !rl_acquire(router->stopping); steps++) {
        const bool drowsy = core->now - last_busy > SPIN_TIME;

        rl_state_heed_pause(&core->plane->state, core->index);
        if (drowsy)
            announce_sleep(core);

        const unsigned handled = rl_worker_step(core, ROUNDS_PER_STEP);
        const bool busy = handled != 0;

        rte_rcu_qsbr_quiescent(rcu, core->index);
        if (drowsy && !busy)
            worker_sleep(core, core->now - last_busy);
        if (drowsy)
            rl_publish(core->sleeping, false);
        if (!busy || handled >= RL_BURST || steps % STEPS_PER_CLOCK_READ == 0)
            core->now = rl_clock_now();
        if (busy)
            last_busy = core->now;
    }
}

/* Any message on the socket means that some link may have changed; what it says does not matter. */
static bool drain(int descriptor)
{
    char byte;
    bool any = false;

    while (recv(descriptor, &byte, sizeof(byte), MSG_DONTWAIT) >= 0 || errno == ENOBUFS)
        any = true;
    return any;
}

static void service_loop(struct rl_core *core)
{
    struct rl_router *router = router_of(core);
    struct pollfd waits[] = {{.fd = core->alarm, .events = POLLIN},
                             {.fd = router->kernel_links, .events = POLLIN},
                             {.fd = router->twin_poll, .events = POLLIN}};
    uint64_t next_link_poll = 0;

    while (!rl_acquire(router->stopping)) {
        rl_state_heed_pause(&core->plane->state, core->index);
        announce_sleep(core);
        core->now = rl_clock_now();

        const bool unsure = __atomic_exchange_n(&router->links_unsure, false, __ATOMIC_ACQ_REL);

        if ((waits[1].revents && drain(router->kernel_links)) || unsure || core->now >= next_link_poll) {
            if (rl_service_check_links(core, unsure))
                eventfd_write(router->failover_alarm, 1);
            next_link_poll = core->now + LINK_POLL_TIME;
        }
        const bool busy = rl_router_serve(router) != 0;
        const uint64_t wake = RTE_MIN(next_link_poll, rl_service_deadline(core->plane));

        sleep_on(core, waits, RTE_DIM(waits), busy || wake < core->now ? 0 : wake - core->now);
    }
}

static void *core_main(void *argument)
{
    struct rl_core *core = argument;
    struct rte_rcu_qsbr *rcu = core->plane->state.rcu;

    /* This gives the thread a cache of packet buffers. If DPDK has no slot left, it works without. */
    rte_thread_register();
    rte_rcu_qsbr_thread_online(rcu, core->index);
    if (core == core->plane->service_core)
        service_loop(core);
    else
        worker_loop(core);
    rte_rcu_qsbr_thread_offline(rcu, core->index);
    rl_pools_flush();
    rte_thread_unregister();
    return NULL;
}

/* Moving a dead group's routes aside is the writer's work, which the service thread must not wait for. */
static void *failover_main(void *argument)
{
    struct rl_router *router = argument;
    eventfd_t ignored;

    while (eventfd_read(router->failover_alarm, &ignored) == 0 && !rl_acquire(router->stopping))
        rl_router_reselect(router);
    return NULL;
}

static int open_descriptors(struct rl_router *router)
{
    const struct sockaddr_nl links = {.nl_family = AF_NETLINK, .nl_groups = RTMGRP_LINK};
    struct rl_plane *plane = &router->plane;
    bool failed = false;

    for (unsigned index = 0; index <= plane->worker_count; index++) {
        struct rl_core *core = index < plane->worker_count ? plane->workers[index] : plane->service_core;

        core->alarm = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        failed |= core->alarm < 0;
    }
    router->failover_alarm = eventfd(0, EFD_CLOEXEC);
    router->kernel_links = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (failed || router->failover_alarm < 0 ||
        bind(router->kernel_links, (const struct sockaddr *)&links, sizeof(links)))
        return rl_fail(ENOSPC, "cannot make a router: %s", strerror(errno));
    return 0;
}

int rl_threads_start(struct rl_router *router, const int *cpus)
{
    struct rl_plane *plane = &router->plane;
    cpu_set_t spare;

    if (open_descriptors(router))
        return -ENOSPC;
    sched_getaffinity(0, sizeof(spare), &spare);
    for (unsigned index = 0; index < plane->worker_count; index++) {
        cpu_set_t own;

        CPU_ZERO(&own);
        if (cpus) {
            CPU_SET(cpus[index], &own);
            CPU_CLR(cpus[index], &spare);
        }
        if (rl_thread_start(&router->workers[index], "rl-worker", cpus ? &own : NULL, core_main,
                            plane->workers[index]))
            return -ENODEV;
    }
    /* The other two keep off the workers' CPUs, if that leaves them any. */
    const cpu_set_t *others = CPU_COUNT(&spare) ? &spare : NULL;

    if (rl_thread_start(&router->service, "rl-service", others, core_main, plane->service_core))
        return -ENODEV;
    return rl_thread_start(&router->failover, "rl-failover", others, failover_main, router);
}

void rl_threads_stop(struct rl_router *router)
{
    const struct rl_plane *plane = &router->plane;

    rl_publish(router->stopping, true);
    rl_thread_join(&router->failover, router->failover_alarm);
    if (plane->service_core) {
        rl_thread_join(&router->service, plane->service_core->alarm);
        for (unsigned index = 0; index < plane->worker_count; index++)
            rl_thread_join(&router->workers[index], plane->workers[index]->alarm);
    }
}

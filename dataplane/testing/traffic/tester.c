/* A tester's life, its step, and the thread that steps it in real time. */
#include "testing/traffic/tester.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/pool.h"
#include "testing/traffic/internal.h"

#include <rte_common.h>
#include <rte_lcore.h>

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <unistd.h>

#define RETRY_TIME (10 * RL_MICROSECOND)
#define SPIN_TIME (20 * RL_MICROSECOND) /* a shorter wait is not worth a sleep */
#define NAP_TIME (50 * RL_MICROSECOND)  /* for a port that cannot wake the thread */

void rl_tester_lock(struct rl_tester *tester)
{
    __atomic_fetch_add(&tester->waiting, 1, __ATOMIC_RELAXED);
    pthread_mutex_lock(&tester->lock);
    __atomic_fetch_sub(&tester->waiting, 1, __ATOMIC_RELAXED);
}

void rl_tester_unlock(struct rl_tester *tester)
{
    pthread_mutex_unlock(&tester->lock);
}

static void forget_finished(struct rl_tester *tester)
{
    for (struct rl_run **link = &tester->runs; *link;) {
        if ((*link)->counts.done) {
            *link = (*link)->next;
            rl_publish(tester->network.runs, tester->network.runs - 1);
            for (unsigned i = 0; !tester->runs && i < tester->endpoint_count; i++)
                rl_endpoint_wake_host(tester->endpoints[i]); /* it is to watch the inner port again */
        } else {
            link = &(*link)->next;
        }
    }
}

static void wake(const struct rl_tester *tester)
{
    if (tester->thread_is_working)
        eventfd_write(tester->alarm, 1);
}

void rl_tester_abandon(struct rl_tester *tester, const struct rl_port *port)
{
    for (struct rl_run *run = tester->runs; run; run = run->next)
        if (run->port == port)
            rl_run_finish(run);
    forget_finished(tester);
    wake(tester);
}

static bool step(struct rl_tester *tester, uint64_t *deadline)
{
    bool worked = false;

    *deadline = RL_NEVER;
    for (unsigned i = 0; tester->runs && i < tester->endpoint_count; i++)
        worked |= tester->endpoints[i] && rl_endpoint_poll(tester->endpoints[i]);
    for (struct rl_run *run = tester->runs; run; run = run->next) {
        const uint64_t sent = run->counts.sent;

        *deadline = RTE_MIN(*deadline, rl_run_step(run, rl_tester_now(tester)));
        worked |= run->counts.sent != sent;
    }
    forget_finished(tester);
    return worked;
}

bool rl_tester_step(struct rl_tester *tester, uint64_t now, uint64_t *deadline)
{
    rl_tester_lock(tester);
    tester->now = now;

    const bool worked = step(tester, deadline);

    rl_tester_unlock(tester);
    return worked;
}

/* It has the lock before and after, but not while it sleeps. */
static void sleep_until(struct rl_tester *tester, uint64_t deadline)
{
    const uint64_t now = rl_clock_now();
    struct pollfd waits[1 + tester->endpoint_count];
    uint64_t duration = deadline - now;
    unsigned count = 0;
    eventfd_t ignored;

    if (deadline < now + SPIN_TIME)
        return;
    waits[count++] = (struct pollfd){.fd = tester->alarm, .events = POLLIN};
    for (unsigned i = 0; i < tester->endpoint_count; i++) {
        struct rl_port *port = tester->endpoints[i] ? tester->endpoints[i]->inner : NULL;

        if (port && port->descriptor == RL_NO_DESCRIPTOR)
            duration = RTE_MIN(duration, NAP_TIME);
        else if (port && !port->gone)
            waits[count++] = (struct pollfd){.fd = rl_port_arm(port), .events = POLLIN};
    }
    const struct timespec timeout = rl_timespec(duration);

    pthread_mutex_unlock(&tester->lock);
    ppoll(waits, count, &timeout, NULL);
    if (waits[0].revents)
        eventfd_read(tester->alarm, &ignored);
    pthread_mutex_lock(&tester->lock);
}

static void *thread_main(void *argument)
{
    struct rl_tester *tester = argument;

    rte_thread_register(); /* for a cache of packet buffers */
    prctl(PR_SET_TIMERSLACK, 1);
    pthread_mutex_lock(&tester->lock);
    while (tester->runs) {
        uint64_t deadline;

        if (!step(tester, &deadline) && tester->runs && !tester->spins)
            sleep_until(tester, deadline);
        if (rl_acquire(tester->waiting)) {
            pthread_mutex_unlock(&tester->lock);
            sched_yield();
            pthread_mutex_lock(&tester->lock);
        }
    }
    tester->thread_is_working = false;
    pthread_mutex_unlock(&tester->lock);
    rl_pools_flush();
    rte_thread_unregister();
    return NULL;
}

/* With a CPU of its own, the thread never sleeps. */
static int start_thread(struct rl_tester *tester, int cpu)
{
    cpu_set_t cpus;

    rl_thread_join(&tester->thread, tester->alarm);
    tester->spins = cpu != RL_ANY_CPU;
    CPU_ZERO(&cpus);
    if (tester->spins)
        CPU_SET(cpu, &cpus);

    const int error =
        rl_thread_start(&tester->thread, "rl-traffic", tester->spins ? &cpus : NULL, thread_main, tester);

    tester->thread_is_working = !error;
    return error;
}

static int start(struct rl_tester *tester, unsigned endpoint, struct rl_run *run, int cpu)
{
    if (endpoint >= tester->endpoint_count || !tester->endpoints[endpoint])
        return rl_fail(EINVAL, "the port has been closed");
    if (!tester->virtual_time && !tester->thread_is_working && start_thread(tester, cpu))
        return -ENODEV;
    run->tester = tester;
    run->network = &tester->network;
    run->port = tester->endpoints[endpoint]->inner;
    /* In virtual time, whatever makes room in a queue brings a step of its own. */
    run->retry_time = tester->virtual_time ? RL_MILLISECOND : RETRY_TIME;
    run->id = ++tester->last_id;
    run->next = tester->runs;
    tester->runs = run;
    rl_publish(tester->network.runs, tester->network.runs + 1);
    tester->references++;
    wake(tester);
    return 0;
}

struct rl_run *rl_tester_start(struct rl_tester *tester, unsigned endpoint, struct rl_run *run, int cpu)
{
    rl_tester_lock(tester);
    const int result = start(tester, endpoint, run, cpu);

    rl_tester_unlock(tester);
    if (!result)
        return run;
    rl_run_destroy(run);
    return NULL;
}

int rl_tester_watch(struct rl_tester *tester, struct rl_wire *wire)
{
    struct rl_network *network = &tester->network;

    rl_tester_lock(tester);
    struct rl_wire **wires = reallocarray(network->wires, network->wire_count + 1, sizeof(struct rl_wire *));

    if (wires) {
        network->wires = wires;
        wires[network->wire_count++] = rl_wire_hold(wire);
    }
    rl_tester_unlock(tester);
    return wires ? 0 : rl_fail_memory("the generator");
}

void rl_tester_stop(struct rl_run *run)
{
    rl_tester_lock(run->tester);
    run->stop_asked = true;
    wake(run->tester);
    rl_tester_unlock(run->tester);
}

struct rl_run_counts rl_tester_count(const struct rl_run *run)
{
    rl_tester_lock(run->tester);
    const struct rl_run_counts counts = run->counts;

    rl_tester_unlock(run->tester);
    return counts;
}

void rl_tester_release_run(struct rl_run *run)
{
    struct rl_tester *tester = run->tester;

    rl_tester_lock(tester);
    run->counts.done = true;
    forget_finished(tester);
    wake(tester);
    rl_tester_unlock(tester);
    rl_run_destroy(run);
    rl_tester_release(tester);
}

struct rl_tester *rl_tester_create(bool virtual_time)
{
    struct rl_tester *tester = rl_allocate(sizeof(*tester), "the generator");

    if (!tester)
        return NULL;
    pthread_mutex_init(&tester->lock, NULL);
    tester->references = 1;
    tester->virtual_time = virtual_time;
    tester->alarm = virtual_time ? RL_NO_DESCRIPTOR : eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (virtual_time || tester->alarm >= 0)
        return tester;
    rl_fail(ENOSPC, "cannot make the generator: %s", strerror(errno));
    rl_tester_release(tester);
    return NULL;
}

/* Each run has a reference, so by the last release the thread has no work and is leaving. */
void rl_tester_release(struct rl_tester *tester)
{
    rl_tester_lock(tester);
    const bool last = !--tester->references;

    rl_tester_unlock(tester);
    if (!last)
        return;
    rl_thread_join(&tester->thread, tester->alarm);
    if (tester->alarm >= 0)
        close(tester->alarm);
    for (unsigned i = 0; i < tester->network.wire_count; i++)
        rl_wire_release(tester->network.wires[i]);
    free(tester->network.wires);
    pthread_mutex_destroy(&tester->lock);
    free(tester);
}

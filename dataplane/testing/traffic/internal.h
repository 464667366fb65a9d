/* What the tester's two files share. */
#pragma once

#include "base/clock.h"
#include "base/thread.h"
#include "testing/traffic/run.h"

struct rl_endpoint {
    struct rl_port port; /* the host's */
    struct rl_port *inner;
    struct rl_tester *tester;
    struct rte_ring *for_host;
    int doorbell; /* in real time, what the host waits on while the tester has the inner port */
    uint64_t mac;
    unsigned number;
    enum rl_endpoint_role role;
};

/* The lock covers the rest, the runs, and every use of an inner port. */
struct rl_tester {
    pthread_mutex_t lock;
    unsigned waiting; /* callers who want the lock, to whom the thread gives way */
    unsigned references;
    bool virtual_time;
    uint64_t now; /* in virtual time */

    struct rl_thread thread;
    bool spins;
    bool thread_is_working; /* it clears this as it leaves, and must then be joined */
    int alarm;

    struct rl_run *runs; /* those that are not done */
    struct rl_network network;
    uint16_t last_id;

    unsigned endpoint_count;
    struct rl_endpoint *endpoints[RL_MAX_ENDPOINTS]; /* NULL once closed */
};

void rl_tester_lock(struct rl_tester *tester);
void rl_tester_unlock(struct rl_tester *tester);

/* The rest need the lock. */

/* It is read before a packet goes and after it comes, so that no latency is reported too short. */
static inline uint64_t rl_tester_now(const struct rl_tester *tester)
{
    return tester->virtual_time ? tester->now : rl_clock_now();
}

/* Finishes the runs that send by a port. */
void rl_tester_abandon(struct rl_tester *tester, const struct rl_port *port);

/* Sorts what has arrived, and returns whether anything had. */
bool rl_endpoint_poll(struct rl_endpoint *endpoint);
void rl_endpoint_wake_host(const struct rl_endpoint *endpoint);

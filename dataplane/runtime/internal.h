/* The router's insides, shared by the files of runtime/. */
#pragma once

#include "base/thread.h"
#include "pipeline/core.h"
#include "runtime/router.h"

struct rl_router {
    struct rl_plane plane;
    pthread_mutex_t writer;
    struct rl_core *tracer;
    struct rl_gpu_stream *queries; /* the writer's, while there is a device */
    uint64_t closed_port_drops[RL_DROP_COUNT];

    int twin_poll; /* an epoll of the twins, by interface */
    unsigned twin_count;
    int link_events;   /* for the control plane */
    bool links_unsure; /* asks the service thread to read the carriers, and to tell the twins */

    bool stopping;
    int kernel_links; /* a netlink socket that hears of any link's change */
    int unsettled;    /* an eventfd by which the service thread calls the settler */
    struct rl_thread workers[RL_MAX_WORKERS], service, settler;
};

int rl_threads_start(struct rl_router *router, const int *cpus);
void rl_threads_stop(struct rl_router *router);

/* The service core's work for one moment, twins included. Returns how many packets it handled. */
unsigned rl_router_serve(struct rl_router *router);

/* Lets routes follow a change of carrier, and then tells the control plane. It takes the writer's lock. */
void rl_router_settle(struct rl_router *router);

/* Has the carriers read, and the twins told, now and not at the next poll. */
void rl_router_check_links(struct rl_router *router);

/* After a change that sleeping threads must see. */
void rl_router_wake_all(struct rl_router *router);

/* Opens the OpenCL device, unless it is open. To have none is no error, but a failed device. */
int rl_router_open_gpu(struct rl_router *router);

/* After a transaction: closes it if no table asks for it any more. */
void rl_router_review_gpu(struct rl_router *router);

/* Has the device set the leaves of those addresses that are of the FIB's family, or returns false. */
bool rl_router_ask_gpu(struct rl_router *router, const struct rl_fib *fib, const struct rl_addr *addrs,
                       uint32_t *leaves, size_t count);

/* Frees every batch, and any packets that wait for one. */
void rl_router_stop_offload(struct rl_router *router);

/* The router's insides, shared by the files of runtime/ and the features' clients. */
#pragma once

#include "base/thread.h"
#include "service/context.h"

struct rl_router {
    struct rl_plane plane;
    pthread_mutex_t writer;
    struct rl_core *tracer;
    struct rl_service service_state;
    uint64_t closed_port_drops[RL_DROP_COUNT];
    uint64_t closed_drops_by_interface[RL_MAX_INTERFACES][RL_DROP_COUNT];

    int twin_poll; /* an epoll of the twins, by interface */
    unsigned twin_count;
    int link_events;   /* for the control plane */
    bool links_unsure; /* asks the service thread to read the carriers, and to tell the twins */

    bool virtual_time;
    bool stopping;
    int kernel_links;   /* a netlink socket that hears of any link's change */
    int failover_alarm; /* an eventfd by which the service thread calls the failover thread */
    struct rl_thread workers[RL_MAX_WORKERS], service, failover;
};

int rl_threads_start(struct rl_router *router, const int *cpus);
void rl_threads_stop(struct rl_router *router);

/* The service core's work for one moment, twins included. Returns how many packets it handled. */
unsigned rl_router_serve(struct rl_router *router);

/* For the writer: lets routes follow a change of carrier, and tunnels' carriers follow the routes. */
void rl_router_follow_groups(struct rl_router *router);

/* The same under the writer's lock, and then tells the control plane. */
void rl_router_reselect(struct rl_router *router);

/* Has the carriers read, and the twins told, now and not at the next poll. */
void rl_router_check_links(struct rl_router *router);

/* After a change that sleeping threads must see. */
void rl_router_wake_all(struct rl_router *router);

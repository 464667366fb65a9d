/*
 * A router, as the control plane sees it.
 *
 * A function that can fail returns a negative errno or NULL, and leaves a sentence in base/error.h.
 * Ids that the caller chooses (ports, interfaces, VRFs, counters) must be within their limits, and the
 * groups and ports that it names must exist.
 */
#pragma once

#include "pipeline/police.h"
#include "pipeline/report.h"
#include "port/port.h"
#include "service/echo.h"
#include "service/notice.h"

struct rl_router;

struct rl_router_settings {
    unsigned workers;
    const int *cpus;   /* one for each worker, or NULL to leave them unpinned */
    bool virtual_time; /* no threads: the caller steps the router, and tells it the time */
    enum rl_simd simd;
    bool handoff;
    uint64_t seed;
    const unsigned *punt_rates; /* packets a second, for each rl_punt_class */
};

struct rl_router *rl_router_create(const struct rl_router_settings *settings);
void rl_router_destroy(struct rl_router *router);

/* In virtual time: steps each core once at `now`, and returns whether any had work. */
bool rl_router_step(struct rl_router *router, uint64_t now);
uint64_t rl_router_deadline(const struct rl_router *router);

/* The time by which its cores work, real or virtual. */
uint64_t rl_router_now(const struct rl_router *router);

/* An eventfd that is signalled after a carrier has changed and the routes have followed. */
int rl_router_link_events(const struct rl_router *router);

/*
 * Everything below needs the writer's lock, which is recursive. Workers and the service thread never
 * take it.
 */
void rl_router_lock(struct rl_router *router);
void rl_router_unlock(struct rl_router *router);

/* While it is set, what is diverted or rejected is dropped in silence. */
void rl_router_set_starting(struct rl_router *router, bool starting);

/* Returns when every core has finished the step that it was in. */
void rl_router_synchronise(struct rl_router *router);

/* In real time: returns when the carriers have been read, and the routes have followed them. */
void rl_router_follow_links(struct rl_router *router);

int64_t rl_router_create_group(struct rl_router *router, const struct rl_group_spec *spec);
int rl_router_redefine_group(struct rl_router *router, uint32_t id, const struct rl_group_spec *spec);

/* Between transactions: frees one group that no route uses and returns its id, or 0. */
uint32_t rl_router_collect_group(struct rl_router *router);

/* Between transactions: frees the empty tables, but for these, which must include all that are named. */
void rl_router_prune_tables(struct rl_router *router, const uint32_t *keep, size_t count);

/* Has notices of these `kinds`, a bit for each, written to `pipe`. With none, the pipe may be closed. */
void rl_router_listen(struct rl_router *router, int pipe, unsigned kinds);
uint64_t rl_router_take_lost_notices(struct rl_router *router, unsigned kind);

/* Between transactions: has the routes follow every carrier that has been told of, if they have yet to. */
void rl_router_follow_carriers(struct rl_router *router);

/* Returns the echo's slot, which is taken until it is forgotten. */
int rl_router_start_echo(struct rl_router *router, const struct rl_echo_spec *spec);
void rl_router_forget_echo(struct rl_router *router, unsigned slot);

/* A transaction: any of these, then prepare and publish, or at any point before publish, roll back. */
int rl_router_stage_interface(struct rl_router *router, const struct rl_interface_spec *spec);
int rl_router_stage_interface_removal(struct rl_router *router, uint16_t id);
int rl_router_stage_rules(struct rl_router *router, const struct rl_rule_spec *specs, unsigned count);
/* The packets that any of `specs` matches take the slow path. To them, `oif` is where we would send it. */
int rl_router_stage_diversions(struct rl_router *router, const struct rl_rule_spec *specs, unsigned count,
                               bool kernel_lacks_rules);
/* With a `mac` the neighbour is permanent, or stale if it was `learned`. With NULL it is forgotten. */
int rl_router_stage_neighbour(struct rl_router *router, uint16_t interface, const struct rl_addr *addr,
                              const uint8_t *mac, bool learned);
int rl_router_stage_engine(struct rl_router *router, uint32_t id, const char *engine);
void rl_router_expect_route(const struct rl_router *router, uint32_t table, const struct rl_prefix *prefix);
/* Returns 1 if the route is new, 2 if it replaces a different one, and otherwise 0 or an error. */
int rl_router_stage_route(struct rl_router *router, enum rl_route_verb verb, const struct rl_route *route);
int64_t rl_router_stage_flush(struct rl_router *router, const struct rl_route_filter *filter);
void rl_router_mark_routes(struct rl_router *router, const struct rl_route_filter *filter);
int rl_router_prepare(struct rl_router *router, bool atomic);
void rl_router_publish(struct rl_router *router);
void rl_router_roll_back(struct rl_router *router);

/* Queries. Lists of routes include those that are staged. */
void rl_router_list_routes(struct rl_router *router, const struct rl_route_filter *filter,
                           void (*visitor)(void *context, const struct rl_route *route), void *context);
/* In order, each route that the open transaction has put in or taken out. */
void rl_router_list_staged(struct rl_router *router,
                           void (*visitor)(void *context, const struct rl_route_step *step), void *context);
void rl_router_list_neighbours(struct rl_router *router,
                               void (*visitor)(void *context, const struct rl_neighbour *neighbour),
                               void *context);

struct rl_table_status {
    uint32_t table;
    enum rl_family family;
    const char *engine;
    size_t routes;
    const struct rl_share *shares; /* good until the next change */
    unsigned share_count;
};

void rl_router_list_tables(struct rl_router *router,
                           void (*visitor)(void *context, const struct rl_table_status *status),
                           void *context);

struct rl_table_shape {
    size_t nodes, bytes;
    double mean_depth;
    unsigned max_depth;
};

/* The table must exist. This may walk all of it. */
struct rl_table_shape rl_router_measure_table(struct rl_router *router, uint32_t id, enum rl_family family);
bool rl_router_lookup(struct rl_router *router, uint32_t table, const struct rl_addr *addr,
                      struct rl_route *route);

/* The same for many addresses, in order. One that has no route gives NULL. */
int rl_router_lookup_many(struct rl_router *router, uint32_t id, const struct rl_addr *addrs, size_t count,
                          void (*visitor)(void *context, const struct rl_route *route), void *context);

int rl_router_trace(struct rl_router *router, struct rl_trace *trace, const uint8_t *frame, size_t length);
bool rl_router_is_running(struct rl_router *router, uint16_t interface);
struct rl_port *rl_router_port(struct rl_router *router, uint16_t number);

/* Counters only ever rise, also when an id is used again. */
struct rl_counters rl_router_counters(struct rl_router *router);
uint64_t rl_router_worker_packets(struct rl_router *router, unsigned worker);
struct rl_interface_counters rl_router_interface_counters(struct rl_router *router, uint16_t interface);
/* Only their `drops`. A port's own are as rl_router_counters() last read them. */
struct rl_counters rl_router_interface_drops(struct rl_router *router, uint16_t id);
struct rl_tally rl_router_rule_counters(struct rl_router *router, uint32_t counter);

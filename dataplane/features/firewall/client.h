/* The firewall, as the control plane sees it. All of these need the writer's lock. */
#pragma once

#include "features/firewall/spec.h"
#include "pipeline/report.h"

struct rl_router;

typedef void rl_bytes_visitor(void *context, const void *bytes, size_t size);

/*
 * These take effect with the transaction. A ruleset, unless it is NULL, needs names, and if it tracks a table
 * of connections. A new table takes over the old one's connections, and a `limit` of 0 leaves none.
 */
int rl_firewall_stage_ruleset(struct rl_router *router, const struct rl_ruleset_spec *spec);
int rl_firewall_stage_set(struct rl_router *router, unsigned number, const struct rl_set_spec *spec);
int rl_firewall_stage_names(struct rl_router *router, const void *names, size_t size);
int rl_firewall_stage_connections(struct rl_router *router, uint32_t limit);

/* For a set that rules change. See rl_set_merge(). */
void rl_firewall_merge_set(struct rl_router *router, unsigned number, const void *elements, size_t size);
void rl_firewall_list_set(struct rl_router *router, unsigned number, rl_bytes_visitor *visit, void *context);

/* Returns the pipe from which to read the lines of `log` statements. It ends when the router does. */
int rl_firewall_open_log(struct rl_router *router);

void rl_firewall_list_tallies(struct rl_router *router,
                              void (*visit)(void *context, const struct rl_tally *tally), void *context);
struct rl_firewall_counters rl_firewall_count(struct rl_router *router);

/* Returns how many connections match. It shows each one's record to `visit`, if given, and may `kill` it. */
size_t rl_firewall_select(struct rl_router *router, const struct rl_connection_filter *filter, bool kill,
                          rl_bytes_visitor *visit, void *context);

/* Takes the records that a router before this one listed. */
void rl_firewall_adopt(struct rl_router *router, const void *records, size_t size);

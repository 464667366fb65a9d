/* Checks a table's lookup engine against its routes, through the router's own interface alone. */
#pragma once

#include "runtime/router.h"

struct rl_mismatch {
    struct rl_addr addr;
    bool has_expected, has_found;
    struct rl_route expected, found;
};

/*
 * `usable` selects the routes that may forward, in one table and one family. Reports one address in each of
 * the first `limit` ranges that do not get their best route. It needs the writer's lock.
 */
int rl_audit_table(struct rl_router *router, const struct rl_route_filter *usable, size_t limit,
                   void (*visitor)(void *context, const struct rl_mismatch *mismatch), void *context);

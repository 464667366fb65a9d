/*
 * The routes cut the address space into ranges that each have one right answer. Both ends of every range are
 * looked up, and so are evenly spaced addresses between them, where a deleted route may have lingered.
 */
#include "runtime/audit.h"

#include "base/error.h"

#include <rte_common.h>

#include <stdlib.h>

/* A table's ranges share this many lookups between their ends, within these bounds for each. */
#define SAMPLES (1U << 24)
#define LEAST_SAMPLES 16U
#define MOST_SAMPLES 1024U

/* An address of either family, in the high bits. */
__extension__ typedef unsigned __int128 position;

struct audit {
    struct rl_router *router;
    uint32_t table;
    enum rl_family family;
    struct rl_route *routes;
    size_t count, samples, reports_left;
    position next; /* the first address that has not been checked */
    bool finished;
    void (*visitor)(void *context, const struct rl_mismatch *mismatch);
    void *context;
};

static position first_of(const struct rl_route *route)
{
    uint64_t halves[2];

    memcpy(halves, route->prefix.addr.bytes, sizeof(halves));
    return (position)__builtin_bswap64(halves[0]) << 64 | __builtin_bswap64(halves[1]);
}

static position last_of(const struct rl_route *route)
{
    return first_of(route) | (route->prefix.length < 128 ? ~(position)0 >> route->prefix.length : 0);
}

/* A prefix comes before those inside it, and its best route before its others. */
static int in_order(const void *left, const void *right)
{
    const struct rl_route *a = left, *b = right;

    if (first_of(a) != first_of(b))
        return first_of(a) < first_of(b) ? -1 : 1;
    if (a->prefix.length != b->prefix.length)
        return a->prefix.length - b->prefix.length;
    if (a->metric != b->metric)
        return a->metric < b->metric ? -1 : 1;
    return a->owner != b->owner ? a->owner - b->owner : (int)a->group - (int)b->group;
}

static bool check_address(struct audit *audit, position at, const struct rl_route *expected)
{
    const uint64_t halves[] = {__builtin_bswap64(at >> 64), __builtin_bswap64(at)};
    const struct rl_addr addr = rl_addr_from(audit->family, halves);
    struct rl_route found = {0};
    const bool has_found = rl_router_lookup(audit->router, audit->table, &addr, &found);

    if (expected && has_found
            ? found.prefix.length == expected->prefix.length && found.group == expected->group
            : !expected && !has_found)
        return true;
    audit->visitor(audit->context, &(struct rl_mismatch){addr, expected != NULL, has_found,
                                                         expected ? *expected : found, found});
    audit->finished = --audit->reports_left == 0;
    return false;
}

/* Checks the range from `next` to `last`, which may be empty. */
static void check_through(struct audit *audit, position last, const struct rl_route *expected)
{
    const position first = audit->next;
    position step = (position)1 << (128 - (audit->family == RL_IP4 ? 24 : 48)); /* the usual longest prefix */

    if (audit->finished || first > last)
        return;
    audit->next = last + 1;
    if (step < (last - first) / audit->samples)
        step = (last - first) / audit->samples + 1;

    bool sound = check_address(audit, first, expected) && check_address(audit, last, expected);

    for (position at = first; sound && last - at >= step; at += step)
        sound = check_address(audit, at + step, expected);
    audit->finished |= last == ~(position)0;
}

static void check_ranges(struct audit *audit)
{
    const struct rl_route *around[1 + 129] = {NULL}; /* no route, then the prefixes that are open */
    unsigned depth = 0;

    for (size_t i = 0; i < audit->count; i++) {
        const struct rl_route *route = &audit->routes[i];

        if (depth && first_of(around[depth]) == first_of(route) && last_of(around[depth]) == last_of(route))
            continue;
        for (; depth && last_of(around[depth]) < first_of(route); depth--)
            check_through(audit, last_of(around[depth]), around[depth]);
        if (first_of(route))
            check_through(audit, first_of(route) - 1, around[depth]);
        around[++depth] = route;
    }
    for (; depth; depth--)
        check_through(audit, last_of(around[depth]), around[depth]);
    check_through(audit, ~(position)0, NULL);
}

/* Only counts, until there is room. */
static void collect(void *context, const struct rl_route *route)
{
    struct audit *audit = context;

    if (audit->routes)
        audit->routes[audit->count] = *route;
    audit->count++;
}

int rl_audit_table(struct rl_router *router, const struct rl_route_filter *usable, size_t limit,
                   void (*visitor)(void *context, const struct rl_mismatch *mismatch), void *context)
{
    struct audit audit = {router,
                          usable->table,
                          usable->family,
                          .reports_left = limit,
                          .finished = !limit,
                          .visitor = visitor,
                          .context = context};

    rl_router_list_routes(router, usable, collect, &audit);
    audit.routes = calloc(audit.count + 1, sizeof(*audit.routes));
    if (!audit.routes)
        return rl_fail_memory("the audit");
    audit.samples = RTE_MAX(RTE_MIN(SAMPLES / (audit.count + 1), MOST_SAMPLES), LEAST_SAMPLES);
    audit.count = 0;
    rl_router_list_routes(router, usable, collect, &audit);
    qsort(audit.routes, audit.count, sizeof(*audit.routes), in_order);
    check_ranges(&audit);
    free(audit.routes);
    return 0;
}

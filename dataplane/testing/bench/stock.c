/*
 * DPDK's own tables, unmodified. Each has a heap to itself, mapped as our tables are: both sides then have
 * the same page size, need no reserved huge pages, and cost only the pages that they touch.
 */
#include "base/bytes.h"
#include "base/error.h"
#include "base/memory.h"
#include "testing/bench/contender.h"

#include <rte_errno.h>
#include <rte_fib.h>
#include <rte_fib6.h>
#include <rte_lpm.h>
#include <rte_malloc.h>
#include <rte_vect.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define ROOT_BYTES (sizeof(uint32_t) << 24)
#define GROUP_BYTES (257 * sizeof(uint32_t)) /* with its place in a free list */
#define ROUTE_BYTES 512                      /* more than two nodes of a RIB, and their places in its ring */
#define SPARE_BYTES (8 * RL_HUGE_PAGE)
#define SPARE_GROUPS 64 /* for those that an insertion borrows */
#define LPM_VALUE_BITS 0x00ffffffU

struct stock {
    struct rl_contender contender;
    char name[16];
    void *memory;
    size_t bytes;
    int socket; /* DPDK's number for the heap */
    union {
        struct rte_lpm *lpm;
        struct rte_fib *fib;
        struct rte_fib6 *fib6;
    };
};

static struct stock *stock_of(struct rl_contender *contender)
{
    return container_of(contender, struct stock, contender);
}

/* The 256-entry groups that the library will want. rte_fib6 reserves a route's whole path, shared or not. */
static uint32_t groups_for(const struct rl_workload *workload)
{
    uint64_t *seen = rl_allocate((1 << 24) / 8, "a table");
    uint32_t groups = SPARE_GROUPS;

    if (!seen)
        return 0;
    for (size_t i = 0; i < workload->count; i++) {
        const struct rl_prefix *prefix = &workload->routes[i].prefix;
        const uint32_t head = rl_load_be32(prefix->addr.bytes) >> 8;

        if (prefix->length > 24 && (workload->family == RL_IP6 || !(seen[head / 64] >> head % 64 & 1))) {
            groups += (prefix->length - 24 + 7) / 8;
            seen[head / 64] |= UINT64_C(1) << head % 64;
        }
    }
    free(seen);
    return groups;
}

static void stock_destroy(struct stock *stock)
{
    rte_malloc_heap_memory_remove(stock->name, stock->memory, stock->bytes);
    rte_malloc_heap_destroy(stock->name);
    rl_unmap(stock->memory, stock->bytes);
    free(stock);
}

/* Takes what the library has just made, which is NULL if it failed. */
static struct rl_contender *stock_finish(struct stock *stock, const void *table, const char *what)
{
    stock->contender.owed += rl_thread_time();
    if (table)
        return &stock->contender;
    rl_fail(ENOMEM, "%s: %s", what, rte_strerror(rte_errno));
    stock_destroy(stock);
    return NULL;
}

static struct stock *stock_create(const struct rl_contender_kind *kind, const struct rl_workload *workload,
                                  uint32_t groups)
{
    static unsigned made;
    struct stock *stock = groups ? rl_allocate(sizeof(*stock), "a table") : NULL;

    if (!stock)
        return NULL;
    stock->contender = (struct rl_contender){kind, workload->family};
    (void)snprintf(stock->name, sizeof(stock->name), "bench%u",
                   __atomic_add_fetch(&made, 1, __ATOMIC_RELAXED));
    stock->bytes = RTE_ALIGN_CEIL(
        ROOT_BYTES + groups * GROUP_BYTES + workload->count * ROUTE_BYTES + SPARE_BYTES, RL_HUGE_PAGE);
    stock->memory = rl_map(stock->bytes, 0, "a table");
    if (!stock->memory) {
        free(stock);
        return NULL;
    }
    if (rte_malloc_heap_create(stock->name) ||
        rte_malloc_heap_memory_add(stock->name, stock->memory, stock->bytes, NULL, 0, RL_HUGE_PAGE)) {
        stock_finish(stock, NULL, "DPDK cannot make a heap");
        return NULL;
    }
    /* DPDK has zeroed it all, and keeps notes only at its ends. */
    madvise(RTE_PTR_ADD(stock->memory, RL_HUGE_PAGE), stock->bytes - 2 * RL_HUGE_PAGE, MADV_DONTNEED);
    stock->socket = rte_malloc_heap_get_socket(stock->name);
    stock->contender.owed = -rl_thread_time();
    return stock;
}

static int added(int result)
{
    return result < 0 ? rl_fail(ENOSPC, "it refuses a route: %s", rte_strerror(-result)) : 0;
}

static int lpm_insert(struct rl_contender *contender, const struct rl_route *route)
{
    return added(rte_lpm_add(stock_of(contender)->lpm, rl_load_be32(route->prefix.addr.bytes),
                             route->prefix.length, route->group));
}

static void lpm_lookup(struct rl_contender *contender, const void *keys, rl_result *results, size_t count)
{
    rte_lpm_lookup_bulk(stock_of(contender)->lpm, keys, (uint32_t *)results, count);
}

static uint32_t lpm_answer(const rl_result *results, size_t i)
{
    const uint32_t entry = rl_load32((const uint32_t *)results + i);

    return entry & RTE_LPM_LOOKUP_SUCCESS ? entry & LPM_VALUE_BITS : 0;
}

static void lpm_destroy(struct rl_contender *contender)
{
    rte_lpm_free(stock_of(contender)->lpm);
    stock_destroy(stock_of(contender));
}

struct rl_contender *rl_contender_of_rte_lpm(const struct rl_workload *workload)
{
    static const struct rl_contender_kind kind = {lpm_insert, lpm_lookup, lpm_answer, lpm_destroy};
    const struct rte_lpm_config config = {.max_rules = workload->count, .number_tbl8s = groups_for(workload)};
    struct stock *stock = stock_create(&kind, workload, config.number_tbl8s);

    if (!stock)
        return NULL;
    stock->lpm = rte_lpm_create(stock->name, stock->socket, &config);
    return stock_finish(stock, stock->lpm, "rte_lpm_create");
}

/* IPv6 addresses go as `void *`, since their type changes with DPDK's version. */
static int fib_insert(struct rl_contender *contender, const struct rl_route *route)
{
    const struct stock *stock = stock_of(contender);
    const struct rl_prefix *prefix = &route->prefix;

    if (contender->family == RL_IP4)
        return added(rte_fib_add(stock->fib, rl_load_be32(prefix->addr.bytes), prefix->length, route->group));
    return added(rte_fib6_add(stock->fib6, (const void *)prefix->addr.bytes, prefix->length, route->group));
}

static int fib_select(struct rl_contender *contender, unsigned variant)
{
    const struct stock *stock = stock_of(contender);
    const uint16_t usual = rte_vect_get_max_simd_bitwidth();

    /* DPDK keeps to 256 bits unless it is told otherwise. */
    rte_vect_set_max_simd_bitwidth(RTE_VECT_SIMD_512);

    const int error = contender->family == RL_IP4 ? rte_fib_select_lookup(stock->fib, variant)
                                                  : rte_fib6_select_lookup(stock->fib6, variant);

    rte_vect_set_max_simd_bitwidth(usual);
    return error ? rl_fail(ENOTSUP, "this CPU, or this build of DPDK, does not run it") : 0;
}

static void fib_lookup(struct rl_contender *contender, const void *keys, rl_result *results, size_t count)
{
    if (contender->family == RL_IP4)
        rte_fib_lookup_bulk(stock_of(contender)->fib, (void *)keys, results, (int)count);
    else
        rte_fib6_lookup_bulk(stock_of(contender)->fib6, (void *)keys, results, (int)count);
}

static uint32_t fib_answer(const rl_result *results, size_t i)
{
    return results[i];
}

static void fib_destroy(struct rl_contender *contender)
{
    if (contender->family == RL_IP4)
        rte_fib_free(stock_of(contender)->fib);
    else
        rte_fib6_free(stock_of(contender)->fib6);
    stock_destroy(stock_of(contender));
}

struct rl_contender *rl_contender_of_rte_fib(const struct rl_workload *workload, unsigned entry_bytes)
{
    static const struct rl_contender_kind kind = {fib_insert, fib_lookup, fib_answer, fib_destroy,
                                                  .select = fib_select};
    const bool narrow = entry_bytes == sizeof(uint16_t);
    const uint32_t wanted = groups_for(workload);
    const uint32_t groups = narrow ? RTE_MIN(wanted, (uint32_t)INT16_MAX) : wanted;
    struct stock *stock = stock_create(&kind, workload, groups);

    if (!stock)
        return NULL;
    if (workload->family == RL_IP4) {
        struct rte_fib_conf config = {.type = RTE_FIB_DIR24_8,
                                      .max_routes = (int)workload->count,
                                      .dir24_8 = {narrow ? RTE_FIB_DIR24_8_2B : RTE_FIB_DIR24_8_4B, groups}};

        stock->fib = rte_fib_create(stock->name, stock->socket, &config);
        return stock_finish(stock, stock->fib, "rte_fib_create");
    }
    struct rte_fib6_conf config = {.type = RTE_FIB6_TRIE,
                                   .max_routes = (int)workload->count,
                                   .trie = {narrow ? RTE_FIB6_TRIE_2B : RTE_FIB6_TRIE_4B, groups}};

    stock->fib6 = rte_fib6_create(stock->name, stock->socket, &config);
    return stock_finish(stock, stock->fib6, "rte_fib6_create");
}

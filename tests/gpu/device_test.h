/* What gpu_check.c and gpu_bench.c share: a device, tables on it, and a way to give up. */
#pragma once

#include "base/error.h"
#include "lookup/fib.h"
#include "lookup/gpu/batch.h"

#include <stdio.h>
#include <stdlib.h>

static struct rl_nodes nodes;

static void require(bool condition, const char *what)
{
    const char *error = nodes.gpu ? rl_gpu_describe(nodes.gpu).error : NULL;

    if (!condition || error) {
        printf("%s\n", error ? error : what);
        exit(1);
    }
}

static void open_device(void)
{
    require(rl_nodes_init(&nodes, RL_MAX_NODES) == 0, rl_error_text());
    nodes.gpu = rl_gpu_open();
    require(nodes.gpu, rl_error_text());
}

static struct rl_fib *create_fib(const struct rl_engine *engine, enum rl_family family)
{
    struct rl_fib *fib = rl_fib_create(engine, family, &nodes);

    require(fib, rl_error_text());
    return fib;
}

static void insert(struct rl_fib *fib, const struct rl_prefix *prefix, uint32_t value)
{
    require(rl_nodes_reserve(&nodes, rl_fib_bytes_needed(fib, prefix->length)) == 0, rl_error_text());
    rl_fib_insert(fib, prefix, value);
}

static uint64_t draw(void)
{
    static uint64_t state;

    return rl_hash_word(rl_hash_word(++state, 1), 2);
}

static struct rl_addr draw_inside(const struct rl_prefix *prefix)
{
    struct rl_addr addr = prefix->addr;
    const uint64_t bits[] = {draw(), draw()};

    for (unsigned bit = prefix->length; bit < 8 * rl_addr_size(addr.family); bit++)
        addr.bytes[bit / 8] |= (bits[bit / 64] >> bit % 64 & 1) << (7 - bit % 8);
    return addr;
}

/* Sets one of any number of keys. */
static void set_key(void *keys, size_t i, const struct rl_addr *addr)
{
    union rl_keys one;

    rl_keys_set(&one, addr->family, 0, addr->bytes);
    memcpy((uint8_t *)keys + i * rl_addr_size(addr->family), &one, rl_addr_size(addr->family));
}

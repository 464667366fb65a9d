#include "lookup/fib.h"

#include "base/memory.h"
#include "lookup/gpu/gpu.h"
#include "lookup/range_index.h"

#include <stdlib.h>

/* The sizes at which a table moves to a larger root. It moves back at a quarter of them. */
#define WIDE_ROUTES 512
#define DIR24_ROUTES 20000

/*
 * A small table takes twenty times the memory in 256-way nodes that it does in an LPC-trie, but is quicker.
 * With more tables than this, the memory matters more.
 */
#define MANY_TABLES 128

/* The most that are worth reading after each change, at about 0.3 ms a thousand. */
#define INDEX_NODES 8192

enum rl_engine_choice rl_engine_choice_named(const char *name)
{
    static const char *const names[] = {
        [RL_ENGINE_AUTO] = "auto", [RL_ENGINE_DIR24_8] = "dir24_8", [RL_ENGINE_TRIE256] = "trie256",
        [RL_ENGINE_LPC] = "lpc",   [RL_ENGINE_GPU] = "gpu",
    };

    for (unsigned choice = 0; choice < RTE_DIM(names); choice++)
        if (strcmp(name, names[choice]) == 0)
            return choice;
    return RL_ENGINE_AUTO;
}

const struct rl_engine *rl_engine_for(enum rl_engine_choice choice, enum rl_family family, size_t routes,
                                      const struct rl_engine *current)
{
    const bool huge = routes >= DIR24_ROUTES / (current && current->root_bits == RL_DIR24_BITS ? 4 : 1);

    if (choice == RL_ENGINE_GPU)
        return &rl_gpu_engine;
    if (choice == RL_ENGINE_LPC)
        return &rl_lpc;
    if (family == RL_IP4 && (choice == RL_ENGINE_DIR24_8 || (choice == RL_ENGINE_AUTO && huge)))
        return &rl_dir24_8;
    if (family == RL_IP6 && huge)
        return &rl_trie256_dir24;
    return routes >= WIDE_ROUTES / (current == &rl_trie256_wide ? 4 : 1) ? &rl_trie256_wide : &rl_trie256;
}

enum rl_engine_choice rl_engine_choice_among(size_t tables, size_t routes, const struct rl_engine *current)
{
    const bool many = tables > MANY_TABLES / (current == &rl_lpc ? 4 : 1);

    return many && rl_engine_for(RL_ENGINE_TRIE256, RL_IP6, routes, current) == &rl_trie256 ? RL_ENGINE_LPC
                                                                                            : RL_ENGINE_AUTO;
}

struct rl_fib *rl_fib_create(const struct rl_engine *engine, enum rl_family family, struct rl_nodes *nodes)
{
    struct rl_fib *fib = rl_allocate_aligned(sizeof(*fib), "a table");

    if (!fib)
        return NULL;
    *fib = (struct rl_fib){
        .engine = engine, .root_bits = engine->root_bits, .family = family, .bare = true, .nodes = nodes};
    if (engine->init(fib)) {
        free(fib);
        return NULL;
    }
    return fib;
}

void rl_fib_destroy(struct rl_fib *fib)
{
    if (!fib)
        return;
    fib->engine->release(fib);
    free(fib->range_index);
    free(fib->withdrawn);
    free(fib);
}

struct rl_fib_stats rl_fib_measure(const struct rl_fib *fib, const uint32_t *count_by_length)
{
    struct rl_fib_stats stats = {.bytes = fib->range_index ? fib->range_index->bytes : 0};

    fib->engine->measure(fib, count_by_length, &stats);
    return stats;
}

size_t rl_fib_bytes_needed(const struct rl_fib *fib, unsigned length)
{
    return fib->engine->bytes_needed(fib, length);
}

static void withdraw_index(struct rl_fib *fib)
{
    if (fib->range_index) {
        fib->withdrawn = fib->range_index;
        rl_publish(fib->range_index, NULL);
    }
}

/* An IPv6 range index leads on into 256-way nodes. */
static bool is_indexable(const struct rl_fib *fib)
{
    return fib->node_count <= INDEX_NODES &&
           (fib->root ? fib->root_bits < RL_DIR24_BITS : fib->family == RL_IP4);
}

void rl_fib_commit(struct rl_fib *fib, bool among_many)
{
    free(fib->withdrawn);
    fib->withdrawn = NULL;
    if (fib->engine->commit)
        fib->engine->commit(fib);
    if (among_many && !fib->range_index && is_indexable(fib))
        rl_publish(fib->range_index, rl_range_index_create(fib));
}

static void set_fallback(struct rl_fib *fib, uint32_t leaf)
{
    rl_publish(fib->fallback, ((fib->fallback >> 32) + 1) << 32 | leaf);
}

void rl_fib_insert(struct rl_fib *fib, const struct rl_prefix *prefix, uint32_t value)
{
    withdraw_index(fib);
    if (prefix->length && fib->bare)
        rl_publish(fib->bare, false);
    if (prefix->length)
        fib->engine->insert(fib, prefix, rl_leaf(value, prefix->length));
    else
        set_fallback(fib, rl_leaf(value, 0));
}

void rl_fib_remove(struct rl_fib *fib, const struct rl_prefix *prefix, uint32_t cover)
{
    withdraw_index(fib);
    if (prefix->length)
        fib->engine->remove(fib, prefix, rl_leaf_length(cover) ? cover : 0);
    else
        set_fallback(fib, 0);
}

uint32_t rl_fib_lookup_one(const struct rl_fib *fib, const struct rl_addr *addr)
{
    union rl_keys keys;
    uint32_t leaf;

    rl_keys_set(&keys, addr->family, 0, addr->bytes);
    rl_fib_lookup(fib, addr->family, &keys, &leaf, 1);
    return leaf;
}

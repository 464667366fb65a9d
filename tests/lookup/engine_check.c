/*
 * Checks a lookup engine under seeded random changes. test_engines.py runs it:
 *
 *     engine_check reference|stock|starved|concurrent ENGINE 4|6 SEED
 *
 * With an even seed most prefixes crowd one small subnet. `starved` is `reference` with a malloc() that often
 * fails. It prints how many answers it compared, or exits with 1 at the first wrong one.
 */
#include "base/eal.h"
#include "base/error.h"
#include "base/rcu.h"
#include "lookup/gpu/gpu.h"
#include "lookup/lookahead.h"
#include "lookup/mixed.h"

#include <rte_lpm.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PREFIXES 600
#define CHANGES 4000
#define STABLE (PREFIXES / 4) /* these never change while a reader runs */
#define READS_WANTED 2000000

/* The naive reference is this list. A prefix's value in the table is its index plus one. */
static struct rl_prefix prefixes[PREFIXES];
static bool present[PREFIXES];

static enum rl_family family;
static struct rl_nodes nodes;
static struct rl_fib *fib, *empty;
static struct rte_rcu_qsbr *rcu;
static struct rl_gpu_stream *device; /* only for the gpu engine */
static unsigned device_period;       /* it is asked in one turn of this many */
static uint64_t compared;
static bool finished, starved;

static void require(bool condition, const char *what)
{
    if (!condition) {
        printf("%s, after %lu answers\n", what, compared);
        exit(1);
    }
}

static uint32_t draw(uint64_t *state, uint32_t bound)
{
    *state += 1;
    return rl_hash_word(rl_hash_word(*state, 1), 2) % bound;
}

/* The linker sends every malloc() here. */
void *__real_malloc(size_t bytes); // NOLINT(bugprone-reserved-identifier)
void *__wrap_malloc(size_t bytes)  // NOLINT(bugprone-reserved-identifier)
{
    static uint64_t state;

    return starved && !draw(&state, 8) ? NULL : __real_malloc(bytes);
}

/* An address that agrees with `base` in its first `bits`. */
static struct rl_addr near(uint64_t *state, const struct rl_addr *base, unsigned bits)
{
    struct rl_addr addr = rl_prefix_of(base, bits).addr;

    for (unsigned bit = bits; bit < 8 * rl_addr_size(family); bit++)
        addr.bytes[bit / 8] |= draw(state, 2) << (7 - bit % 8);
    return addr;
}

/* Mostly inside or just beside some prefix, where mistakes are. */
static struct rl_addr draw_address(uint64_t *state, unsigned known)
{
    const struct rl_prefix *prefix = &prefixes[draw(state, known)];

    return near(state, &prefix->addr, prefix->length - draw(state, RTE_MIN(prefix->length, 2) + 1));
}

static bool is_listed(const struct rl_prefix *prefix, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        if (prefixes[i].length == prefix->length && rl_addr_equal(&prefixes[i].addr, &prefix->addr))
            return true;
    return false;
}

/* Deeply nested, of every length. Few are short, since each of those repaints much of a 24-bit root. */
static void make_prefixes(uint64_t *state, bool crowded)
{
    const unsigned bits = 8 * rl_addr_size(family);

    prefixes[0] = (struct rl_prefix){.addr.family = family};
    for (unsigned count = 1; count < PREFIXES;) {
        const struct rl_addr addr = draw_address(state, count);
        const unsigned shortest = draw(state, 20) ? 12 : 1;

        prefixes[count] = rl_prefix_of(&addr, shortest + draw(state, bits - shortest + 1));
        if (crowded && count > PREFIXES / 10) {
            const struct rl_addr host = near(state, &prefixes[1].addr, bits - 10);

            prefixes[count] = rl_prefix_of(&host, bits - draw(state, 4));
        }
        count += !is_listed(&prefixes[count], count);
    }
    prefixes[0] = prefixes[PREFIXES - 1];
    prefixes[PREFIXES - 1] = (struct rl_prefix){.addr.family = family};
}

/* The longest of the first `count` prefixes that is present, contains `addr` and is shorter than `below`. */
static uint32_t reference(const struct rl_addr *addr, unsigned below, unsigned count)
{
    uint32_t best = 0;

    for (unsigned i = 0; i < count; i++)
        if (present[i] && prefixes[i].length < below &&
            (!best || prefixes[i].length > rl_leaf_length(best)) && rl_prefix_contains(&prefixes[i], addr))
            best = rl_leaf(i + 1, prefixes[i].length);
    return best;
}

static void toggle(unsigned i)
{
    present[i] = !present[i];
    if (present[i]) {
        require(rl_nodes_reserve(&nodes, rl_fib_bytes_needed(fib, prefixes[i].length)) == 0, rl_error_text());
        rl_fib_insert(fib, &prefixes[i], i + 1);
    } else {
        rl_fib_remove(fib, &prefixes[i], reference(&prefixes[i].addr, prefixes[i].length, PREFIXES));
    }
    const bool wants_index = i % 16 == 0;

    if (nodes.ids.retired || fib->withdrawn || wants_index || device || i % 8 == 1) {
        rl_rcu_wait(rcu);
        rl_fib_commit(fib, wants_index);
        rl_ids_recycle(&nodes.ids);
    }
}

/* A commit reserves nothing for a prefix that is there already. */
static void renew(unsigned i)
{
    const uint32_t busy = nodes.ids.busy;
    const void *free_cell = nodes.free_cells;

    if (present[i])
        rl_fib_insert(fib, &prefixes[i], i + 1);
    require(nodes.ids.busy == busy && nodes.free_cells == free_cell, "a prefix that was there took memory");
}

/* Two lookups that give the same leaves, each with half of its keys in an empty table. */
static void look_up_mixed(const union rl_keys *keys, uint32_t *leaves, unsigned count, unsigned advances)
{
    struct rl_mixed mixed;
    uint32_t found[RL_BURST];

    for (unsigned half = 0; half < 2; half++) {
        for (unsigned i = 0; i < count; i++)
            mixed.fibs[i] = i % 2 == half ? fib : empty;
        if (advances && count && family == RL_IP6) {
            rl_mixed_begin(&mixed, family, keys, found, count);
            for (unsigned i = 0; i < advances; i++)
                rl_mixed_advance(&mixed);
            rl_mixed_finish(&mixed, family);
        } else {
            rl_mixed_lookup(&mixed, family, keys, found, count);
        }
        for (unsigned i = 0; i < count; i++) {
            if (i % 2 == half)
                leaves[i] = found[i];
            else
                require(!found[i], "a leaf from another table");
        }
    }
}

static void look_up_ahead(const union rl_keys *keys, uint32_t *leaves, unsigned count, unsigned advances)
{
    struct rl_lookahead ahead = {0};

    rl_lookahead_begin(&ahead, fib, family, keys, leaves, count);
    while (advances--)
        rl_lookahead_advance(&ahead, family);
    rl_lookahead_finish(&ahead, fib, family, keys, leaves, count);

    /* A byte root gives no lengths, but a value here names its prefix. */
    for (unsigned i = 0; fib->byte_root && i < count; i++) {
        const uint32_t value = rl_leaf_value(leaves[i]);

        if (value && value < RL_BYTE_VALUES && rl_leaf_length(leaves[i]) == RL_DIR24_BITS)
            leaves[i] = rl_leaf(value, prefixes[value - 1].length);
    }
}

/* In each of the ways by turns. Only one thread calls it. */
static void look_up(const struct rl_addr *addrs, uint32_t *leaves, unsigned count)
{
    static unsigned turn;
    union rl_keys keys = {0};

    for (unsigned i = 0; i < count; i++)
        rl_keys_set(&keys, family, i, addrs[i].bytes);
    turn++;
    if (device && turn % device_period == 1 && rl_gpu_stream_lookup(device, fib, &keys, leaves, count))
        return;
    if (turn % 3 == 0)
        rl_fib_lookup(fib, family, &keys, leaves, count);
    else if (turn % 3 == 1)
        look_up_mixed(&keys, leaves, count, turn / 3 % 3);
    else
        look_up_ahead(&keys, leaves, count, turn / 3 % 3);
}

static void mirror(struct rte_lpm *stock, unsigned i)
{
    const uint32_t ip = rl_load_be32(prefixes[i].addr.bytes);
    const uint8_t length = prefixes[i].length;

    require((present[i] ? rte_lpm_add(stock, ip, length, i + 1) : rte_lpm_delete(stock, ip, length)) == 0,
            "rte_lpm refused a change");
}

static uint32_t stock_answer(const struct rte_lpm *stock, const struct rl_addr *addr)
{
    const uint32_t ip = rl_load_be32(addr->bytes);
    uint32_t entry;

    rte_lpm_lookup_bulk(stock, &ip, &entry, 1);
    return entry & RTE_LPM_LOOKUP_SUCCESS ? entry & ~RL_LEAF_CHILD : 0;
}

/* Against the reference or, if it is given, against a table that rte_lpm's own functions fill. */
static void compare(uint64_t *state, struct rte_lpm *stock)
{
    const unsigned usable = stock ? PREFIXES - 1 : PREFIXES; /* rte_lpm refuses the default route */

    for (unsigned change = 0; change < CHANGES; change++) {
        const unsigned changed = draw(state, usable);
        const unsigned count = 1 + draw(state, change % 8 ? 8 : RL_BURST);
        struct rl_addr addrs[RL_BURST];
        uint32_t leaves[RL_BURST];

        toggle(changed);
        if (change % 4 == 0)
            renew(draw(state, usable));
        if (stock)
            mirror(stock, changed);
        addrs[0] = near(state, &prefixes[changed].addr, prefixes[changed].length);
        for (unsigned i = 1; i < count; i++)
            addrs[i] = draw_address(state, PREFIXES);
        look_up(addrs, leaves, count);
        for (unsigned i = 0; i < count; i++, compared++)
            require(leaves[i] ==
                        (stock ? stock_answer(stock, &addrs[i]) : reference(&addrs[i], 129, PREFIXES)),
                    "a wrong leaf");
    }
}

/* An answer is right if it is some prefix that contains the address and is no shorter than the stable one. */
static void *read_meanwhile(void *seed)
{
    static struct rl_addr addrs[16 * RL_BURST];
    static uint32_t floors[RTE_DIM(addrs)];
    uint32_t leaves[RL_BURST];

    for (unsigned i = 0; i < RTE_DIM(addrs); i++) {
        addrs[i] = draw_address(seed, PREFIXES);
        floors[i] = reference(&addrs[i], 129, STABLE);
    }
    rte_rcu_qsbr_thread_online(rcu, 0);
    for (unsigned first = 0; !rl_acquire(finished); first = (first + RL_BURST) % RTE_DIM(addrs)) {
        look_up(addrs + first, leaves, RL_BURST);
        rte_rcu_qsbr_quiescent(rcu, 0);
        for (unsigned i = 0; i < RL_BURST; i++) {
            const uint32_t value = rl_leaf_value(leaves[i]);

            if (leaves[i] == floors[first + i])
                continue;
            require(value > STABLE && value <= PREFIXES, "a stable prefix lost its address");
            require(rl_prefix_contains(&prefixes[value - 1], &addrs[first + i]), "another address's leaf");
            require(leaves[i] == rl_leaf(value, prefixes[value - 1].length), "a leaf of the wrong length");
            require(rl_leaf_length(leaves[i]) >= rl_leaf_length(floors[first + i]), "a shorter prefix won");
        }
        rl_publish(compared, compared + RL_BURST);
    }
    rte_rcu_qsbr_thread_offline(rcu, 0);
    return NULL;
}

/* A device's answers are good only if no change comes between, so they need a pause now and then. */
static void await_device(void)
{
    const uint64_t before = rl_gpu_describe(nodes.gpu).counters.lookups;

    while (rl_gpu_works(nodes.gpu) && rl_gpu_describe(nodes.gpu).counters.lookups == before)
        usleep(100);
}

static void churn_under_a_reader(uint64_t *state)
{
    const unsigned changes = device ? CHANGES / 8 : CHANGES / 2; /* each upload is a round trip */
    uint64_t reader_state = ~*state;
    pthread_t reader;

    for (unsigned i = 0; i < STABLE; i++)
        toggle(i);
    require(pthread_create(&reader, NULL, read_meanwhile, &reader_state) == 0, "no thread");
    for (unsigned change = 0; change < changes || rl_acquire(compared) < READS_WANTED; change++) {
        toggle(STABLE + draw(state, PREFIXES - STABLE));
        if (device && change % 4 == 0)
            await_device();
    }
    rl_publish(finished, true);
    pthread_join(reader, NULL);
}

static const struct rl_engine *engine_named(const char *name)
{
    if (strcmp(name, "gpu") == 0)
        return &rl_gpu_engine;
    if (strcmp(name, "dir24_8") == 0)
        return &rl_dir24_8;
    if (strcmp(name, "lpc") == 0)
        return &rl_lpc;
    if (strcmp(name, "trie256_dir24") == 0)
        return &rl_trie256_dir24;
    return strcmp(name, "trie256") == 0 ? &rl_trie256 : &rl_trie256_wide;
}

static struct rte_lpm *create_stock(void)
{
    const struct rte_lpm_config config = {.max_rules = PREFIXES, .number_tbl8s = 2 * PREFIXES};

    require(rl_eal_start(RL_MEMORY_SMALL, 512) == 0, rl_error_text());
    struct rte_lpm *stock = rte_lpm_create("stock", SOCKET_ID_ANY, &config);

    require(stock != NULL, "no rte_lpm");
    return stock;
}

static void check_device(void)
{
    require(nodes.gpu, rl_error_text());
    require(rl_gpu_works(nodes.gpu), rl_gpu_describe(nodes.gpu).error);
}

/* Its batches are small, so that a burst takes two. */
static void open_device(unsigned period)
{
    nodes.gpu = rl_gpu_open();
    check_device();
    device = rl_gpu_stream_create(nodes.gpu, RL_BURST / 2, 2);
    device_period = period;
    check_device();
}

static size_t free_cells(void)
{
    size_t count = 0;

    for (void *const *cell = nodes.free_cells; cell; cell = *cell)
        count++;
    return count;
}

int main(int argc, char **argv)
{
    require(argc == 5, "usage: engine_check reference|stock|starved|concurrent ENGINE 4|6 SEED");
    uint64_t state = strtoull(argv[4], NULL, 10) << 32;

    family = argv[3][0] == '4' ? RL_IP4 : RL_IP6;
    rcu = rl_rcu_create(1);
    require(rcu && rl_nodes_init(&nodes, RL_MAX_NODES) == 0, rl_error_text());
    if (engine_named(argv[2]) == &rl_gpu_engine)
        open_device(strcmp(argv[1], "concurrent") == 0 ? 64 : 2);
    fib = rl_fib_create(engine_named(argv[2]), family, &nodes);
    empty = rl_fib_create(&rl_trie256, family, &nodes);
    require(fib && empty, rl_error_text());
    make_prefixes(&state, (state >> 32) % 2 == 0);
    starved = strcmp(argv[1], "starved") == 0;

    if (strcmp(argv[1], "concurrent") == 0)
        churn_under_a_reader(&state);
    else
        compare(&state, strcmp(argv[1], "stock") == 0 ? create_stock() : NULL);

    for (unsigned i = 0; i < PREFIXES; i++)
        if (present[i])
            toggle(i);
    if (starved) { /* what was put off is done when a change next comes by */
        starved = false;
        rl_fib_commit(fib, false);
        for (unsigned i = 0; i < 2 * PREFIXES; i++)
            toggle(i / 2);
    }
    if (device) {
        check_device();
        require(rl_gpu_describe(nodes.gpu).counters.lookups > 5000, "the device hardly answered");
    }
    require(rl_fib_measure(fib, (uint32_t[129]){0}).nodes <= 1, "an empty table still has nodes");
    rl_fib_commit(fib, false);
    require(nodes.ids.busy * RL_NODE_BYTES == free_cells() * RL_CELL_BYTES, "the pool has lost memory");
    printf("%lu\n", compared);
    return 0;
}

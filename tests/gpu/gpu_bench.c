/*
 * Measures the device against one CPU core by batch size, and compares all their answers:
 *
 *     gpu_bench [ADDRESSES] < PREFIXES
 *
 * The CPU has the engine that `auto` would choose. The device's times include both copies.
 */
#include "base/clock.h"
#include "device_test.h"
#include "lookup/lookahead.h"

#include <arpa/inet.h>

#define MOST_PREFIXES (4 << 20)
#define MOST_BATCHES 2000 /* in one measurement */
#define OVERLAP 3
#define PASSES 3 /* of which the quickest counts */
#define UPDATES 200

struct workload {
    struct rl_prefix *prefixes;
    size_t prefix_count;
    struct rl_fib *cpu, *gpu;
    uint8_t *keys;
    uint32_t *expected, *leaves;
    size_t count;
};

static void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);

    require(memory, "out of memory");
    return memory;
}

static bool parse(char *word, struct rl_prefix *prefix)
{
    struct rl_addr addr = {.family = strchr(word, ':') ? RL_IP6 : RL_IP4};
    char *slash = strchr(word, '/');
    char *end = NULL;

    if (!slash)
        return false;
    *slash = 0;

    const unsigned long length = strtoul(slash + 1, &end, 10);

    if (end == slash + 1 || *end || length > 8 * rl_addr_size(addr.family) ||
        inet_pton(addr.family == RL_IP4 ? AF_INET : AF_INET6, word, addr.bytes) != 1)
        return false;
    *prefix = rl_prefix_of(&addr, length);
    return true;
}

/* Takes each line's first word, unless it starts a comment. */
static void read_prefixes(struct workload loads[RL_FAMILIES])
{
    char *line = NULL;
    size_t room = 0;

    for (size_t number = 1; getline(&line, &room, stdin) > 0; number++) {
        char *word = strtok(line, " \t\r\n");
        struct rl_prefix prefix;

        if (!word || *word == '#')
            continue;
        if (!parse(word, &prefix)) {
            printf("line %zu does not start with a prefix, such as 192.0.2.0/24\n", number);
            exit(1);
        }
        struct workload *load = &loads[prefix.addr.family];

        require(load->prefix_count < MOST_PREFIXES, "too many prefixes");
        load->prefixes[load->prefix_count++] = prefix;
    }
    free(line);
    require(loads[RL_IP4].prefix_count + loads[RL_IP6].prefix_count, "there are no prefixes");
}

static void fill(struct rl_fib *fib, const struct workload *load)
{
    for (size_t i = 0; i < load->prefix_count; i++)
        insert(fib, &load->prefixes[i], 1 + i % 1000);
}

static const struct rl_prefix *draw_prefix(const struct workload *load)
{
    return &load->prefixes[(draw() >> 32) * load->prefix_count >> 32];
}

static double microseconds_since(uint64_t start)
{
    return (double)(rl_clock_now() - start) / RL_MICROSECOND;
}

/* In millions a second, like the next. */
static double cpu_rate(const struct workload *load, enum rl_family family)
{
    double best = 0;

    for (unsigned pass = 0; pass < PASSES; pass++) {
        const uint64_t start = rl_clock_now();

        for (size_t i = 0; i < load->count; i += RL_BURST) {
            const union rl_keys *keys = (const union rl_keys *)(load->keys + i * rl_addr_size(family));
            struct rl_lookahead ahead;

            if (family == RL_IP4) /* as a worker does */
                rl_lookahead_begin(&ahead, load->cpu, RL_IP4, keys, load->expected + i, RL_BURST);
            rl_fib_lookup(load->cpu, family, keys, load->expected + i, RL_BURST);
        }
        best = RTE_MAX(best, (double)load->count / microseconds_since(start));
    }
    return best;
}

static double device_rate(const struct workload *load, size_t batch_size, unsigned depth)
{
    struct rl_gpu_stream *stream = rl_gpu_stream_create(nodes.gpu, batch_size, depth);
    const size_t count = RTE_MIN(load->count, MOST_BATCHES * batch_size);
    double best = 0;

    require(stream, "no stream");
    for (unsigned pass = 0; pass < PASSES; pass++) {
        memset(load->leaves, 0xff, count * sizeof(*load->leaves));

        const uint64_t start = rl_clock_now();

        require(rl_gpu_stream_lookup(stream, load->gpu, load->keys, load->leaves, count), "no answer");
        best = RTE_MAX(best, (double)count / microseconds_since(start));
        require(memcmp(load->leaves, load->expected, count * sizeof(*load->leaves)) == 0, "a wrong leaf");
    }
    rl_gpu_stream_destroy(stream);
    return best;
}

static void measure_uploads(const struct workload *load)
{
    uint64_t before = rl_gpu_describe(nodes.gpu).counters.uploaded;
    uint64_t start = rl_clock_now();

    rl_fib_commit(load->gpu, false);
    printf("The first upload: %.0f ms, %.1f MiB. ", microseconds_since(start) / 1000,
           (double)(rl_gpu_describe(nodes.gpu).counters.uploaded - before) / (1 << 20));
    before = rl_gpu_describe(nodes.gpu).counters.uploaded;
    start = rl_clock_now();
    for (unsigned i = 0; i < UPDATES; i++) {
        const struct rl_prefix *prefix = draw_prefix(load);

        insert(load->cpu, prefix, 1 + i);
        insert(load->gpu, prefix, 1 + i);
        rl_fib_commit(load->gpu, false);
    }
    printf("One route's change: %.0f us, %.1f KiB.\n", microseconds_since(start) / UPDATES,
           (double)(rl_gpu_describe(nodes.gpu).counters.uploaded - before) / UPDATES / 1024);
}

static void measure(struct workload *load, enum rl_family family, size_t count)
{
    load->cpu = create_fib(rl_engine_for(RL_ENGINE_AUTO, family, load->prefix_count, NULL), family);
    load->gpu = create_fib(&rl_gpu_engine, family);
    load->count = count;
    load->keys = allocate(count, rl_addr_size(RL_IP6));
    load->expected = allocate(count, sizeof(*load->expected));
    load->leaves = allocate(count, sizeof(*load->leaves));
    fill(load->cpu, load);
    fill(load->gpu, load);
    for (size_t i = 0; i < count; i++) {
        const struct rl_addr addr = draw_inside(draw_prefix(load));

        set_key(load->keys, i, &addr);
    }
    printf("\nIPv%d: %zu routes, %zu addresses inside them\n", family == RL_IP4 ? 4 : 6, load->prefix_count,
           count);
    measure_uploads(load);

    const double cpu = cpu_rate(load, family);

    printf("One CPU core, %s, bursts of %d: %.1f million lookups a second\n", load->cpu->engine->name,
           RL_BURST, cpu);
    printf("%8s %14s %14s %14s %12s\n", "batch", "round trip, us", "alone, M/s", "overlapped", "against CPU");
    for (size_t size = RL_BURST; size <= count / 4; size *= 4) {
        const double alone = device_rate(load, size, 1);
        const double overlapped = device_rate(load, size, OVERLAP);

        printf("%8zu %14.1f %14.1f %14.1f %11.2fx\n", size, (double)size / alone, alone, overlapped,
               overlapped / cpu);
    }
}

int main(int argc, char **argv)
{
    const size_t count = argc > 1 ? strtoul(argv[1], NULL, 10) / RL_BURST * RL_BURST : 4 << 20;
    static struct workload loads[RL_FAMILIES];

    require(argc <= 2 && count >= 4 * RL_BURST, "usage: gpu_bench [ADDRESSES, at least 256] < PREFIXES");
    RL_FOREACH_FAMILY(family)
        loads[family].prefixes = allocate(MOST_PREFIXES, sizeof(struct rl_prefix));
    read_prefixes(loads);
    open_device();

    const struct rl_gpu_status status = rl_gpu_describe(nodes.gpu);

    printf("Device: %s%s\n", status.device,
           status.is_gpu ? "" : "\nIt is NOT a GPU, and these are no GPU's figures.");
    RL_FOREACH_FAMILY(family)
        if (loads[family].prefix_count)
            measure(&loads[family], family, count);
    return 0;
}

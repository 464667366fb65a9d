/* One of our engines as a contender, with the RIB that it has in a router, and optionally behind rules. */
#include "base/error.h"
#include "base/memory.h"
#include "lookup/classifier.h"
#include "lookup/gpu/gpu.h"
#include "lookup/lookahead.h"
#include "state/rib.h"
#include "testing/bench/contender.h"

#include <rte_common.h>

#include <errno.h>
#include <stdlib.h>

#define OWNER 1

struct ours {
    struct rl_contender contender;
    struct rl_fib *fib;
    struct rl_classifier *rules;  /* may be NULL */
    struct rl_gpu_stream *stream; /* likewise */
    size_t batch;
    unsigned depth;
    bool unanswered; /* the stream has failed a lookup */
    struct rl_rib rib;
    struct rl_nodes nodes;
};

static struct ours *ours_of(struct rl_contender *contender)
{
    return container_of(contender, struct ours, contender);
}

static int ours_insert(struct rl_contender *contender, const struct rl_route *route)
{
    struct ours *ours = ours_of(contender);

    if (rl_rib_reserve(&ours->rib, OWNER) ||
        rl_nodes_reserve(&ours->nodes, rl_fib_bytes_needed(ours->fib, route->prefix.length)))
        return -rl_error_code();
    rl_rib_insert(
        &ours->rib, &route->prefix,
        (struct rl_rib_route){.group = route->group, .owner = OWNER, .length = route->prefix.length});
    rl_fib_insert(ours->fib, &route->prefix, route->group);
    return 0;
}

/* There is no other reader, so a grace period takes no time. */
static void ours_commit(struct rl_contender *contender)
{
    struct ours *ours = ours_of(contender);

    rl_ids_recycle(&ours->nodes.ids);
    rl_fib_commit(ours->fib, false);
}

static void apply_rules(const struct rl_classifier *rules, enum rl_family family, const union rl_keys *keys,
                        uint32_t *leaves, unsigned count)
{
    struct rl_classifier_input input;
    struct rl_classifier_rows found;

    input.dst = keys;
    for (rl_packet_set rest = rl_classifier_classify(rules, family, &input, &found, count); rest;) {
        const unsigned i = rl_packet_set_pop(&rest);

        if (rl_classifier_next(rules, &found, i, 0) < rules->rule_count)
            leaves[i] = 0;
    }
}

static void ours_lookup(struct rl_contender *contender, const void *keys, rl_result *results, size_t count)
{
    struct ours *ours = ours_of(contender);
    const enum rl_family family = contender->family;

    if (ours->stream) {
        ours->unanswered |= !rl_gpu_stream_lookup(ours->stream, ours->fib, keys, (uint32_t *)results, count);
        return;
    }
    for (size_t done = 0; done < count; done += RL_BURST) {
        const union rl_keys *burst = RTE_PTR_ADD(keys, done * rl_addr_size(family));
        const unsigned size = RTE_MIN(count - done, (size_t)RL_BURST);
        uint32_t *leaves = (uint32_t *)results + done;
        struct rl_lookahead ahead;

        /* As a worker does. For IPv6 it goes a level at a time between other work, and here there is none. */
        if (family == RL_IP4 && size > 1)
            rl_lookahead_begin(&ahead, ours->fib, RL_IP4, burst, leaves, size);
        if (family == RL_IP4)
            rl_lookahead_finish(&ahead, ours->fib, RL_IP4, burst, leaves, size);
        else
            rl_fib_lookup(ours->fib, family, burst, leaves, size);
        if (ours->rules)
            apply_rules(ours->rules, family, burst, leaves, size);
    }
}

static uint32_t ours_answer(const rl_result *results, size_t i)
{
    return rl_leaf_value(rl_load32((const uint32_t *)results + i));
}

static void drop_rules(struct ours *ours)
{
    if (ours->rules)
        rl_classifier_release(ours->rules);
    free(ours->rules);
    ours->rules = NULL;
}

static void ours_destroy(struct rl_contender *contender)
{
    struct ours *ours = ours_of(contender);

    drop_rules(ours);
    rl_gpu_stream_destroy(ours->stream);
    rl_fib_destroy(ours->fib);
    if (ours->nodes.gpu)
        rl_gpu_close(ours->nodes.gpu);
    rl_rib_clear(&ours->rib);
    rl_nodes_release(&ours->nodes);
    free(ours);
}

static const struct rl_contender_kind kind = {ours_insert, ours_lookup, ours_answer, ours_destroy,
                                              ours_commit};

static int check_device(const struct ours *ours)
{
    const char *error = rl_gpu_describe(ours->nodes.gpu).error;

    return error || ours->unanswered ? rl_fail(ENODEV, "%s", error ? error : "the device gave no answer") : 0;
}

static int prepare_device(struct ours *ours, enum rl_engine_choice choice)
{
    if (choice != RL_ENGINE_GPU)
        return 0;
    ours->nodes.gpu = rl_gpu_open();
    return ours->nodes.gpu ? check_device(ours) : -ENOMEM;
}

int rl_contender_use_device(struct rl_contender *contender, size_t batch, unsigned depth,
                            struct rl_gpu_status *status)
{
    struct ours *ours = ours_of(contender);

    if (contender->kind != &kind || !ours->nodes.gpu || !batch || !depth)
        return rl_fail(EINVAL, "it has no device for such batches");
    if (ours->batch != batch || ours->depth != depth) {
        rl_gpu_stream_destroy(ours->stream);
        ours->stream = rl_gpu_stream_create(ours->nodes.gpu, batch, depth);
        ours->batch = batch;
        ours->depth = depth;
        contender->waits = true;
    }
    *status = rl_gpu_describe(ours->nodes.gpu);
    return check_device(ours);
}

struct rl_contender *rl_contender_of_ours(const struct rl_workload *workload, const char *engine)
{
    const enum rl_engine_choice choice = rl_engine_choice_named(engine);
    const enum rl_family family = workload->family;
    const int64_t start = rl_thread_time();
    struct ours *ours = rl_allocate(sizeof(*ours), "a table");

    if (!ours)
        return NULL;
    *ours = (struct ours){.contender = {&kind, family}, .rib.family = family};
    if (rl_nodes_init(&ours->nodes, RL_MAX_NODES) == 0 && prepare_device(ours, choice) == 0)
        ours->fib = rl_fib_create(rl_engine_for(choice, family, workload->count, NULL), family, &ours->nodes);
    ours->contender.owed = rl_thread_time() - start;
    if (ours->fib)
        return &ours->contender;
    ours_destroy(&ours->contender);
    return NULL;
}

struct rl_shape rl_contender_measure(struct rl_contender *contender)
{
    if (contender->kind != &kind)
        return (struct rl_shape){0};

    const struct ours *ours = ours_of(contender);
    const struct rl_fib_stats stats = rl_fib_measure(ours->fib, ours->rib.count_by_length);
    const double mean_depth = stats.routes ? (double)stats.total_depth / (double)stats.routes : 0;

    return (struct rl_shape){stats.nodes, mean_depth, stats.max_depth, stats.bytes};
}

static int build_rules(struct ours *ours, const struct rl_workload *prefixes)
{
    struct rl_match *matches = rl_allocate(prefixes->count * sizeof(*matches), "rules");
    const struct rl_match **list = rl_allocate(prefixes->count * sizeof(void *), "rules");
    int error = -ENOMEM;

    ours->rules = rl_allocate(sizeof(*ours->rules), "rules");
    if (matches && list && ours->rules) {
        for (size_t i = 0; i < prefixes->count; i++) {
            matches[i].dst = prefixes->routes[i].prefix;
            list[i] = &matches[i];
        }
        error = rl_classifier_build(ours->rules, ours->contender.family, list, prefixes->count);
    }
    free(matches);
    free(list);
    return error;
}

int rl_contender_set_rules(struct rl_contender *contender, const struct rl_workload *prefixes)
{
    if (contender->kind != &kind || prefixes->count > RL_MAX_RULES)
        return rl_fail(EINVAL, "it cannot have %zu rules", prefixes->count);
    drop_rules(ours_of(contender));

    const int error = prefixes->count ? build_rules(ours_of(contender), prefixes) : 0;

    if (error)
        drop_rules(ours_of(contender));
    return error;
}

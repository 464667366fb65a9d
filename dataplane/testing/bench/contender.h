/*
 * The contenders of `routelet bench lookup`: our engines and DPDK's libraries behind one interface, so that
 * one loop times them all. A contender belongs to one thread.
 *
 * *Keys* are addresses side by side, in the form that both sides look up: IPv4 as words in host order, and
 * IPv6 as it lies in a packet. An *answer* is the `group` of the route that matched, or 0.
 */
#pragma once

#include "lookup/gpu/status.h"
#include "state/spec.h"

/* Room for one answer, in whatever form the contender gives it. */
typedef uint64_t rl_result;

struct rl_contender {
    const struct rl_contender_kind *kind;
    enum rl_family family;
    int64_t owed; /* the time that making the empty table took, which the first insertion reports */
    bool waits;   /* for a device, so its lookups are timed by the clock */
};

struct rl_contender_kind {
    int (*insert)(struct rl_contender *contender, const struct rl_route *route);
    void (*lookup)(struct rl_contender *contender, const void *keys, rl_result *results, size_t count);
    uint32_t (*answer)(const rl_result *results, size_t i);
    void (*destroy)(struct rl_contender *contender);

    /* These are optional. */
    void (*commit)(struct rl_contender *contender); /* after some insertions */
    int (*select)(struct rl_contender *contender, unsigned variant);
};

/* The routes that a contender is to be sized for: distinct, of one family, and none of length 0. */
struct rl_workload {
    const struct rl_route *routes;
    size_t count;
    enum rl_family family;
};

struct rl_key_list {
    const uint8_t *bytes;
    size_t count; /* a multiple of every batch size */
};

struct rl_shape {
    size_t nodes; /* 0 if the contender does not tell */
    double mean_depth;
    unsigned max_depth;
    size_t bytes;
};

/* A RIB and a FIB, as a router's table has. */
struct rl_contender *rl_contender_of_ours(const struct rl_workload *workload, const char *engine);
struct rl_contender *rl_contender_of_rte_lpm(const struct rl_workload *workload);
struct rl_contender *rl_contender_of_rte_fib(const struct rl_workload *workload, unsigned entry_bytes);
void rl_contender_destroy(struct rl_contender *contender);

struct rl_shape rl_contender_measure(struct rl_contender *contender);

/* Ours only: puts rules before the table, each of which gives 0 for the keys in one of the prefixes. */
int rl_contender_set_rules(struct rl_contender *contender, const struct rl_workload *prefixes);

/* For `gpu` only: from now on the device answers, with `depth` batches under way. Fails if it ever has. */
int rl_contender_use_device(struct rl_contender *contender, size_t batch, unsigned depth,
                            struct rl_gpu_status *status);

/* Chooses among a library's lookup functions, by its own number for them. Fails if this CPU cannot run it. */
int rl_contender_select(struct rl_contender *contender, unsigned variant);

int64_t rl_thread_time(void);

/* These two return the thread's CPU time, or a negative error. */
int64_t rl_contender_insert(struct rl_contender *contender, const struct rl_workload *some);

/*
 * Looks up `count` keys from `first` on, round the list, `batch` to a call. With a batch of one, each lookup
 * waits for the answer before it: otherwise the processor would make batches of its own.
 */
int64_t rl_contender_time(struct rl_contender *contender, struct rl_key_list keys, size_t first, size_t count,
                          size_t batch);

/* The low byte of each key's answer. */
int rl_contender_answer(struct rl_contender *contender, struct rl_key_list keys, size_t batch,
                        uint8_t *answers);

/* Keys anywhere in routes that are drawn at random: all alike, or by Zipf's law with the first most often. */
void rl_keys_draw(const struct rl_workload *workload, bool zipf, uint64_t seed, uint8_t *keys, size_t count);

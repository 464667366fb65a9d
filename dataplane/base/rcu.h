/*
 * Reclamation under rte_rcu_qsbr. The writer waits out its grace periods, and then frees at once.
 * The service thread may never wait, so what it unlinks goes to a defer queue.
 */
#pragma once

#include "base/common.h"

#include <rte_rcu_qsbr.h>

/* Readers 0 to `readers` - 1 start registered and offline. Release it with free(). */
struct rte_rcu_qsbr *rl_rcu_create(unsigned readers);

/* Returns when no reader can still hold anything that was unlinked before the call. */
void rl_rcu_wait(struct rte_rcu_qsbr *rcu);

/* A member of each object that may go to a defer queue. */
struct rl_retired {
    struct rl_retired *next;
    void *memory;
    uint64_t token;
};

/* Oldest first. Its user provides the locking. */
struct rl_defer_queue {
    struct rte_rcu_qsbr *rcu;
    struct rl_retired *first, *last;
};

void rl_defer_queue_add(struct rl_defer_queue *deferred, struct rl_retired *entry, void *memory);

/* Frees what no reader can hold any more. */
void rl_defer_queue_reclaim(struct rl_defer_queue *deferred);

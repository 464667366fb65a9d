#include "base/rcu.h"

#include "base/error.h"

#include <rte_pause.h>

#include <stdlib.h>
#include <unistd.h>

struct rte_rcu_qsbr *rl_rcu_create(unsigned readers)
{
    const size_t bytes = RTE_CACHE_LINE_ROUNDUP(rte_rcu_qsbr_get_memsize(readers));
    struct rte_rcu_qsbr *rcu = aligned_alloc(RTE_CACHE_LINE_SIZE, bytes);

    if (!rcu) {
        rl_fail_memory("reclamation");
        return NULL;
    }
    rte_rcu_qsbr_init(rcu, readers);
    for (unsigned reader = 0; reader < readers; reader++)
        rte_rcu_qsbr_thread_register(rcu, reader);
    return rcu;
}

void rl_rcu_wait(struct rte_rcu_qsbr *rcu)
{
    const uint64_t token = rte_rcu_qsbr_start(rcu);

    /* A running reader answers within a burst. One that does not may need this very CPU to go on. */
    for (unsigned tries = 0; !rte_rcu_qsbr_check(rcu, token, false); tries++) {
        if (tries < 500)
            rte_pause();
        else
            usleep(20);
    }
}

void rl_defer_queue_add(struct rl_defer_queue *deferred, struct rl_retired *entry, void *memory)
{
    *entry = (struct rl_retired){.memory = memory, .token = rte_rcu_qsbr_start(deferred->rcu)};
    if (deferred->first)
        deferred->last->next = entry;
    else
        deferred->first = entry;
    deferred->last = entry;
}

void rl_defer_queue_reclaim(struct rl_defer_queue *deferred)
{
    while (deferred->first && rte_rcu_qsbr_check(deferred->rcu, deferred->first->token, false)) {
        void *memory = deferred->first->memory;

        deferred->first = deferred->first->next;
        free(memory);
    }
}

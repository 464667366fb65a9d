#include "base/pool.h"

#include "base/census.h"
#include "base/error.h"

#include <rte_errno.h>

#include <pthread.h>
#include <stdio.h>

#define CACHE_SIZE 256
#define STANDARD_COUNT 16383
#define JUMBO_COUNT 4095

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct rte_mempool *standard, *jumbo;

static struct rte_mempool *pool_get(const char *owner, uint32_t frame_length, unsigned count, int node)
{
    const unsigned room = frame_length <= RTE_MBUF_DEFAULT_DATAROOM ? RTE_MBUF_DEFAULT_DATAROOM
                                                                    : RTE_ALIGN_CEIL(RL_MAX_FRAME, 1024);
    char name[RTE_MEMPOOL_NAMESIZE];

    (void)snprintf(name, sizeof(name), "%s/%u/%u/%d", owner, room, count, node);
    pthread_mutex_lock(&lock);
    struct rte_mempool *pool = rte_mempool_lookup(name);

    if (!pool)
        pool = rte_pktmbuf_pool_create(name, count, CACHE_SIZE, RL_PACKET_NOTES, RTE_PKTMBUF_HEADROOM + room,
                                       node);
    pthread_mutex_unlock(&lock);
    if (!pool)
        rl_fail(ENOMEM, "no memory for %u packet buffers (%s); raise dataplane.memory, or add huge pages",
                count, rte_strerror(rte_errno));
    return pool;
}

bool rl_pools_start(void)
{
    standard = pool_get("shared", 0, STANDARD_COUNT, SOCKET_ID_ANY);
    return standard != NULL;
}

struct rte_mempool *rl_pool_shared(uint32_t frame_length)
{
    if (frame_length <= RTE_MBUF_DEFAULT_DATAROOM)
        return standard;
    /* Most routers never see a jumbo frame, and so never pay for this pool. */
    if (!rl_acquire(jumbo))
        rl_publish(jumbo, pool_get("shared", frame_length, JUMBO_COUNT, SOCKET_ID_ANY));
    return rl_acquire(jumbo);
}

struct rte_mempool *rl_pool_for_device(uint16_t device, uint32_t frame_length, unsigned count, int node)
{
    char owner[8];

    (void)snprintf(owner, sizeof(owner), "%u", device);
    return pool_get(owner, frame_length, count, node);
}

struct listing {
    rl_pool_visitor *visitor;
    void *context;
};

static void report(struct rte_mempool *pool, void *argument)
{
    const struct listing *listing = argument;
    char owner[RTE_MEMPOOL_NAMESIZE];

    (void)snprintf(owner, sizeof(owner), "%.*s", (int)strcspn(pool->name, "/"), pool->name);
    listing->visitor(listing->context, pool == rl_acquire(jumbo) ? "jumbo" : owner, pool->size,
                     rte_mempool_in_use_count(pool));
}

void rl_pools_list(rl_pool_visitor *visitor, void *context)
{
    /* A pool that is still being made has no buffers to count. */
    pthread_mutex_lock(&lock);
    if (standard)
        rte_mempool_walk(report, &(struct listing){visitor, context});
    pthread_mutex_unlock(&lock);
}

struct rte_mbuf *rl_packet_create(uint32_t length)
{
    struct rte_mempool *pool = length <= RL_MAX_FRAME ? rl_pool_shared(length) : NULL;
    struct rte_mbuf *packet = pool ? rte_pktmbuf_alloc(pool) : NULL;

    if (packet)
        rl_packet_set_length(packet, length);
    return packet;
}

struct rte_mbuf *rl_packet_copy(const void *frame, uint32_t length)
{
    struct rte_mbuf *packet = rl_packet_create(length);

    if (packet)
        memcpy(rl_packet_data(packet), frame, length);
    return packet;
}

void rl_pools_flush(void)
{
    struct rte_mempool *large = rl_acquire(jumbo);

    rte_mempool_cache_flush(NULL, standard);
    if (large)
        rte_mempool_cache_flush(NULL, large);
}

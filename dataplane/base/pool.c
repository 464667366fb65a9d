#include "base/pool.h"

#include "base/error.h"
#include "base/pool_usage.h"

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_mbuf_pool_ops.h>

#include <pthread.h>
#include <stdio.h>

#define CACHE_SIZE 256
#define STANDARD_COUNT 16383
#define JUMBO_COUNT 4095
#define SPARE_COUNT 8191 /* in a devices' pool, for buffers that are in rings, held, or on other devices */

/* A pool cannot grow, so it is made for this many devices. Without huge pages the heap cannot grow either. */
#define SHARERS 8
#define SHARERS_IN_FIXED_HEAP 4

/* What a pool is for. It is kept in the pool's private area. */
struct purpose {
    struct rte_pktmbuf_pool_private buffers;
    struct rte_mempool *next; /* of the devices' pools */
    unsigned unclaimed;
    int node;
    bool mapped;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct rte_mempool *standard, *jumbo, *device_pools;

static struct purpose *purpose_of(struct rte_mempool *pool)
{
    return rte_mempool_get_priv(pool);
}

static uint16_t room_for(uint32_t frame_length)
{
    return frame_length <= RTE_MBUF_DEFAULT_DATAROOM
               ? RTE_MBUF_DEFAULT_BUF_SIZE
               : RTE_PKTMBUF_HEADROOM + RTE_ALIGN_CEIL(RL_MAX_FRAME, 1024);
}

/*
 * DPDK lets no buffer cross a page. On small pages that gives each a page of its own, and puts all their
 * headers in one cache set. The flag that lifts the rule also leaves buffers with no address for DMA, so it
 * is only for a process without huge pages, which has no NIC.
 */
static unsigned flags_for(bool mapped)
{
    return mapped || rte_eal_has_hugepages() ? 0 : RTE_MEMPOOL_F_NO_IOVA_CONTIG;
}

/* The caller holds the lock. */
static struct rte_mempool *pool_create(const char *name, uint32_t frame_length, unsigned count, int node,
                                       bool mapped)
{
    struct rte_pktmbuf_pool_private buffers = {room_for(frame_length), RL_PACKET_NOTES + RL_PACKET_METADATA};
    const unsigned size = sizeof(struct rte_mbuf) + buffers.mbuf_priv_size + buffers.mbuf_data_room_size;
    struct rte_mempool *pool = rte_mempool_create_empty(name, count, size, CACHE_SIZE, sizeof(struct purpose),
                                                        node, flags_for(mapped));
    int code = pool ? rte_mempool_set_ops_byname(pool, rte_mbuf_best_mempool_ops(), NULL) : -rte_errno;

    if (pool && !code) {
        rte_pktmbuf_pool_init(pool, &buffers);
        code = rte_mempool_populate_default(pool);
    }
    if (!pool || code < 0) {
        rte_mempool_free(pool);
        rl_fail(ENOMEM,
                "no memory for %u packet buffers (%s); raise dataplane.buffers_mib, or add huge pages", count,
                rte_strerror(-code));
        return NULL;
    }
    rte_mempool_obj_iter(pool, rte_pktmbuf_init, NULL);
    *purpose_of(pool) = (struct purpose){buffers, .node = node, .mapped = mapped};
    return pool;
}

static struct rte_mempool *create_once(struct rte_mempool **pool, const char *name, uint32_t frame_length,
                                       unsigned count)
{
    pthread_mutex_lock(&lock);
    if (!*pool)
        rl_publish(*pool, pool_create(name, frame_length, count, SOCKET_ID_ANY, false));
    pthread_mutex_unlock(&lock);
    return rl_acquire(*pool);
}

bool rl_pools_start(void)
{
    return create_once(&standard, "shared", 0, STANDARD_COUNT) != NULL;
}

struct rte_mempool *rl_pool_shared(uint32_t frame_length)
{
    return frame_length <= RTE_MBUF_DEFAULT_DATAROOM ? standard : rl_acquire(jumbo);
}

struct rte_mempool *rl_pool_provide(uint32_t frame_length)
{
    struct rte_mempool *pool = rl_pool_shared(frame_length);

    return pool ? pool : create_once(&jumbo, "jumbo", frame_length, JUMBO_COUNT);
}

static bool can_serve(const struct purpose *purpose, uint32_t frame_length, unsigned count, int node,
                      bool mapped)
{
    return purpose->buffers.mbuf_data_room_size == room_for(frame_length) && purpose->unclaimed >= count &&
           purpose->node == node && purpose->mapped == mapped;
}

struct rl_pool_claim rl_pool_claim(uint32_t frame_length, unsigned count, int node, bool mapped)
{
    const unsigned sharers = rte_eal_has_hugepages() ? SHARERS : SHARERS_IN_FIXED_HEAP;
    const unsigned claimable = mapped ? count : count * sharers;
    struct rte_mempool **place = &device_pools;
    char name[RTE_MEMPOOL_NAMESIZE];
    unsigned number = 0;

    pthread_mutex_lock(&lock);
    for (; *place && !can_serve(purpose_of(*place), frame_length, count, node, mapped); number++)
        place = &purpose_of(*place)->next;
    (void)snprintf(name, sizeof(name), "devices%u", number);
    if (!*place && (*place = pool_create(name, frame_length, claimable + SPARE_COUNT, node, mapped)))
        purpose_of(*place)->unclaimed = claimable;

    struct rte_mempool *pool = *place;

    if (pool)
        purpose_of(pool)->unclaimed -= count;
    pthread_mutex_unlock(&lock);
    return (struct rl_pool_claim){pool, count};
}

void rl_pool_release(struct rl_pool_claim *claim)
{
    pthread_mutex_lock(&lock);
    if (claim->pool)
        purpose_of(claim->pool)->unclaimed += claim->count;
    pthread_mutex_unlock(&lock);
    claim->pool = NULL;
}

struct listing {
    rl_pool_visitor *visitor;
    void *context;
};

static void report(struct rte_mempool *pool, void *argument)
{
    const struct listing *listing = argument;

    listing->visitor(listing->context, pool->name, pool->size, rte_mempool_in_use_count(pool));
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

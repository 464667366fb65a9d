/*
 * The table of connections, which all cores share, since the two directions of a flow hash apart.
 *
 * An index of cache-line buckets leads from either tuple to the entry. It is read without a lock, and is only
 * a hint: a reader locks the entry, and then checks its tuple. Entries are never unmapped, so that is safe
 * even if one has just been reused. The table's own lock, which comes first, is for adding and removing.
 *
 * The index doubles as the table fills, a few buckets at a time, so that few connections need little cache.
 *
 * An entry is dead once it has expired. There is no timer: each addition clears away a few dead ones.
 */
#pragma once

#include "features/firewall/tcp.h"

#include <emmintrin.h>
#include <pthread.h>
#include <sched.h>

#define RL_BUCKET_SLOTS 16
#define RL_REFERENCE_BITS 25 /* of a slot: twice an entry's number, plus a direction. The rest is a tag. */

/* Linux's defaults, for how long an idle connection lasts. tcp.c has TCP's. */
#define RL_DATAGRAM_SECONDS 30 /* for UDP and ICMP */
#define RL_STREAM_SECONDS 120  /* for UDP that has been answered, and has gone on for a while: */
#define RL_STREAM_AGE (2 * RL_SECOND)
#define RL_OTHER_SECONDS 600

struct rl_connection {
    struct rl_flow flow;
    uint64_t expires; /* 0 if it is free, or has been killed */
    uint32_t serial;  /* 0 if it is free */
    bool busy;
    union {
        struct rl_tcp tcp;
        uint64_t born; /* if it is not TCP */
        uint32_t next_free;
    };
} __rte_cache_aligned;

/* While the index is doubling, each pair of buckets 2n and 2n + 1 below `unsplit` is still the bucket n. */
union rl_index_size {
    struct {
        uint32_t buckets, unsplit;
    };
    uint64_t word;
};

struct rl_connections {
    struct rl_connection *entries; /* the first is not used */
    uint32_t (*buckets)[RL_BUCKET_SLOTS];
    union rl_index_size size; /* published under the lock */
    uint32_t most_buckets;
    uint32_t limit;
    uint64_t seed;

    pthread_mutex_t lock __rte_cache_aligned;
    uint32_t used, touched; /* how many entries hold a connection, and how many ever have */
    uint32_t own;           /* how many of those in use hold the router's own flows */
    uint32_t first_free;
    uint32_t hand; /* as on a clock: the last entry that was considered for removal */
    uint32_t serial;
    uint64_t created, evicted;
};

/* Memory is touched as it is needed: with `huge`, a huge page at a time. */
struct rl_connections *rl_connections_create(uint32_t limit, uint64_t seed, bool huge);
void rl_connections_destroy(struct rl_connections *table);

RL_INLINE void rl_connection_lock(struct rl_connection *connection)
{
    while (__atomic_exchange_n(&connection->busy, true, __ATOMIC_ACQUIRE))
        for (unsigned spins = 0; rl_acquire(connection->busy); spins++)
            if (spins > 1000) /* its holder has lost its CPU */
                sched_yield();
}

RL_INLINE void rl_connection_unlock(struct rl_connection *connection)
{
    rl_publish(connection->busy, false);
}

RL_INLINE union rl_index_size rl_index_size_of(const struct rl_connections *table)
{
    return (union rl_index_size){.word = rl_acquire(table->size.word)};
}

/* Without the table's lock, a miss there counts only if the size is still the same. */
RL_INLINE uint32_t *rl_bucket_of(const struct rl_connections *table, union rl_index_size size, uint64_t hash)
{
    const uint32_t number = (hash >> 32) * size.buckets >> 32;

    return table->buckets[unlikely(number < size.unsplit) ? number / 2 : number];
}

RL_INLINE uint32_t rl_tag_of(uint64_t hash)
{
    const uint32_t tag = (uint32_t)hash >> RL_REFERENCE_BITS;

    return tag + !tag;
}

/* A bit for each slot of the bucket that has this tag. An empty slot has the tag 0. */
RL_INLINE unsigned rl_bucket_match(const uint32_t *bucket, uint32_t tag)
{
    __m128i tags[4];

    for (size_t i = 0; i < RTE_DIM(tags); i++)
        tags[i] = _mm_srli_epi32(_mm_load_si128((const __m128i *)bucket + i), RL_REFERENCE_BITS);
    return _mm_movemask_epi8(
        _mm_cmpeq_epi8(_mm_packs_epi16(_mm_packs_epi32(tags[0], tags[1]), _mm_packs_epi32(tags[2], tags[3])),
                       _mm_set1_epi8((char)tag)));
}

RL_INLINE struct rl_connection *rl_connection_at(const struct rl_connections *table, uint32_t slot)
{
    return &table->entries[(slot & ((1U << RL_REFERENCE_BITS) - 1)) / 2];
}

/* The live connection that has this tuple, locked; or NULL. `matches` is from rl_bucket_match(). */
RL_INLINE struct rl_connection *rl_connection_among(const struct rl_connections *table,
                                                    const uint32_t *bucket, unsigned matches,
                                                    const union rl_tuple *tuple, uint64_t now,
                                                    uint8_t *direction)
{
    for (; matches; matches &= matches - 1) {
        const uint32_t slot = rl_acquire(bucket[__builtin_ctz(matches)]);
        struct rl_connection *connection = rl_connection_at(table, slot);

        rl_connection_lock(connection);
        if (connection->expires > now && rl_tuple_equal(&connection->flow.tuples[slot % 2], tuple)) {
            *direction = slot % 2;
            return connection;
        }
        rl_connection_unlock(connection);
    }
    return NULL;
}

struct rl_connection *rl_connection_find(const struct rl_connections *table, const union rl_tuple *tuple,
                                         uint64_t now, uint8_t *direction);

/* The entry, locked, if it still holds the connection of this serial number; or NULL. */
struct rl_connection *rl_connection_revisit(const struct rl_connections *table, uint32_t entry,
                                            uint32_t serial);

/*
 * With the table's lock, for a flow whose tuples no live connection has. Returns its entry, locked and yet to
 * be given an expiry, or NULL if there is no room. The router's own flows have some room besides.
 */
struct rl_connection *rl_connection_add(struct rl_connections *table, const struct rl_flow *flow,
                                        uint64_t now);

/* Calls `visit` with each live connection, locked. If it returns false, the connection is killed. */
void rl_connections_visit(struct rl_connections *table, uint64_t now,
                          bool (*visit)(void *context, const struct rl_connection *connection),
                          void *context);

struct rl_connection_record rl_connection_describe(const struct rl_connection *connection);

/* Adds a connection that another table had, unless it has expired, clashes or finds no room. */
void rl_connections_adopt(struct rl_connections *table, const struct rl_connection_record *record,
                          uint64_t now);

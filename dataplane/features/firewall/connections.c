#include "features/firewall/connections.h"

#include "base/memory.h"

#include <stdlib.h>

#define OWN_ROOM 65536     /* beyond the limit, for the router's own flows */
#define SWEPT_FOR_EACH 2   /* so that dead entries go faster than new ones come */
#define MOST_CONSIDERED 64 /* for eviction, before a new connection is refused */
#define PREFETCH_AHEAD 4
#define LEAST_BUCKETS 256
#define SPLIT_FOR_EACH 4 /* addition, so that the last bucket to be split is hardly fuller than the first */

_Static_assert(sizeof(struct rl_connection) == 3 * (size_t)RTE_CACHE_LINE_SIZE,
               "a connection is three lines");
_Static_assert(2 * (1 + RL_MOST_CONNECTIONS + OWN_ROOM) <= 1U << RL_REFERENCE_BITS, "a slot can name each");

static size_t entries_size(const struct rl_connections *table)
{
    return (1 + (size_t)table->limit + OWN_ROOM) * sizeof(*table->entries);
}

static size_t buckets_size(const struct rl_connections *table)
{
    return table->most_buckets * sizeof(*table->buckets);
}

struct rl_connections *rl_connections_create(uint32_t limit, uint64_t seed, bool huge)
{
    struct rl_connections *table = rl_allocate_aligned(sizeof(*table), "connections");
    unsigned doublings = 0;

    if (!table)
        return NULL;
    table->limit = limit;
    table->seed = seed;
    table->size.buckets = (limit + OWN_ROOM) / 2; /* a quarter full at most, so one in a million overflows */
    for (; table->size.buckets >= 2 * LEAST_BUCKETS; doublings++)
        table->size.buckets = (table->size.buckets + 1) / 2;
    table->most_buckets = table->size.buckets << doublings;
    pthread_mutex_init(&table->lock, NULL);
    table->entries = rl_map(entries_size(table), huge ? 0 : entries_size(table), "connections");
    table->buckets = rl_map(buckets_size(table), huge ? 0 : buckets_size(table), "connections");
    if (table->entries && table->buckets)
        return table;
    rl_connections_destroy(table);
    return NULL;
}

void rl_connections_destroy(struct rl_connections *table)
{
    if (!table)
        return;
    rl_unmap(table->entries, entries_size(table));
    rl_unmap(table->buckets, buckets_size(table));
    pthread_mutex_destroy(&table->lock);
    free(table);
}

static uint64_t hash_of(const struct rl_connections *table, const union rl_tuple *tuple)
{
    return rl_tuple_hash(tuple, tuple->family, table->seed);
}

struct rl_connection *rl_connection_find(const struct rl_connections *table, const union rl_tuple *tuple,
                                         uint64_t now, uint8_t *direction)
{
    const uint64_t hash = hash_of(table, tuple);

    for (;;) {
        const union rl_index_size size = rl_index_size_of(table);
        const uint32_t *bucket = rl_bucket_of(table, size, hash);
        struct rl_connection *found = rl_connection_among(
            table, bucket, rl_bucket_match(bucket, rl_tag_of(hash)), tuple, now, direction);

        if (found || rl_index_size_of(table).word == size.word)
            return found;
    }
}

struct rl_connection *rl_connection_revisit(const struct rl_connections *table, uint32_t entry,
                                            uint32_t serial)
{
    if (!table || !serial || entry > rl_acquire(table->touched))
        return NULL;

    struct rl_connection *connection = &table->entries[entry];

    rl_connection_lock(connection);
    if (connection->serial == serial)
        return connection;
    rl_connection_unlock(connection);
    return NULL;
}

static unsigned indexed_tuples(const struct rl_flow *flow)
{
    return flow->status & RL_KERNELS ? 1 : 2;
}

/* Whether it is the router's own, in the kernel or in the data plane, and so not transit. */
static bool is_own(const struct rl_flow *flow)
{
    return flow->status & (RL_KERNELS | RL_OURS);
}

/* With both locks. */
static void release(struct rl_connections *table, struct rl_connection *connection)
{
    const uint32_t entry = connection - table->entries;

    for (unsigned direction = 0; direction < indexed_tuples(&connection->flow); direction++) {
        const uint64_t hash = hash_of(table, &connection->flow.tuples[direction]);
        uint32_t *bucket = rl_bucket_of(table, table->size, hash);

        for (unsigned rest = rl_bucket_match(bucket, rl_tag_of(hash)); rest; rest &= rest - 1)
            if (rl_connection_at(table, bucket[__builtin_ctz(rest)]) == connection)
                rl_publish(bucket[__builtin_ctz(rest)], 0);
    }
    connection->expires = connection->serial = 0;
    connection->next_free = table->first_free;
    table->first_free = entry;
    table->used--;
    table->own -= is_own(&connection->flow);
}

/*
 * A connection that has been answered never makes way, unless it is TCP that is half open or over. The
 * router's own make way for transit only when they have outgrown their room.
 */
static bool makes_way(const struct rl_connections *table, const struct rl_connection *connection,
                      const struct rl_flow *newcomer)
{
    const struct rl_flow *flow = &connection->flow;

    if (is_own(flow) && !is_own(newcomer) && table->own <= OWN_ROOM)
        return false;
    if (flow->tuples[0].protocol != IPPROTO_TCP)
        return !(flow->status & RL_SEEN_REPLY);
    return !(flow->status & RL_ASSURED) || connection->tcp.state == RL_TCP_TIME_WAIT ||
           connection->tcp.state == RL_TCP_CLOSE;
}

/* Moves the hand on, and releases the entry there if it is dead, or makes way for `newcomer`. */
static void consider_next(struct rl_connections *table, uint64_t now, const struct rl_flow *newcomer)
{
    table->hand = table->hand < table->touched ? table->hand + 1 : 1;

    struct rl_connection *connection = &table->entries[table->hand];
    const struct rl_connection *soon = connection + PREFETCH_AHEAD;

    if (table->hand + PREFETCH_AHEAD <= table->touched && (newcomer || rl_acquire(soon->expires) <= now))
        for (unsigned direction = 0; direction < 2; direction++)
            __builtin_prefetch(
                rl_bucket_of(table, table->size, hash_of(table, &soon->flow.tuples[direction])));
    if (!connection->serial || (!newcomer && rl_acquire(connection->expires) > now))
        return;
    rl_connection_lock(connection);
    if (connection->expires <= now || (newcomer && makes_way(table, connection, newcomer))) {
        table->evicted += connection->expires > now;
        release(table, connection);
    }
    rl_connection_unlock(connection);
}

static bool has_room(const struct rl_connections *table, const struct rl_flow *flow)
{
    return table->used < table->limit + (is_own(flow) || table->own > OWN_ROOM ? OWN_ROOM : table->own);
}

static bool make_room(struct rl_connections *table, const struct rl_flow *flow, uint64_t now)
{
    for (unsigned i = 0; i < SWEPT_FOR_EACH && table->used && has_room(table, flow); i++)
        consider_next(table, now, NULL);
    for (unsigned i = 0; i < MOST_CONSIDERED && !has_room(table, flow); i++)
        consider_next(table, now, flow);
    return has_room(table, flow);
}

/* A slot is copied before readers are sent to its new bucket, and cleared only after that. */
static void split_next(struct rl_connections *table)
{
    const union rl_index_size size = {{table->size.buckets, table->size.unsplit - 2}};
    uint32_t *old = table->buckets[size.unsplit / 2];
    unsigned moved = 0;

    for (unsigned i = 0; i < RL_BUCKET_SLOTS; i++) {
        const union rl_tuple *tuple = &rl_connection_at(table, old[i])->flow.tuples[old[i] % 2];
        uint32_t *new = old[i] ? rl_bucket_of(table, size, hash_of(table, tuple)) : old;

        rl_publish(new[i], old[i]);
        moved |= (unsigned)(new != old) << i;
    }
    rl_publish(table->size.word, size.word);
    for (; moved; moved &= moved - 1)
        rl_publish(old[__builtin_ctz(moved)], 0);
}

/* Until it is as large as it gets, the index is an eighth full at most, so that no bucket overflows. */
static void grow_index(struct rl_connections *table)
{
    const uint32_t buckets = table->size.buckets;

    if (!table->size.unsplit && table->used >= buckets && buckets < table->most_buckets)
        rl_publish(table->size.word, ((union rl_index_size){{2 * buckets, 2 * buckets}}).word);
    for (unsigned i = 0; i < SPLIT_FOR_EACH && table->size.unsplit; i++)
        split_next(table);
}

struct rl_connection *rl_connection_add(struct rl_connections *table, const struct rl_flow *flow,
                                        uint64_t now)
{
    if (!make_room(table, flow, now))
        return NULL;
    grow_index(table);

    const uint32_t entry = table->first_free ? table->first_free : table->touched + 1;
    struct rl_connection *connection = &table->entries[entry];

    rl_connection_lock(connection);
    table->first_free = connection->next_free;
    rl_publish(table->touched, RTE_MAX(table->touched, entry));
    table->used++;
    table->own += is_own(flow);
    connection->flow = *flow;
    connection->flow.status |= RL_CONFIRMED;
    connection->tcp = (struct rl_tcp){0};
    connection->serial = table->serial = table->serial % UINT32_MAX + 1;
    for (unsigned direction = 0; direction < indexed_tuples(flow); direction++) {
        const uint64_t hash = hash_of(table, &flow->tuples[direction]);
        uint32_t *bucket = rl_bucket_of(table, table->size, hash);
        unsigned empty = rl_bucket_match(bucket, 0);

        /* Reuse a dead entry's slot, or a flow that keeps dying and returning would fill its bucket. */
        for (unsigned rest = rl_bucket_match(bucket, rl_tag_of(hash)); rest; rest &= rest - 1) {
            const struct rl_connection *other = rl_connection_at(table, bucket[__builtin_ctz(rest)]);

            if (other != connection && rl_acquire(other->expires) <= now)
                empty = rest;
        }
        if (!empty) {
            release(table, connection);
            rl_connection_unlock(connection);
            return NULL;
        }
        rl_publish(bucket[__builtin_ctz(empty)],
                   rl_tag_of(hash) << RL_REFERENCE_BITS | (2 * entry + direction));
    }
    table->created++;
    return connection;
}

void rl_connections_visit(struct rl_connections *table, uint64_t now,
                          bool (*visit)(void *context, const struct rl_connection *connection), void *context)
{
    for (uint32_t entry = 1; table && entry <= rl_acquire(table->touched); entry++) {
        struct rl_connection *connection = &table->entries[entry];

        if (rl_acquire(connection->expires) <= now)
            continue;
        rl_connection_lock(connection);
        if (connection->expires > now && !visit(context, connection))
            connection->expires = 0;
        rl_connection_unlock(connection);
    }
}

struct rl_connection_record rl_connection_describe(const struct rl_connection *connection)
{
    const bool tcp = connection->flow.tuples[0].protocol == IPPROTO_TCP;

    return (struct rl_connection_record){connection->flow, connection->expires,
                                         tcp ? connection->tcp.state : 0};
}

void rl_connections_adopt(struct rl_connections *table, const struct rl_connection_record *record,
                          uint64_t now)
{
    const bool tcp = record->flow.tuples[0].protocol == IPPROTO_TCP;
    struct rl_connection *connection = NULL;
    uint8_t direction;

    if (record->expires <= now || (tcp && (!record->state || record->state >= RL_TCP_STATE_COUNT)))
        return;
    pthread_mutex_lock(&table->lock);
    for (unsigned i = 0; !connection && i < indexed_tuples(&record->flow); i++)
        connection = rl_connection_find(table, &record->flow.tuples[i], now, &direction);
    if (!connection && (connection = rl_connection_add(table, &record->flow, now))) {
        connection->expires = record->expires;
        if (tcp)
            rl_tcp_pick_up(&connection->tcp, record->state);
    }
    if (connection)
        rl_connection_unlock(connection);
    pthread_mutex_unlock(&table->lock);
}

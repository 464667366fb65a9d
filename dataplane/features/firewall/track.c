#include "features/firewall/track.h"

#include "features/firewall/explain.h"
#include "features/firewall/kernel_flows.h"
#include "features/firewall/nat.h"
#include "features/firewall/reject.h"
#include "features/firewall/rewrite.h"
#include "pipeline/forward.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>

#define AHEAD 16 /* how many packets ahead of its turn an entry is prefetched */

static bool is_link_chatter(const uint8_t *ip, struct rl_transport transport)
{
    if (transport.protocol != IPPROTO_ICMPV6 || transport.offset >= rl_ip_length(ip, rl_ip_family(ip)))
        return false;
    return (ip[transport.offset] >= MLD_LISTENER_QUERY && ip[transport.offset] <= ND_NEIGHBOR_ADVERT) ||
           ip[transport.offset] == RL_MLD2_REPORT;
}

/* RFC 5508 section 4.2: an error belongs with the answers to the packet that it quotes, and goes to its
 * sender. */
static bool read_error(union rl_tuple *key, uint8_t *ip, const struct rl_passage *passage)
{
    const struct rl_quote quote = rl_quote_of(ip, passage->transport);
    union rl_tuple quoted;

    if (!quote.ip || !rl_tuple_read(&quoted, quote.ip, quote.transport, quote.length, passage->zone) ||
        memcmp(quoted.addrs[RL_SOURCE], key->addrs[RL_DESTINATION], sizeof(quoted.addrs[0])) != 0)
        return false;
    *key = rl_tuple_inverse(&quoted);
    return true;
}

/* Returns whether the packet has a tuple to look for. */
RL_INLINE bool read_key(union rl_tuple *key, uint8_t *ip, enum rl_family family, struct rl_passage *passage)
{
    const struct rl_transport transport = passage->transport;
    const unsigned length = rl_ip_length(ip, family);

    if (passage->state != RL_CT_INVALID)
        return false;
    if (likely(rl_protocol_has_ports(transport.protocol) && !transport.later_fragment &&
               transport.offset + (unsigned)RL_PORTS_SIZE <= length)) {
        rl_tuple_set(key, ip, family, transport.protocol, rl_load_be32(ip + transport.offset), passage->zone);
        return true;
    }
    if (family == RL_IP6 && is_link_chatter(ip, transport))
        passage->state = RL_CT_UNTRACKED;
    return rl_tuple_read(key, ip, transport, length, passage->zone) || read_error(key, ip, passage);
}

RL_INLINE bool is_well_formed(const uint8_t *ip, enum rl_family family, const struct rl_passage *passage)
{
    const unsigned offset = passage->transport.offset;

    if (passage->transport.protocol == IPPROTO_TCP)
        return rl_tcp_is_sound(ip + offset, rl_ip_length(ip, family) - offset);
    return passage->transport.protocol != IPPROTO_UDP ||
           (rl_load_be16(ip + offset + RL_UDP_LENGTH) >= RL_PORTS_SIZE &&
            rl_load_be16(ip + offset + RL_UDP_LENGTH) <= passage->length - offset);
}

/* Whether it is UDP, or TCP that neither opens nor closes. */
RL_INLINE bool is_data(const uint8_t *ip, const struct rl_passage *passage)
{
    return passage->transport.protocol == IPPROTO_UDP ||
           (passage->transport.protocol == IPPROTO_TCP &&
            !(ip[passage->transport.offset + RL_TCP(tcp_flags)] & (TH_SYN | TH_FIN | TH_RST)));
}

/* A `flowing` connection's data has no checksum verified, which would cost more than all the rest. */
static bool is_sound(const uint8_t *ip, const struct rl_passage *passage, bool flowing)
{
    return is_well_formed(ip, rl_ip_family(ip), passage) &&
           ((flowing && is_data(ip, passage)) || rl_transport_checksum_holds(ip, passage));
}

/* A needless store would stall the copying of the flow, which reads the status as part of a wider word. */
RL_INLINE void raise_status(uint16_t *status, enum rl_status bit)
{
    if (unlikely(!(*status & bit)))
        *status |= bit;
}

/* Takes a sound packet into account. It returns what rl_tcp_follow() does, whatever the protocol. */
RL_INLINE enum rl_tcp_verdict follow(struct rl_connection *connection, const uint8_t *ip,
                                     const struct rl_passage *passage, uint64_t now)
{
    const struct rl_transport transport = passage->transport;
    uint16_t *status = &connection->flow.status;
    enum rl_tcp_verdict verdict = RL_TCP_BELIEVED;
    unsigned seconds = RL_DATAGRAM_SECONDS;

    if (transport.protocol == IPPROTO_TCP) {
        verdict = rl_tcp_follow(&connection->tcp, ip + transport.offset, passage->length - transport.offset,
                                passage->direction, status, &seconds);
    } else if (!rl_protocol_has_ports(transport.protocol)) {
        seconds = rl_tuple_is_icmp(connection->flow.tuples) ? RL_DATAGRAM_SECONDS : RL_OTHER_SECONDS;
    } else if (*status & RL_SEEN_REPLY && now > connection->born + RL_STREAM_AGE) {
        raise_status(status, RL_ASSURED);
        seconds = RL_STREAM_SECONDS;
    }
    if (verdict == RL_TCP_BELIEVED || verdict == RL_TCP_REOPENS)
        connection->expires = seconds && verdict == RL_TCP_BELIEVED ? now + seconds * RL_SECOND : 0;
    if (verdict != RL_TCP_INVALID && passage->direction == RL_REPLY)
        raise_status(status, RL_SEEN_REPLY);
    return verdict;
}

/* Such a redirect names a gateway that its receiver cannot reach, so Linux's NAT drops it. */
static bool redirects_translated(const uint8_t *ip, const struct rl_passage *passage)
{
    return passage->transport.protocol == IPPROTO_ICMP && passage->state == RL_CT_RELATED &&
           ip[passage->transport.offset] == ICMP_REDIRECT &&
           passage->flow.status & (RL_SOURCE_NAT | RL_DESTINATION_NAT);
}

/* With the connection locked. Returns false if the packet is to begin another. */
static bool join(struct rl_batch *batch, unsigned i, struct rl_connection *connection)
{
    struct rl_passage *passage = rl_passage_at(batch, i);
    const uint8_t *ip = batch->vector->headers[i];
    const bool answered = connection->flow.status & RL_SEEN_REPLY;
    const bool error =
        !rl_protocol_has_ports(passage->transport.protocol) && rl_is_icmp_error(ip, passage->transport);
    enum rl_tcp_verdict verdict =
        is_sound(ip, passage, answered || !passage->direction) ? RL_TCP_IGNORED : RL_TCP_INVALID;

    if (verdict != RL_TCP_INVALID && !error)
        verdict = follow(connection, ip, passage, batch->core->now);
    if (unlikely(verdict == RL_TCP_INVALID)) {
        passage->flags |= RL_STRAY;
    } else if (verdict != RL_TCP_REOPENS) {
        passage->state = error                            ? RL_CT_RELATED
                         : answered || passage->direction ? RL_CT_ESTABLISHED
                                                          : RL_CT_NEW;
        passage->flow = connection->flow;
        passage->serial = connection->serial;
    }
    return verdict != RL_TCP_REOPENS;
}

/* For a packet that has no connection. Its key is in place as the original tuple. */
static void begin(const struct rl_batch *batch, const uint8_t *ip, struct rl_passage *passage)
{
    struct rl_flow *flow = &passage->flow;

    if (flow->tuples[RL_ORIGINAL].answers || rl_is_icmp_error(ip, passage->transport) ||
        !is_sound(ip, passage, false) ||
        (passage->transport.protocol == IPPROTO_TCP && !rl_tcp_may_begin(ip + passage->transport.offset)))
        return;
    flow->tuples[RL_REPLY] = rl_tuple_inverse(&flow->tuples[RL_ORIGINAL]);
    flow->mark = flow->masquerade = 0;
    flow->status = batch->hook == RL_OUTPUT ? RL_OURS : 0;
    passage->state = RL_CT_NEW;
    passage->direction = RL_ORIGINAL;
}

void rl_resume_later(struct rl_core *core, struct rte_mbuf *packet, const struct rl_origin *origin)
{
    rl_passage_of(packet)->flags |= RL_REENTERING;
    rl_reenter(core, packet, origin);
}

/* The second packet of a flow must not also meet the chains as its first, if they come in one burst. */
static void defer_followers(struct rl_batch *batch, rl_packet_set fresh, const uint64_t *hashes)
{
    uint64_t seen[4] = {0}; /* a bit for each hash, to spare most comparisons */

    for (rl_packet_set rest = fresh; rest;) {
        const unsigned i = rl_packet_set_pop(&rest);
        struct rl_passage *passage = rl_passage_at(batch, i);
        uint64_t *word = &seen[hashes[i] / 64 % RTE_DIM(seen)];
        rl_packet_set earlier = *word >> hashes[i] % 64 & 1 ? fresh & rl_packet_set_of(i) : 0;

        *word |= UINT64_C(1) << hashes[i] % 64;
        while (earlier && hashes[__builtin_ctzll(earlier)] != hashes[i])
            rl_packet_set_pop(&earlier);
        if (earlier && !(passage->flags & (RL_DEFERRED | RL_HEAD)) && batch->core->depth < RL_MAX_DEPTH) {
            passage->state = RL_CT_INVALID;
            passage->flags |= RL_DEFERRED;
            rl_resume_later(batch->core, rl_batch_take(batch, i), batch->vector->origins[i]);
        }
    }
}

/* Returns whether the packet begins a connection. `found` is the one that has its key, locked, or NULL. */
static __rte_noinline bool track_one(struct rl_batch *batch, unsigned i, struct rl_connection *found,
                                     bool only_kernels)
{
    struct rl_passage *passage = rl_passage_at(batch, i);
    struct rl_connection copy;
    struct rl_connection *connection =
        unlikely(batch->core->trace) && found ? memcpy(&copy, found, sizeof(copy)) : found;
    bool joined = found != NULL;

    if (found) {
        if (unlikely(found->flow.status & RL_KERNELS))
            rl_leave_to_kernel(batch, i, connection);
        else if (!only_kernels)
            joined = join(batch, i, connection);
        rl_connection_unlock(found);
        if (redirects_translated(batch->vector->headers[i], passage))
            rl_batch_drop(batch, i, RL_DROP_CONNECTION_INVALID);
    }
    if (joined || only_kernels)
        return false;
    begin(batch, batch->vector->headers[i], passage);
    return passage->state == RL_CT_NEW;
}

/* join()'s short way, for the data of an answered connection. If it takes the packet, it unlocks that. */
RL_INLINE bool join_established(struct rl_connection *connection, const uint8_t *ip, enum rl_family family,
                                struct rl_passage *passage, uint64_t now)
{
    if ((connection->flow.status & (RL_SEEN_REPLY | RL_KERNELS)) != RL_SEEN_REPLY ||
        !is_well_formed(ip, family, passage) || !is_data(ip, passage))
        return false;
    if (follow(connection, ip, passage, now) == RL_TCP_INVALID) {
        passage->flags |= RL_STRAY;
    } else {
        passage->state = RL_CT_ESTABLISHED;
        passage->flow = connection->flow;
        passage->serial = connection->serial;
    }
    rl_connection_unlock(connection);
    return true;
}

/* One packet's lookup, between the passes of track(). */
struct search {
    struct rl_passage *passage;
    const uint32_t *bucket;
    const char *entry; /* the likeliest */
    uint32_t tag;
    uint16_t matches, place;
};

RL_INLINE void prefetch_entry(const struct search *search)
{
    __builtin_prefetch(search->entry);
    __builtin_prefetch(search->entry + RTE_CACHE_LINE_SIZE);
    if (search->passage->transport.protocol == IPPROTO_TCP)
        __builtin_prefetch(search->entry + 2 * (size_t)RTE_CACHE_LINE_SIZE);
}

/* Three passes: hash the keys, match the buckets, visit the entries. Each prefetches for the next. */
RL_INLINE rl_packet_set track(struct rl_batch *batch, enum rl_family family, rl_packet_set packets,
                              bool only_kernels)
{
    const struct rl_connections *shared = batch->firewall->now.connections;
    const struct rl_connections table = {shared->entries, shared->buckets, rl_index_size_of(shared),
                                         .seed = shared->seed};
    const struct rl_vector *vector = batch->vector;
    const bool ordinary = !only_kernels && !batch->core->trace;
    const uint64_t now = batch->core->now;
    struct search searches[RL_BURST];
    struct search *end = searches;
    uint64_t hashes[RL_BURST];
    rl_packet_set fresh = 0;

    while (packets) {
        const unsigned i = rl_packet_set_pop(&packets);
        struct rl_passage *passage = rl_passage_of(vector->packets[i]);

        if (read_key(passage->flow.tuples, vector->headers[i], family, passage)) {
            hashes[i] = rl_tuple_hash(passage->flow.tuples, family, table.seed);
            *end = (struct search){passage, rl_bucket_of(&table, table.size, hashes[i]),
                                   .tag = rl_tag_of(hashes[i]), .place = i};
            __builtin_prefetch(end++->bucket);
        }
    }
    for (struct search *each = searches; each < end; each++) {
        each->matches = rl_bucket_match(each->bucket, each->tag);
        each->entry = (const char *)rl_connection_at(
            &table, each->matches ? each->bucket[__builtin_ctz(each->matches)] : 0);
        if (each < searches + AHEAD)
            prefetch_entry(each);
    }
    for (const struct search *each = searches; each < end; each++) {
        struct rl_passage *passage = each->passage;
        struct rl_connection *found = rl_connection_among(&table, each->bucket, each->matches,
                                                          passage->flow.tuples, now, &passage->direction);

        if (each + AHEAD < end)
            prefetch_entry(each + AHEAD);
        if (unlikely(!found) && rl_index_size_of(shared).word != table.size.word)
            found = rl_connection_find(shared, passage->flow.tuples, now, &passage->direction);
        if (found)
            passage->entry = found - table.entries;
        if (unlikely(!found || !ordinary ||
                     !join_established(found, vector->headers[each->place], family, passage, now)))
            fresh |= (rl_packet_set)track_one(batch, each->place, found, only_kernels) << each->place;
    }
    if (fresh && batch->hook == RL_PREROUTING)
        defer_followers(batch, fresh, hashes);
    return fresh;
}

rl_packet_set rl_track(struct rl_batch *batch, rl_packet_set packets, bool only_kernels)
{
    const rl_packet_set fresh = batch->family == RL_IP4 ? track(batch, RL_IP4, packets, only_kernels)
                                                        : track(batch, RL_IP6, packets, only_kernels);

    if (unlikely(batch->core->trace) && packets & ~batch->taken && (!only_kernels || !batch->live))
        rl_trace_state(batch, rl_passage_at(batch, 0));
    return fresh;
}

/* Another core has made the connection meanwhile. The packet may share it if it has come the same way. */
static enum rl_drop share(struct rl_passage *passage, const struct rl_flow *flow, uint8_t direction)
{
    const union rl_tuple *ours = &passage->flow.tuples[RL_REPLY];
    const union rl_tuple *theirs = &flow->tuples[RL_REPLY];

    if (direction != RL_ORIGINAL || flow->status & RL_KERNELS || flow->mark != passage->flow.mark ||
        flow->masquerade != passage->flow.masquerade || ours->ports[RL_SOURCE] != theirs->ports[RL_SOURCE] ||
        memcmp(ours->addrs[RL_SOURCE], theirs->addrs[RL_SOURCE], sizeof(ours->addrs[0])) != 0)
        return RL_DROP_CONNECTION_CLASH;
    passage->flow = *flow;
    return RL_DROP_NONE;
}

/* Whether no other connection has the reply tuple. The kernel wins a clash over a translated port. */
static bool reply_is_free(const struct rl_batch *batch, const struct rl_flow *flow)
{
    uint8_t direction;
    struct rl_connection *rival = rl_connection_find(batch->firewall->now.connections,
                                                     &flow->tuples[RL_REPLY], batch->core->now, &direction);

    if (!rival)
        return true;

    /* Without translation it is this very flow, which used to take the slow path. */
    const bool yields =
        rival->flow.status & RL_KERNELS && !(flow->status & (RL_SOURCE_NAT | RL_DESTINATION_NAT));

    if (yields && !batch->core->trace)
        rival->expires = 0;
    rl_connection_unlock(rival);
    return yields;
}

/* With the table's lock. */
static enum rl_drop enter(const struct rl_batch *batch, uint8_t *ip, struct rl_passage *passage)
{
    struct rl_connections *table = batch->firewall->now.connections;
    const uint64_t now = batch->core->now;
    uint8_t direction;
    struct rl_connection *connection =
        batch->core->trace ? NULL : rl_connection_find(table, passage->flow.tuples, now, &direction);
    bool moved = connection != NULL;
    enum rl_drop reason = connection ? share(passage, &connection->flow, direction) : RL_DROP_NONE;

    for (unsigned attempt = 0; !connection && !reply_is_free(batch, &passage->flow); attempt++, moved = true)
        if (!rl_nat_try_another_port(batch, passage, attempt))
            return RL_DROP_CONNECTION_CLASH;
    if (!connection && !batch->core->trace) {
        if (!(connection = rl_connection_add(table, &passage->flow, now)))
            return RL_DROP_CONNECTIONS_FULL;
        if (passage->transport.protocol != IPPROTO_TCP)
            connection->born = now;
        follow(connection, ip, passage, now);
    }
    if (connection)
        rl_connection_unlock(connection);
    if (moved && !reason) {
        rl_translate(ip, passage, RL_SOURCE);
        rl_trace_translation(batch, passage, RL_SOURCE);
    }
    return reason;
}

void rl_confirm(struct rl_batch *batch, rl_packet_set packets)
{
    struct rl_connections *table = batch->firewall->now.connections;

    for (rl_packet_set rest = packets; rest;) {
        const union rl_tuple *reply = &rl_passage_at(batch, rl_packet_set_pop(&rest))->flow.tuples[RL_REPLY];

        __builtin_prefetch(
            rl_bucket_of(table, rl_index_size_of(table), rl_tuple_hash(reply, batch->family, table->seed)),
            1);
    }
    pthread_mutex_lock(&table->lock);
    while (packets) {
        const unsigned i = rl_packet_set_pop(&packets);
        const enum rl_drop reason = enter(batch, batch->vector->headers[i], rl_passage_at(batch, i));

        if (reason)
            rl_batch_drop(batch, i, reason);
    }
    pthread_mutex_unlock(&table->lock);
}

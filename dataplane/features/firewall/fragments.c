#include "features/firewall/fragments.h"

#include "base/memory.h"
#include "features/firewall/rewrite.h"
#include "features/firewall/track.h"

#include <stdlib.h>

#define DATAGRAMS 1024
#define MOST_BYTES (4 << 20) /* as in Linux */
#define MOST_PIECES 128      /* which the longest datagram needs at an MTU of 576 */
#define PATIENCE (30 * RL_SECOND)

/* A copy of a fragment, so that waiting ties up no packet buffer. */
struct piece {
    struct piece *next; /* by offset */
    uint32_t start, end;
    uint16_t length, payload_at;
    uint8_t frame[];
};

struct datagram {
    uint32_t serial;
    union rl_tuple key;
    uint64_t deadline;
    struct piece *pieces; /* NULL once it has been released or given up */
    uint32_t count, received, total;
    uint16_t iif;

    /* What became of the head, at prerouting and at postrouting. */
    struct fate {
        bool passed;
        uint8_t dscp;
        struct rl_passage passage;
    } fates[2];
};

/* A ring by serial number, in which the oldest datagram makes way for the newest. */
struct rl_fragments {
    pthread_mutex_t lock;
    uint32_t oldest, next;
    size_t bytes;
    uint32_t hashes[DATAGRAMS];
    struct datagram datagrams[DATAGRAMS];
};

struct rl_fragments *rl_fragments_create(void)
{
    struct rl_fragments *fragments = rl_allocate(sizeof(*fragments), "reassembly");

    if (fragments)
        pthread_mutex_init(&fragments->lock, NULL);
    return fragments;
}

static void free_pieces(struct piece *piece)
{
    for (struct piece *next; piece; piece = next) {
        next = piece->next;
        free(piece);
    }
}

void rl_fragments_destroy(struct rl_fragments *fragments)
{
    for (unsigned i = 0; fragments && i < DATAGRAMS; i++)
        free_pieces(fragments->datagrams[i].pieces);
    if (fragments)
        pthread_mutex_destroy(&fragments->lock);
    free(fragments);
}

static struct piece *detach(struct rl_fragments *fragments, struct datagram *datagram)
{
    struct piece *pieces = datagram->pieces;

    for (const struct piece *piece = pieces; piece; piece = piece->next)
        fragments->bytes -= piece->length;
    datagram->pieces = NULL;
    return pieces;
}

static void give_up(struct rl_fragments *fragments, struct rl_core *core, struct datagram *datagram,
                    enum rl_drop reason)
{
    const unsigned count = datagram->pieces ? datagram->count : 0;

    core->counters.drops[reason] += count;
    core->drops[datagram->iif][reason] += count;
    free_pieces(detach(fragments, datagram));
}

/* Moves past the datagrams that are over, and gives up those that are late or in the way. */
static void retire(struct rl_fragments *fragments, struct rl_core *core)
{
    for (; fragments->oldest != fragments->next; rl_publish(fragments->oldest, fragments->oldest + 1)) {
        struct datagram *oldest = &fragments->datagrams[fragments->oldest % DATAGRAMS];

        if (oldest->pieces && oldest->deadline > core->now && fragments->bytes <= MOST_BYTES &&
            fragments->next - fragments->oldest < DATAGRAMS)
            return;
        give_up(fragments, core, oldest, RL_DROP_REASSEMBLY_FAILED);
    }
}

uint64_t rl_fragments_expire(struct rl_fragments *fragments, struct rl_core *core)
{
    const uint32_t oldest = rl_acquire(fragments->oldest);

    if (oldest == rl_acquire(fragments->next))
        return RL_NEVER;
    pthread_mutex_lock(&fragments->lock);
    retire(fragments, core);
    const uint64_t deadline = fragments->oldest == fragments->next
                                  ? RL_NEVER
                                  : fragments->datagrams[fragments->oldest % DATAGRAMS].deadline;

    pthread_mutex_unlock(&fragments->lock);
    return deadline;
}

static struct datagram *find_or_begin(struct rl_fragments *fragments, struct rl_core *core,
                                      const union rl_tuple *key)
{
    const uint32_t hash = rl_tuple_hash(key, key->family, core->plane->seed);

    retire(fragments, core);
    for (uint32_t serial = fragments->next; serial-- != fragments->oldest;) {
        struct datagram *datagram = &fragments->datagrams[serial % DATAGRAMS];

        if (fragments->hashes[serial % DATAGRAMS] == hash && datagram->pieces &&
            rl_tuple_equal(&datagram->key, key))
            return datagram;
    }
    struct datagram *datagram = &fragments->datagrams[fragments->next % DATAGRAMS];

    fragments->hashes[fragments->next % DATAGRAMS] = hash;
    *datagram = (struct datagram){fragments->next, *key, core->now + PATIENCE};
    rl_publish(fragments->next, fragments->next + 1);
    return datagram;
}

enum fit {
    FITS,
    REPEATS,
    CONFLICTS
};

/* The whole datagram has its head's headers, which may be longer than those of its other pieces. */
static bool is_too_long(const struct datagram *datagram)
{
    return datagram->pieces->payload_at - RL_ETHER_SIZE + datagram->total > UINT16_MAX;
}

/* RFC 5722: an overlap spoils the whole datagram. */
static enum fit insert(struct datagram *datagram, struct piece *piece, bool last)
{
    struct piece **link = &datagram->pieces;

    while (*link && (*link)->end <= piece->start)
        link = &(*link)->next;
    if (*link && (*link)->start <= piece->start && (*link)->end >= piece->end)
        return REPEATS;
    if ((*link && (last || (*link)->start < piece->end)) || piece->start == piece->end ||
        (datagram->total && (last || piece->end > datagram->total)) || (!last && piece->end % 8) ||
        datagram->count == MOST_PIECES)
        return CONFLICTS;
    piece->next = *link;
    *link = piece;
    datagram->count++;
    datagram->received += piece->end - piece->start;
    datagram->total = last ? piece->end : datagram->total;
    return FITS;
}

/* Takes over a whole datagram's pieces. They all go on as its latest did: with this origin, mark and zone. */
static void release(const struct rl_batch *batch, struct piece *pieces, uint32_t serial,
                    const struct rl_origin *origin, uint32_t mark, uint16_t zone)
{
    const enum rl_family family = batch->family;
    uint16_t rest_sum = 0;
    uint32_t total = 0;

    for (const struct piece *piece = pieces; piece; piece = piece->next) {
        total = piece->end;
        if (piece->start)
            rest_sum = ~rl_checksum(piece->frame + piece->payload_at, piece->end - piece->start, rest_sum);
    }
    for (const struct piece *piece = pieces; piece; piece = piece->next) {
        struct rte_mbuf *packet = rl_packet_copy(piece->frame, piece->length);

        if (!packet) {
            batch->core->counters.drops[RL_DROP_NO_BUFFER]++;
            continue;
        }
        struct rl_passage *passage = rl_passage_begin(packet, rl_packet_ip(packet), family, mark);

        passage->flags = piece->start ? RL_TAIL : RL_HEAD;
        passage->length = piece->start ? passage->length : passage->transport.offset + total;
        packet->ol_flags |= RL_REASSEMBLED;
        passage->zone = zone;
        passage->rest_sum = rest_sum;
        passage->datagram = serial;
        rl_packet_stamp(packet, origin->iif);
        rl_resume_later(batch->core, packet, origin);
    }
    free_pieces(pieces);
}

static void hold(struct rl_batch *batch, unsigned i)
{
    struct rl_fragments *fragments = batch->firewall->fragments;
    const struct rl_origin *origin = batch->vector->origins[i];
    const struct rl_passage *passage = rl_passage_at(batch, i);
    const uint32_t mark = passage->mark;
    const uint16_t zone = passage->zone;
    const unsigned offset = passage->transport.offset;
    const uint8_t *ip = batch->vector->headers[i];
    const struct rl_fragment fragment = rl_ip_fragment(ip);
    struct piece *piece = malloc(sizeof(*piece) + RL_ETHER_SIZE + passage->length);
    struct piece *whole = NULL;
    union rl_tuple key;

    if (!piece) {
        rl_batch_drop(batch, i, RL_DROP_NO_BUFFER);
        return;
    }
    *piece = (struct piece){NULL, fragment.start, fragment.end, RL_ETHER_SIZE + passage->length,
                            RL_ETHER_SIZE + offset};
    memcpy(piece->frame, ip - RL_ETHER_SIZE, piece->length);
    rl_tuple_set(&key, ip, batch->family, passage->transport.protocol, fragment.id, origin->vrf);

    pthread_mutex_lock(&fragments->lock);
    struct datagram *datagram = find_or_begin(fragments, batch->core, &key);
    const enum fit fit = insert(datagram, piece, fragment.last);
    const bool complete = fit == FITS && datagram->received == datagram->total;
    const uint32_t serial = datagram->serial;

    datagram->iif = origin->iif;
    fragments->bytes += fit == FITS ? piece->length : 0;
    if (fit == CONFLICTS || (complete && is_too_long(datagram)))
        give_up(fragments, batch->core, datagram, RL_DROP_BAD_FRAGMENT);
    else if (complete)
        whole = detach(fragments, datagram);
    pthread_mutex_unlock(&fragments->lock);

    if (fit != FITS) {
        free(piece);
        rl_batch_drop(batch, i, RL_DROP_BAD_FRAGMENT);
        return;
    }
    rte_pktmbuf_free(rl_batch_take(batch, i));
    if (whole)
        release(batch, whole, serial, origin, mark, zone);
}

/* RFC 1858 and RFC 7112: a head that ends inside the transport header would hide the rest of it from rules.
 */
static bool hides_header(const uint8_t *ip, const struct rl_passage *passage)
{
    const struct rl_transport transport = passage->transport;
    const unsigned length = passage->length - transport.offset;

    return !transport.later_fragment && transport.protocol == IPPROTO_TCP &&
           (length < RL_TCP_SIZE || length < rl_tcp_header_size(ip + transport.offset));
}

void rl_fragments_hold(struct rl_batch *batch, rl_packet_set packets)
{
    while (packets) {
        const unsigned i = rl_packet_set_pop(&packets);

        if (rl_passage_at(batch, i)->state == RL_CT_UNTRACKED) /* by a chain before this stage */
            continue;
        if (hides_header(batch->vector->headers[i], rl_passage_at(batch, i)))
            rl_batch_drop(batch, i, RL_DROP_BAD_FRAGMENT);
        else if (!batch->core->trace) /* in which a fragment goes on alone */
            hold(batch, i);
    }
}

static void follow_head(struct rl_batch *batch, uint8_t *ip, struct rl_passage *tail, const struct fate *fate)
{
    const struct rl_passage *head = &fate->passage;

    tail->flow = head->flow;
    tail->state = head->state;
    tail->direction = head->direction;
    tail->mark = head->mark;
    tail->flags |= head->flags & (RL_FOR_KERNEL | RL_STRAY);
    if (rl_ip_dsfield(ip, batch->family) >> 2 != fate->dscp) /* or `ip rule` could send it another way */
        rl_set_dscp(ip, tail, fate->dscp);
    if (head->flags & RL_TRANSLATED << rl_batch_side(batch))
        rl_translate(ip, tail, rl_batch_side(batch));
}

void rl_fragments_share_fate(struct rl_batch *batch, rl_packet_set packets)
{
    struct rl_fragments *fragments = batch->firewall->fragments;

    pthread_mutex_lock(&fragments->lock);
    for (packets &= ~batch->taken; packets;) {
        const unsigned i = rl_packet_set_pop(&packets);
        struct rl_passage *passage = rl_passage_at(batch, i);
        uint8_t *ip = batch->vector->headers[i];
        struct datagram *datagram = &fragments->datagrams[passage->datagram % DATAGRAMS];
        struct fate *fate = &datagram->fates[batch->hook == RL_POSTROUTING];

        if (datagram->serial != passage->datagram)
            rl_batch_drop(batch, i, RL_DROP_REASSEMBLY_FAILED);
        else if (passage->flags & RL_HEAD)
            *fate = (struct fate){true, rl_ip_dsfield(ip, batch->family) >> 2, *passage};
        else if (fate->passed)
            follow_head(batch, ip, passage, fate);
        else
            rl_batch_drop(batch, i, RL_DROP_FIREWALL_DROP);
    }
    pthread_mutex_unlock(&fragments->lock);
}

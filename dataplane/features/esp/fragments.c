#include "features/esp/fragments.h"

#include "pipeline/punt.h"

#define PATIENCE (2 * RL_SECOND)

static void give_up(struct rl_core *core, struct rl_esp_datagram *datagram, enum rl_drop reason)
{
    if (datagram->count)
        rl_drop_many(core, datagram->pieces, datagram->count, reason);
    *datagram = (struct rl_esp_datagram){0};
}

static struct rl_esp_datagram *find_or_begin(struct rl_core *core, struct rl_esp_fragments *fragments,
                                             const struct rte_mbuf *packet, uint32_t id)
{
    const uint8_t *ip = rl_packet_ip(packet);
    const enum rl_family family = rl_ip_family(ip);
    const struct rl_esp_datagram_key key = {rl_ip_source(ip), rl_ip_destination(ip), id,
                                            rl_ip_transport(ip, family).protocol,
                                            rl_core_interface(core, rl_stamp_of(packet))->origin.vrf};
    struct rl_esp_datagram *datagram;

    for (unsigned age = 1; age <= RL_ESP_DATAGRAMS; age++) {
        datagram = &fragments->datagrams[(fragments->next - age) % RL_ESP_DATAGRAMS];
        if (datagram->deadline > core->now && memcmp(&datagram->key, &key, sizeof(key)) == 0)
            return datagram;
    }
    datagram = &fragments->datagrams[fragments->next++ % RL_ESP_DATAGRAMS];
    give_up(core, datagram, RL_DROP_REASSEMBLY_FAILED);
    datagram->key = key;
    datagram->deadline = core->now + PATIENCE;
    return datagram;
}

/* RFC 5722: an overlap spoils the whole datagram. */
static bool fits(const struct rl_esp_datagram *datagram, struct rl_fragment new)
{
    for (unsigned i = 0; i < datagram->count; i++) {
        const struct rl_fragment old = rl_ip_fragment(rl_packet_ip(datagram->pieces[i]));

        if ((old.start < new.end || new.last) && (new.start < old.end || old.last))
            return false;
    }
    return new.start < new.end && datagram->count < RL_ESP_PIECES;
}

/* The packet has no options or extension headers. It is NULL if no buffer holds it. */
static struct rte_mbuf *join(const struct rl_esp_datagram *datagram)
{
    const struct rte_mbuf *model = datagram->pieces[0];
    const enum rl_family family = datagram->key.dst.family;
    const unsigned base = rl_ip_base_size(family);
    struct rte_mbuf *whole = rl_packet_create(RL_ETHER_SIZE + base + datagram->total);
    struct rl_ip_fields fields = {datagram->key.src, datagram->key.dst, datagram->total,
                                  .protocol = datagram->key.protocol,
                                  .ttl = rl_ip_ttl(rl_packet_ip(model), family)};

    if (!whole)
        return NULL;
    for (unsigned i = 0; i < datagram->count; i++) {
        const struct rl_fragment piece = rl_ip_fragment(rl_packet_ip(datagram->pieces[i]));

        memcpy(rl_packet_ip(whole) + base + piece.start, piece.payload, piece.end - piece.start);
        fields.dsfield |= rl_ip_dsfield(rl_packet_ip(datagram->pieces[i]), family); /* RFC 3168 5.3 */
    }
    memcpy(rl_packet_data(whole), rl_packet_data(model), RL_ETHER_SIZE);
    rl_ip_write(rl_packet_ip(whole), &fields);
    rl_packet_stamp(whole, rl_stamp_of(model));
    return whole;
}

static struct rte_mbuf *add(struct rl_core *core, struct rl_esp_datagram *datagram, struct rte_mbuf *packet,
                            struct rl_fragment piece)
{
    if (!fits(datagram, piece)) {
        rl_drop(core, packet, RL_DROP_BAD_FRAGMENT);
        give_up(core, datagram, RL_DROP_BAD_FRAGMENT);
        return NULL;
    }
    datagram->pieces[datagram->count++] = packet;
    datagram->received += piece.end - piece.start;
    datagram->total = piece.last ? piece.end : datagram->total;
    if (datagram->received != datagram->total)
        return NULL;

    struct rte_mbuf *whole = join(datagram);

    if (whole) {
        rte_pktmbuf_free_bulk(datagram->pieces, datagram->count);
        datagram->count = 0;
    }
    give_up(core, datagram, rl_packet_failure(RL_ETHER_SIZE + RL_IP6_SIZE + datagram->total));
    return whole;
}

bool rl_esp_reassemble(struct rl_core *core, struct rl_esp_fragments *fragments, struct rte_mbuf *packet,
                       bool ours, struct rte_mbuf **whole)
{
    const struct rl_fragment piece = rl_ip_fragment(rl_packet_ip(packet));

    rte_spinlock_lock(&fragments->lock);

    struct rl_esp_datagram *datagram = find_or_begin(core, fragments, packet, piece.id);
    const bool foreign = datagram->foreign = piece.start ? datagram->foreign : !ours;
    const struct rl_esp_datagram before = *datagram;

    if (foreign)
        datagram->count = datagram->received = datagram->total = 0;
    else
        *whole = add(core, datagram, packet, piece);
    if (datagram->count && !fragments->deadline)
        rl_publish(fragments->deadline, datagram->deadline);
    rte_spinlock_unlock(&fragments->lock);

    for (unsigned i = 0; foreign && i < before.count; i++)
        rl_punt_local(core, before.pieces[i], rl_stamp_of(before.pieces[i]));
    return !foreign;
}

void rl_esp_fragments_expire(struct rl_core *core, struct rl_esp_fragments *fragments, uint64_t *deadline)
{
    uint64_t next = rl_acquire(fragments->deadline);

    if (next && core->now >= next) {
        next = 0;
        rte_spinlock_lock(&fragments->lock);
        for (unsigned i = 0; i < RL_ESP_DATAGRAMS; i++) {
            struct rl_esp_datagram *datagram = &fragments->datagrams[i];

            if (datagram->deadline <= core->now)
                give_up(core, datagram, RL_DROP_REASSEMBLY_FAILED);
            else if (datagram->count && (!next || datagram->deadline < next))
                next = datagram->deadline;
        }
        rl_publish(fragments->deadline, next);
        rte_spinlock_unlock(&fragments->lock);
    }
    if (next)
        *deadline = RTE_MIN(*deadline, next);
}

void rl_esp_fragments_clear(struct rl_esp_fragments *fragments)
{
    for (unsigned i = 0; i < RL_ESP_DATAGRAMS; i++)
        rte_pktmbuf_free_bulk(fragments->datagrams[i].pieces, fragments->datagrams[i].count);
    memset(fragments, 0, sizeof(*fragments));
}

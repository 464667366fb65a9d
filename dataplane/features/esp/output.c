/*
 * Encrypts the frames that are routed to an xfrm interface. They then go on as the router's own packets.
 * Each step runs over the whole burst, so that its cache misses overlap.
 */
#include "features/esp/esp.h"
#include "pipeline/forward.h"

#define MOST_PADDING 16
#define TAILROOM (MOST_PADDING + RL_ESP_TRAILER + RL_MAX_ICV)

struct departure {
    struct rte_mbuf *frame;
    const struct rl_xfrm_state *state;
    uint64_t sequence;
};

RL_INLINE enum rl_drop find_state(struct rl_core *core, const struct rl_xfrm_index *index,
                                  struct departure *departure)
{
    const uint16_t id = rl_stamp_of(departure->frame);
    const uint8_t *ip = rl_packet_ip(departure->frame);
    const struct rl_xfrm_policy_spec *policy =
        likely(id < index->interface_limit) ? rl_policy_for(index, id, RL_XFRM_OUT, ip) : NULL;

    if (rl_policy_refusal(policy))
        return rl_policy_refusal(policy);
    if (unlikely(policy->state == RL_NO_STATE)) {
        rl_esp_acquire(core, policy, ip);
        return RL_DROP_ESP_NO_STATE;
    }
    departure->state = &index->states[policy->state];
    rte_prefetch0(departure->state);
    return RL_DROP_NONE;
}

static void prefetch_policies(const struct rl_xfrm_index *index, struct rte_mbuf *const *frames,
                              unsigned count)
{
    const uint8_t *ips[RL_BURST];
    uint16_t ids[RL_BURST];

    for (unsigned i = 0; i < count; i++) {
        ips[i] = rl_packet_ip(frames[i]);
        ids[i] = rl_stamp_of(frames[i]) < index->interface_limit ? rl_stamp_of(frames[i]) : RL_LOOPBACK;
    }
    rl_prefetch_policies(index, RL_XFRM_OUT, ids, ips, count);
}

/* For a frame that nearly fills its buffer. */
static bool move_to_longer_buffer(struct rte_mbuf **frame)
{
    const struct rte_mbuf *old = *frame;
    struct rte_mbuf *new = rl_packet_create(old->data_len + TAILROOM);

    if (!new)
        return false;
    memcpy(rl_packet_data(new), rl_packet_data(old), old->data_len);
    rl_packet_set_length(new, old->data_len);
    rl_packet_stamp(new, rl_stamp_of(old));
    new->ol_flags = old->ol_flags &RL_PRIORITY;
    rte_pktmbuf_free(*frame);
    *frame = new;
    return true;
}

RL_INLINE enum rl_drop make_room(struct departure *departure)
{
    const struct rl_xfrm_state *state = departure->state;

    rte_prefetch0(state->sa);
    rte_prefetch0(&state->sa->cipher);
    if (unlikely(rl_acquire(state->loops)))
        return RL_DROP_TUNNEL_LOOP;
    if (unlikely(rte_pktmbuf_tailroom(departure->frame) < TAILROOM) &&
        !move_to_longer_buffer(&departure->frame))
        return RL_DROP_NO_BUFFER;
    if (unlikely(departure->frame->data_off <
                 state->spec.header_size + RL_ESP_SIZE + IMB_AES_BLOCK_SIZE + RL_ROOM_FOR_TAGS))
        return RL_DROP_TOO_DEEP;
    return RL_DROP_NONE;
}

/* Returns how many have one, at the start of `departures`. */
RL_INLINE unsigned take_numbers(struct rl_core *core, struct departure *departures, unsigned count)
{
    const bool shared = core->plane->worker_count > 1;
    struct rte_mbuf *expired[RL_BURST];
    struct rl_sa *held = NULL;
    unsigned kept = 0;

    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *frame = departures[i].frame;
        const struct rl_xfrm_state *state = departures[i].state;
        struct rl_sa *sa = state->sa;

        rl_sa_hold(&held, shared ? sa : NULL);
        if (rl_state_has_expired(core, state)) {
            expired[i - kept] = frame;
            continue;
        }
        departures[kept++] = (struct departure){frame, state, sa->progress.sent + 1};
        if (likely(!core->trace)) {
            sa->progress.sent++;
            rl_sa_count(sa, frame->data_len - RL_ETHER_SIZE, core->now);
        }
    }
    rl_sa_hold(&held, NULL);
    if (unlikely(kept < count))
        rl_drop_many(core, expired, count - kept, RL_DROP_ESP_EXPIRED);
    return kept;
}

/* RFC 4301 5.1.2.1: DF is the inner packet's. IPv6 counts as having it, if the path has 1,280 bytes. */
RL_INLINE uint16_t dont_fragment(const struct rl_core *core, const struct rte_mbuf *frame)
{
    const uint8_t *inner = rl_packet_ip(frame);
    const uint16_t *path_mtu = &core->plane->state.interfaces.path_mtus[rl_stamp_of(frame)];

    if (rl_ip_family(inner) == RL_IP4)
        return rl_load16(inner + RL_IP4(fragment_offset)) & RTE_BE16(RTE_IPV4_HDR_DF_FLAG);
    return frame->data_len <= RL_ETHER_SIZE + rl_acquire(*path_mtu) ? RTE_BE16(RTE_IPV4_HDR_DF_FLAG) : 0;
}

/* Writes all but the ICV, and the checksum that UDP has over IPv6. */
RL_INLINE void wrap(const struct rl_core *core, const struct departure *departure, enum rl_family outer,
                    struct rl_cipher_job *job)
{
    static const uint8_t padding[MOST_PADDING] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};
    struct rte_mbuf *frame = departure->frame;
    const struct rl_xfrm_state_spec *spec = &departure->state->spec;
    const struct rl_cipher *cipher = &departure->state->sa->cipher;
    uint8_t *inner = rl_packet_ip(frame);
    const enum rl_family family = rl_ip_family(inner);
    const unsigned size = frame->data_len - RL_ETHER_SIZE;
    const unsigned padded = (size + RL_ESP_TRAILER + cipher->block_size - 1) & -(unsigned)cipher->block_size;
    const unsigned added = spec->header_size + RL_ESP_SIZE + cipher->iv_size;
    const unsigned length = added + padded + cipher->icv_size;
    const unsigned base = rl_ip_base_size(outer);
    const uint8_t inside = rl_ip_dsfield(inner, family);
    const uint8_t dsfield = IPTOS_DSCP(inside) | rl_outer_ecn(inside);
    const uint32_t flag = dont_fragment(core, frame);
    const uint32_t spi = spec->spi;
    const uint64_t sequence = departure->sequence;
    const uint64_t iv = likely(!core->trace) ? cipher->iv_base + sequence : 0;
    uint8_t *ip = inner - added;
    uint8_t *esp = ip + spec->header_size;

    rl_job_init(job, cipher, esp, padded, spi, sequence, iv);
    memcpy(inner + size, padding, sizeof(padding));
    inner[padded - 2] = padded - RL_ESP_TRAILER - size;
    inner[padded - 1] = family == RL_IP4 ? IPPROTO_IPIP : IPPROTO_IPV6;
    rl_store_be32(esp, spi);
    rl_store_be32(esp + RL_ESP_SEQUENCE, sequence);
    rl_store_be64(inner - sizeof(iv), iv); /* which with the next fills an IV of either size */
    rl_store_be64(esp + RL_ESP_SIZE, iv);

    if (outer == RL_IP4) {
        rl_write_outer_ip4(ip, spec->header, length, dsfield, flag << 16 | (uint16_t)(sequence + spi),
                           rl_load16(spec->header + RL_IP4(time_to_live)));
    } else {
        memcpy(ip, spec->header, RL_IP6_SIZE);
        rl_store_be32(ip, 6U << 28 | (uint32_t)dsfield << RTE_IPV6_HDR_TC_SHIFT);
        rl_store_be16(ip + RL_IP6(payload_len), length - base);
    }
    if (spec->header_size > base)
        rl_store64(ip + base, rl_load32(spec->header + base) | (uint64_t)rte_cpu_to_be_16(length - base)
                                                                   << 32);
    rl_store_be16(ip - 2, rl_ether_type_of(outer));
    frame->data_off -= added;
    rl_packet_set_length(frame, RL_ETHER_SIZE + length);
}

/* A trace uses no key, since its IV would be used again. Its packet, never sent, has an ICV of zeros. */
static rl_packet_set pretend(struct rl_core *core, const struct departure *departures,
                             const struct rl_cipher_job *jobs, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        const struct rl_xfrm_state_spec *spec = &departures[i].state->spec;

        memset(rl_job_payload(&jobs[i]) + jobs[i].length, 0, jobs[i].cipher->icv_size);
        rl_trace_tunnel(core, spec->interface, RL_OUTCOME_ENCAPSULATE, spec->spi);
    }
    return rl_packet_set_of(count);
}

RL_INLINE void send_on(struct rl_core *core, const struct departure *departures, unsigned count,
                       rl_packet_set protected)
{
    struct rl_vector outers[RL_FAMILIES];
    struct rl_origin origins[RL_BURST];
    struct rl_origin *origin = NULL;

    outers[RL_IP4].count = outers[RL_IP6].count = 0;
    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *frame = departures[i].frame;
        const struct rl_xfrm_state_spec *spec = &departures[i].state->spec;
        uint8_t *ip = rl_packet_ip(frame);

        if (!i || departures[i].state != departures[i - 1].state) {
            rl_set_outer_origin(origin = &origins[i], core, spec->dev);
            origin->mark = spec->mark;
            origin->flow = rl_hash_word(core->plane->seed, spec->spi); /* one path keeps them in order */
        }
        if (unlikely(!(protected >> i & 1))) {
            rl_drop(core, frame, RL_DROP_ESP_UNSUPPORTED);
        } else if (rl_ip_family(spec->header) == RL_IP4) {
            rl_vector_add(&outers[RL_IP4], RL_IP4, frame, ip, origin);
        } else {
            if (spec->header_size > RL_IP6_SIZE)
                rl_set_outer_udp6_checksum(ip);
            rl_vector_add(&outers[RL_IP6], RL_IP6, frame, ip, origin);
        }
    }
    rl_forward_own(core, outers);
}

static void protect(struct rl_core *core, struct rl_esp *esp, struct rte_mbuf *const *frames, unsigned count)
{
    const bool stopped = rl_acquire(esp->stopped);
    struct departure departures[RL_BURST];
    struct rl_cipher_job jobs[RL_BURST];
    enum rl_drop reasons[RL_BURST];
    unsigned kept = 0;

    if (esp->index->large && count)
        prefetch_policies(esp->index, frames, count);
    for (unsigned i = 0; i < count; i++) {
        departures[i].frame = frames[i];
        reasons[i] = unlikely(stopped) ? RL_DROP_STARTING : find_state(core, esp->index, &departures[i]);
    }
    for (unsigned i = 0; i < count; i++) {
        const enum rl_drop reason = reasons[i] ? reasons[i] : make_room(&departures[i]);

        if (unlikely(reason))
            rl_drop(core, departures[i].frame, reason);
        else if (kept++ != i)
            departures[kept - 1] = departures[i];
    }
    count = take_numbers(core, departures, kept);
    for (unsigned i = 0; i < count; i++) {
        if (rl_ip_family(departures[i].state->spec.header) == RL_IP4)
            wrap(core, &departures[i], RL_IP4, &jobs[i]);
        else
            wrap(core, &departures[i], RL_IP6, &jobs[i]);
    }
    send_on(core, departures, count,
            unlikely(core->trace) ? pretend(core, departures, jobs, count)
                                  : rl_encrypt(esp->managers[core->index], jobs, count));
}

/*
 * The service thread leaves its frames to a worker. If it numbered them itself, transit could overtake them
 * on their way to the port, and BGP's and BFD's packets would fall out of the peer's replay window.
 */
void rl_esp_output(struct rl_core *core, struct rte_mbuf *const *frames, unsigned count)
{
    struct rl_esp *esp = rl_esp_of(core->plane);

    if (likely(core != core->plane->service_core)) {
        protect(core, esp, frames, count);
        return;
    }
    for (unsigned i = rl_ring_put(esp->own, frames, count); i < count; i++)
        rl_drop(core, frames[i], RL_DROP_HANDOFF_FULL);
    rl_core_wake(core->plane->workers[0]);
}

unsigned rl_esp_send_own(struct rl_core *core, struct rl_esp *esp)
{
    struct rte_mbuf *frames[RL_BURST];
    const unsigned count = rl_ring_take(esp->own, frames, RL_BURST);

    if (count) {
        rl_forward_finish(core);
        protect(core, esp, frames, count);
        rl_core_flush_priority(core);
    }
    return count;
}

/*
 * Decrypts ESP packets, and checks each against its state's replay window and its interface's policies. What
 * passes then arrives on that interface. Each step runs over the whole burst.
 */
#include "features/esp/esp.h"
#include "pipeline/forward.h"
#include "pipeline/punt.h"
#include "pipeline/route.h"

#define MOVE_INTERVAL RL_SECOND

/* What is known of an arrival besides. */
struct opening {
    const struct rl_interface *interface;
    uint64_t sequence;
    struct rte_mbuf *copy; /* for the kernel; see has_moved() */
    enum rl_drop reason;
};

/*
 * Whether a NAT has given the peer another address or port. Only the kernel can tell the key manager that,
 * and it does when it is given such a packet.
 */
static bool has_moved(const struct rl_core *core, const struct rl_arrival *arrival)
{
    const uint8_t *ip = rl_packet_ip(arrival->packet);
    const uint8_t *header = arrival->state->spec.header;
    const enum rl_family family = rl_ip_family(ip);
    const unsigned base = rl_ip_base_size(family);

    return arrival->state->spec.header_size > base &&
           (rl_load16(ip + arrival->offset - RL_UDP_SIZE) != rl_load16(header + base) ||
            memcmp(rl_ip_src(ip, family), rl_ip_src(header, family), rl_addr_size(family)) != 0) &&
           core->now >= rl_acquire(arrival->state->sa->moved_until) && !core->trace;
}

static void report_move(struct rl_core *core, const struct rl_arrival *arrival, const struct opening *opening)
{
    struct rl_sa *sa = arrival->state->sa;
    const uint16_t iif = rl_stamp_of(arrival->packet);

    if (opening->reason || core->now < rl_acquire(sa->moved_until) || !rl_has_twin(core, iif) ||
        opening->sequence != rl_acquire(sa->progress.received)) {
        rte_pktmbuf_free(opening->copy);
        return;
    }
    rl_publish(sa->moved_until, core->now + MOVE_INTERVAL);
    rl_packet_stamp(opening->copy, iif);
    rl_punt_local(core, opening->copy, iif);
}

RL_INLINE enum rl_drop begin(struct rl_core *core, const struct rl_arrival *arrival, struct opening *opening,
                             struct rl_cipher_job *job)
{
    const struct rte_mbuf *packet = arrival->packet;
    const struct rl_sa *sa = arrival->state->sa;
    const struct rl_cipher *cipher = &sa->cipher;
    uint8_t *esp = rl_packet_ip(packet) + arrival->offset;
    const int length = packet->data_len - RL_ETHER_SIZE - (int)arrival->offset - RL_ESP_SIZE -
                       cipher->iv_size - cipher->icv_size;

    opening->interface = rl_core_interface(core, arrival->state->spec.interface);
    if (unlikely(!opening->interface->up))
        return RL_DROP_INTERFACE_DOWN;
    if (unlikely(length < RL_ESP_TRAILER || (cipher->mode == IMB_CIPHER_CBC && length % IMB_AES_BLOCK_SIZE)))
        return RL_DROP_BAD_ESP;
    opening->sequence = rl_sa_extend(sa, rl_load_be32(esp + RL_ESP_SEQUENCE));
    opening->copy = arrival->state->spec.in_kernel && unlikely(has_moved(core, arrival))
                        ? rl_packet_copy(rl_packet_data(packet), packet->data_len)
                        : NULL;
    rte_prefetch0(&sa->window[opening->sequence / 64 % RL_WINDOW_WORDS]);
    rl_job_init(job, cipher, esp, length, rl_load_be32(esp), opening->sequence,
                rl_load_be64(esp + RL_ESP_SIZE));
    return RL_DROP_NONE;
}

/* Whether it is what another router's trace gives, which is not encrypted. */
static bool is_pretended(const struct rl_cipher_job *job)
{
    static const uint8_t zeros[RL_MAX_ICV];

    return memcmp(rl_job_payload(job) + job->length, zeros, job->cipher->icv_size) == 0;
}

/* How long the inner packet and any padding for confidentiality are. It is negative if the trailer lies. */
RL_INLINE int content_length(const struct rl_cipher_job *job)
{
    return (int)job->length - RL_ESP_TRAILER - rl_job_payload(job)[job->length - RL_ESP_TRAILER];
}

/* Under the state's lock. */
RL_INLINE enum rl_drop admit(struct rl_core *core, const struct rl_xfrm_state *state, uint64_t sequence,
                             const struct rl_cipher_job *job, bool authentic)
{
    struct rl_sa *sa = state->sa;
    const bool counts = !core->trace;

    if (unlikely(!authentic)) {
        if (counts)
            sa->failed++;
        return RL_DROP_ESP_INTEGRITY;
    }
    if (unlikely(rl_sa_has_seen(sa, sequence))) {
        if (state->spec.checks_replay) {
            if (counts)
                sa->replayed++;
            return RL_DROP_ESP_REPLAY;
        }
    } else if (counts) {
        rl_sa_see(sa, sequence);
    }
    if (rl_state_has_expired(core, state))
        return RL_DROP_ESP_EXPIRED;
    if (counts)
        rl_sa_count(sa, RTE_MAX(content_length(job), 0), core->now);
    return RL_DROP_NONE;
}

/* Leaves the inner packet, behind an Ethernet header. */
RL_INLINE enum rl_drop unwrap(struct rte_mbuf *packet, const struct rl_cipher_job *job)
{
    const uint8_t *ip = rl_packet_ip(packet);
    const uint8_t ecn = IPTOS_ECN(rl_ip_dsfield(ip, rl_ip_family(ip)));
    uint8_t *inner = rl_job_payload(job);
    const uint8_t next = inner[job->length - 1];
    const int length = content_length(job);

    if (unlikely(next != IPPROTO_IPIP && next != IPPROTO_IPV6))
        return RL_DROP_TUNNEL_FAMILY;
    if (unlikely(length < RL_IP4_SIZE))
        return RL_DROP_BAD_ESP;
    rl_frame_inner(inner, rl_ether_type_of(next == IPPROTO_IPIP ? RL_IP4 : RL_IP6));
    rl_strip_outer(packet, inner - ip, length);
    if (unlikely(!rl_packet_holds_ip(packet)))
        return RL_DROP_BAD_ESP;
    return unlikely(ecn & IPTOS_ECN_ECT1) && !rl_carry_ecn(ecn, inner) ? RL_DROP_BAD_TUNNEL : RL_DROP_NONE;
}

RL_INLINE enum rl_drop policy_refusal(const struct rl_xfrm_index *index,
                                      const struct rl_xfrm_state_spec *state,
                                      enum rl_xfrm_direction direction, const uint8_t *ip)
{
    const struct rl_xfrm_policy_spec *policy = rl_policy_for(index, state->interface, direction, ip);

    if (rl_policy_refusal(policy))
        return rl_policy_refusal(policy);
    return policy->ends == state->ends && (!policy->reqid || policy->reqid == state->reqid) &&
                   (!policy->spi || policy->spi == state->spi)
               ? RL_DROP_NONE
               : RL_DROP_ESP_POLICY;
}

/* As in Linux, `in` policies judge the packets for the router, and `fwd` policies the rest. */
static enum rl_drop judge_by_route(struct rl_core *core, const struct rl_xfrm_index *index,
                                   const struct rl_xfrm_state_spec *state, uint8_t *ip,
                                   enum rl_drop as_transit)
{
    const enum rl_drop as_local = policy_refusal(index, state, RL_XFRM_IN, ip);
    const struct rl_addr dst = rl_ip_destination(ip);

    if (as_local == as_transit || rl_addr_is_multicast(&dst) || rl_addr_is_broadcast(&dst) ||
        rl_addr_is_link_local(&dst))
        return as_local;

    const uint32_t leaf = rl_route_one(core, ip, &rl_core_interface(core, state->interface)->origin, true);

    return rl_leaf_is_local(&core->plane->state.nexthops, leaf) ? as_local : as_transit;
}

/* RFC 4301 5.2. Without this check a peer could claim any source. */
RL_INLINE enum rl_drop judge(struct rl_core *core, const struct rl_xfrm_index *index,
                             const struct rl_xfrm_state_spec *state, uint8_t *ip)
{
    const enum rl_drop as_transit = policy_refusal(index, state, RL_XFRM_FORWARD, ip);

    return likely(index->links[state->interface].forwards_alike)
               ? as_transit
               : judge_by_route(core, index, state, ip, as_transit);
}

static void prefetch_policies(const struct rl_xfrm_index *index, const struct rl_arrival *arrivals,
                              const struct rl_cipher_job *jobs, unsigned count)
{
    const uint8_t *ips[RL_BURST];
    uint16_t ids[RL_BURST];

    for (unsigned i = 0; i < count; i++) {
        /* What it holds is unchecked, so the addresses that are read must at least be in its buffer. */
        ips[i] = jobs[i].length >= RL_IP6_SIZE ? rl_job_payload(&jobs[i]) : rl_packet_ip(arrivals[i].packet);
        ids[i] = arrivals[i].state->spec.interface;
    }
    rl_prefetch_policies(index, RL_XFRM_FORWARD, ids, ips, count);
}

static void refuse(struct rl_core *core, const struct rl_arrival *arrival, enum rl_drop reason)
{
    rl_packet_stamp(arrival->packet, arrival->state->spec.interface);
    rl_drop(core, arrival->packet, reason);
}

RL_INLINE void deliver(struct rl_core *core, const struct rl_xfrm_index *index,
                       const struct rl_arrival *arrivals, const struct opening *openings,
                       const struct rl_cipher_job *jobs, unsigned count)
{
    struct rl_vector inners[RL_FAMILIES];
    struct rl_origin marked[RL_BURST];

    inners[RL_IP4].count = inners[RL_IP6].count = 0;
    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *packet = arrivals[i].packet;
        const struct rl_xfrm_state_spec *state = &arrivals[i].state->spec;
        const struct rl_origin *origin = &openings[i].interface->origin;
        uint8_t *ip = rl_job_payload(&jobs[i]);
        enum rl_drop reason = openings[i].reason;

        if (unlikely(state->mark)) {
            marked[i] = *origin;
            marked[i].mark = state->mark;
            origin = &marked[i];
        }
        if (unlikely(openings[i].copy))
            report_move(core, &arrivals[i], &openings[i]);
        if (unlikely(reason)) {
            memset(ip, 0, jobs[i].length); /* or a capture of drops would decrypt what anyone sends */
        } else if (likely(!(reason = unwrap(packet, &jobs[i])))) {
            rl_trace_tunnel(core, state->interface, RL_OUTCOME_DECAPSULATE, state->spi);
            reason = judge(core, index, state, ip);
        }
        if (unlikely(reason))
            refuse(core, &arrivals[i], reason);
        else if (rl_ip_family(ip) == RL_IP4)
            rl_vector_receive(&inners[RL_IP4], RL_IP4, inners[RL_IP4].count++, packet, ip, origin);
        else
            rl_vector_receive(&inners[RL_IP6], RL_IP6, inners[RL_IP6].count++, packet, ip, origin);
    }
    rl_forward_received(core, inners);
}

void rl_esp_input(struct rl_core *core, struct rl_esp *esp, struct rl_arrival *arrivals, unsigned count)
{
    const struct rl_xfrm_index *index = esp->index;
    const bool stopped = rl_acquire(esp->stopped);
    const bool shared = core->plane->worker_count > 1;
    struct opening openings[RL_BURST];
    struct rl_cipher_job jobs[RL_BURST];
    struct rl_sa *held = NULL;
    unsigned kept = 0;

    for (unsigned i = 0; index->large && i < count; i++) {
        rte_prefetch0(arrivals[i].state->sa);
        rte_prefetch0(&arrivals[i].state->sa->cipher);
        rte_prefetch0(rl_core_interface(core, arrivals[i].state->spec.interface));
    }
    for (unsigned i = 0; i < count; i++) {
        struct rl_arrival *arrival = &arrivals[i];

        if (!rl_frame_point(core, RL_POINT_INPUT, rl_stamp_of(arrival->packet), &arrival->packet, 1))
            continue;

        const enum rl_drop reason =
            unlikely(stopped) ? RL_DROP_STARTING : begin(core, arrival, &openings[kept], &jobs[kept]);

        if (unlikely(reason))
            refuse(core, arrival, reason);
        else if (kept++ != i)
            arrivals[kept - 1] = *arrival;
    }
    const rl_packet_set authentic = unlikely(core->trace) && kept == 1 && is_pretended(&jobs[0])
                                        ? 1
                                        : rl_decrypt(esp->managers[core->index], jobs, kept);

    for (unsigned i = 0; i < kept; i++) {
        const struct rl_xfrm_state *state = arrivals[i].state;

        rte_prefetch0(openings[i].interface);
        rl_sa_hold(&held, shared ? state->sa : NULL);
        openings[i].reason = admit(core, state, openings[i].sequence, &jobs[i], authentic >> i & 1);
    }
    rl_sa_hold(&held, NULL);
    if (index->large && kept)
        prefetch_policies(index, arrivals, jobs, kept);
    deliver(core, index, arrivals, openings, jobs, kept);
}

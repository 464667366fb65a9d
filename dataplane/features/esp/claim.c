/* Picks the router's own ESP out of the packets for its addresses. The kernel's ESP, and IKE, go on to it. */
#include "features/esp/esp.h"
#include "pipeline/punt.h"

#define NAT_PORT 4500
#define KEEPALIVE 0xff
#define PATIENCE RL_SECOND /* for a state that the kernel has, to be mirrored */

/* For a packet that has left its vector, and may be a first fragment. Its `state` may be NULL. */
static struct rl_arrival identify(const struct rl_core *core, const struct rl_esp *esp,
                                  struct rte_mbuf *packet)
{
    const struct rl_interface *in = rl_core_interface(core, rl_stamp_of(packet));
    const uint8_t *ip = rl_packet_ip(packet);
    const enum rl_family family = rl_ip_family(ip);
    const struct rl_transport transport = rl_ip_transport(ip, family);
    const unsigned length = rl_ip_length(ip, family);

    return (struct rl_arrival){
        packet, in ? rl_state_for(core, esp->index, ip, family, transport, length, in->origin.vrf) : NULL,
        rl_esp_offset(transport, length)};
}

static uint64_t *deadline_of(struct rte_mbuf *packet)
{
    return &rl_packet_notes(packet)->scratch[0];
}

/* Returns whether the first worker has taken it over. */
static bool queue(struct rl_core *core, struct rl_esp *esp, struct rte_mbuf *packet, uint64_t deadline)
{
    *deadline_of(packet) = deadline;
    if (!rl_ring_put(esp->unknown, &packet, 1))
        return false;
    rl_core_wake(core->plane->workers[0]);
    return true;
}

/* A lone worker takes no locks, so the service thread, which resumes hooks' packets, may touch no state. */
static void decrypt(struct rl_core *core, struct rl_esp *esp, struct rl_arrival *arrivals, unsigned count)
{
    if (likely(core != core->plane->service_core)) {
        rl_esp_input(core, esp, arrivals, count);
        return;
    }
    for (unsigned i = 0; i < count; i++)
        if (!queue(core, esp, arrivals[i].packet, 0))
            rl_drop(core, arrivals[i].packet, RL_DROP_HANDOFF_FULL);
}

/* A peer may use a new SPI as soon as the kernel has it, which is before we do. */
static void hold(struct rl_core *core, struct rl_esp *esp, struct rte_mbuf *packet)
{
    if (!esp->index->holds_unknown || core->trace ||
        rl_acquire(esp->held.count) + rte_ring_count(esp->unknown) >= RL_MAX_UNKNOWN ||
        !queue(core, esp, packet, core->now + PATIENCE))
        rl_drop(core, packet, RL_DROP_ESP_NO_STATE);
}

/* Returns whether it has taken the packet over. */
static bool retry(struct rl_core *core, struct rl_esp *esp, struct rte_mbuf *packet)
{
    struct rl_arrival arrival = identify(core, esp, packet);

    if (arrival.state)
        decrypt(core, esp, &arrival, 1);
    else if (rl_is_kernels_spi(esp->index, rl_load_be32(rl_packet_ip(packet) + arrival.offset)))
        rl_punt_local(core, packet, rl_stamp_of(packet));
    else if (core->now >= *deadline_of(packet))
        rl_drop(core, packet, RL_DROP_ESP_NO_STATE);
    else
        return false;
    return true;
}

unsigned rl_esp_retry_held(struct rl_core *core, struct rl_esp *esp, uint64_t *deadline)
{
    struct rl_held *held = &esp->held;
    const unsigned count =
        held->count + rl_ring_take(esp->unknown, held->packets + held->count, RL_MAX_UNKNOWN - held->count);
    unsigned kept = held->count; /* which have been tried */

    if (!count)
        return 0;
    if (held->generation != esp->index->generation || core->now >= *deadline_of(held->packets[0]))
        kept = 0;
    held->generation = esp->index->generation;
    for (unsigned i = kept; i < count; i++)
        if (!retry(core, esp, held->packets[i]))
            held->packets[kept++] = held->packets[i];
    rl_publish(held->count, kept);
    if (kept)
        *deadline = RTE_MIN(*deadline, *deadline_of(held->packets[0]));
    return count - kept;
}

static bool take_fragment(struct rl_core *core, struct rl_esp *esp, struct rte_mbuf *packet)
{
    struct rte_mbuf *whole = NULL;

    if (!rl_esp_reassemble(core, &esp->fragments, packet, identify(core, esp, packet).state != NULL, &whole))
        return false;
    if (whole) {
        *deadline_of(whole) = 0;
        retry(core, esp, whole);
    }
    return true;
}

/* For a packet to the router that no state has claimed. Returns whether it has taken it over. */
static bool take_other(struct rl_core *core, struct rl_esp *esp, struct rte_mbuf *packet,
                       const struct rl_origin *origin)
{
    const uint8_t *ip = rl_packet_ip(packet);
    const struct rl_transport transport = rl_ip_transport(ip, rl_ip_family(ip));
    const unsigned length = rl_ip_length(ip, rl_ip_family(ip));
    const unsigned offset = rl_esp_offset(transport, length);
    const uint8_t *udp = ip + transport.offset;
    const bool in_udp = transport.protocol == IPPROTO_UDP;
    const bool has_twin = rl_has_twin(core, origin->iif);

    if (!in_udp && transport.protocol != IPPROTO_ESP) {
        rl_esp_hear(core, esp, ip, origin->vrf);
        return false;
    }
    if (transport.fragment)
        return !core->trace && take_fragment(core, esp, packet);
    if (in_udp &&
        (transport.offset + RL_UDP_SIZE >= (int)length || rl_load_be16(udp + RL_UDP_DPORT) != NAT_PORT ||
         (offset && !rl_load32(ip + offset)))) /* RFC 3948 2.2: IKE has zeros for an SPI */
        return false;
    if (has_twin &&
        (!offset || !esp->index->holds_unknown || rl_is_kernels_spi(esp->index, rl_load_be32(ip + offset))))
        return false;
    if (offset) {
        hold(core, esp, packet);
    } else if (in_udp && transport.offset + RL_UDP_SIZE + 1U == length && udp[RL_UDP_SIZE] == KEEPALIVE) {
        if (core->trace)
            return false;
        core->counters.delivered++;
        rte_pktmbuf_free(packet);
    } else {
        rl_drop(core, packet, RL_DROP_BAD_ESP);
    }
    return true;
}

RL_INLINE void prefetch_states(const struct rl_xfrm_index *index, const struct rl_vector *vector,
                               enum rl_family family, rl_packet_set packets)
{
    const uint32_t *slots[RL_BURST];
    unsigned count = 0;

    while (packets) {
        const uint8_t *ip = vector->headers[rl_packet_set_pop(&packets)];
        const unsigned offset = rl_esp_offset(rl_ip_transport(ip, family), rl_ip_length(ip, family));
        const uint32_t hash = rl_state_hash(index, family, rl_ip_dst(ip, family), rl_load_be32(ip + offset));

        slots[count] = &index->state_slots[hash & index->state_mask];
        rte_prefetch0(slots[count++]);
    }
    for (unsigned i = 0; i < count; i++)
        rte_prefetch0(&index->states[*slots[i]] - 1);
}

/* Unless the packets have been `routed`, they are only likely to be for the router. */
RL_INLINE void claim(struct rl_core *core, struct rl_vector *vector, enum rl_family family,
                     rl_packet_set packets, bool routed)
{
    struct rl_esp *esp = packets ? rl_esp_of(core->plane) : NULL;
    const struct rl_xfrm_index *index = esp ? esp->index : NULL;
    struct rl_arrival arrivals[RL_BURST];
    rl_packet_set taken = 0;
    unsigned count = 0;

    if (!index || !index->interface_limit)
        return;
    if (index->large)
        prefetch_states(index, vector, family, packets);
    while (packets) {
        const unsigned i = rl_packet_set_pop(&packets);
        const uint8_t *ip = vector->headers[i];
        const struct rl_origin *origin = vector->origins[i];
        const struct rl_transport transport = rl_ip_transport(ip, family);
        const unsigned length = rl_ip_length(ip, family);
        const struct rl_xfrm_state *state =
            transport.fragment ? NULL : rl_state_for(core, index, ip, family, transport, length, origin->vrf);

        if (state && (routed || (!origin->vrf && rl_acquire(state->local)))) {
            arrivals[count++] =
                (struct rl_arrival){vector->packets[i], state, rl_esp_offset(transport, length)};
        } else if (!routed || !take_other(core, esp, vector->packets[i], origin)) {
            continue;
        }
        taken |= (rl_packet_set)1 << i;
    }
    if (!routed)
        rl_count_unwrapped_early(core, vector, family, taken);
    rl_vector_remove(vector, family, taken);
    if (count)
        decrypt(core, esp, arrivals, count);
}

void rl_esp_claim_early(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    const struct rl_local_filter *filter = &core->plane->state.local_filters[family];

    if (!rl_may_unwrap_early(core, family))
        return;
    if (family == RL_IP4)
        claim(core, vector, RL_IP4, rl_vector_maybe_local(vector, RL_IP4, filter), false);
    else
        claim(core, vector, RL_IP6, rl_vector_maybe_local(vector, RL_IP6, filter), false);
}

void rl_esp_claim(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    claim(core, vector, family, rl_vector_local(core, vector), true);
}

/* Moves frames between a bond's port and its members', a burst at a time. */
#include "features/bond/bond.h"

#include "pipeline/worker.h"

#include <nmmintrin.h>

static void hear_slow_protocol(struct rl_core *core, const struct rl_interface *member,
                               const struct rl_interface *bond, struct rte_mbuf *frame)
{
    const bool lacp = rl_bond_settings_of(bond)->lacp;

    core->counters.processed++;
    if (lacp && rl_is_lacpdu(frame)) {
        rl_mailbox_post(&rl_bonds_of(core->plane)->members[member->port].mailbox, rl_packet_data(frame));
        rte_pktmbuf_free(frame);
        core->counters.delivered++;
        core->punted = true;
    } else if (lacp && rl_lacp_answer_marker(frame, member->mac)) {
        core->counters.delivered++;
        rl_transmit_on(core, frame, rl_egress_of(member));
    } else {
        rl_drop_at_port(core, member->port, &frame, 1, RL_DROP_BAD_LACP);
    }
}

/* Counts the frames for the member, and takes those of the slow protocols. Returns how many are left. */
static unsigned receive_on(struct rl_core *core, const struct rl_interface *member,
                           const struct rl_interface *bond, struct rte_mbuf **frames, unsigned count)
{
    uint64_t bytes = 0;
    size_t left = 0;

    RL_UNROLL
    for (; left < count; left++) {
        if (unlikely(rl_frame_is_slow(rl_packet_data(frames[left]))))
            break;
        bytes += frames[left]->data_len;
    }
    for (size_t i = left; i < count; i++) {
        bytes += frames[i]->data_len;
        if (rl_frame_is_slow(rl_packet_data(frames[i])))
            hear_slow_protocol(core, member, bond, frames[i]);
        else
            frames[left++] = frames[i];
    }
    rl_tally_add(&core->interfaces[member->origin.iif].rx, count, bytes);
    return left;
}

static __rte_noinline void gather(struct rl_core *core, const struct rl_interface *member,
                                  struct rte_mbuf **frames, unsigned count)
{
    const uint16_t port = member->port;
    const struct rl_interface *bond = rl_core_interface(core, member->master);

    count = receive_on(core, member, bond, frames, count);
    if (likely(rl_acquire(rl_bonds_of(core->plane)->members[port].receives_for) == member->master)) {
        rl_worker_input(core, bond->port, frames, count);
    } else {
        core->counters.processed += count;
        rl_drop_at_port(core, port, frames, count, RL_DROP_MEMBER_IDLE);
    }
}

/* Every port's bursts come here, so this and rl_bond_spread() keep their real work out of line. */
unsigned rl_bond_gather(struct rl_core *core, uint16_t port, struct rte_mbuf **frames, unsigned count)
{
    const struct rl_interface *member = rl_interface_on(&core->plane->state.interfaces, port, 0);

    if (!member || !member->master || !member->up)
        return count;
    gather(core, member, frames, count);
    return 0;
}

/* The IP header of a frame with any number of tags, or NULL if it has none whose lengths can be trusted. */
static const uint8_t *ip_of(const struct rte_mbuf *frame)
{
    const uint8_t *ip = rl_packet_ip(frame);
    const uint8_t *end = rl_packet_data(frame) + frame->data_len;

    while (ip < end && rl_type_is_tag(rl_load_be16(ip - 2)))
        ip += RL_VLAN_SIZE;
    if (end - ip < RL_IP4_SIZE)
        return NULL;

    const enum rl_family family = rl_ip_family(ip);

    return rl_load_be16(ip - 2) == rl_ether_type_of(family) && rl_ip_length(ip, family) <= end - ip ? ip
                                                                                                    : NULL;
}

/* A CRC takes no seed that matters, but the buckets are dealt by one, so routers in a row spread apart. */
static uint32_t hash_any(const struct rte_mbuf *frame, enum rl_bond_policy policy)
{
    const uint8_t *data = rl_packet_data(frame);
    const uint8_t *ip = policy == RL_BOND_LAYER2 ? NULL : ip_of(frame);
    uint32_t hash = 0;

    if (!ip || policy != RL_BOND_LAYER3_4)
        hash = _mm_crc32_u32(_mm_crc32_u64(hash, rl_load64(data)), rl_load32(data + sizeof(uint64_t)));
    if (!ip)
        return hash;

    const enum rl_family family = rl_ip_family(ip);

    for (size_t at = 0; at < (size_t)2 * rl_addr_size(family); at += sizeof(uint64_t))
        hash = _mm_crc32_u64(hash, rl_load64(rl_ip_src(ip, family) + at));
    if (policy != RL_BOND_LAYER3_4)
        return hash;
    return _mm_crc32_u32(hash, rte_cpu_to_be_32(rl_ip_ports(ip, family, rl_ip_transport(ip, family))));
}

/* Without a branch, which a mixture of the two would mispredict. */
RL_INLINE bool is_tcp_or_udp(uint8_t protocol)
{
    static const bool answers[UINT8_MAX + 1] = {[IPPROTO_TCP] = true, [IPPROTO_UDP] = true};

    return answers[protocol];
}

/* These two take what follows an EtherType. They accept TCP and UDP with no options, and no fragment. */
RL_INLINE bool is_plain_ip4(const uint8_t *ip)
{
    const uint32_t start = RTE_BE16(RTE_ETHER_TYPE_IPV4) | RTE_IPV4_VHL_DEF << 16;
    const uint16_t fragment = RTE_BE16(RTE_IPV4_HDR_MF_FLAG | RTE_IPV4_HDR_OFFSET_MASK);

    return !((rl_load32(ip - 2) ^ start) << 8 | (rl_load16(ip + RL_IP4(fragment_offset)) & fragment)) &&
           is_tcp_or_udp(ip[RL_IP4(next_proto_id)]);
}

RL_INLINE bool is_plain_ip6(const uint8_t *ip)
{
    return rl_load16(ip - 2) == RTE_BE16(RTE_ETHER_TYPE_IPV6) && is_tcp_or_udp(ip[RL_IP6(proto)]);
}

RL_INLINE uint32_t hash_plain(const uint8_t *ip, enum rl_family family)
{
    uint64_t hash = 0;

    for (const uint8_t *at = rl_ip_src(ip, family); at < ip + rl_ip_base_size(family); at += sizeof(hash))
        hash = _mm_crc32_u64(hash, rl_load64(at));
    return _mm_crc32_u32(hash, rl_load32(ip + rl_ip_base_size(family)));
}

/* What hash_any() gives by layer3+4, with a short way for the usual frames. */
RL_INLINE uint32_t hash_flow(const struct rte_mbuf *frame)
{
    const uint8_t *ip = rl_packet_ip(frame);

    if (likely(is_plain_ip4(ip)))
        return hash_plain(ip, RL_IP4);
    if (likely(is_plain_ip6(ip)))
        return hash_plain(ip, RL_IP6);
    if (rl_load16(ip - 2) == RTE_BE16(RTE_ETHER_TYPE_VLAN) && is_plain_ip4(ip + RL_VLAN_SIZE))
        return hash_plain(ip + RL_VLAN_SIZE, RL_IP4);
    if (rl_load16(ip - 2) == RTE_BE16(RTE_ETHER_TYPE_VLAN) && is_plain_ip6(ip + RL_VLAN_SIZE))
        return hash_plain(ip + RL_VLAN_SIZE, RL_IP6);
    return hash_any(frame, RL_BOND_LAYER3_4);
}

static void choose_ports(const struct rl_bond *bond, enum rl_bond_policy policy, struct rte_mbuf **frames,
                         size_t count, uint8_t ports[RL_BURST])
{
    uint32_t hashes[RL_BURST];

    if (rl_acquire(bond->active) == 1) {
        memset(ports, rl_acquire(bond->buckets[0]), RL_BURST);
        return;
    }
    if (policy == RL_BOND_LAYER3_4)
        for (size_t i = 0; i < count; i++)
            hashes[i] = hash_flow(frames[i]);
    else
        for (size_t i = 0; i < count; i++)
            hashes[i] = hash_any(frames[i], policy);
    RL_UNROLL
    for (size_t i = 0; i < count; i++)
        ports[i] = rl_acquire(bond->buckets[hashes[i] % RL_BOND_BUCKETS]);
}

static rl_packet_set places_of(const uint8_t ports[RL_BURST], uint8_t port)
{
    rl_packet_set found = 0;

    for (unsigned at = 0; at < RL_BURST; at += sizeof(__m128i)) {
        const __m128i some = _mm_loadu_si128((const __m128i *)(ports + at));

        found |= (rl_packet_set)_mm_movemask_epi8(_mm_cmpeq_epi8(some, _mm_set1_epi8((char)port))) << at;
    }
    return found;
}

/* The frames keep their order, and any mark of priority. */
static void send_by(struct rl_core *core, const struct rl_interface *bond, uint16_t port,
                    struct rte_mbuf **frames, rl_packet_set chosen)
{
    const struct rl_interface *member = rl_interface_on(&core->plane->state.interfaces, port, 0);
    struct rte_mbuf *share[RL_BURST];
    uint64_t bytes = 0;
    const size_t count = __builtin_popcountll(chosen);

    RL_UNROLL
    for (size_t i = 0; i < count; i++) {
        share[i] = frames[rl_packet_set_pop(&chosen)];
        bytes += share[i]->data_len;
    }
    /* The buckets follow a transaction a moment later. */
    if (unlikely(!member || member->master != bond->origin.iif)) {
        rl_drop_at_port(core, bond->port, share, count, RL_DROP_BOND_DOWN);
        return;
    }
    if (unlikely(core->trace))
        core->trace->on_step(core->trace->context,
                             &(struct rl_trace_step){.rule = member->origin.iif, RL_OUTCOME_MEMBER});
    rl_tally_add(&core->interfaces[member->origin.iif].tx, count, bytes);
    rl_transmit_many(core, share, count, port);
}

static __rte_noinline void spread(struct rl_core *core, const struct rl_interface *interface,
                                  struct rte_mbuf **frames, unsigned count)
{
    const uint16_t port = interface->port;
    const struct rl_bond *bond = &rl_bonds_of(core->plane)->bonds[port];
    uint8_t ports[RL_BURST] = {0};

    if (unlikely(!rl_acquire(bond->active))) {
        rl_drop_at_port(core, port, frames, count, RL_DROP_BOND_DOWN);
        return;
    }
    choose_ports(bond, rl_bond_settings_of(interface)->policy, frames, count, ports);
    for (rl_packet_set rest = rl_packet_set_of(count); rest;) {
        const uint8_t next = ports[__builtin_ctzll(rest)];
        const rl_packet_set chosen = places_of(ports, next) & rest;

        send_by(core, interface, next, frames, chosen);
        rest &= ~chosen;
    }
}

unsigned rl_bond_spread(struct rl_core *core, uint16_t port, struct rte_mbuf **frames, unsigned count)
{
    const struct rl_interface *interface = rl_interface_on(&core->plane->state.interfaces, port, 0);

    if (!rl_is_bond(interface))
        return count;
    spread(core, interface, frames, count);
    return 0;
}

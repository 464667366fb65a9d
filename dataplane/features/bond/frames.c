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
    unsigned left = 0;

    RL_UNROLL
    for (; left < count && likely(!rl_frame_is_slow(rl_packet_data(frames[left]))); left++)
        bytes += frames[left]->data_len;
    for (unsigned i = left; i < count; i++) {
        bytes += frames[i]->data_len;
        if (rl_frame_is_slow(rl_packet_data(frames[i])))
            hear_slow_protocol(core, member, bond, frames[i]);
        else
            frames[left++] = frames[i];
    }
    rl_tally_add(&core->interfaces[member->origin.iif].rx, count, bytes);
    return left;
}

unsigned rl_bond_gather(struct rl_core *core, uint16_t port, struct rte_mbuf **frames, unsigned count)
{
    const struct rl_interface *member = rl_interface_on(&core->plane->state.interfaces, port, 0);

    if (!member || !member->master || !member->up)
        return count;

    const struct rl_interface *bond = rl_core_interface(core, member->master);

    count = receive_on(core, member, bond, frames, count);
    if (likely(rl_acquire(rl_bonds_of(core->plane)->members[port].receives_for) == member->master)) {
        rl_worker_input(core, bond->port, frames, count);
    } else {
        core->counters.processed += count;
        rl_drop_at_port(core, port, frames, count, RL_DROP_MEMBER_IDLE);
    }
    return 0;
}

/* The IP header of a frame with any number of tags, or NULL if it has none whose lengths can be trusted. */
static const uint8_t *ip_of(const struct rte_mbuf *frame)
{
    const uint8_t *ip = rl_packet_ip(frame);
    const uint8_t *end = rl_packet_data(frame) + frame->data_len;

    while (ip < end &&
           (rl_load_be16(ip - 2) == RTE_ETHER_TYPE_VLAN || rl_load_be16(ip - 2) == RTE_ETHER_TYPE_QINQ))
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

RL_INLINE bool has_ports(uint8_t protocol)
{
    return protocol == IPPROTO_UDP || protocol == IPPROTO_TCP;
}

/* The same by layer3+4, with a short way for TCP and UDP that have no options and are not fragments. */
RL_INLINE uint32_t hash_flow(const struct rte_mbuf *frame)
{
    const uint16_t fragment = RTE_BE16(RTE_IPV4_HDR_MF_FLAG | RTE_IPV4_HDR_OFFSET_MASK);
    const uint8_t *ip = rl_packet_ip(frame);

    if (unlikely(rl_load16(ip - 2) == RTE_BE16(RTE_ETHER_TYPE_VLAN)))
        ip += RL_VLAN_SIZE;
    if (likely(rl_load16(ip - 2) == RTE_BE16(RTE_ETHER_TYPE_IPV4) && ip[0] == RTE_IPV4_VHL_DEF &&
               !(rl_load16(ip + RL_IP4(fragment_offset)) & fragment) && has_ports(ip[RL_IP4(next_proto_id)])))
        return _mm_crc32_u32(_mm_crc32_u64(0, rl_load64(rl_ip_src(ip, RL_IP4))), rl_load32(ip + RL_IP4_SIZE));
    if (rl_load16(ip - 2) == RTE_BE16(RTE_ETHER_TYPE_IPV6) && has_ports(ip[RL_IP6(proto)])) {
        uint64_t hash = 0;

        for (size_t at = RL_IP6(src_addr); at < RL_IP6_SIZE; at += sizeof(uint64_t))
            hash = _mm_crc32_u64(hash, rl_load64(ip + at));
        return _mm_crc32_u32(hash, rl_load32(ip + RL_IP6_SIZE));
    }
    return hash_any(frame, RL_BOND_LAYER3_4);
}

static void choose_ports(const struct rl_bond *bond, enum rl_bond_policy policy, struct rte_mbuf **frames,
                         unsigned count, uint8_t ports[RL_BURST])
{
    if (rl_acquire(bond->active) == 1) {
        memset(ports, rl_acquire(bond->buckets[0]), RL_BURST);
    } else if (policy == RL_BOND_LAYER3_4) {
        for (unsigned i = 0; i < count; i++)
            ports[i] = rl_acquire(bond->buckets[hash_flow(frames[i]) % RL_BOND_BUCKETS]);
    } else {
        for (unsigned i = 0; i < count; i++)
            ports[i] = rl_acquire(bond->buckets[hash_any(frames[i], policy) % RL_BOND_BUCKETS]);
    }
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
    unsigned count = 0;

    for (; chosen; count++) {
        share[count] = frames[rl_packet_set_pop(&chosen)];
        bytes += share[count]->data_len;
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

unsigned rl_bond_spread(struct rl_core *core, uint16_t port, struct rte_mbuf **frames, unsigned count)
{
    const struct rl_interface *interface = rl_interface_on(&core->plane->state.interfaces, port, 0);

    if (!rl_is_bond(interface))
        return count;

    const struct rl_bond *bond = &rl_bonds_of(core->plane)->bonds[port];
    uint8_t ports[RL_BURST] = {0};

    if (unlikely(!rl_acquire(bond->active))) {
        rl_drop_at_port(core, port, frames, count, RL_DROP_BOND_DOWN);
        return 0;
    }
    choose_ports(bond, rl_bond_settings_of(interface)->policy, frames, count, ports);
    for (rl_packet_set rest = rl_packet_set_of(count); rest;) {
        const uint8_t next = ports[__builtin_ctzll(rest)];
        const rl_packet_set chosen = places_of(ports, next) & rest;

        send_by(core, interface, next, frames, chosen);
        rest &= ~chosen;
    }
    return 0;
}

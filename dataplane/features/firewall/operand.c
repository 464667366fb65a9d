#include "features/firewall/operand.h"

#include "pipeline/route.h"

#include <linux/if_packet.h>
#include <linux/rtnetlink.h>

#define PUBLIC_STATUS 0xff
#define SOME_DEVICE 1 /* as a name: one of the kernel's, which no rule can mean */

static bool fetch_from(const uint8_t *header, unsigned length, const struct rl_op *op, rl_value *value)
{
    if (op->size && (!header || op->offset + op->size > length))
        return false;
    *value = op->size ? rl_load_value(header + op->offset, op->size) : header != NULL;
    return true;
}

static bool fetch_extension(const uint8_t *ip, const struct rl_passage *passage, const struct rl_op *op,
                            rl_value *value)
{
    uint8_t next = ip[RL_IP6(proto)];

    for (unsigned at = RL_IP6_SIZE; at + 8 <= passage->transport.offset;) {
        const unsigned size = next == IPPROTO_FRAGMENT ? 8 : 8 + ip[at + 1] * 8U;

        /* Linux's reassembly removes the fragment header. */
        if (next == op->object && !(next == IPPROTO_FRAGMENT && passage->flags & RL_HEAD))
            return fetch_from(ip + at, RTE_MIN(size, passage->transport.offset - at), op, value);
        next = ip[at];
        at += size;
    }
    return fetch_from(NULL, 0, op, value);
}

/* The leaf for a packet to one of this packet's addresses, from its other. */
static uint32_t route_to(const struct rl_batch *batch, unsigned i, enum rl_side side, uint32_t mark)
{
    const struct rl_origin *arrival = batch->vector->origins[i];
    const uint8_t *ip = batch->vector->headers[i];
    const struct rl_addr ends[] = {rl_ip_source(ip), rl_ip_destination(ip)};
    const struct rl_table *table =
        arrival->table ? arrival->table : rl_core_interface(batch->core, RL_LOOPBACK)->origin.table;
    uint8_t header[RL_IP6_SIZE];

    rl_ip_write(header, &(struct rl_ip_fields){.src = ends[!side],
                                               .dst = ends[side],
                                               .protocol = rl_passage_at(batch, i)->transport.protocol,
                                               .dsfield = rl_ip_dsfield(ip, batch->family)});
    return rl_route_one(batch->core, header, &(struct rl_origin){table, mark, .vrf = arrival->vrf}, true);
}

static rl_value type_of(const struct rl_batch *batch, const struct rl_addr *addr,
                        const struct rl_adjacency *way, const struct rl_interface *device)
{
    if (rl_addr_is_multicast(addr))
        return RTN_MULTICAST;
    if (addr->family == RL_IP4 && (rl_addr_is_broadcast(addr) || rl_addr_is_unspecified(addr)))
        return RTN_BROADCAST;
    if (device && rl_interface_has(device, addr))
        return RTN_LOCAL;
    if (way->kind == RL_ADJACENCY_LOCAL && way->reason)
        return !device || rl_interface_has_broadcast(device, addr) ? RTN_BROADCAST : RTN_UNICAST;
    if (way->kind == RL_ADJACENCY_LOCAL)
        return device ? RTN_UNICAST : RTN_LOCAL;
    if (batch->family == RL_IP4 || way->kind != RL_ADJACENCY_REJECT || way->reason == RL_DROP_MANAGEMENT)
        return RTN_UNICAST; /* in IPv4, Linux asks only the local table */
    if (way->reason == RL_DROP_BLACKHOLE_ROUTE || way->reason == RL_DROP_BLACKHOLE_RULE)
        return RTN_BLACKHOLE;
    return way->reason == RL_DROP_PROHIBIT_ROUTE || way->reason == RL_DROP_PROHIBIT_RULE ? RTN_PROHIBIT
                                                                                         : RTN_UNREACHABLE;
}

static rl_value ask_fib(const struct rl_batch *batch, unsigned i, const struct rl_op *op)
{
    const struct rl_names *names = batch->firewall->now.names;
    const uint8_t *ip = batch->vector->headers[i];
    const enum rl_side side = op->object & RL_FIB_SADDR ? RL_SOURCE : RL_DESTINATION;
    const struct rl_addr addr = side == RL_SOURCE ? rl_ip_source(ip) : rl_ip_destination(ip);
    const uint16_t iif = batch->vector->origins[i]->iif;
    const uint16_t device = op->object & RL_FIB_IIF   ? iif
                            : op->object & RL_FIB_OIF ? rl_batch_oif(batch, i)
                                                      : RL_LOOPBACK;
    const uint32_t leaf =
        route_to(batch, i, side, op->object & RL_FIB_MARK ? rl_passage_at(batch, i)->mark : 0);
    const void *target = rl_group_target(&batch->core->plane->state.nexthops, leaf);
    const struct rl_adjacency *way = rl_target_first(target);

    if (op->source == RL_FROM_FIB_TYPE)
        return type_of(batch, &addr, way, device ? rl_core_interface(batch->core, device) : NULL);
    if (rl_addr_is_link_local(&addr) || rl_addr_is_unspecified(&addr))
        return names[iif].name;
    if (device)
        return way->kind <= RL_ADJACENCY_CONNECTED && rl_target_leaves_by(target, device) ? names[device].name
                                                                                          : 0;
    if (way->kind <= RL_ADJACENCY_CONNECTED)
        return names[way->interface].name;
    return way->kind == RL_ADJACENCY_KERNEL || way->reason == RL_DROP_MANAGEMENT ||
                   (way->kind == RL_ADJACENCY_LOCAL && batch->family == RL_IP4)
               ? SOME_DEVICE
               : 0;
}

static unsigned mtu_of(const struct rl_batch *batch, uint32_t leaf, const struct rl_adjacency *way)
{
    const struct rl_interface *interface =
        way->kind <= RL_ADJACENCY_CONNECTED ? rl_core_interface(batch->core, way->interface) : NULL;
    const unsigned mtu = rl_route_mtu(&batch->core->plane->state.nexthops, leaf);

    return interface ? RTE_MIN(mtu, rl_interface_mtu(&batch->core->plane->state.interfaces, interface,
                                                     batch->family))
                     : mtu;
}

/* The largest segment that fits both the way on and the way back. */
static rl_value path_mss(const struct rl_batch *batch, unsigned i)
{
    const uint32_t back = route_to(batch, i, RL_SOURCE, 0);
    const struct rl_adjacency *way =
        rl_target_first(rl_group_target(&batch->core->plane->state.nexthops, back));

    return RTE_MIN(mtu_of(batch, batch->vector->leaves[i], batch->vector->adjacencies[i]),
                   mtu_of(batch, back, way)) -
           rl_ip_base_size(batch->family) - RL_TCP_SIZE;
}

static bool fetch_from_flow(const struct rl_passage *passage, const struct rl_op *op, rl_value *value)
{
    const struct rl_flow *flow = &passage->flow;
    const union rl_tuple *tuple = &flow->tuples[op->object % 2];

    if (!rl_has_flow(passage))
        return false;
    switch (op->source) {
    case RL_FROM_CT_STATUS:
        *value = flow->status & PUBLIC_STATUS;
        break;
    case RL_FROM_CT_DIRECTION:
        *value = passage->direction;
        break;
    case RL_FROM_CT_MARK:
        *value = flow->mark;
        break;
    case RL_FROM_CT_ZONE:
        *value = tuple->zone;
        break;
    case RL_FROM_CT_PROTOCOL:
        *value = tuple->protocol;
        break;
    case RL_FROM_CT_ADDRESS:
        *value = rl_load_value(tuple->addrs[op->offset % 2], rl_addr_size(tuple->family));
        break;
    default:
        *value = tuple->ports[op->offset % 2];
    }
    return true;
}

static rl_value generate(const struct rl_batch *batch, const struct rl_op *op, const rl_value *registers)
{
    uint64_t number = 0;

    if (op->source == RL_FROM_RANDOM)
        number = rl_batch_random(batch);
    else if (op->source == RL_FROM_SEQUENCE)
        number =
            __atomic_fetch_add(&batch->ruleset->words[op->offset], !batch->core->trace, __ATOMIC_RELAXED);
    for (unsigned r = op->offset; op->source == RL_FROM_HASH && r < op->offset + op->size; r++)
        number =
            rl_hash_word(rl_hash_word(number + 1, (uint64_t)(registers[r] >> 64)), (uint64_t)registers[r]);
    return number % op->object;
}

bool rl_fetch_other(const struct rl_batch *batch, unsigned i, const struct rl_op *op,
                    const rl_value *registers, rl_value *value)
{
    const struct rl_passage *passage = rl_passage_at(batch, i);
    const struct rl_origin *origin = batch->vector->origins[i];
    const uint8_t *ip = batch->vector->headers[i];
    const uint8_t *frame = ip - RL_ETHER_SIZE;
    const uint8_t *option;

    switch (op->source) {
    case RL_FROM_ABSENT:
        return false;
    case RL_FROM_LINK:
        return rl_core_interface(batch->core, origin->iif)->type->ethernet &&
               fetch_from(frame, RL_ETHER_SIZE, op, value);
    case RL_FROM_TCP_OPTION:
        option = rl_tcp_option(ip, passage->transport, op->object);
        return fetch_from(option, option ? option[1] : 0, op, value);
    case RL_FROM_EXTENSION:
        return fetch_extension(ip, passage, op, value);
    case RL_FROM_NEXT_HEADER:
        *value = ip[RL_IP6(proto)] == IPPROTO_FRAGMENT && passage->flags & RL_HEAD
                     ? passage->transport.protocol
                     : ip[RL_IP6(proto)];
        return true;
    case RL_FROM_LENGTH:
        *value = rl_seen_length(passage, batch->family) - op->offset;
        return true;
    case RL_FROM_TTL:
        *value = rl_seen_ttl(batch, i);
        return true;
    case RL_FROM_FRAGMENT:
        *value = rl_load_be16(ip + RL_IP4(fragment_offset)) &
                 ~(passage->flags & RL_HEAD ? RTE_IPV4_HDR_MF_FLAG : 0);
        return true;
    case RL_FROM_MARK:
        *value = passage->mark;
        return true;
    case RL_FROM_XT_STATE:
        *value = passage->state |
                 (rl_has_flow(passage) ? passage->flow.status & (RL_SOURCE_NAT | RL_DESTINATION_NAT) : 0)
                     << 4;
        return true;
    case RL_FROM_SDIF:
        *value = origin->vrf ? batch->firewall->now.names[origin->iif].name : 0;
        return true;
    case RL_FROM_PACKET_TYPE:
        *value = origin->iif == RL_LOOPBACK || !(frame[0] & RTE_ETHER_GROUP_ADDR) ? PACKET_HOST
                 : rl_load_mac(frame) == RL_MAC_BITS                              ? PACKET_BROADCAST
                                                                                  : PACKET_MULTICAST;
        return true;
    case RL_FROM_DECRYPTED:
        *value = rl_core_interface(batch->core, origin->iif)->type->encrypts;
        return true;
    case RL_FROM_FIB_OIF:
    case RL_FROM_FIB_TYPE:
        *value = ask_fib(batch, i, op);
        return true;
    case RL_FROM_PATH_MSS:
        *value = batch->hook >= RL_FORWARD ? path_mss(batch, i) : 0;
        return batch->hook >= RL_FORWARD;
    case RL_FROM_RANDOM:
    case RL_FROM_SEQUENCE:
    case RL_FROM_HASH:
        *value = generate(batch, op, registers);
        return true;
    default:
        return fetch_from_flow(passage, op, value);
    }
}

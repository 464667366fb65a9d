#include "features/firewall/nat.h"

#define MOST_ATTEMPTS 128

struct ports {
    unsigned least, count;
};

static bool is_unique_local(const struct rl_addr *addr)
{
    return addr->family == RL_IP6 && (addr->bytes[0] & 0xfe) == 0xfc;
}

/* The interface's address on `peer`'s network, or else its first, preferring one of `dst`'s kind (RFC 6724).
 */
static const struct rl_addr *address_on(const struct rl_interface *interface, const struct rl_addr *peer,
                                        const struct rl_addr *dst)
{
    const struct rl_addr *best = NULL;

    for (unsigned i = 0; interface && i < interface->address_count; i++) {
        const struct rl_addr *addr = &interface->addresses[i].addr;

        if (addr->family != dst->family || rl_addr_is_link_local(addr))
            continue;
        if (peer && rl_prefix_contains(&interface->addresses[i], peer))
            return addr;
        if (!best ||
            (is_unique_local(best) != is_unique_local(dst) && is_unique_local(addr) == is_unique_local(dst)))
            best = addr;
    }
    return best;
}

/* For masquerade and redirect. Returns false if there is none. */
static bool take_interfaces_address(const struct rl_batch *batch, unsigned i, uint8_t *address)
{
    const struct rl_addr dst = rl_ip_destination(batch->vector->headers[i]);
    const struct rl_addr *own = NULL;

    if (batch->hook == RL_POSTROUTING) {
        const struct rl_adjacency *way = batch->vector->adjacencies[i];
        const bool by_gateway = batch->family == RL_IP4 && !rl_addr_is_unspecified(&way->addr);

        own =
            address_on(rl_core_interface(batch->core, way->interface), by_gateway ? &way->addr : &dst, &dst);
        rl_passage_at(batch, i)->flow.masquerade = way->interface;
    } else if (batch->hook == RL_PREROUTING) {
        own = address_on(rl_core_interface(batch->core, batch->vector->origins[i]->iif), NULL, &dst);
    }
    if (own)
        memcpy(address, own->bytes, sizeof(own->bytes));
    return own != NULL;
}

/* A client keeps to one address of a range: for each server, or if the rule is persistent for all. */
static rl_value choose_address(const union rl_tuple *tuple, enum rl_side side, uint32_t flags, rl_value least,
                               rl_value greatest)
{
    const rl_value old = rl_load_value(tuple->addrs[side], rl_addr_size(tuple->family));

    if (flags & RL_NAT_NETMAP)
        return (old & (least ^ greatest)) | (least & ~(least ^ greatest));
    if (side == RL_SOURCE && old >= least && old <= greatest && !(flags & RL_NAT_RANDOM))
        return old;

    uint64_t hash = rl_hash_addr(1, tuple->family, tuple->addrs[RL_SOURCE]);

    if (!(flags & RL_NAT_PERSISTENT))
        hash = rl_hash_addr(hash, tuple->family, tuple->addrs[RL_DESTINATION]);
    return least + (hash <= greatest - least ? hash : hash % (greatest - least + 1));
}

/* Unless a rule says which, a port stays as privileged as it was. */
static struct ports source_ports(const struct rl_passage *passage)
{
    const union rl_tuple *tuple = &passage->flow.tuples[RL_ORIGINAL];
    const unsigned port = tuple->ports[RL_SOURCE];

    if (passage->flags & RL_BOUND << RL_SOURCE && passage->greatest_port)
        return (struct ports){passage->least_port, passage->greatest_port - passage->least_port + 1};
    if (rl_tuple_is_icmp(tuple))
        return (struct ports){0, 65536};
    if (port < 512)
        return (struct ports){1, 511};
    return port < 1024 ? (struct ports){600, 424} : (struct ports){1024, 64512};
}

/* The reply tuple has the translated ends, the other way round. */
static void note_change(struct rl_flow *flow, enum rl_side side)
{
    const union rl_tuple *original = &flow->tuples[RL_ORIGINAL];
    const union rl_tuple *reply = &flow->tuples[RL_REPLY];

    if (original->ports[side] != reply->ports[!side] ||
        memcmp(original->addrs[side], reply->addrs[!side], sizeof(reply->addrs[0])) != 0)
        flow->status |= RL_SOURCE_NAT << side;
}

void rl_nat_bind(struct rl_batch *batch, unsigned i, uint32_t flags, const rl_value range[4])
{
    struct rl_passage *passage = rl_passage_at(batch, i);
    const enum rl_side side = rl_batch_side(batch);
    union rl_tuple *reply = &passage->flow.tuples[RL_REPLY];
    const union rl_tuple tuple = rl_tuple_inverse(reply);
    const bool ranged = flags & RL_NAT_PORTS;

    if (!rl_is_unconfirmed(passage)) /* the rule is not in a NAT chain */
        return;
    if (ranged && (tuple.protocol == IPPROTO_SCTP || tuple.protocol == IPPROTO_DCCP)) {
        rl_batch_drop(batch, i,
                      RL_DROP_FIREWALL_UNSUPPORTED); /* Linux would change their ports, and we cannot */
        return;
    }
    if (flags & RL_NAT_INTERFACE && !take_interfaces_address(batch, i, reply->addrs[!side])) {
        rl_batch_drop(batch, i, RL_DROP_NAT_NO_ADDRESS);
        return;
    }
    if (flags & RL_NAT_ADDRESSES)
        rl_store_value(reply->addrs[!side], rl_addr_size(batch->family),
                       choose_address(&tuple, side, flags, range[0], range[1]));
    passage->flags |= RL_BOUND << side;
    passage->least_port = ranged ? RTE_MIN((uint16_t)range[2], (uint16_t)range[3]) : 0;
    passage->greatest_port = ranged ? RTE_MAX((uint16_t)range[2], (uint16_t)range[3]) : 0;
    if (rl_tuple_has_port(&tuple, side) && (ranged || side == RL_SOURCE)) {
        const struct ports ports =
            ranged ? (struct ports){passage->least_port, passage->greatest_port - passage->least_port + 1}
                   : source_ports(passage);

        if (flags & RL_NAT_RANDOM || (ranged && tuple.ports[side] - ports.least >= ports.count))
            reply->ports[!side] = ports.least + rl_batch_random(batch) % ports.count;
    }
    note_change(&passage->flow, side);
}

bool rl_nat_try_another_port(const struct rl_batch *batch, struct rl_passage *passage, unsigned attempt)
{
    const struct ports ports = source_ports(passage);
    uint16_t *port = &passage->flow.tuples[RL_REPLY].ports[RL_DESTINATION];

    if (!batch->ruleset->translates || !rl_tuple_has_port(&passage->flow.tuples[RL_ORIGINAL], RL_SOURCE) ||
        attempt >= RTE_MIN(ports.count, (unsigned)MOST_ATTEMPTS))
        return false;

    /* A short range is tried in turn, so that no free port is missed. */
    *port = ports.least +
            (ports.count > MOST_ATTEMPTS ? rl_batch_random(batch) : *port - ports.least + 1) % ports.count;
    note_change(&passage->flow, RL_SOURCE);
    return true;
}

static bool keeps_its_address(void *interfaces, const struct rl_connection *connection)
{
    const struct rl_flow *flow = &connection->flow;
    const struct rl_interface *interface = rl_interface_get(interfaces, flow->masquerade);
    const struct rl_addr addr =
        rl_addr_from(flow->tuples[RL_REPLY].family, flow->tuples[RL_REPLY].addrs[RL_DESTINATION]);

    return !flow->masquerade || (interface && interface->up && rl_interface_has(interface, &addr));
}

void rl_nat_forget_masquerades(struct rl_connections *table, const struct rl_interfaces *interfaces,
                               uint64_t now)
{
    rl_connections_visit(table, now, keeps_its_address, (void *)interfaces);
}

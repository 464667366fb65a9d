#include "service/icmp.h"

#include "pipeline/output.h"
#include "pipeline/punt.h"
#include "pipeline/route.h"
#include "service/address.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#define INTERNETWORK_CONTROL 0xc0 /* RFC 1812 4.3.2.5 */

/* RFC 1812 4.3.2.3 and RFC 4443 2.4 (c). */
static const unsigned longest_error[RL_FAMILIES] = {576, 1280};

/* RFC 7600 4.8: the source of errors from a router that has no IPv4 address. */
static const struct rl_addr dummy_source = {{192, 0, 0, 8}, RL_IP4};

struct rte_mbuf *rl_icmp_create(struct rl_core *core, struct rl_ip_fields fields)
{
    fields.protocol = rl_icmp_protocol(fields.dst.family);
    fields.id = core->plane->service->next_ip_id++;

    struct rte_mbuf *packet = rl_ip_packet_create(&fields);

    core->counters.drops[RL_DROP_NO_BUFFER] += !packet;
    return packet;
}

void rl_icmp_set_checksum(uint8_t *ip)
{
    const unsigned offset = rl_ip_base_size(rl_ip_family(ip));

    rl_store16(ip + offset + RL_ICMP_CHECKSUM, 0);
    rl_store16(ip + offset + RL_ICMP_CHECKSUM, rl_icmp_checksum(ip, offset));
}

/* The route's `prefsrc` while that is one of the router's addresses, or else the unspecified address. */
static struct rl_addr preferred_source(struct rl_plane *plane, uint32_t leaf, enum rl_family family)
{
    struct rl_nexthops *nexthops = &plane->state.nexthops;
    const struct rl_addr none = {.family = family};

    pthread_mutex_lock(&nexthops->lock);
    const struct rl_group *group = nexthops->groups[rl_leaf_value(leaf)];
    const struct rl_addr source = group && group->source.family == family ? group->source : none;

    pthread_mutex_unlock(&nexthops->lock);
    return rl_address_is_own(plane, &source) ? source : none;
}

/* The route's preferred source, or else the outgoing interface's address towards the next hop. */
static struct rl_addr choose_source(struct rl_plane *plane, uint32_t leaf,
                                    const struct rl_adjacency *adjacency, const struct rl_addr *dst)
{
    const struct rl_interface *interface = rl_interface_get(&plane->state.interfaces, adjacency->interface);
    const struct rl_addr *own =
        interface ? rl_address_towards(plane, interface, &adjacency->addr, dst) : NULL;
    const struct rl_addr preferred = preferred_source(plane, leaf, dst->family);

    if (!rl_addr_is_unspecified(&preferred))
        return preferred;
    if (own)
        return *own;
    return dst->family == RL_IP4 ? dummy_source : preferred;
}

/*
 * Linux has its own habits in IPv6. Unless the route prefers a source, an answer takes that of the receiving
 * interface before it walks the rules. They see no traffic class, and that interface as an echo reply's oif.
 */
static uint32_t route_ip6_answer(struct rl_core *core, uint8_t *ip, struct rl_origin origin,
                                 const struct rl_interface *interface, struct rl_addr *src)
{
    const uint32_t first_word = rl_load_be32(ip);

    rl_store_be32(ip, first_word & ~RTE_IPV6_HDR_TC_MASK);
    if (ip[RL_IP6_SIZE] == ICMP6_ECHO_REPLY)
        origin.oif = interface->origin.iif;
    if (rl_addr_is_unspecified(src)) {
        const struct rl_addr dst = rl_ip_destination(ip);
        const struct rl_addr *own = rl_address_towards(core->plane, interface, NULL, &dst);
        const struct rl_addr preferred =
            preferred_source(core->plane, rl_route_one(core, ip, &origin, true), RL_IP6);

        if (own && rl_addr_is_unspecified(&preferred)) {
            *src = *own;
            memcpy(ip + RL_IP6(src_addr), own->bytes, rl_addr_size(RL_IP6));
        }
    }
    const uint32_t leaf = rl_route_one(core, ip, &origin, false);

    rl_store_be32(ip, first_word);
    return leaf;
}

static bool encrypts(const struct rl_core *core, uint16_t id)
{
    const struct rl_interface *interface = rl_core_interface(core, id);

    return interface && interface->type->encrypts;
}

/*
 * Sends an answer to something that `interface` received. It walks the rules as the router's own packets
 * do, in that interface's VRF. If its source is unspecified, the route supplies one. A `secret` answer quotes
 * what was decrypted, so if its route is in clear it goes back the way that it came.
 */
static void send_answer(struct rl_core *core, struct rte_mbuf *packet, const struct rl_interface *interface,
                        bool secret)
{
    uint8_t *ip = rl_packet_ip(packet);
    const enum rl_family family = rl_ip_family(ip);
    const struct rl_origin origin = {.table = interface->origin.table, .vrf = interface->origin.vrf};
    const struct rl_addr dst = rl_ip_destination(ip);
    struct rl_addr src = rl_ip_source(ip);
    struct rl_adjacency link = {.kind = RL_ADJACENCY_CONNECTED, .interface = interface->origin.iif};
    struct rl_adjacency *adjacency = &link;
    uint32_t leaf = RL_GROUP_MISS;

    if (!rl_addr_is_link_local(&dst) && !rl_addr_is_link_local(&src)) {
        leaf = family == RL_IP4 ? rl_route_one(core, ip, &origin, false)
                                : route_ip6_answer(core, ip, origin, interface, &src);
        adjacency = rl_choose_adjacency(core->plane, leaf, ip, family);
    }
    if (secret && adjacency->kind <= RL_ADJACENCY_CONNECTED && !encrypts(core, adjacency->interface))
        adjacency = &link;
    if (rl_addr_is_unspecified(&src))
        src = choose_source(core->plane, leaf, adjacency, &dst);

    /* No way back, or nothing to say it from. What it answers has been counted already. */
    if (adjacency->kind >= RL_ADJACENCY_LOCAL || rl_addr_is_unspecified(&src)) {
        rte_pktmbuf_free(packet);
        return;
    }
    memcpy((uint8_t *)rl_ip_src(ip, family), src.bytes, rl_addr_size(family));
    if (family == RL_IP4)
        rl_ip4_set_checksum(ip);
    rl_icmp_set_checksum(ip);
    rl_output_own(core, packet, &origin, adjacency);
}

/* An answer to `request`, with `length` bytes of ICMP to fill. */
static struct rte_mbuf *create_answer(struct rl_core *core, const uint8_t *request, bool from_its_destination,
                                      unsigned length, uint8_t dsfield)
{
    const enum rl_family family = rl_ip_family(request);

    return rl_icmp_create(core, (struct rl_ip_fields){
                                    .src = from_its_destination ? rl_ip_destination(request)
                                                                : (struct rl_addr){.family = family},
                                    .dst = rl_ip_source(request),
                                    .payload_length = (uint16_t)length,
                                    .ttl = RL_DEFAULT_TTL,
                                    .dsfield = dsfield,
                                });
}

/* Of a packet that is too big for a tunnel's path. The kernel would take no error from its own address. */
static void tell_twin(struct rl_core *core, struct rte_mbuf *error, const struct rl_interface *tunnel)
{
    rl_store_mac(rl_packet_data(error), tunnel->mac);
    rl_icmp_set_checksum(rl_packet_ip(error));
    rl_punt_local(core, error, tunnel->origin.iif);
}

void rl_icmp_send_error(struct rl_core *core, struct rte_mbuf *packet)
{
    const struct rl_notes *notes = rl_packet_notes(packet);
    const struct rl_interface *interface = rl_core_interface(core, notes->iif);
    const uint8_t *ip = rl_packet_ip(packet);
    const enum rl_family family = rl_ip_family(ip);
    const unsigned quoted =
        RTE_MIN(rl_ip_length(ip, family), longest_error[family] - rl_ip_base_size(family) - RL_ICMP_SIZE);
    const uint8_t dsfield = family == RL_IP4 ? INTERNETWORK_CONTROL | (rl_ip_dsfield(ip, family) & 0x1c) : 0;
    const struct rl_addr src = rl_ip_source(ip);
    const bool for_twin = interface && interface->type->output && rl_has_twin(core, notes->iif) &&
                          rl_address_is_in_vrf(core->plane, interface, &src);
    struct rte_mbuf *error = interface ? create_answer(core, ip, notes->from_destination || for_twin,
                                                       RL_ICMP_SIZE + quoted, dsfield)
                                       : NULL;

    if (error) {
        uint8_t *icmp = rl_packet_ip(error) + rl_ip_base_size(family);

        icmp[0] = notes->icmp_type;
        icmp[1] = notes->icmp_code;
        rl_store_be32(icmp + 4, notes->detail);
        memcpy(icmp + RL_ICMP_SIZE, ip, quoted);
        error->ol_flags |= packet->ol_flags & RL_HAS_METADATA;
        memcpy(rl_packet_metadata(error), rl_packet_metadata(packet), RL_PACKET_METADATA);
        if (for_twin)
            tell_twin(core, error, interface);
        else
            send_answer(core, error, interface, interface->type->encrypts);
    }
    rte_pktmbuf_free(packet);
}

void rl_icmp_answer_echo(struct rl_core *core, struct rte_mbuf *packet, const struct rl_interface *interface,
                         unsigned offset)
{
    const uint8_t *ip = rl_packet_ip(packet);
    const enum rl_family family = rl_ip_family(ip);
    const struct rl_addr dst = rl_ip_destination(ip);
    const unsigned length = rl_ip_length(ip, family) - offset;
    struct rte_mbuf *reply =
        create_answer(core, ip, !rl_addr_is_multicast(&dst), length, rl_ip_dsfield(ip, family));

    if (reply) {
        uint8_t *icmp = rl_packet_ip(reply) + rl_ip_base_size(family);

        memcpy(icmp, ip + offset, length);
        icmp[0] = family == RL_IP4 ? ICMP_ECHOREPLY : ICMP6_ECHO_REPLY;
        send_answer(core, reply, interface, false);
    }
    rte_pktmbuf_free(packet);
}

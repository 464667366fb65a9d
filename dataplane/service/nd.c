/* Neighbour solicitations and advertisements, RFC 4861. */
#include "service/address.h"

#include "service/announce.h"
#include "service/icmp.h"
#include "service/neighbour.h"

#include <netinet/icmp6.h>

#define HOP_LIMIT 255
#define FLAGS 4
#define TARGET 8
#define OPTIONS 24
#define OPTION_UNIT 8

#define ROUTER 0x80
#define SOLICITED 0x40
#define OVERRIDE 0x20

static const struct rl_addr all_nodes = {{0xff, 0x02, [15] = 1}, RL_IP6};

struct message {
    uint8_t type, flags;
    struct rl_addr src, dst, target;
    uint64_t mac; /* to send it to, unless `dst` is a group */
};

static void send_nd(struct rl_core *core, const struct rl_interface *interface, const struct message *message)
{
    const bool has_option = !rl_addr_is_unspecified(&message->src);
    struct rte_mbuf *packet =
        rl_icmp_create(core, (struct rl_ip_fields){.src = message->src,
                                                   .dst = message->dst,
                                                   .payload_length = OPTIONS + has_option * OPTION_UNIT,
                                                   .ttl = HOP_LIMIT});

    if (!packet)
        return;

    uint8_t *nd = rl_packet_ip(packet) + RL_IP6_SIZE;

    nd[0] = message->type;
    nd[FLAGS] = message->flags;
    memcpy(nd + TARGET, message->target.bytes, 16);
    if (has_option) {
        nd[OPTIONS] = message->type == ND_NEIGHBOR_SOLICIT ? ND_OPT_SOURCE_LINKADDR : ND_OPT_TARGET_LINKADDR;
        nd[OPTIONS + 1] = 1;
        rl_store_mac(nd + OPTIONS + 2, interface->mac);
    }
    rl_icmp_set_checksum(rl_packet_ip(packet));
    rl_transmit_direct(core, packet, interface,
                       rl_addr_is_multicast(&message->dst) ? rl_multicast_mac(&message->dst) : message->mac,
                       RTE_ETHER_TYPE_IPV6);
}

void rl_nd_solicit(struct rl_core *core, const struct rl_interface *interface, const struct rl_addr *target,
                   uint64_t mac)
{
    const struct rl_addr *own = rl_address_on_link(core->plane, interface, target);

    if (!own)
        own = rl_address_on_link(core->plane, interface, &rl_link_local_prefix);
    if (own)
        send_nd(core, interface,
                &(struct message){ND_NEIGHBOR_SOLICIT, 0, *own, mac ? *target : rl_solicited_node(target),
                                  *target, mac});
}

/* RFC 4862 5.4.2. */
void rl_nd_probe(struct rl_core *core, const struct rl_interface *interface, const struct rl_addr *own)
{
    send_nd(core, interface,
            &(struct message){ND_NEIGHBOR_SOLICIT, 0, {.family = RL_IP6}, rl_solicited_node(own), *own});
}

/* 7.2.6. */
void rl_nd_announce(struct rl_core *core, const struct rl_interface *interface, const struct rl_addr *own)
{
    send_nd(core, interface, &(struct message){ND_NEIGHBOR_ADVERT, ROUTER | OVERRIDE, *own, all_nodes, *own});
}

/* Sets `mac` from the link-layer address option, if any. Returns whether all options are well formed. */
static bool read_options(const uint8_t *nd, unsigned length, uint8_t wanted, uint64_t *mac)
{
    for (unsigned at = OPTIONS; at < length; at += nd[at + 1] * OPTION_UNIT) {
        if (at + OPTION_UNIT > length || !nd[at + 1] || at + nd[at + 1] * OPTION_UNIT > length)
            return false;
        if (nd[at] == wanted) {
            *mac = rl_load_mac(nd + at + 2);
            if (!rl_mac_is_unicast(*mac))
                return false;
        }
    }
    return true;
}

/* 7.1.1 and 7.2.4. One from the unspecified address is a node checking that the target is free. */
static enum rl_drop solicitation(struct rl_core *core, const struct rl_interface *interface,
                                 const struct message *asked, uint64_t option)
{
    const struct rl_addr group = rl_solicited_node(&asked->target);
    const bool checking = rl_addr_is_unspecified(&asked->src);

    if (checking && (option || !rl_addr_equal(&asked->dst, &group)))
        return RL_DROP_BAD_ND;
    if (!rl_interface_has(interface, &asked->target) || (checking && asked->mac == interface->mac))
        return RL_DROP_NONE;
    if (rl_is_duplicate(&core->plane->service->announcer, interface->origin.iif, &asked->target)) {
        /* Two nodes that have both given way must not both take it up again. */
        if (checking)
            rl_announcer_contest(core, interface, &asked->target, asked->mac);
        return RL_DROP_NONE;
    }
    send_nd(core, interface,
            &(struct message){.type = ND_NEIGHBOR_ADVERT,
                              .flags = ROUTER | OVERRIDE | (checking ? 0 : SOLICITED),
                              .src = asked->target,
                              .dst = checking ? all_nodes : asked->src,
                              .target = asked->target,
                              .mac = option ? option : asked->mac});
    rl_neighbour_learn(
        core, interface->origin.iif,
        &(struct rl_evidence){.addr = asked->src, .mac = option, .create = true, .override = true});
    return RL_DROP_NONE;
}

/* 7.1.2 and 7.2.5. */
static enum rl_drop advertisement(struct rl_core *core, const struct rl_interface *interface,
                                  const struct message *told, uint64_t option)
{
    if (rl_addr_is_multicast(&told->dst) && told->flags & SOLICITED)
        return RL_DROP_BAD_ND;
    if (rl_interface_has(interface, &told->target))
        return rl_announcer_contest(core, interface, &told->target, told->mac) ? RL_DROP_NONE
                                                                               : RL_DROP_BAD_ND;
    rl_neighbour_learn(core, interface->origin.iif,
                       &(struct rl_evidence){.addr = told->target,
                                             .mac = option,
                                             .confirms = told->flags & SOLICITED,
                                             .override = told->flags & OVERRIDE});
    return RL_DROP_NONE;
}

enum rl_drop rl_nd_input(struct rl_core *core, const uint8_t *ip, unsigned offset, uint64_t sender,
                         const struct rl_interface *interface, bool *for_twin)
{
    const uint8_t *nd = ip + offset;
    const unsigned length = rl_ip_length(ip, RL_IP6) - offset;
    const bool asking = nd[0] == ND_NEIGHBOR_SOLICIT;
    uint64_t option = 0;

    if (rl_ip_ttl(ip, RL_IP6) != HOP_LIMIT || nd[1] != 0 || length < OPTIONS ||
        !read_options(nd, length, asking ? ND_OPT_SOURCE_LINKADDR : ND_OPT_TARGET_LINKADDR, &option))
        return RL_DROP_BAD_ND;

    const struct message message = {
        nd[0], nd[FLAGS], rl_ip_source(ip), rl_ip_destination(ip), rl_addr_from(RL_IP6, nd + TARGET), sender};

    if (rl_addr_is_multicast(&message.target))
        return RL_DROP_BAD_ND;
    if (asking && !(interface = rl_address_answerer(core->plane, interface, &message.target)))
        return RL_DROP_NONE;
    *for_twin = !asking || !rl_interface_has(interface, &message.target);
    return asking ? solicitation(core, interface, &message, option)
                  : advertisement(core, interface, &message, option);
}

#include "pipeline/validate.h"

#include "pipeline/punt.h"
#include "pipeline/reject.h"

#define OPTION_END 0
#define OPTION_NOP 1
#define OPTION_LOOSE_SOURCE_ROUTE 131
#define OPTION_STRICT_SOURCE_ROUTE 137
#define SCOPE_LINK_LOCAL 2

/* RFC 1812 5.2.2, and for IPv6 its counterparts in RFC 8200 section 3. */
static enum rl_drop check_header(const struct rte_mbuf *packet, enum rl_family family)
{
    const uint8_t *ip = rl_packet_ip(packet);
    const unsigned available = packet->data_len - RL_ETHER_SIZE;

    if (packet->data_len < RL_ETHER_SIZE + rl_ip_base_size(family))
        return RL_DROP_TRUNCATED;
    if (ip[0] >> 4 != (family == RL_IP4 ? 4 : 6))
        return RL_DROP_BAD_HEADER;
    if (family == RL_IP4) {
        const unsigned size = rl_ip4_header_size(ip);

        if (size < RL_IP4_SIZE)
            return RL_DROP_BAD_HEADER;
        if (size > available)
            return RL_DROP_TRUNCATED;
        if (!rl_packet_checksum_is_verified(packet) && rl_checksum(ip, size, 0))
            return RL_DROP_BAD_CHECKSUM;
        if (rl_ip_length(ip, family) < size)
            return RL_DROP_BAD_HEADER;
    } else if (rl_ip_length(ip, family) == RL_IP6_SIZE && ip[RL_IP6(proto)] == IPPROTO_HOPOPTS) {
        return RL_DROP_BAD_HEADER; /* a jumbogram, which no Ethernet can carry */
    }
    return rl_ip_length(ip, family) > available ? RL_DROP_TRUNCATED : RL_DROP_NONE;
}

/* RFC 1812 5.3.7 and RFC 4291 2.5 and 2.7. An unspecified source may only speak to its own link. */
static enum rl_drop check_addresses(const struct rl_addr *src, const struct rl_addr *dst, bool to_link)
{
    if (rl_addr_is_multicast(src) || rl_addr_is_broadcast(src) || rl_addr_is_loopback(src) ||
        (rl_addr_is_unspecified(src) && !to_link))
        return RL_DROP_MARTIAN_SOURCE;
    if (rl_addr_is_unspecified(dst) || rl_addr_is_loopback(dst))
        return RL_DROP_MARTIAN_DESTINATION;
    return rl_addr_is_multicast(dst) && !to_link ? RL_DROP_MULTICAST : RL_DROP_NONE;
}

/* Source routes are dropped, as RFC 7126 advises and Linux does. Other options pass unchanged. */
static enum rl_drop check_options(const uint8_t *ip, unsigned *at)
{
    const unsigned size = rl_ip4_header_size(ip);

    for (*at = RL_IP4_SIZE; *at < size && ip[*at] != OPTION_END;) {
        const uint8_t *option = ip + *at;

        if (option[0] == OPTION_NOP) {
            ++*at;
            continue;
        }
        if (*at + 2 > size || option[1] < 2 || *at + option[1] > size)
            return RL_DROP_BAD_OPTION;
        if (option[0] == OPTION_LOOSE_SOURCE_ROUTE || option[0] == OPTION_STRICT_SOURCE_ROUTE)
            return RL_DROP_SOURCE_ROUTE;
        *at += option[1];
    }
    return RL_DROP_NONE;
}

static bool is_for_whole_link(const struct rl_addr *dst)
{
    if (dst->family == RL_IP4)
        return rl_addr_is_broadcast(dst) || memcmp(dst->bytes, "\xe0\x00\x00", 3) == 0;
    return rl_addr_is_multicast(dst) && (dst->bytes[1] & 0x0f) == SCOPE_LINK_LOCAL;
}

bool rl_validate_one(struct rl_core *core, struct rte_mbuf *packet, enum rl_family family,
                     const struct rl_origin *origin)
{
    const uint8_t *ip = rl_packet_ip(packet);
    enum rl_drop reason = check_header(packet, family);

    if (reason) {
        rl_drop(core, packet, reason);
        return false;
    }
    rl_packet_set_length(packet, RL_ETHER_SIZE + rl_ip_length(ip, family));

    const struct rl_addr src = rl_addr_from(family, rl_ip_src(ip, family));
    const struct rl_addr dst = rl_addr_from(family, rl_ip_dst(ip, family));
    /* A twin's kernel knows which groups it has joined, or routes. */
    const bool to_link =
        is_for_whole_link(&dst) || (rl_addr_is_multicast(&dst) && rl_has_twin(core, origin->iif));
    unsigned option_at = 0;

    reason = check_addresses(&src, &dst, to_link);
    if (!reason && family == RL_IP4)
        reason = check_options(ip, &option_at);
    if (!reason && rl_addr_is_link_local(&dst)) {
        const struct rl_interface *interface = rl_core_interface(core, origin->iif);

        if (!interface || !rl_interface_has(interface, &dst))
            reason = RL_DROP_MARTIAN_DESTINATION;
    }
    if (reason)
        rl_reject(core, packet, origin->iif, reason, option_at << 24);
    else if (to_link || rl_addr_is_link_local(&dst))
        rl_punt_local(core, packet, origin->iif);
    else
        return true;
    return false;
}

void rl_validate_exceptions(struct rl_core *core, struct rl_vector *vector, enum rl_family family,
                            const uint32_t *exceptions)
{
    unsigned kept = 0;

    for (unsigned i = 0; i < vector->count; i++) {
        if (exceptions[i]) {
            if (!rl_validate_one(core, vector->packets[i], family, vector->origins[i]))
                continue;
            vector->lengths[i] |= RL_LENGTH_EXCEPTION;
        }
        rl_vector_move(vector, family, kept++, i);
    }
    vector->count = kept;
}

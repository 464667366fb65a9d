#include "pipeline/outer.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

/* No error is believed below these: Linux's min_pmtu, and RFC 8200's. */
static const unsigned least_learned[RL_FAMILIES] = {552, RL_LEAST_IP6_MTU};

bool rl_carry_ecn(uint8_t outside, uint8_t *inner)
{
    const enum rl_family family = rl_ip_family(inner);
    const uint8_t inside = IPTOS_ECN(rl_ip_dsfield(inner, family));

    if (inside == IPTOS_ECN_NOT_ECT)
        return outside != IPTOS_ECN_CE;
    if (inside == IPTOS_ECN_CE)
        return true;
    if (family == RL_IP6) {
        inner[1] ^= (inside ^ outside) << 4;
        return true;
    }
    const uint16_t rest = rl_checksum(inner, 2, rl_load16(inner + RL_IP4(hdr_checksum))); /* RFC 1624 */

    inner[RL_IP4(type_of_service)] ^= inside ^ outside;
    rl_store16(inner + RL_IP4(hdr_checksum), rl_checksum(inner, 2, rest)); /* a wrong one stays wrong */
    return true;
}

struct rl_too_big rl_read_too_big(const uint8_t *ip)
{
    const enum rl_family family = rl_ip_family(ip);
    const struct rl_transport transport = rl_ip_transport(ip, family);
    const uint8_t *icmp = ip + transport.offset;
    const unsigned length = rl_ip_length(ip, family) - transport.offset;

    if (transport.protocol != rl_icmp_protocol(family) || transport.fragment ||
        length < RL_ICMP_SIZE + rl_ip_base_size(family) || rl_ip_family(icmp + RL_ICMP_SIZE) != family ||
        (family == RL_IP4 ? icmp[0] != ICMP_DEST_UNREACH || icmp[1] != ICMP_FRAG_NEEDED
                          : icmp[0] != ICMP6_PACKET_TOO_BIG))
        return (struct rl_too_big){0};

    const uint32_t told = family == RL_IP4 ? rl_load_be16(icmp + 6) : rl_load_be32(icmp + 4);

    if (told > RL_MAX_MTU || rl_icmp_checksum(ip, transport.offset))
        return (struct rl_too_big){0};
    return (struct rl_too_big){icmp + RL_ICMP_SIZE, length - RL_ICMP_SIZE,
                               RTE_MAX(told, least_learned[family])};
}

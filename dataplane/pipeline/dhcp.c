#include "pipeline/dhcp.h"

#include "pipeline/punt.h"

#include <rte_udp.h>

#define DHCP_SERVER 67U
#define DHCP_CLIENT 68U
#define DHCP_CLIENT_MAC (sizeof(struct rte_udp_hdr) + 28)
#define DHCP_PATIENCE (64 * RL_SECOND) /* a client's longest wait before it asks again */

static bool is_udp_between(const uint8_t *ip, uint32_t sport, uint32_t dport)
{
    const struct rl_transport transport = rl_ip_transport(ip, RL_IP4);

    return transport.protocol == IPPROTO_UDP && rl_ip_ports(ip, RL_IP4, transport) == (sport << 16 | dport);
}

bool rl_is_dhcp_answer(const struct rl_core *core, const uint8_t *ip, uint16_t iif)
{
    if (!is_udp_between(ip, DHCP_SERVER, DHCP_CLIENT) || !rl_has_twin(core, iif))
        return false;

    const struct rl_interface *interface = rl_core_interface(core, iif);
    const unsigned at = rl_ip4_header_size(ip) + DHCP_CLIENT_MAC;

    return interface && at + RTE_ETHER_ADDR_LEN <= rl_ip_length(ip, RL_IP4) &&
           rl_load_mac(ip + at) == interface->mac;
}

void rl_take_dhcp_answers(struct rl_core *core, struct rl_vector *vector)
{
    rl_packet_set taken = 0;

    for (unsigned i = 0; i < vector->count; i++) {
        if (rl_is_dhcp_answer(core, vector->headers[i], vector->origins[i]->iif)) {
            rl_punt_local(core, vector->packets[i], vector->origins[i]->iif);
            taken |= (rl_packet_set)1 << i;
        }
    }
    rl_vector_remove(vector, RL_IP4, taken);
}

void rl_expect_dhcp_answer(struct rl_core *core, const struct rte_mbuf *packet)
{
    const uint8_t *ip = rl_packet_ip(packet);

    if (rl_packet_holds_ip(packet) && rl_ip_family(ip) == RL_IP4 &&
        is_udp_between(ip, DHCP_CLIENT, DHCP_SERVER))
        rl_publish(core->plane->dhcp_until, core->now + DHCP_PATIENCE);
}

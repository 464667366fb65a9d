#include "pipeline/twin.h"

#include "pipeline/divert.h"
#include "pipeline/punt.h"
#include "port/offload.h"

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

    const struct rl_interface *interface = rl_interface_get(&core->plane->state.interfaces, iif);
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

/* Takes over packets that all came in on one interface, and are all transit or all not. */
static void give(struct rl_core *core, struct rte_mbuf **packets, unsigned count, struct rl_notes notes)
{
    const struct rl_state *state = &core->plane->state;
    struct rl_port *twin = rl_acquire(core->plane->twins[notes.iif]);

    /* As in Linux, a firewall sees each datagram that it forwards, and may translate one that seems local. */
    if (!notes.transit && !rl_acquire(state->diversions[RL_IP4]) && !rl_acquire(state->diversions[RL_IP6]))
        for (unsigned i = 0; i < count; i++)
            packets[i]->ol_flags |= RL_MERGEABLE_UDP;

    const unsigned sent = twin ? twin->driver->transmit(twin, 0, packets, count) : 0;

    *(notes.transit ? &core->counters.slow_path : &core->counters.delivered) += sent;
    for (unsigned i = sent; i < count; i++)
        rl_drop(core, packets[i], twin ? RL_DROP_TWIN_FULL : RL_DROP_NO_TWIN);
}

unsigned rl_twins_input(struct rl_core *core)
{
    struct rte_mbuf *packets[RL_BURST];
    const unsigned count = rl_ring_take(core->plane->punts[RL_PUNT_KERNEL], packets, RL_BURST);

    for (unsigned first = 0, end = 0; first < count; first = end) {
        const struct rl_notes notes = *rl_packet_notes(packets[first]);

        while (end < count && rl_packet_notes(packets[end])->iif == notes.iif &&
               rl_packet_notes(packets[end])->transit == notes.transit)
            end++;
        give(core, packets + first, end - first, notes);
    }
    return count;
}

static enum rl_drop refusal(struct rl_core *core, const struct rte_mbuf *packet,
                            const struct rl_interface *interface)
{
    if (!interface || interface->port == RL_NO_PORT)
        return RL_DROP_NO_INTERFACE;
    return interface->up ? rl_judge_kernel_output(core, packet, interface) : RL_DROP_INTERFACE_DOWN;
}

unsigned rl_twin_output(struct rl_core *core, uint16_t id)
{
    const struct rl_interface *interface = rl_interface_get(&core->plane->state.interfaces, id);
    struct rl_port *twin = rl_acquire(core->plane->twins[id]);
    struct rte_mbuf *packets[RL_BURST];
    const unsigned count = twin ? twin->driver->receive(twin, 0, packets, RL_BURST) : 0;

    for (unsigned i = 0; i < count; i++) {
        const enum rl_drop reason = refusal(core, packets[i], interface);
        const uint8_t *ip = rl_packet_ip(packets[i]);

        if (reason) {
            rl_drop(core, packets[i], reason);
            continue;
        }
        rl_punts_expect_answers(core->plane, id, packets[i]);
        if (rl_packet_holds_ip(packets[i]) && rl_ip_family(ip) == RL_IP4 &&
            is_udp_between(ip, DHCP_CLIENT, DHCP_SERVER))
            rl_publish(core->plane->dhcp_until, core->now + DHCP_PATIENCE);
        rl_transmit_on(core, packets[i], rl_egress_of(interface));
    }
    return count;
}

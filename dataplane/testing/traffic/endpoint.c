/* The port that a tester puts in place of a host's own, and the sorting of what arrives there. */
#include "base/error.h"
#include "base/memory.h"
#include "base/ring.h"
#include "testing/traffic/internal.h"
#include "testing/traffic/signature.h"
#include "testing/traffic/sound.h"
#include "testing/traffic/tester.h"

#include <errno.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define RING_SIZE 1024
#define BURSTS_PER_POLL 4 /* more than a run sends in a step, so that arrivals do not pile up */

static const uint8_t *ip_of(const struct rte_mbuf *packet)
{
    const uint8_t *frame = rl_packet_data(packet);
    const unsigned at = rl_frame_header_size(frame);
    const uint8_t *ip = frame + at;

    if (packet->data_len < at || !rl_ip_is_sound(ip, packet->data_len - at, packet->data_len - at))
        return NULL;
    return rl_load_be16(ip - 2) == rl_ether_type_of(rl_ip_family(ip)) ? ip : NULL;
}

/* An ICMP error ends with the packet that it quotes, but that packet has not arrived. */
static bool find_signature(const uint8_t *ip, struct rl_signature *signature)
{
    const enum rl_family family = rl_ip_family(ip);
    const unsigned length = rl_ip_length(ip, family);
    const struct rl_transport transport = rl_ip_transport(ip, family);

    if (transport.offset + (unsigned)RL_SIGNATURE_SIZE > length ||
        !rl_signature_read(ip + length - RL_SIGNATURE_SIZE, signature))
        return false;
    if (transport.later_fragment)
        return true;

    const uint8_t type = ip[transport.offset];

    if (transport.protocol == IPPROTO_ICMP)
        return type == ICMP_ECHO || type == ICMP_ECHOREPLY;
    return transport.protocol != IPPROTO_ICMPV6 || type == ICMP6_ECHO_REQUEST || type == ICMP6_ECHO_REPLY;
}

/* Returns whether the packet is the tester's. One from a run that is over is still no business of a host. */
static bool take(const struct rl_endpoint *endpoint, const uint8_t *ip, uint64_t now)
{
    struct rl_signature signature;
    const bool is_signed = find_signature(ip, &signature);

    for (struct rl_run *run = endpoint->tester->runs; run; run = run->next) {
        enum rl_arrival arrival = RL_ARRIVAL_STRAY;

        if (run->replay)
            arrival = rl_replay_arrive(run->replay, ip);
        else if (is_signed && signature.run == run->id)
            arrival = rl_arrivals_arrive(run->arrivals, signature.sequence,
                                         (now - signature.stamp) & RL_STAMP_MASK);
        if (arrival != RL_ARRIVAL_STRAY) {
            rl_run_count(run, arrival, endpoint->number, now);
            return true;
        }
    }
    return is_signed;
}

void rl_endpoint_wake_host(const struct rl_endpoint *endpoint)
{
    if (endpoint && endpoint->doorbell >= 0)
        eventfd_write(endpoint->doorbell, 1);
}

/* Returns how many it counted. What a switch floods to another host's address goes no further. */
static unsigned sort(struct rl_endpoint *endpoint, struct rte_mbuf **packets, unsigned count)
{
    const uint64_t now = rl_tester_now(endpoint->tester);
    unsigned counted = 0;
    unsigned spent = 0;

    for (unsigned i = 0; i < count; i++) {
        const uint64_t mac = rl_load_mac(rl_packet_data(packets[i]));
        const bool own = mac == endpoint->mac;
        const uint8_t *ip = own && endpoint->role != RL_ENDPOINT_IGNORES ? ip_of(packets[i]) : NULL;
        const bool taken = ip && take(endpoint, ip, now);
        const bool wanted =
            endpoint->role != RL_ENDPOINT_CONSUMES || (!taken && (own || mac & RTE_ETHER_GROUP_ADDR));

        counted += taken;
        if (!wanted || !rl_ring_put(endpoint->for_host, &packets[i], 1))
            packets[spent++] = packets[i];
    }
    rte_pktmbuf_free_bulk(packets, spent);
    if (spent < count)
        rl_endpoint_wake_host(endpoint);
    return counted;
}

bool rl_endpoint_poll(struct rl_endpoint *endpoint)
{
    struct rte_mbuf *packets[RL_BURST];
    unsigned total = 0;

    for (unsigned burst = 0; burst < BURSTS_PER_POLL; burst++) {
        const unsigned count = endpoint->inner->driver->receive(endpoint->inner, 0, packets, RL_BURST);

        total += count;
        if (!count || !sort(endpoint, packets, count))
            break;
    }
    return total != 0;
}

static struct rl_endpoint *lock_endpoint(struct rl_port *port)
{
    struct rl_endpoint *endpoint = container_of(port, struct rl_endpoint, port);

    rl_tester_lock(endpoint->tester);
    return endpoint;
}

/* During a run only the tester's step polls, since it knows the time. */
static unsigned endpoint_receive(struct rl_port *port, unsigned queue __rte_unused, struct rte_mbuf **packets,
                                 unsigned count)
{
    struct rl_endpoint *endpoint = container_of(port, struct rl_endpoint, port);

    if (rte_ring_empty(endpoint->for_host) && !rl_acquire(endpoint->tester->network.runs)) {
        rl_tester_lock(endpoint->tester);
        if (!endpoint->tester->runs)
            rl_endpoint_poll(endpoint);
        rl_tester_unlock(endpoint->tester);
    }
    return rl_ring_take(endpoint->for_host, packets, count);
}

static unsigned endpoint_transmit(struct rl_port *port, unsigned queue __rte_unused,
                                  struct rte_mbuf **packets, unsigned count)
{
    struct rl_endpoint *endpoint = lock_endpoint(port);
    const unsigned taken = endpoint->inner->driver->transmit(endpoint->inner, 0, packets, count);

    rl_tester_unlock(endpoint->tester);
    return taken;
}

static bool endpoint_has_carrier(struct rl_port *port)
{
    struct rl_port *inner = container_of(port, struct rl_endpoint, port)->inner;

    return inner->driver->has_carrier(inner);
}

static void endpoint_arm(struct rl_port *port)
{
    struct rl_endpoint *endpoint = lock_endpoint(port);
    const bool waiting = !rte_ring_empty(endpoint->for_host);
    eventfd_t ignored;

    eventfd_read(endpoint->doorbell, &ignored);
    if (waiting)
        rl_endpoint_wake_host(endpoint);
    port->descriptor = waiting || endpoint->tester->runs ? endpoint->doorbell : rl_port_arm(endpoint->inner);
    rl_tester_unlock(endpoint->tester);
}

static void endpoint_free(struct rl_endpoint *endpoint)
{
    rl_ring_destroy(endpoint->for_host);
    if (endpoint->doorbell >= 0)
        close(endpoint->doorbell);
    free(endpoint);
}

static void endpoint_close(struct rl_port *port)
{
    struct rl_endpoint *endpoint = lock_endpoint(port);

    rl_tester_abandon(endpoint->tester, endpoint->inner);
    endpoint->tester->endpoints[endpoint->number] = NULL;
    rl_tester_unlock(endpoint->tester);
    rl_tester_release(endpoint->tester);
    rl_port_close(endpoint->inner);
    endpoint_free(endpoint);
}

static const struct rl_port_driver endpoint_driver = {
    .receive = endpoint_receive,
    .transmit = endpoint_transmit,
    .has_carrier = endpoint_has_carrier,
    .close = endpoint_close,
    .arm = endpoint_arm,
};

void rl_tester_set_role(struct rl_tester *tester, unsigned endpoint, enum rl_endpoint_role role)
{
    rl_tester_lock(tester);
    if (endpoint < tester->endpoint_count && tester->endpoints[endpoint])
        tester->endpoints[endpoint]->role = role;
    rl_tester_unlock(tester);
}

static int enrol(struct rl_tester *tester, struct rl_endpoint *endpoint)
{
    if (!tester->virtual_time && endpoint->doorbell < 0)
        return rl_fail(ENOSPC, "the generator has no descriptor for a port");
    if (tester->endpoint_count == RL_MAX_ENDPOINTS)
        return rl_fail(ENOSPC, "the generator serves at most %u interfaces", RL_MAX_ENDPOINTS);
    endpoint->number = tester->endpoint_count++;
    tester->endpoints[endpoint->number] = endpoint;
    tester->references++;
    return 0;
}

struct rl_port *rl_tester_attach(struct rl_tester *tester, struct rl_port *port, const uint8_t *mac)
{
    struct rl_endpoint *endpoint = rl_allocate(sizeof(*endpoint), "a port");

    if (!endpoint)
        return NULL;
    *endpoint = (struct rl_endpoint){
        .port = {&endpoint_driver, .rx_queues = 1, .tx_queues = 1, .descriptor = RL_NO_DESCRIPTOR,
                 .mtu = port->mtu},
        .inner = port,
        .tester = tester,
        .for_host = rl_ring_create(RING_SIZE),
        .doorbell = tester->virtual_time ? RL_NO_DESCRIPTOR : eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .mac = rl_load_mac(mac),
    };
    rl_tester_lock(tester);
    const bool enrolled = endpoint->for_host && !enrol(tester, endpoint);

    rl_tester_unlock(tester);
    if (enrolled)
        return &endpoint->port;
    endpoint_free(endpoint);
    return NULL;
}

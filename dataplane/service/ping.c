#include "service/ping.h"

#include "pipeline/output.h"
#include "service/address.h"
#include "service/icmp.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <unistd.h>

#define ECHO_SEQUENCE 6

static const uint8_t request_types[RL_FAMILIES] = {ICMP_ECHO, ICMP6_ECHO_REQUEST};
static const uint8_t reply_types[RL_FAMILIES] = {ICMP_ECHOREPLY, ICMP6_ECHO_REPLY};

/* Payloads repeat this, so that no answer to a ping program on a twin is taken for ours. */
static const uint8_t pattern[] = {'r', 'o', 'u', 't', 'e', 'l', 'e', 't'};

static bool move(struct rl_echo *echo, enum rl_echo_state from, enum rl_echo_state to)
{
    return rl_acquire(echo->state) == from &&
           __atomic_compare_exchange_n(&echo->state, &from, to, false, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED);
}

static void conclude(const struct rl_core *core, struct rl_echo *echo, struct rl_echo_outcome outcome)
{
    outcome.elapsed = core->now - echo->sent;
    outcome.sequence = echo->spec.sequence;
    /* The pipe has room for every slot's outcome. */
    if (move(echo, RL_ECHO_SENT, RL_ECHO_OVER))
        (void)!write(echo->spec.pipe, &outcome, sizeof(outcome));
}

static const struct rl_addr *source_for(const struct rl_plane *plane, const struct rl_echo_spec *spec)
{
    const struct rl_interface *interface = rl_interface_get(&plane->state.interfaces, spec->interface);

    if (rl_address_is_own(plane, &spec->src))
        return &spec->src;
    return interface ? rl_address_towards(plane, interface, &spec->gateway, &spec->dst) : NULL;
}

static void send_request(struct rl_core *core, struct rl_echo *echo)
{
    const struct rl_echo_spec *spec = &echo->spec;
    const enum rl_family family = spec->dst.family;
    const struct rl_addr *src = source_for(core->plane, spec);
    struct rte_mbuf *packet =
        src ? rl_icmp_create(core, (struct rl_ip_fields){.src = *src,
                                                         .dst = spec->dst,
                                                         .payload_length = RL_ICMP_SIZE + spec->size,
                                                         .ttl = RL_DEFAULT_TTL})
            : NULL;

    if (!packet) {
        conclude(core, echo, (struct rl_echo_outcome){.drop = src ? RL_DROP_NO_BUFFER : RL_DROP_NONE});
        return;
    }
    uint8_t *ip = rl_packet_ip(packet);
    uint8_t *icmp = ip + rl_ip_base_size(family);

    icmp[0] = request_types[family];
    rl_store_be16(icmp + RL_ICMP_ID, spec->id);
    rl_store_be16(icmp + ECHO_SEQUENCE, spec->sequence);
    for (unsigned i = 0; i < spec->size; i++)
        icmp[RL_ICMP_SIZE + i] = pattern[i % sizeof(pattern)];
    rl_icmp_set_checksum(ip);
    if (family == RL_IP4) { /* we could not reassemble the reply to a fragmented request */
        rl_store_be16(ip + RL_IP4(fragment_offset), RTE_IPV4_HDR_DF_FLAG);
        rl_ip4_set_checksum(ip);
    }
    /* An adjacency with no header goes by the hold queue, which knows whether the neighbour is resolved. */
    rl_output_own(
        core, packet, &(struct rl_origin){.iif = RL_LOOPBACK},
        &(struct rl_adjacency){
            .kind = rl_addr_is_unspecified(&spec->gateway) ? RL_ADJACENCY_CONNECTED : RL_ADJACENCY_NEIGHBOUR,
            .interface = spec->interface,
            .addr = spec->gateway,
        });
}

unsigned rl_ping_send(struct rl_core *core)
{
    struct rl_echoes *echoes = &core->plane->service->echoes;
    unsigned count = 0;

    for (const uint64_t filled = rl_acquire(echoes->filled); echoes->sent < filled;) {
        struct rl_echo *echo = &echoes->slots[echoes->sent++ % RL_MAX_ECHOES];

        if (move(echo, RL_ECHO_WANTED, RL_ECHO_SENT)) {
            echo->sent = core->now;
            send_request(core, echo);
            count++;
        }
    }
    return count;
}

/* The echo to `dst` that awaits an answer, and whose request or reply begins with these `length` bytes. */
static struct rl_echo *find(struct rl_core *core, const uint8_t *icmp, unsigned length, struct rl_addr dst)
{
    struct rl_echoes *echoes = &core->plane->service->echoes;
    const size_t comparable = RTE_MIN(length - RL_ICMP_SIZE, sizeof(pattern));

    for (uint64_t age = 1; age <= RTE_MIN(echoes->sent, (uint64_t)RL_MAX_ECHOES); age++) {
        struct rl_echo *echo = &echoes->slots[(echoes->sent - age) % RL_MAX_ECHOES];
        const struct rl_echo_spec *spec = &echo->spec;

        if (rl_acquire(echo->state) == RL_ECHO_SENT && spec->id == rl_load_be16(icmp + RL_ICMP_ID) &&
            spec->sequence == rl_load_be16(icmp + ECHO_SEQUENCE) && rl_addr_equal(&spec->dst, &dst) &&
            memcmp(icmp + RL_ICMP_SIZE, pattern, RTE_MIN(comparable, spec->size)) == 0)
            return echo;
    }
    return NULL;
}

/* The same for an IP packet. Ours have no options or extension headers. */
static struct rl_echo *find_request(struct rl_core *core, const uint8_t *ip, enum rl_family family,
                                    unsigned length)
{
    const unsigned offset = rl_ip_base_size(family);

    if (length < offset + RL_ICMP_SIZE || ip[offset] != request_types[family] ||
        rl_ip_protocol(ip, family) != rl_icmp_protocol(family))
        return NULL;
    return find(core, ip + offset, length - offset, rl_addr_from(family, rl_ip_dst(ip, family)));
}

static struct rl_echo *find_answered(struct rl_core *core, const uint8_t *ip, unsigned offset)
{
    const enum rl_family family = rl_ip_family(ip);
    const unsigned length = rl_ip_length(ip, family) - offset;
    const uint8_t type = ip[offset];

    if (type == reply_types[family])
        return find(core, ip + offset, length, rl_ip_source(ip));
    /* A redirect or a source quench is only advice: the request has gone on. */
    if (family == RL_IP4
            ? type == ICMP_DEST_UNREACH || type == ICMP_TIME_EXCEEDED || type == ICMP_PARAMETERPROB
            : !(type & ICMP6_INFOMSG_MASK))
        return find_request(core, ip + offset + RL_ICMP_SIZE, family, length - RL_ICMP_SIZE);
    return NULL;
}

bool rl_ping_claim(struct rl_core *core, const uint8_t *ip, unsigned offset)
{
    const enum rl_family family = rl_ip_family(ip);
    struct rl_echo *echo = find_answered(core, ip, offset);
    struct rl_echo_outcome outcome = {.sender_size = rl_addr_size(family),
                                      .ttl = rl_ip_ttl(ip, family),
                                      .type = ip[offset],
                                      .code = ip[offset + 1]};

    if (echo) {
        memcpy(outcome.sender, rl_ip_src(ip, family), outcome.sender_size);
        conclude(core, echo, outcome);
    }
    return echo != NULL;
}

void rl_ping_dropped(struct rl_core *core, const uint8_t *ip, enum rl_drop reason)
{
    const enum rl_family family = rl_ip_family(ip);
    struct rl_echo *echo = find_request(core, ip, family, rl_ip_length(ip, family));

    if (echo)
        conclude(core, echo, (struct rl_echo_outcome){.drop = reason});
}

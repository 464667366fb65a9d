#include "service/mld.h"

#include "service/address.h"
#include "service/icmp.h"
#include "service/neighbour.h"

#include <netinet/icmp6.h>

#define MAX_DELAY 4
#define RECORD_COUNT 6
#define GROUP 8
#define MLD1_SIZE 24
#define MLD2_QUERY_SIZE 28
#define RECORD_GROUP 4
#define RECORD_SIZE 20
#define MOST_RECORDS 61                     /* that fit IPv6's least MTU */
#define MLD1_PRESENT_TIME (260 * RL_SECOND) /* 9.12, with the default intervals */

static const struct rl_addr all_routers = {{0xff, 0x02, [15] = 2}, RL_IP6};
static const struct rl_addr all_mld2_routers = {{0xff, 0x02, [15] = 0x16}, RL_IP6};

/* Hop-by-hop options: a router alert for MLD (RFC 2711), and padding. */
static const uint8_t router_alert[] = {IPPROTO_ICMPV6, 0, 5, 2, 0, 0, 1, 0};

struct report {
    bool mld1; /* which has one group to a message */
    unsigned count;
    struct {
        uint8_t type;
        struct rl_addr group;
    } records[MOST_RECORDS];
};

static void write_report(uint8_t *mld, const struct report *report)
{
    if (report->mld1) {
        mld[0] = MLD_LISTENER_REPORT;
        memcpy(mld + GROUP, report->records[0].group.bytes, 16);
        return;
    }
    mld[0] = RL_MLD2_REPORT;
    rl_store_be16(mld + RECORD_COUNT, report->count);
    for (size_t i = 0; i < report->count; i++) {
        uint8_t *record = mld + RL_ICMP_SIZE + i * RECORD_SIZE;

        record[0] = report->records[i].type;
        memcpy(record + RECORD_GROUP, report->records[i].group.bytes, 16);
    }
}

/* Sends what has gathered. 5.2.13: with no link-local address, the source is unspecified. */
static void flush(struct rl_core *core, const struct rl_interface *interface, struct report *report)
{
    if (!report->count)
        return;

    const struct rl_addr *own = rl_address_on_link(core->plane, interface, &rl_link_local_prefix);
    const unsigned length = report->mld1 ? MLD1_SIZE : RL_ICMP_SIZE + report->count * RECORD_SIZE;
    const struct rl_ip_fields fields = {.src = own ? *own : (struct rl_addr){.family = RL_IP6},
                                        .dst = report->mld1 ? report->records[0].group : all_mld2_routers,
                                        .payload_length = sizeof(router_alert) + length,
                                        .ttl = 1};
    struct rte_mbuf *packet = rl_icmp_create(core, fields);

    if (packet) {
        uint8_t *ip = rl_packet_ip(packet);
        const unsigned offset = RL_IP6_SIZE + sizeof(router_alert);

        ip[RL_IP6(proto)] = IPPROTO_HOPOPTS;
        memcpy(ip + RL_IP6_SIZE, router_alert, sizeof(router_alert));
        write_report(ip + offset, report);
        rl_store16(ip + offset + RL_ICMP_CHECKSUM, rl_icmp_checksum(ip, offset));
        rl_transmit_direct(core, packet, interface, rl_multicast_mac(&fields.dst), RTE_ETHER_TYPE_IPV6);
    }
    core->plane->service->announcer.allowance--;
    report->count = 0;
}

/* Adds the record that is `owed`, if any, unless the last one is for the same group. */
static void add(struct rl_core *core, const struct rl_interface *interface, struct report *report,
                uint8_t *owed, struct rl_addr group)
{
    if (*owed && !(report->count && rl_addr_equal(&report->records[report->count - 1].group, &group))) {
        if (report->count == (report->mld1 ? 1 : MOST_RECORDS))
            flush(core, interface, report);
        report->records[report->count].type = *owed;
        report->records[report->count++].group = group;
    }
    *owed = 0;
}

bool rl_mld_report(struct rl_core *core, const struct rl_interface *interface, struct rl_claims *link)
{
    struct report report = {.mld1 = core->now < link->mld1_until};
    unsigned done = 0;

    if (rl_acquire(core->plane->twins[interface->origin.iif]))
        return true;
    add(core, interface, &report, &link->routers_report, all_routers);
    for (; done < link->count && core->plane->service->announcer.allowance > 0; done++)
        add(core, interface, &report, &link->claims[done].report,
            rl_solicited_node(&link->claims[done].addr));
    flush(core, interface, &report);
    return done == link->count;
}

/* 5.1.3: version 2 writes large numbers of milliseconds in floating point. */
static uint64_t longest_delay(const uint8_t *query, bool mld1)
{
    const uint64_t code = rl_load_be16(query + MAX_DELAY);

    return (mld1 || code < 0x8000 ? code : ((code & 0xfff) | 0x1000) << ((code >> 12 & 7) + 3)) *
           RL_MILLISECOND;
}

/* 6.2. We listen to every source, so a query that names some is answered for its whole group. */
static void hear_query(struct rl_core *core, uint16_t interface, const uint8_t *query, bool mld1)
{
    struct rl_claims *link = core->plane->service->announcer.links[interface];
    const struct rl_addr asked = rl_addr_from(RL_IP6, query + GROUP);
    const bool general = rl_addr_is_unspecified(&asked);
    const uint64_t chance = rl_hash_word(rl_hash_word(core->plane->seed, core->now), interface);

    if (!link)
        return;
    if (mld1 && general)
        link->mld1_until = core->now + MLD1_PRESENT_TIME;
    for (struct rl_claim *claim = link->claims; claim < link->claims + link->count; claim++) {
        const struct rl_addr group = rl_solicited_node(&claim->addr);

        if (claim->addr.family != RL_IP6)
            continue;
        if (general || rl_addr_equal(&asked, &group))
            claim->report = RL_MLD_LISTENING;
        if (general || rl_addr_equal(&asked, &all_routers))
            link->routers_report = RL_MLD_LISTENING;
    }
    link->reports_due = RTE_MIN(link->reports_due, core->now + chance % (longest_delay(query, mld1) + 1));
    rl_announcer_schedule(&core->plane->service->announcer, link, link->reports_due);
}

bool rl_mld_input(struct rl_core *core, const struct rl_interface *interface, const uint8_t *ip,
                  unsigned offset)
{
    const uint8_t *mld = ip + offset;
    const unsigned length = rl_ip_length(ip, RL_IP6) - offset;
    const struct rl_addr src = rl_ip_source(ip);

    if (length < RL_ICMP_SIZE || ip[RL_IP6(proto)] != IPPROTO_HOPOPTS || rl_ip_ttl(ip, RL_IP6) != 1 ||
        rl_icmp_checksum(ip, offset))
        return false;
    if (mld[0] != MLD_LISTENER_QUERY) /* other listeners' reports, which only queriers need */
        return mld[0] == MLD_LISTENER_REPORT || mld[0] == MLD_LISTENER_REDUCTION || mld[0] == RL_MLD2_REPORT;

    /* 5.1.14 and 8.1. */
    if (!rl_addr_is_link_local(&src) || (length != MLD1_SIZE && length < MLD2_QUERY_SIZE))
        return false;
    hear_query(core, interface->origin.iif, mld, length == MLD1_SIZE);
    return true;
}

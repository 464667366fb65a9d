#include "port/lacp.h"

#define FAST_PERIOD RL_SECOND
#define SLOW_PERIOD (30 * RL_SECOND)
#define PERIODS_MISSED 3
#define PRIORITY 0x8000 /* the middle of the range, which most switches have */

#define SLOW_PROTOCOLS_GROUP UINT64_C(0x020000c28001) /* 01:80:c2:00:00:02 */
#define FRAME_SIZE 124
#define IN_USE (RL_LACP_IN_SYNC | RL_LACP_COLLECTING | RL_LACP_DISTRIBUTING)
#define UNHEARD (RL_LACP_EXPIRED | RL_LACP_DEFAULTED)

/* Places in the frame. A subtype and a version are followed by parts, each after its type and its length. */
enum {
    SUBTYPE = 14,
    VERSION = 15,
    ACTOR = 16,
    PARTNER = 36,
    COLLECTOR = 56,
    MARKER = 16
};
enum {
    SUBTYPE_LACP = 1,
    SUBTYPE_MARKER = 2
};
enum {
    ACTOR_PART = 0x0114,
    PARTNER_PART = 0x0214,
    COLLECTOR_PART = 0x0310,
    MARKER_PART = 0x0110,
    RESPONSE_PART = 0x0210,
};

static struct rl_lacp_end read_end(const uint8_t *part)
{
    return (struct rl_lacp_end){
        .system_priority = rl_load_be16(part + 2),
        .system = rl_load_mac(part + 4),
        .key = rl_load_be16(part + 10),
        .port_priority = rl_load_be16(part + 12),
        .port = rl_load_be16(part + 14),
        .state = part[16],
    };
}

static void write_end(uint8_t *part, uint16_t heading, const struct rl_lacp_end *end)
{
    rl_store_be16(part, heading);
    rl_store_be16(part + 2, end->system_priority);
    rl_store_mac(part + 4, end->system);
    rl_store_be16(part + 10, end->key);
    rl_store_be16(part + 12, end->port_priority);
    rl_store_be16(part + 14, end->port);
    part[16] = end->state;
}

static struct rte_mbuf *make_lacpdu(const struct rl_lacp *link, uint64_t source)
{
    uint8_t frame[FRAME_SIZE] = {[SUBTYPE] = SUBTYPE_LACP, [VERSION] = 1};

    rl_store_mac(frame, SLOW_PROTOCOLS_GROUP);
    rl_store_mac(frame + RL_ETHER_SOURCE, source);
    rl_store_be16(frame + RL_ETHER_TYPE, RTE_ETHER_TYPE_SLOW);
    write_end(frame + ACTOR, ACTOR_PART, &link->actor);
    write_end(frame + PARTNER, PARTNER_PART, &link->partner);
    rl_store_be16(frame + COLLECTOR, COLLECTOR_PART);
    return rl_packet_copy(frame, sizeof(frame));
}

/* 6.4.12: the version and the parts' types are not checked, so that later versions are understood. */
bool rl_is_lacpdu(const struct rte_mbuf *packet)
{
    const uint8_t *frame = rl_packet_data(packet);

    return packet->data_len >= FRAME_SIZE && frame[SUBTYPE] == SUBTYPE_LACP &&
           frame[ACTOR + 1] == (uint8_t)ACTOR_PART && frame[PARTNER + 1] == (uint8_t)PARTNER_PART;
}

bool rl_lacp_answer_marker(struct rte_mbuf *packet, uint64_t source)
{
    uint8_t *frame = rl_packet_data(packet);

    if (packet->data_len < FRAME_SIZE || frame[SUBTYPE] != SUBTYPE_MARKER ||
        rl_load_be16(frame + MARKER) != MARKER_PART)
        return false;
    rl_packet_set_length(packet, FRAME_SIZE);
    rl_store_mac(frame, SLOW_PROTOCOLS_GROUP);
    rl_store_mac(frame + RL_ETHER_SOURCE, source);
    rl_store_be16(frame + MARKER, RESPONSE_PART);
    return true;
}

static bool same_aggregator(const struct rl_lacp_end *one, const struct rl_lacp_end *other)
{
    return one->system == other->system && one->system_priority == other->system_priority &&
           one->key == other->key && !((one->state ^ other->state) & RL_LACP_AGGREGATING);
}

static bool same_port(const struct rl_lacp_end *one, const struct rl_lacp_end *other)
{
    return same_aggregator(one, other) && one->port == other->port &&
           one->port_priority == other->port_priority;
}

/* How often this end wants to hear from the other. */
static uint64_t period_of(const struct rl_lacp_end *end)
{
    return end->state & RL_LACP_SHORT_TIMEOUT ? FAST_PERIOD : SLOW_PERIOD;
}

static void change_state(struct rl_lacp *link, uint8_t clear, uint8_t set)
{
    const uint8_t state = (link->actor.state & ~clear) | set;

    link->must_tell |= state != link->actor.state;
    link->actor.state = state;
}

/* The receive machine's EXPIRED: the link stops sending, and gives the partner a short time more. */
static void expire(struct rl_lacp *link, uint64_t now)
{
    change_state(link, 0, RL_LACP_EXPIRED);
    link->partner.state = (link->partner.state & ~RL_LACP_IN_SYNC) | RL_LACP_SHORT_TIMEOUT;
    link->expires = now + PERIODS_MISSED * FAST_PERIOD;
}

/* DEFAULTED. LACPDUs keep their fast pace, so that a partner which comes is found soon. */
static void forget_partner(struct rl_lacp *link)
{
    change_state(link, RL_LACP_EXPIRED, RL_LACP_DEFAULTED);
    link->partner = (struct rl_lacp_end){.state = RL_LACP_SHORT_TIMEOUT};
    link->expires = RL_NEVER;
}

void rl_lacp_configure(struct rl_lacp *link, uint64_t system, uint16_t key, uint16_t port, bool fast,
                       uint64_t now)
{
    const uint8_t timeout = fast ? RL_LACP_SHORT_TIMEOUT : 0;
    const struct rl_lacp_end actor = {system,   PRIORITY, key,
                                      PRIORITY, port,     RL_LACP_ACTIVE | RL_LACP_AGGREGATING | timeout};

    if (!same_port(&link->actor, &actor)) {
        *link = (struct rl_lacp){actor};
        forget_partner(link);
        expire(link, now);
    } else if ((link->actor.state & RL_LACP_SHORT_TIMEOUT) != timeout) {
        change_state(link, RL_LACP_SHORT_TIMEOUT, timeout);
        if (!(link->actor.state & UNHEARD)) /* the partner's pace changes only from now */
            link->expires = now + PERIODS_MISSED * period_of(&actor);
    }
}

void rl_lacp_hear(struct rl_lacp *link, const uint8_t frame[RL_LACPDU_HEAD], uint64_t now)
{
    const uint8_t echoed = RL_LACP_ACTIVE | RL_LACP_SHORT_TIMEOUT | RL_LACP_IN_SYNC;
    const struct rl_lacp_end partner = read_end(frame + ACTOR);
    const struct rl_lacp_end us = read_end(frame + PARTNER); /* as the partner has it */
    const bool knows_us = same_port(&us, &link->actor);

    if (!same_port(&partner, &link->partner))
        change_state(link, IN_USE, 0);
    link->must_tell |= !knows_us || (us.state ^ link->actor.state) & echoed;
    link->partner = partner;
    if (!knows_us && partner.state & RL_LACP_AGGREGATING)
        link->partner.state &= ~RL_LACP_IN_SYNC;
    change_state(link, UNHEARD, 0);
    link->expires = now + PERIODS_MISSED * period_of(&link->actor);
}

bool rl_lacp_is_looped(const struct rl_lacp *link)
{
    return link->partner.system == link->actor.system;
}

/* Whether `link` can be in use together with `chosen`, which may be itself or NULL. */
static bool goes_with(const struct rl_lacp *link, const struct rl_lacp *chosen)
{
    if (!chosen || link->actor.state & RL_LACP_DEFAULTED || rl_lacp_is_looped(link))
        return false;
    return link == chosen ||
           (link->partner.state & RL_LACP_AGGREGATING && same_aggregator(&link->partner, &chosen->partner));
}

/* A link to the partner that is to be used, or NULL: the one with most links in sync, or else most links. */
static const struct rl_lacp *choose(struct rl_lacp *const *links, unsigned count, unsigned least)
{
    const struct rl_lacp *best = NULL;
    unsigned best_score = 0;

    for (unsigned i = 0; i < count; i++) {
        const bool in_use = links[i]->actor.state & RL_LACP_IN_SYNC;
        unsigned all = 0;
        unsigned in_sync = 0;

        for (unsigned j = 0; j < count; j++) {
            if (goes_with(links[j], links[i])) {
                all++;
                in_sync += (links[j]->partner.state & RL_LACP_IN_SYNC) != 0;
            }
        }
        const unsigned score = all ? in_sync << 16 | all << 1 | in_use : 0;

        if (in_use && in_sync >= RTE_MAX(least, 1U))
            return links[i];
        if (score > best_score) {
            best = links[i];
            best_score = score;
        }
    }
    return best;
}

/* The mux machine, with independent control (figure 6-21). */
static uint8_t use_of_selected(const struct rl_lacp *link)
{
    if (!(link->partner.state & RL_LACP_IN_SYNC))
        return RL_LACP_IN_SYNC;
    return link->partner.state & RL_LACP_COLLECTING ? IN_USE : RL_LACP_IN_SYNC | RL_LACP_COLLECTING;
}

void rl_lacp_aggregate(struct rl_lacp *const *links, unsigned count, unsigned least, uint64_t now)
{
    for (unsigned i = 0; i < count; i++) {
        if (now >= links[i]->expires && links[i]->actor.state & RL_LACP_EXPIRED)
            forget_partner(links[i]);
        else if (now >= links[i]->expires)
            expire(links[i], now);
    }
    const struct rl_lacp *chosen = choose(links, count, least);

    for (unsigned i = 0; i < count; i++)
        change_state(links[i], IN_USE, goes_with(links[i], chosen) ? use_of_selected(links[i]) : 0);
}

static uint64_t next_due(const struct rl_lacp *link)
{
    return link->must_tell ? link->turns[0] : RTE_MAX(link->turns[0], link->told + period_of(&link->partner));
}

struct rte_mbuf *rl_lacp_tell(struct rl_lacp *link, uint64_t source, uint64_t now, uint64_t *deadline)
{
    struct rte_mbuf *packet = NULL;

    if (now >= next_due(link)) {
        packet = make_lacpdu(link, source);
        link->must_tell = !packet;
        link->told = now;
        link->turns[0] = link->turns[1];
        link->turns[1] = link->turns[2];
        link->turns[2] = now + FAST_PERIOD;
    }
    const uint64_t due = RTE_MIN(next_due(link), link->expires);

    *deadline = RTE_MIN(*deadline, due);
    return packet;
}

struct rte_mbuf *rl_lacp_farewell(struct rl_lacp *link, uint64_t source)
{
    change_state(link, IN_USE, 0);
    return make_lacpdu(link, source);
}

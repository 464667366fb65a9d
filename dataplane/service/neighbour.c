#include "service/neighbour.h"

#include "pipeline/output.h"
#include "pipeline/punt.h"
#include "pipeline/reject.h"

/* RFC 4861 section 10. */
#define MAX_PROBES 3
#define RETRANSMIT_TIME RL_SECOND
#define REACHABLE_TIME (30 * RL_SECOND)
#define DELAY_TIME (5 * RL_SECOND)

#define STALE_POLL_TIME RL_SECOND /* how soon we notice that a stale entry is in use */
#define STALE_POLLS 300           /* after which an idle one is forgotten */
#define FAILED_TIME (10 * RL_SECOND)
#define TICK (50 * RL_MILLISECOND) /* deadlines are rounded up to this, so that few scans serve many */

static void tell(struct rl_core *core, const struct rl_adjacency *neighbour)
{
    rl_notice_neighbour(&core->plane->service->notices, core->now, rl_adjacency_describe(neighbour));
}

static void enter(struct rl_core *core, struct rl_adjacency *neighbour, enum rl_neighbour_state state,
                  uint64_t duration)
{
    struct rl_state *shared = &core->plane->state;
    struct rl_adjacencies *adjacencies = &shared->nexthops.adjacencies;
    const bool again = state == neighbour->state;

    neighbour->probes = again ? neighbour->probes + 1 : 1;
    neighbour->state = state;
    if (!again)
        tell(core, neighbour);
    neighbour->deadline = RTE_ALIGN_MUL_CEIL(core->now + duration, TICK);
    if (neighbour->deadline < adjacencies->deadline)
        rl_publish(adjacencies->deadline, neighbour->deadline);
    rl_adjacency_refresh(neighbour, &shared->interfaces);
}

/* Makes it the newest of those with this doubt. */
static void set_doubt(struct rl_plane *plane, struct rl_adjacency *neighbour, enum rl_doubt doubt)
{
    struct rl_doubts *from = &plane->service->doubts[neighbour->doubt];
    struct rl_doubts *to = &plane->service->doubts[doubt];

    if (neighbour->doubt) {
        *(neighbour->older ? &neighbour->older->newer : &from->oldest) = neighbour->newer;
        *(neighbour->newer ? &neighbour->newer->older : &from->newest) = neighbour->older;
        from->count--;
    }
    neighbour->doubt = doubt;
    if (doubt) {
        neighbour->older = to->newest;
        neighbour->newer = NULL;
        *(to->newest ? &to->newest->newer : &to->oldest) = neighbour;
        to->newest = neighbour;
        to->count++;
    }
}

static bool is_vouched_for(const struct rl_adjacency *neighbour)
{
    return neighbour->references || neighbour->state == RL_NEIGHBOUR_PERMANENT;
}

static struct rte_mbuf *take_held(struct rl_core *core, struct rl_adjacency *neighbour)
{
    struct rte_mbuf *packet = neighbour->held_first;

    if (packet) {
        neighbour->held_first = rl_packet_notes(packet)->next_held;
        neighbour->held_count--;
        core->plane->service->held -= rl_packet_weight(packet);
    }
    return packet;
}

static void forget_oldest(struct rl_core *core, enum rl_doubt doubt)
{
    struct rl_nexthops *nexthops = &core->plane->state.nexthops;
    struct rl_adjacency *neighbour = core->plane->service->doubts[doubt].oldest;

    set_doubt(core->plane, neighbour, RL_DOUBT_NONE);
    if (is_vouched_for(neighbour))
        return;
    while (neighbour->held_first)
        rl_drop(core, take_held(core, neighbour), RL_DROP_HOLD_QUEUE_FULL);
    neighbour->state = RL_NEIGHBOUR_NONE;
    tell(core, neighbour);
    rl_adjacency_remove(&nexthops->adjacencies, neighbour, &nexthops->deferred);
}

/*
 * RFC 6583: a scan must not crowd out the neighbours that exist. The oldest entry makes way, and not the
 * newest, because one that exists answers long before it has become that.
 */
static void cast_doubt(struct rl_core *core, struct rl_adjacency *neighbour, enum rl_doubt doubt)
{
    set_doubt(core->plane, neighbour, doubt);
    if (core->plane->service->doubts[doubt].count >
        (doubt == RL_DOUBT_GUESS ? RL_MAX_GUESSES : RL_MAX_HEARSAY))
        forget_oldest(core, doubt);
}

/* Sends the held packets if it now can, and otherwise drops them for this reason. */
static void release_held(struct rl_core *core, struct rl_adjacency *neighbour, enum rl_drop reason)
{
    for (struct rte_mbuf *packet; (packet = take_held(core, neighbour));) {
        if (neighbour->to)
            rl_output_held(core, packet, neighbour);
        else
            rl_reject(core, packet, rl_packet_notes(packet)->iif, reason, 0);
    }
}

/* Asks again, in state INCOMPLETE of the whole link and in PROBE of the known address; or gives up. */
static void probe(struct rl_core *core, struct rl_adjacency *neighbour, enum rl_neighbour_state state)
{
    const struct rl_interface *interface = rl_core_interface(core, neighbour->interface);
    const uint64_t mac = state == RL_NEIGHBOUR_PROBE ? neighbour->mac : 0;

    if (!interface || !interface->type->ethernet ||
        (neighbour->state == state && neighbour->probes == MAX_PROBES)) {
        enter(core, neighbour, RL_NEIGHBOUR_FAILED, FAILED_TIME);
        release_held(core, neighbour, RL_DROP_NEIGHBOUR_FAILED);
        return;
    }
    enter(core, neighbour, state, RETRANSMIT_TIME);
    if (neighbour->addr.family == RL_IP4)
        rl_arp_solicit(core, interface, &neighbour->addr, mac);
    else
        rl_nd_solicit(core, interface, &neighbour->addr, mac);
}

static void make_stale(struct rl_core *core, struct rl_adjacency *neighbour)
{
    rl_publish(neighbour->used, false);
    enter(core, neighbour, RL_NEIGHBOUR_STALE, STALE_POLL_TIME);
}

static struct rl_adjacency *find_or_create(struct rl_state *state, uint16_t interface,
                                           const struct rl_addr *addr, bool create)
{
    struct rl_adjacencies *adjacencies = &state->nexthops.adjacencies;

    if (create && adjacencies->count < RL_MAX_NEIGHBOURS)
        return rl_adjacency_get(adjacencies, &state->interfaces, interface, addr);
    return rl_adjacency_find(adjacencies, interface, addr);
}

/* RFC 4861 7.2.3 and 7.2.5, and RFC 826's merge. */
static void weigh(struct rl_core *core, struct rl_adjacency *neighbour, const struct rl_evidence *evidence)
{
    const bool resolved = rl_adjacency_is_resolved(neighbour);
    const bool asked = neighbour->state == RL_NEIGHBOUR_INCOMPLETE || neighbour->state == RL_NEIGHBOUR_PROBE;
    const bool differs = evidence->mac && (!resolved || evidence->mac != neighbour->mac);

    if (neighbour->state == RL_NEIGHBOUR_PERMANENT || (!resolved && !evidence->mac))
        return;
    if (resolved && differs && !evidence->override) {
        if (neighbour->state == RL_NEIGHBOUR_REACHABLE)
            make_stale(core, neighbour);
        return;
    }
    if (differs)
        neighbour->mac = evidence->mac;
    if (evidence->confirms && asked) {
        set_doubt(core->plane, neighbour, RL_DOUBT_NONE);
        rl_punts_trust(core->plane, neighbour->interface, neighbour->mac);
    } else if (!resolved) {
        cast_doubt(core, neighbour, RL_DOUBT_HEARSAY);
    }
    if (evidence->confirms)
        enter(core, neighbour, RL_NEIGHBOUR_REACHABLE, REACHABLE_TIME);
    else if (differs)
        make_stale(core, neighbour);
    if (resolved && differs)
        tell(core, neighbour);
    release_held(core, neighbour, RL_DROP_NEXTHOP_DOWN);
}

void rl_neighbour_learn(struct rl_core *core, uint16_t interface, const struct rl_evidence *evidence)
{
    struct rl_state *state = &core->plane->state;

    if (rl_addr_is_unspecified(&evidence->addr))
        return;
    pthread_mutex_lock(&state->nexthops.lock);
    struct rl_adjacency *neighbour =
        find_or_create(state, interface, &evidence->addr, evidence->create && evidence->mac);

    if (neighbour)
        weigh(core, neighbour, evidence);
    /* Broadcasts reach only the parent, and its macvlans have the same neighbours. */
    RL_FOREACH_MACVLAN(id, &state->interfaces, interface)
        if ((neighbour = find_or_create(state, id, &evidence->addr, false)))
            weigh(core, neighbour, evidence);
    pthread_mutex_unlock(&state->nexthops.lock);
}

/* RFC 4861 7.2.2: when the queue is full, the new packet takes the place of the oldest. */
static void hold(struct rl_core *core, struct rl_adjacency *neighbour, struct rte_mbuf *packet)
{
    struct rl_plane *plane = core->plane;
    const struct rl_doubts *guesses = &plane->service->doubts[RL_DOUBT_GUESS];

    while (plane->service->held >= RL_MAX_HELD && guesses->oldest && guesses->oldest != neighbour)
        forget_oldest(core, RL_DOUBT_GUESS);
    if (neighbour->held_count == RL_MAX_HELD_EACH || plane->service->held >= RL_MAX_HELD) {
        struct rte_mbuf *oldest = take_held(core, neighbour);

        rl_drop(core, oldest ? oldest : packet, RL_DROP_HOLD_QUEUE_FULL);
        if (!oldest)
            return;
    }
    rl_packet_notes(packet)->next_held = NULL;
    if (neighbour->held_first)
        rl_packet_notes(neighbour->held_last)->next_held = packet;
    else
        neighbour->held_first = packet;
    neighbour->held_last = packet;
    neighbour->held_count++;
    plane->service->held += rl_packet_weight(packet);
}

void rl_neighbour_hold(struct rl_core *core, struct rte_mbuf *packet)
{
    struct rl_state *state = &core->plane->state;
    const struct rl_notes *notes = rl_packet_notes(packet);

    pthread_mutex_lock(&state->nexthops.lock);
    const bool running = rl_interface_is_running(&state->interfaces, notes->oif);
    struct rl_adjacency *neighbour = find_or_create(state, notes->oif, &notes->neighbour, running);

    if (!running || !neighbour || !neighbour->running) {
        rl_drop(core, packet, running && !neighbour ? RL_DROP_NEIGHBOUR_TABLE_FULL : RL_DROP_NEXTHOP_DOWN);
    } else {
        if (!neighbour->to && neighbour->state != RL_NEIGHBOUR_INCOMPLETE && !is_vouched_for(neighbour))
            cast_doubt(core, neighbour, RL_DOUBT_GUESS);
        hold(core, neighbour, packet);
        if (neighbour->to)
            release_held(core, neighbour, RL_DROP_NONE);
        else if (neighbour->state != RL_NEIGHBOUR_INCOMPLETE)
            probe(core, neighbour, RL_NEIGHBOUR_INCOMPLETE);
    }
    pthread_mutex_unlock(&state->nexthops.lock);
}

static void expire(struct rl_core *core, struct rl_adjacency *neighbour)
{
    neighbour->deadline = RL_NEVER;
    switch (neighbour->state) {
    case RL_NEIGHBOUR_INCOMPLETE:
        probe(core, neighbour, RL_NEIGHBOUR_INCOMPLETE);
        break;
    case RL_NEIGHBOUR_REACHABLE:
        make_stale(core, neighbour);
        break;
    case RL_NEIGHBOUR_STALE:
        if (rl_acquire(neighbour->used))
            enter(core, neighbour, RL_NEIGHBOUR_DELAY, DELAY_TIME);
        else if (neighbour->references || neighbour->probes < STALE_POLLS)
            enter(core, neighbour, RL_NEIGHBOUR_STALE, STALE_POLL_TIME);
        else
            enter(core, neighbour, RL_NEIGHBOUR_NONE, 0);
        break;
    case RL_NEIGHBOUR_DELAY:
    case RL_NEIGHBOUR_PROBE:
        probe(core, neighbour, RL_NEIGHBOUR_PROBE);
        break;
    case RL_NEIGHBOUR_FAILED:
        neighbour->state = RL_NEIGHBOUR_NONE;
        tell(core, neighbour);
        break;
    case RL_NEIGHBOUR_NONE:
    case RL_NEIGHBOUR_PERMANENT:
        break;
    }
}

void rl_neighbours_tick(struct rl_core *core)
{
    struct rl_nexthops *nexthops = &core->plane->state.nexthops;
    struct rl_adjacencies *adjacencies = &nexthops->adjacencies;
    uint64_t earliest = RL_NEVER;

    if (core->now < rl_acquire(adjacencies->deadline))
        return;
    pthread_mutex_lock(&nexthops->lock);
    RL_FOREACH_NEIGHBOUR(neighbour, adjacencies) {
        if (neighbour->lapsed)
            tell(core, neighbour);
        neighbour->lapsed = false;
        if (neighbour->deadline <= core->now)
            expire(core, neighbour);
        if (neighbour->state != RL_NEIGHBOUR_INCOMPLETE)
            release_held(core, neighbour, RL_DROP_NEXTHOP_DOWN);

        /* A gateway is resolved as soon as a route names it, so that the first packets need not wait. */
        if (neighbour->wanted && neighbour->running && neighbour->references &&
            neighbour->kind == RL_ADJACENCY_NEIGHBOUR && neighbour->state == RL_NEIGHBOUR_NONE)
            probe(core, neighbour, RL_NEIGHBOUR_INCOMPLETE);
        neighbour->wanted = false;
        if (neighbour->state == RL_NEIGHBOUR_NONE || is_vouched_for(neighbour))
            set_doubt(core->plane, neighbour, RL_DOUBT_NONE);
        if (neighbour->to && is_vouched_for(neighbour))
            rl_punts_trust(core->plane, neighbour->interface, neighbour->mac);

        if (neighbour->state == RL_NEIGHBOUR_NONE && !neighbour->references)
            rl_adjacency_remove(adjacencies, neighbour, &nexthops->deferred);
        else
            earliest = RTE_MIN(earliest, neighbour->deadline);
    }
    rl_defer_queue_reclaim(&nexthops->deferred);
    if (nexthops->deferred.first)
        earliest = RTE_MIN(earliest, core->now + RL_SECOND);
    rl_publish(adjacencies->deadline, earliest);
    pthread_mutex_unlock(&nexthops->lock);
}

void rl_neighbours_release(struct rl_core *core)
{
    RL_FOREACH_NEIGHBOUR(neighbour, &core->plane->state.nexthops.adjacencies)
        while (neighbour->held_first)
            rte_pktmbuf_free(take_held(core, neighbour));
}

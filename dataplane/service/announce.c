#include "service/announce.h"

#include "service/mld.h"
#include "service/neighbour.h"

#include <stdlib.h>

#define LISTEN_TIME RL_SECOND /* RFC 4861's RetransTimer */
#define RETRY_TIME RL_SECOND  /* between a duplicate's being confirmed and its next probe */

/* A trunk of VLANs that comes up must not overrun a ring, or a neighbour's limit on ARP and ND. */
#define ALLOWANCE 128
#define ALLOWANCE_TIME (50 * RL_MILLISECOND)

static unsigned count_duplicates(const struct rl_claims *link)
{
    unsigned count = 0;

    for (unsigned i = 0; link && i < link->count; i++)
        count += link->claims[i].rival != 0;
    return count;
}

/* Whether what was recorded is still about the same link, and has not lost carrier since. */
static bool is_continuous(const struct rl_claims *link, const struct rl_interface *interface, bool running)
{
    return link && link->port == interface->port && link->vlan == interface->vlan && link->running == running;
}

static bool is_current(const struct rl_claims *link, const struct rl_interface *interface, bool running)
{
    if (!is_continuous(link, interface, running) || link->mac != interface->mac ||
        link->count != interface->address_count)
        return false;
    for (unsigned i = 0; i < interface->address_count; i++)
        if (!rl_claims_find(link, &interface->addresses[i].addr))
            return false;
    return true;
}

/* The interface's claims as they now are. Those that `old` has too go on from where they were. */
static struct rl_claims *renew(const struct rl_claims *old, const struct rl_interface *interface,
                               bool running)
{
    struct rl_claims *link = malloc(sizeof(*link) + interface->address_count * sizeof(*link->claims));
    const bool continuous = is_continuous(old, interface, running);
    bool had_ip6 = false;
    bool has_ip6 = false;

    if (!link)
        return NULL;
    *link = continuous
                ? *old
                : (struct rl_claims){.port = interface->port, .vlan = interface->vlan, .running = running};
    link->mac = interface->mac;
    link->count = interface->address_count;
    for (unsigned i = 0; i < link->count; i++) {
        const struct rl_addr *addr = &interface->addresses[i].addr;
        const struct rl_claim *before = rl_claims_find(old, addr);
        struct rl_claim *claim = &link->claims[i];

        if (before && continuous) {
            *claim = *before;
            if (claim->step == RL_CLAIM_DONE && old->mac != link->mac)
                *claim = (struct rl_claim){*addr, RL_CLAIM_ANNOUNCE, .report = before->report};
        } else if (addr->family == RL_IP4) {
            *claim = (struct rl_claim){*addr, RL_CLAIM_ANNOUNCE};
        } else {
            *claim = (struct rl_claim){*addr, RL_CLAIM_PROBE, .rival = before ? before->rival : 0,
                                       .report = RL_MLD_JOINED};
            link->reports_due = 0;
        }
        has_ip6 |= addr->family == RL_IP6;
        had_ip6 |= addr->family == RL_IP6 && before && continuous;
    }
    if (has_ip6 && !had_ip6)
        link->routers_report = RL_MLD_JOINED;
    qsort(link->claims, link->count, sizeof(*link->claims), rl_claims_compare);
    return link;
}

static void review(struct rl_core *core, uint16_t id)
{
    struct rl_state *state = &core->plane->state;
    struct rl_announcer *announcer = &core->plane->service->announcer;
    const struct rl_interface *interface = rl_interface_get(&state->interfaces, id);
    /* Other routers may share a macvlan's MAC address, and a frame from it would draw their traffic here. */
    const bool linked = interface && interface->type->ethernet && !interface->type->macvlan;
    const bool running = rl_interface_is_running(&state->interfaces, id);
    struct rl_claims *old = announcer->links[id];

    if (linked ? is_current(old, interface, running) : !old)
        return;

    struct rl_claims *link = linked ? renew(old, interface, running) : NULL;

    if (linked && !link) {
        announcer->stale = true;
        return;
    }
    pthread_mutex_lock(&state->nexthops.lock);
    announcer->links[id] = link;
    announcer->limit = RTE_MAX(announcer->limit, id + 1U);
    pthread_mutex_unlock(&state->nexthops.lock);
    rl_publish(announcer->duplicates, announcer->duplicates + count_duplicates(link) - count_duplicates(old));
    free(old);
    if (link)
        rl_announcer_schedule(announcer, link, core->now);
}

void rl_announcer_review(struct rl_core *core)
{
    core->plane->service->announcer.stale = false;
    for (unsigned id = 0, limit = rl_acquire(core->plane->state.interfaces.limit); id < limit; id++)
        review(core, id);
}

void rl_announcer_repeat(struct rl_core *core, uint16_t port)
{
    struct rl_announcer *announcer = &core->plane->service->announcer;

    for (unsigned id = 0; id < announcer->limit; id++) {
        struct rl_claims *link = announcer->links[id];

        if (!link || link->port != port || !link->running)
            continue;
        for (struct rl_claim *claim = link->claims; claim < link->claims + link->count; claim++)
            if (claim->step == RL_CLAIM_DONE)
                *claim = (struct rl_claim){claim->addr, RL_CLAIM_ANNOUNCE, .report = claim->report};
        rl_announcer_schedule(announcer, link, core->now);
    }
}

static void set_rival(struct rl_core *core, struct rl_claim *claim, uint64_t rival)
{
    struct rl_plane *plane = core->plane;

    if (claim->rival == rival)
        return;
    rl_publish(plane->service->announcer.duplicates,
               plane->service->announcer.duplicates + (rival != 0) - (claim->rival != 0));
    plane->service->announcer.changed = true;
    pthread_mutex_lock(&plane->state.nexthops.lock);
    claim->rival = rival;
    pthread_mutex_unlock(&plane->state.nexthops.lock);
    rl_notice_duplicates(&plane->service->notices, core->now);
}

/* RFC 4291 appendix A. No neighbour can have another MAC address for such an address, so it is not announced.
 */
static bool follows_from_mac(const struct rl_addr *addr, uint64_t mac)
{
    const uint64_t identifier = ((mac & 0xffffff) ^ 0x02) | UINT64_C(0xfeff) << 24 | mac >> 24 << 40;

    return rl_addr_is_link_local(addr) && rl_load64(addr->bytes + 8) == identifier;
}

static void advance(struct rl_core *core, const struct rl_interface *interface, struct rl_claim *claim)
{
    core->plane->service->announcer.allowance--;
    if (claim->step == RL_CLAIM_PROBE) {
        rl_nd_probe(core, interface, &claim->addr);
        claim->step = RL_CLAIM_LISTEN;
        claim->due = core->now + LISTEN_TIME;
        return;
    }
    set_rival(core, claim, 0);
    if (claim->addr.family == RL_IP4)
        rl_arp_announce(core, interface, &claim->addr);
    else if (!follows_from_mac(&claim->addr, interface->mac))
        rl_nd_announce(core, interface, &claim->addr);
    claim->step = RL_CLAIM_DONE;
    claim->due = RL_NEVER;
}

/* RFC 4862 5.4.2: groups are joined before their addresses are probed for. */
static void serve(struct rl_core *core, const struct rl_interface *interface, struct rl_claims *link)
{
    const struct rl_announcer *announcer = &core->plane->service->announcer;

    if (link->reports_due <= core->now && rl_mld_report(core, interface, link))
        link->reports_due = RL_NEVER;
    link->due = link->reports_due;
    for (struct rl_claim *claim = link->claims; claim < link->claims + link->count; claim++) {
        if (claim->due <= core->now && announcer->allowance > 0)
            advance(core, interface, claim);
        link->due = RTE_MIN(link->due, claim->due);
    }
}

void rl_announcer_tick(struct rl_core *core)
{
    struct rl_announcer *announcer = &core->plane->service->announcer;
    uint64_t earliest = RL_NEVER;

    if (core->now < announcer->deadline)
        return;
    if (core->now >= announcer->refill) {
        announcer->allowance = ALLOWANCE;
        announcer->refill = core->now + ALLOWANCE_TIME;
    }
    for (unsigned turn = 0, first = announcer->next; turn < announcer->limit; turn++) {
        const uint16_t id = (first + turn) % announcer->limit;
        const struct rl_interface *interface = rl_core_interface(core, id);
        struct rl_claims *link = announcer->links[id];

        /* One that has changed is about to be reviewed. */
        if (!link || !link->running || !interface || interface->port != link->port)
            continue;
        if (link->due <= core->now && announcer->allowance > 0) {
            serve(core, interface, link);
            announcer->next = id + 1;
        }
        earliest = RTE_MIN(earliest, link->due);
    }
    announcer->deadline = earliest <= core->now ? announcer->refill : earliest;
}

bool rl_announcer_take_change(struct rl_announcer *announcer)
{
    const bool changed = announcer->changed;

    announcer->changed = false;
    return changed;
}

void rl_announcer_release(struct rl_announcer *announcer)
{
    for (unsigned id = 0; id < announcer->limit; id++)
        free(announcer->links[id]);
}

/* As in Linux, an address that has passed is kept, so that a newcomer cannot take it away. */
bool rl_announcer_contest(struct rl_core *core, const struct rl_interface *interface,
                          const struct rl_addr *addr, uint64_t mac)
{
    struct rl_claims *link = core->plane->service->announcer.links[interface->origin.iif];
    struct rl_claim *claim = rl_claims_find(link, addr);

    if (!claim || claim->step > RL_CLAIM_LISTEN || interface->twin.skips_dad || mac == interface->mac ||
        !rl_mac_is_unicast(mac))
        return false;
    set_rival(core, claim, mac);
    if (claim->step == RL_CLAIM_LISTEN) {
        claim->step = RL_CLAIM_PROBE;
        claim->due = core->now + RETRY_TIME;
        rl_announcer_schedule(&core->plane->service->announcer, link, claim->due);
    }
    return true;
}

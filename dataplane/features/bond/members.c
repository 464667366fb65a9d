/* The service thread's part: which members each bond uses, and so whether it has carrier. */
#include "features/bond/bond.h"

#include "runtime/internal.h"
#include "service/announce.h"

/* A bond's members that are up and have carrier. */
struct roll {
    unsigned count;
    uint8_t ports[RL_MAX_PORTS];
};

static void send_lacpdu(struct rl_core *core, uint16_t port, struct rl_membership *member,
                        struct rte_mbuf *lacpdu)
{
    if (!lacpdu)
        return;
    member->report.lacpdus_sent++;
    lacpdu->ol_flags |= RL_PRIORITY;
    rl_transmit_on(core, lacpdu, (union rl_egress){.interface = member->report.interface, .port = port});
}

static void set_state(struct rl_bond_member *member, enum rl_member_state state)
{
    struct rl_member_report *report = &member->now.report;

    /* A partner may begin to send as soon as it hears that we are in sync. */
    const bool receives = state == RL_MEMBER_ACTIVE || member->now.lacp.actor.state & RL_LACP_IN_SYNC;
    const uint16_t receives_for = receives ? member->now.master : 0;

    report->failures += report->state == RL_MEMBER_ACTIVE && state != RL_MEMBER_ACTIVE;
    report->state = state;
    if (member->receives_for != receives_for)
        rl_publish(member->receives_for, receives_for);
}

/* A partner that still has carrier would go on sending into the link for as long as its timeout. */
static void stop_lacp(struct rl_core *core, uint16_t port, struct rl_bond_member *member)
{
    const struct rl_interfaces *interfaces = &core->plane->state.interfaces;
    struct rl_lacp *lacp = &member->now.lacp;

    if (lacp->actor.state & RL_LACP_IN_SYNC && rl_acquire(interfaces->carriers[port]) &&
        rl_interface_on(interfaces, port, 0))
        send_lacpdu(core, port, &member->now, rl_lacp_farewell(lacp, member->now.mac));
    *lacp = (struct rl_lacp){0};
    member->read = rl_acquire(member->mailbox.version) & ~UINT64_C(1);
}

/* Catches up with what the writer and the link have done to a port. Returns whether it is a member. */
static bool review(struct rl_core *core, uint16_t port, struct rl_bond_member *member)
{
    const struct rl_interfaces *interfaces = &core->plane->state.interfaces;
    const struct rl_interface *own = rl_interface_on(interfaces, port, 0);
    const struct rl_interface *bond = own && own->master ? rl_interface_get(interfaces, own->master) : NULL;
    const bool stays = bond && own->master == member->now.master;
    const bool runs = stays && bond->up && rl_interface_is_running(interfaces, own->origin.iif);

    if (member->now.master && !(runs && rl_bond_settings_of(bond)->lacp))
        stop_lacp(core, port, member);
    if (!runs)
        set_state(member, RL_MEMBER_DOWN);
    if (!stays)
        member->now = (struct rl_membership){bond ? own->master : 0};
    if (bond) {
        member->now.mac = own->mac;
        member->now.report.interface = own->origin.iif;
    }
    return bond != NULL;
}

static enum rl_member_state state_by_lacp(const struct rl_lacp *lacp)
{
    if (lacp->actor.state & RL_LACP_DISTRIBUTING)
        return RL_MEMBER_ACTIVE;
    if (lacp->actor.state & (RL_LACP_IN_SYNC | RL_LACP_EXPIRED))
        return RL_MEMBER_NEGOTIATING;
    if (lacp->actor.state & RL_LACP_DEFAULTED)
        return RL_MEMBER_NO_PARTNER;
    return rl_lacp_is_looped(lacp) ? RL_MEMBER_LOOPED : RL_MEMBER_OTHER_PARTNER;
}

static void run_lacp(struct rl_core *core, const struct rl_interface *bond, const struct roll *roll,
                     uint64_t *deadline)
{
    const struct rl_bond_settings *settings = rl_bond_settings_of(bond);
    struct rl_bond_member *members = rl_bonds_of(core->plane)->members;
    struct rl_lacp *links[RL_MAX_PORTS];

    for (unsigned i = 0; i < roll->count; i++) {
        struct rl_bond_member *member = &members[roll->ports[i]];
        uint8_t head[RL_LACPDU_HEAD];
        const uint64_t version = rl_mailbox_read(&member->mailbox, head);

        links[i] = &member->now.lacp;
        rl_lacp_configure(links[i], bond->mac, bond->port + 1, roll->ports[i] + 1, settings->fast, core->now);
        if (version > member->read) {
            rl_lacp_hear(links[i], head, core->now);
            member->now.report.lacpdus_received += (version - member->read) / 2;
            member->read = version;
        }
    }
    rl_lacp_aggregate(links, roll->count, settings->min_links, core->now);
    for (unsigned i = 0; i < roll->count; i++) {
        struct rl_bond_member *member = &members[roll->ports[i]];

        set_state(member, state_by_lacp(links[i]));
        send_lacpdu(core, roll->ports[i], &member->now,
                    rl_lacp_tell(links[i], member->now.mac, core->now, deadline));
    }
}

/* The active member stays so for as long as it runs. Switches learn of another from our announcements. */
static void run_active_backup(struct rl_core *core, const struct rl_interface *bond, const struct roll *roll)
{
    struct rl_bond_member *members = rl_bonds_of(core->plane)->members;
    unsigned active = 0;

    while (active < roll->count && members[roll->ports[active]].now.report.state != RL_MEMBER_ACTIVE)
        active++;
    if (roll->count && active == roll->count) {
        active = 0;
        rl_announcer_repeat(core, bond->port);
    }
    for (unsigned i = 0; i < roll->count; i++)
        set_state(&members[roll->ports[i]], i == active ? RL_MEMBER_ACTIVE : RL_MEMBER_BACKUP);
}

/* By rendezvous hashing: a bucket's member depends only on who is active, so the others' flows stay put. */
static void deal(struct rl_bond *bond, const struct roll *active, uint64_t seed)
{
    for (unsigned bucket = 0; bucket < RL_BOND_BUCKETS; bucket++) {
        uint64_t best = 0;
        uint8_t winner = 0;

        for (unsigned i = 0; i < active->count; i++) {
            const uint64_t score = rl_hash_word(rl_hash_word(seed, bucket), active->ports[i]);

            if (score >= best) {
                best = score;
                winner = active->ports[i];
            }
        }
        rl_publish(bond->buckets[bucket], winner);
    }
}

/* Returns whether its carrier has changed. */
static bool run_bond(struct rl_core *core, const struct rl_interface *interface, unsigned limit,
                     uint64_t *deadline)
{
    const struct rl_bond_settings *settings = rl_bond_settings_of(interface);
    struct rl_plane *plane = core->plane;
    struct rl_bonds *bonds = rl_bonds_of(plane);
    struct rl_bond *bond = &bonds->bonds[interface->port];
    struct roll running = {0};
    struct roll active = {0};

    for (unsigned port = 0; port < limit && interface->up; port++) {
        const struct rl_membership *member = &bonds->members[port].now;

        if (member->master == interface->origin.iif &&
            rl_interface_is_running(&plane->state.interfaces, member->report.interface))
            running.ports[running.count++] = port;
    }
    if (settings->lacp)
        run_lacp(core, interface, &running, deadline);
    else
        run_active_backup(core, interface, &running);
    for (unsigned i = 0; i < running.count; i++)
        if (bonds->members[running.ports[i]].now.report.state == RL_MEMBER_ACTIVE)
            active.ports[active.count++] = running.ports[i];
    if (active.count != bond->active || memcmp(active.ports, bond->dealt, active.count) != 0) {
        if (active.count)
            deal(bond, &active, plane->seed);
        memcpy(bond->dealt, active.ports, active.count);
        rl_publish(bond->active, active.count);
    }
    return rl_logical_set_carrier(rl_acquire(plane->ports[interface->port]),
                                  active.count && active.count >= settings->min_links);
}

unsigned rl_bonds_tick(struct rl_core *core, uint64_t *deadline)
{
    struct rl_plane *plane = core->plane;

    if (core != plane->service_core)
        return 0;

    struct rl_bonds *bonds = rl_bonds_of(plane);
    const unsigned limit = rl_acquire(plane->port_limit);
    bool has_members = false;
    bool changed = false;

    pthread_mutex_lock(&bonds->lock);
    for (unsigned port = 0; port < limit; port++)
        has_members |= review(core, port, &bonds->members[port]);
    for (unsigned port = 0; port < limit; port++) {
        const struct rl_interface *interface = rl_interface_on(&plane->state.interfaces, port, 0);

        if (rl_is_bond(interface))
            changed |= run_bond(core, interface, limit, deadline);
    }
    pthread_mutex_unlock(&bonds->lock);
    rl_publish(bonds->has_members, has_members);
    if (changed)
        rl_router_check_links(container_of(plane, struct rl_router, plane));
    return changed;
}

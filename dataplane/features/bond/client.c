/* The writer's questions about members, and what passes through a restart. */
#include "features/bond/bond.h"

#include "runtime/internal.h"

_Static_assert(sizeof(((struct rl_last_lacpdu *)0)->head) == RL_LACPDU_HEAD, "the head is handed over whole");

void rl_router_list_members(struct rl_router *router,
                            void (*visitor)(void *context, const struct rl_member_report *report),
                            void *context)
{
    struct rl_bonds *bonds = rl_bonds_of(&router->plane);

    for (unsigned port = 0; port < router->plane.port_limit; port++) {
        const struct rl_interface *own = rl_interface_on(&router->plane.state.interfaces, port, 0);
        struct rl_membership member = {0};

        if (!own || !own->master)
            continue;
        pthread_mutex_lock(&bonds->lock);
        if (bonds->members[port].now.master == own->master)
            member = bonds->members[port].now;
        pthread_mutex_unlock(&bonds->lock);
        member.report.interface = own->origin.iif;
        member.report.has_partner = member.lacp.actor.state && !(member.lacp.actor.state & RL_LACP_DEFAULTED);
        member.report.partner_key = member.lacp.partner.key;
        member.report.partner_port = member.lacp.partner.port;
        rl_store_mac(member.report.partner, member.lacp.partner.system);
        visitor(context, &member.report);
    }
}

void rl_router_list_lacpdus(struct rl_router *router,
                            void (*visitor)(void *context, const struct rl_last_lacpdu *last), void *context)
{
    struct rl_bonds *bonds = rl_bonds_of(&router->plane);

    for (unsigned port = 0; port < router->plane.port_limit; port++) {
        struct rl_last_lacpdu last = {port};

        pthread_mutex_lock(&bonds->lock);

        const bool in_use = bonds->members[port].now.lacp.actor.state & RL_LACP_DISTRIBUTING;

        pthread_mutex_unlock(&bonds->lock);
        if (in_use && rl_mailbox_read(&bonds->members[port].mailbox, last.head))
            visitor(context, &last);
    }
}

/* It names our end too. If the port is now another, it is not in sync, and negotiation starts as usual. */
void rl_router_recall_lacpdu(struct rl_router *router, const struct rl_last_lacpdu *last)
{
    rl_mailbox_post(&rl_bonds_of(&router->plane)->members[last->port].mailbox, last->head);
}

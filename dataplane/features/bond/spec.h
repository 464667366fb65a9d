/* What the control plane asks about bonds' members. */
#pragma once

#include "base/common.h"

struct rl_router;

/* MEMBER_STATES in routelet/model/_report.py. */
enum rl_member_state {
    RL_MEMBER_DOWN,
    RL_MEMBER_NO_PARTNER,
    RL_MEMBER_LOOPED,
    RL_MEMBER_OTHER_PARTNER,
    RL_MEMBER_NEGOTIATING,
    RL_MEMBER_BACKUP,
    RL_MEMBER_ACTIVE,
};

struct rl_member_report {
    uint16_t interface;
    enum rl_member_state state;
    uint64_t failures, lacpdus_received, lacpdus_sent;
    bool has_partner;
    uint8_t partner[6];
    uint16_t partner_key, partner_port;
};

void rl_router_list_members(struct rl_router *router,
                            void (*visitor)(void *context, const struct rl_member_report *report),
                            void *context);

/* The last LACPDU that a port heard, for the router that follows a restart to take as heard just now. */
struct rl_last_lacpdu {
    uint8_t port;
    uint8_t head[56];
};

void rl_router_list_lacpdus(struct rl_router *router,
                            void (*visitor)(void *context, const struct rl_last_lacpdu *last), void *context);
void rl_router_recall_lacpdu(struct rl_router *router, const struct rl_last_lacpdu *last);

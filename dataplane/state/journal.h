/* What the two halves of state/routes.h share: routes.c writes the journal, and publish.c reads it. */
#pragma once

#include "state/table.h"

struct rl_routes;

enum rl_journal_event {
    RL_JOURNAL_INSERTED,
    RL_JOURNAL_ERASED,
    RL_JOURNAL_TOUCHED, /* the route is as it was, but may now win or lose */
};

struct rl_journal_entry {
    struct rl_table *table;
    struct rl_prefix prefix;
    struct rl_rib_route route;
    uint8_t event;
    bool published;
};

int rl_journal_add(struct rl_routes *routes, struct rl_table *table, const struct rl_prefix *prefix,
                   struct rl_rib_route route, enum rl_journal_event event);

/* The best of a prefix's routes whose groups are routable, or NULL. */
const struct rl_rib_entry *rl_routes_winner(const struct rl_routes *routes, const struct rl_rib *rib,
                                            const struct rl_prefix *prefix);

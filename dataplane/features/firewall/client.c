#include "features/firewall/client.h"

#include "base/error.h"
#include "base/memory.h"
#include "features/firewall/batch.h"
#include "features/firewall/fragments.h"
#include "features/firewall/nat.h"
#include "runtime/internal.h"
#include "runtime/router.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static uint64_t seed_of(const struct rl_router *router)
{
    return rl_hash_word(router->plane.seed, 3);
}

int rl_firewall_stage_ruleset(struct rl_router *router, const struct rl_ruleset_spec *spec)
{
    struct rl_firewall *firewall = rl_firewall_of(&router->plane);

    if (!firewall->fragments && !(firewall->fragments = rl_fragments_create()))
        return -ENOMEM;
    rl_ruleset_destroy(firewall->staged.ruleset);
    firewall->staged.ruleset =
        spec ? rl_ruleset_create(spec, router->plane.worker_count + 1, seed_of(router)) : NULL;
    firewall->stages_ruleset = !spec || firewall->staged.ruleset;
    return firewall->stages_ruleset ? 0 : -rl_error_code();
}

int rl_firewall_stage_set(struct rl_router *router, unsigned number, const struct rl_set_spec *spec)
{
    struct rl_firewall *firewall = rl_firewall_of(&router->plane);
    struct rl_set **spare = &firewall->now.ruleset->spare_sets[number];

    rl_set_destroy(*spare);
    *spare = rl_set_create(spec, seed_of(router));
    firewall->stages_sets = true;
    return *spare ? 0 : -ENOMEM;
}

int rl_firewall_stage_names(struct rl_router *router, const void *names, size_t size)
{
    struct rl_names **staged = &rl_firewall_of(&router->plane)->staged.names;
    const size_t room = RL_MAX_INTERFACES * sizeof(**staged);

    free(*staged);
    if (!(*staged = rl_allocate(room, "interfaces' names")))
        return -ENOMEM;
    memcpy(*staged, names, RTE_MIN(size, room));
    return 0;
}

int rl_firewall_stage_connections(struct rl_router *router, uint32_t limit)
{
    struct rl_firewall *firewall = rl_firewall_of(&router->plane);

    rl_connections_destroy(firewall->staged.connections);
    firewall->staged.connections = limit
                                       ? rl_connections_create(RTE_MIN(limit, (uint32_t)RL_MOST_CONNECTIONS),
                                                               seed_of(router), !router->virtual_time)
                                       : NULL;
    firewall->stages_connections = !limit || firewall->staged.connections;
    return firewall->stages_connections ? 0 : -ENOMEM;
}

static struct rl_set *set_of(const struct rl_router *router, unsigned number)
{
    return rl_firewall_of(&router->plane)->now.ruleset->sets[number];
}

void rl_firewall_merge_set(struct rl_router *router, unsigned number, const void *elements, size_t size)
{
    rl_set_merge(set_of(router, number), elements, size, rl_router_now(router));
}

void rl_firewall_list_set(struct rl_router *router, unsigned number, rl_bytes_visitor *visit, void *context)
{
    rl_set_list(set_of(router, number), rl_router_now(router), visit, context);
}

int rl_firewall_open_log(struct rl_router *router)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC))
        return rl_fail(ENOSPC, "cannot open the firewall's log: %s", strerror(errno));
    fcntl(ends[1], F_SETFL, O_NONBLOCK);
    rl_publish(rl_firewall_of(&router->plane)->log, ends[1]);
    return ends[0];
}

void rl_firewall_list_tallies(struct rl_router *router,
                              void (*visit)(void *context, const struct rl_tally *tally), void *context)
{
    const struct rl_ruleset *ruleset = rl_firewall_of(&router->plane)->now.ruleset;

    for (unsigned slot = 0; ruleset && slot < ruleset->slot_count; slot++) {
        const struct rl_tally tally = rl_ruleset_tally(ruleset, slot);

        visit(context, &tally);
    }
}

struct rl_firewall_counters rl_firewall_count(struct rl_router *router)
{
    const struct rl_firewall *firewall = rl_firewall_of(&router->plane);
    const struct rl_connections *table = firewall->now.connections;

    return (struct rl_firewall_counters){table ? table->created : 0, table ? table->evicted : 0,
                                         firewall->unlogged};
}

struct selection {
    const struct rl_connection_filter *filter;
    bool kill;
    rl_bytes_visitor *visit;
    void *context;
    size_t count;
};

static bool select_one(void *context, const struct rl_connection *connection)
{
    struct selection *selection = context;
    const struct rl_connection_record record = rl_connection_describe(connection);

    for (size_t at = 0; at < sizeof(record); at += sizeof(uint64_t))
        if ((rl_load64((const char *)&record + at) &
             rl_load64((const char *)&selection->filter->mask + at)) !=
            rl_load64((const char *)&selection->filter->value + at))
            return true;
    selection->count++;
    if (selection->visit)
        selection->visit(selection->context, &record, sizeof(record));
    return !selection->kill;
}

size_t rl_firewall_select(struct rl_router *router, const struct rl_connection_filter *filter, bool kill,
                          rl_bytes_visitor *visit, void *context)
{
    struct selection selection = {filter, kill, visit, context};

    rl_connections_visit(rl_firewall_of(&router->plane)->now.connections, rl_router_now(router), select_one,
                         &selection);
    return selection.count;
}

void rl_firewall_adopt(struct rl_router *router, const void *records, size_t size)
{
    struct rl_connections *table = rl_firewall_of(&router->plane)->now.connections;
    const uint64_t now = rl_router_now(router);
    struct rl_connection_record record;

    for (size_t at = 0; table && at + sizeof(record) <= size; at += sizeof(record)) {
        memcpy(&record, (const char *)records + at, sizeof(record));
        if (record.flow.masquerade < RL_MAX_INTERFACES)
            rl_connections_adopt(table, &record, now);
    }
    rl_nat_forget_masquerades(table, &router->plane.state.interfaces, now);
}

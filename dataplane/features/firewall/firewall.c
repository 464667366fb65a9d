/* The firewall at the feature points. docs/design/firewall.md follows a packet through it. */
#include "features/firewall/chain.h"
#include "features/firewall/fragments.h"
#include "features/firewall/hooks.h"
#include "features/firewall/kernel_flows.h"
#include "features/firewall/nat.h"
#include "features/firewall/rewrite.h"

#include <stdlib.h>
#include <unistd.h>

#define SWAP(a, b)                  \
    do {                            \
        __typeof__(a) other_ = (a); \
        (a) = (b);                  \
        (b) = other_;               \
    } while (0)

static unsigned from_twin(struct rl_core *core, uint16_t id, struct rte_mbuf **frames, unsigned count)
{
    const struct rl_firewall_parts *parts = &rl_firewall_of(core->plane)->now;

    for (unsigned i = 0; i < count && !rl_core_interface(core, id)->twin.apart; i++)
        if (rl_packet_holds_ip(frames[i]) &&
            parts->ruleset->programs[rl_ip_family(rl_packet_ip(frames[i]))].tracks)
            rl_track_kernels(parts->connections, frames[i], core->now);
    return count;
}

static unsigned end_step(struct rl_core *core, uint64_t *deadline)
{
    struct rl_firewall *firewall = rl_firewall_of(core->plane);

    rl_journal_commit(&firewall->cores[core->index].journal,
                      rl_tallies_of(firewall->now.ruleset, core->index));
    if (core == core->plane->service_core || !core->index)
        *deadline = RTE_MIN(*deadline, rl_fragments_expire(firewall->fragments, core));
    return 0;
}

static bool restore(struct rl_core *core, struct rte_mbuf *packet, bool for_kernel)
{
    struct rl_passage *passage = rl_passage_of(packet);
    struct rl_journal *journal = &rl_firewall_of(core->plane)->cores[core->index].journal;
    const bool readdressed = rl_is_translated(passage, RL_DESTINATION);

    /* The answer to the data plane's own ping goes to the service thread, and not to the kernel. */
    if (for_kernel && rl_has_flow(passage) && passage->flow.status & RL_OURS)
        return false;
    for (unsigned i = 0; for_kernel && i < journal->count; i++)
        if (journal->entries[i].packet == packet)
            journal->entries[i].packet = NULL;
    rl_undo_rewrites(rl_packet_ip(packet), passage);
    return readdressed;
}

static bool loses_an_address(const struct rl_staged_interface *change)
{
    for (unsigned i = 0; change->old && i < change->old->address_count; i++)
        if (!change->new || change->new->up < change->old->up ||
            !rl_interface_has(change->new, &change->old->addresses[i].addr))
            return true;
    return false;
}

static int prepare(struct rl_plane *plane)
{
    struct rl_firewall *firewall = rl_firewall_of(plane);
    const struct rl_interfaces *interfaces = &plane->state.interfaces;

    for (size_t i = 0; firewall->now.connections && i < interfaces->staged_count; i++)
        firewall->checks_masquerades |= loses_an_address(&interfaces->staged[i]);
    return firewall->stages_ruleset || firewall->stages_connections || firewall->stages_sets ||
           firewall->staged.names;
}

static void attach(struct rl_plane *plane, const struct rl_ruleset *ruleset)
{
    const bool transit = ruleset && ruleset->transit;
    const bool kernels_flows =
        transit && ruleset->shared && (ruleset->programs[RL_IP4].tracks || ruleset->programs[RL_IP6].tracks);

    rl_feature_attach_all(&plane->features, &rl_firewall_feature, ruleset != NULL);
    rl_feature_attach(&plane->features, &rl_firewall_feature, RL_POINT_PREROUTING, transit);
    rl_feature_attach(&plane->features, &rl_firewall_feature, RL_POINT_POSTROUTING, transit);
    rl_feature_attach(&plane->features, &rl_firewall_feature, RL_POINT_FORWARD, kernels_flows);
    rl_feature_attach(&plane->features, &rl_firewall_feature, RL_POINT_FROM_TWIN, kernels_flows);
    plane->kernel_filters = ruleset && ruleset->shared;
}

static bool move_to(void *table, const struct rl_connection *connection)
{
    const struct rl_connection_record record = rl_connection_describe(connection);

    rl_connections_adopt(table, &record, 0);
    return true;
}

/* Serial numbers carry on, since a packet that is away at a hook still has one from the old table. */
static void move_connections(struct rl_connections *to, struct rl_connections *from, uint64_t now)
{
    to->serial = from->serial;
    rl_connections_visit(from, now, move_to, to);
}

static void publish(struct rl_plane *plane)
{
    struct rl_firewall *firewall = rl_firewall_of(plane);
    struct rl_ruleset *old = firewall->now.ruleset;

    for (unsigned core = 0; old && core < old->cores; core++)
        rl_journal_commit(&firewall->cores[core].journal, rl_tallies_of(old, core));
    for (unsigned i = 0; firewall->stages_sets && old && i < old->set_count; i++)
        if (old->spare_sets[i])
            SWAP(old->sets[i], old->spare_sets[i]);
    if (firewall->staged.names)
        SWAP(firewall->now.names, firewall->staged.names);
    if (firewall->stages_connections) {
        SWAP(firewall->now.connections, firewall->staged.connections);
        if (firewall->now.connections && firewall->staged.connections)
            move_connections(firewall->now.connections, firewall->staged.connections,
                             plane->service_core->now);
    }
    if (firewall->stages_ruleset) {
        SWAP(firewall->now.ruleset, firewall->staged.ruleset);
        if (firewall->now.ruleset)
            rl_ruleset_inherit(firewall->now.ruleset, old);
        attach(plane, firewall->now.ruleset);
    }
}

static void release_parts(struct rl_firewall_parts *parts)
{
    rl_ruleset_destroy(parts->ruleset);
    rl_connections_destroy(parts->connections);
    free(parts->names);
    *parts = (struct rl_firewall_parts){0};
}

static void finish(struct rl_plane *plane)
{
    struct rl_firewall *firewall = rl_firewall_of(plane);
    struct rl_ruleset *ruleset = firewall->now.ruleset;

    for (unsigned i = 0; firewall->stages_sets && ruleset && i < ruleset->set_count; i++) {
        rl_set_destroy(ruleset->spare_sets[i]);
        ruleset->spare_sets[i] = NULL;
    }
    release_parts(&firewall->staged);
    if (firewall->checks_masquerades)
        rl_nat_forget_masquerades(firewall->now.connections, &plane->state.interfaces,
                                  plane->service_core->now);
    firewall->stages_ruleset = firewall->stages_connections = firewall->stages_sets = false;
    firewall->checks_masquerades = false;
}

static void release(struct rl_plane *plane)
{
    struct rl_firewall *firewall = rl_firewall_of(plane);

    release_parts(&firewall->now);
    release_parts(&firewall->staged);
    rl_fragments_destroy(firewall->fragments);
    if (firewall->log)
        close(firewall->log);
}

const struct rl_feature rl_firewall_feature = {
    .at[RL_POINT_PREROUTING].packets = rl_firewall_prerouting,
    .at[RL_POINT_FORWARD].packets = rl_firewall_routed,
    .at[RL_POINT_POSTROUTING].packets = rl_firewall_leaving,
    .at[RL_POINT_INPUT].frames = rl_firewall_input,
    .at[RL_POINT_FROM_TWIN].frames = from_twin,
    .at[RL_POINT_TIMER].timer = end_step,
    .state_size = sizeof(struct rl_firewall),
    .rewrites = true,
    .restore = restore,
    .prepare = prepare,
    .publish = publish,
    .finish = finish,
    .release = release,
};

/* A packet's way to a hook and back. */
#include "pipeline/hook.h"

#include "pipeline/capture.h"
#include "pipeline/divert.h"
#include "pipeline/output.h"
#include "pipeline/route.h"
#include "pipeline/source.h"
#include "pipeline/validate.h"

#include <stdlib.h>

_Static_assert(sizeof(struct rl_bookmark) <= RL_PACKET_NOTES, "a bookmark fits a packet's private area");

static const enum rl_drop drops[RL_FATES] = {
    [RL_FATE_DROPPED] = RL_DROP_HOOK_VERDICT, [RL_FATE_UNDECIDED] = RL_DROP_HOOK_UNDECIDED,
    [RL_FATE_ABSENT] = RL_DROP_HOOK_ABSENT,   [RL_FATE_FULL] = RL_DROP_HOOK_FULL,
    [RL_FATE_LATE] = RL_DROP_HOOK_LATE,
};

static struct rl_hook *attached_hook(const struct rl_core *core, unsigned number)
{
    struct rl_hook *hook = rl_acquire(core->plane->hooks.all[number]);

    return hook && rl_acquire(hook->attached) ? hook : NULL;
}

static size_t record_size(const struct rte_mbuf *packet)
{
    return offsetof(struct rl_away, frame) + packet->data_len;
}

bool rl_hook_claims(struct rl_core *core, const struct rl_rule *rule, struct rte_mbuf *packet,
                    const struct rl_origin *origin)
{
    const struct rl_hook *hook = attached_hook(core, rule->hook);
    const bool falls_to_drop = rule->action == RL_ACTION_HOOK_OR_DROP;

    if (!falls_to_drop && !core->trace && !(hook && rl_spool_has_room(&hook->spool, record_size(packet)))) {
        core->fates[rule->hook][hook ? RL_FATE_FULL : RL_FATE_ABSENT]++;
        return false;
    }
    *(struct rl_bookmark *)rte_mbuf_to_priv(packet) = (struct rl_bookmark){
        rule->priority, rule->counter, origin->mark, origin->iif, (uint8_t)rule->hook, falls_to_drop};
    return true;
}

/*
 * After the rule, or after its successor at that priority if it was replaced. Failing both, all the rules of
 * that priority apply, so that none is skipped.
 */
static unsigned position_after(const struct rl_policy *policy, const struct rl_bookmark *bookmark)
{
    const unsigned count = policy->classifier.rule_count;
    unsigned first = 0;

    for (unsigned end = count; first < end;) {
        const unsigned middle = (first + end) / 2;

        if (policy->rules[middle].priority < bookmark->priority)
            first = middle + 1;
        else
            end = middle;
    }
    unsigned position = first;

    for (unsigned i = first; i < count && policy->rules[i].priority == bookmark->priority; i++) {
        const struct rl_rule *rule = &policy->rules[i];

        if (rule->action >= RL_ACTION_HOOK_OR_RESUME && rule->hook == bookmark->hook &&
            (position == first || rule->counter == bookmark->counter))
            position = i + 1;
    }
    return position;
}

static uint32_t route_from(struct rl_core *core, struct rl_vector *vector, const struct rl_addr *dst,
                           const struct rl_bookmark *bookmark)
{
    const struct rl_policy *policy = rl_acquire(core->plane->state.policies[dst->family]);
    struct rl_walk walk;

    walk.positions[0] = position_after(policy, bookmark);

    /* The local table's rule is behind it, but it may have been rewritten to one of the router's addresses.
     */
    if (policy->local_first && walk.positions[0] && !vector->origins[0]->vrf) {
        const uint32_t leaf = rl_fib_lookup_one(rl_acquire(policy->rules[0].table->fibs[dst->family]), dst);

        if (rl_leaf_value(leaf) > RL_GROUP_THROW)
            return leaf;
    }
    rl_walk_init(&walk, core, policy, vector, false);
    rl_walk_classify(&walk, dst->family);
    rl_walk_on(&walk, dst->family, 1);
    rl_route_refine(core, vector, false);
    return vector->leaves[0];
}

static struct rl_addr destination_of(const struct rte_mbuf *packet)
{
    const uint8_t *ip = rl_packet_ip(packet);

    return rl_addr_from(rl_ip_family(ip), rl_ip_dst(ip, rl_ip_family(ip)));
}

static void resume(struct rl_core *core, struct rte_mbuf *packet, const struct rl_interface *interface,
                   const struct rl_bookmark *bookmark)
{
    const struct rl_addr dst = destination_of(packet);
    uint8_t *ip = rl_packet_ip(packet);
    struct rl_origin origin = interface->origin;
    struct rl_vector vector;

    origin.mark = bookmark->mark;
    vector.count = 0;
    rl_vector_add(&vector, dst.family, packet, ip, &origin);
    vector.leaves[0] = route_from(core, &vector, &dst, bookmark);
    rl_source_stage(core, &vector, dst.family);
    rl_divert_stage(core, &vector, dst.family);
    if (vector.count)
        rl_forward_carefully(core, packet, &origin, vector.leaves[0],
                             rl_choose_adjacency(core->plane, vector.leaves[0], ip, dst.family));
}

void rl_hook_offer(struct rl_core *core, struct rte_mbuf *packet)
{
    const struct rl_bookmark bookmark = *(struct rl_bookmark *)rte_mbuf_to_priv(packet);
    struct rl_hook *hook = attached_hook(core, bookmark.hook);
    uint64_t position;

    if (core->trace) {
        rte_pktmbuf_free(packet);
        return;
    }
    struct rl_away *away = hook ? rl_spool_claim(&hook->spool, record_size(packet), &position) : NULL;

    if (away) {
        away->length = packet->data_len;
        away->deadline = core->now + hook->patience;
        away->bookmark = bookmark;
        memcpy(away->frame, rl_packet_data(packet), packet->data_len);
        /* The service thread must learn of the first deadline. */
        core->punted |= rl_spool_commit(&hook->spool, position, record_size(packet));
        rte_pktmbuf_free(packet);
        return;
    }
    const enum rl_fate fate = hook ? RL_FATE_FULL : RL_FATE_ABSENT;
    const struct rl_interface *interface = rl_interface_get(&core->plane->state.interfaces, bookmark.iif);

    core->fates[bookmark.hook][fate]++;
    if (bookmark.drops || !interface)
        rl_drop(core, packet, drops[fate]);
    else
        resume(core, packet, interface, &bookmark); /* the room has gone since the walk saw it */
}

/* The next hop on `oif` of the route that the packet's own table has, or NULL. */
static struct rl_adjacency *routed_through(const struct rl_plane *plane, const struct rl_table *table,
                                           const struct rl_addr *dst, uint16_t oif)
{
    void *target =
        rl_group_target(&plane->state.nexthops, rl_fib_lookup_one(rl_acquire(table->fibs[dst->family]), dst));
    const struct rl_ecmp *ecmp = rl_target_ecmp(target);

    for (unsigned m = 0; m < (ecmp ? ecmp->count : 1); m++) {
        struct rl_adjacency *member = ecmp ? ecmp->members[m] : target;

        if (member && member->interface == oif)
            return member;
    }
    return NULL;
}

/* The other end of a network that has room for only two, or else `dst`. */
static struct rl_addr peer_or(const struct rl_interface *interface, const struct rl_addr *dst)
{
    const unsigned size = rl_addr_size(dst->family);

    for (unsigned i = 0; i < interface->address_count; i++) {
        struct rl_addr peer = interface->addresses[i].addr;
        const unsigned host_bits = 8 * size - interface->addresses[i].length;

        if (peer.family == dst->family && (host_bits == 1 || host_bits == 2)) {
            peer.bytes[size - 1] ^= (1U << host_bits) - 1;
            return peer;
        }
    }
    return *dst;
}

static void send_out(struct rl_core *core, struct rte_mbuf *packet, const struct rl_origin *origin,
                     const struct rl_amendment *amendment)
{
    const struct rl_state *state = &core->plane->state;
    const struct rl_interface *oif = rl_interface_get(&state->interfaces, amendment->oif);
    const struct rl_addr dst = destination_of(packet);
    struct rl_adjacency unknown = {.interface = amendment->oif, .addr = amendment->via};
    struct rl_adjacency *adjacency = NULL;

    if (!oif || !oif->up) {
        rl_drop(core, packet, oif ? RL_DROP_INTERFACE_DOWN : RL_DROP_NO_INTERFACE);
        return;
    }
    if (rl_addr_is_unspecified(&amendment->via)) {
        adjacency = routed_through(core->plane, origin->table, &dst, amendment->oif);
        unknown.addr = peer_or(oif, &dst);
    }
    if (!adjacency)
        adjacency = rl_adjacency_find(&state->nexthops.adjacencies, amendment->oif, &unknown.addr);
    if (rl_is_diverted(core, packet, origin, &unknown))
        rl_drop(core, packet, RL_DROP_NOT_IN_KERNEL); /* which would not know of the verdict */
    else
        rl_forward_carefully(core, packet, origin, RL_GROUP_HOOK, adjacency ? adjacency : &unknown);
}

/* A reply is the router's own packet, and no hook takes those. */
static void send_reply(struct rl_core *core, struct rte_mbuf *packet, const struct rl_origin *origin)
{
    uint8_t *ip = rl_packet_ip(packet);
    const uint32_t leaf = rl_route_one(core, ip, origin, false);

    rl_output(core, packet, RL_LOOPBACK, rl_choose_adjacency(core->plane, leaf, ip, rl_ip_family(ip)));
}

/* The packet in a buffer again, as it was or as it has been amended. */
static struct rte_mbuf *restore(const struct rl_away *away, const struct rl_amendment *amendment)
{
    struct rte_mbuf *packet = amendment->length ? rl_packet_create(RL_ETHER_SIZE + amendment->length)
                                                : rl_packet_copy(away->frame, away->length);

    if (packet && amendment->length) {
        uint8_t *frame = rl_packet_data(packet);

        memcpy(frame, away->frame, RL_ETHER_TYPE);
        rl_store_be16(frame + RL_ETHER_TYPE, rl_ether_type_of(rl_ip_family(amendment->packet)));
        memcpy(frame + RL_ETHER_SIZE, amendment->packet, amendment->length);
    }
    if (packet)
        rl_capture_stamp(packet, away->bookmark.iif);
    return packet;
}

static void carry_out(struct rl_core *core, const struct rl_away *away, enum rl_fate fate)
{
    struct rl_bookmark bookmark = away->bookmark;
    const struct rl_interface *interface = rl_interface_get(&core->plane->state.interfaces, bookmark.iif);
    const struct rl_amendment none = {.mark = bookmark.mark};
    const struct rl_amendment *amendment = away->amendment ? away->amendment : &none;
    struct rte_mbuf *packet = restore(away, amendment);

    core->fates[bookmark.hook][fate]++;
    if (!packet) {
        core->counters.drops[RL_DROP_NO_BUFFER]++;
        return;
    }
    if (drops[fate] && (bookmark.drops || fate == RL_FATE_DROPPED)) {
        rl_drop(core, packet, drops[fate]);
        return;
    }
    if (!interface || !interface->up) {
        rl_drop(core, packet, interface ? RL_DROP_INTERFACE_DOWN : RL_DROP_NO_INTERFACE);
        return;
    }
    const struct rl_origin own = {.table = interface->origin.table, .vrf = interface->origin.vrf};
    const struct rl_origin *origin = fate == RL_FATE_REPLIED ? &own : &interface->origin;

    if (amendment->length && !rl_validate_carefully(core, packet, rl_ip_family(amendment->packet), origin))
        return;
    bookmark.mark = amendment->mark;
    if (fate == RL_FATE_SENT)
        send_out(core, packet, origin, amendment);
    else if (fate == RL_FATE_REPLIED)
        send_reply(core, packet, origin);
    else
        resume(core, packet, interface, &bookmark);
}

/* When the oldest packet is to be dealt with. */
static uint64_t due(const struct rl_hook *hook, const struct rl_away *away)
{
    if (!away)
        return RL_NEVER;
    return away->decided || hook->spool.tail < hook->abandoned ? 0 : away->deadline;
}

static void forget_oldest(struct rl_hook *hook, struct rl_away *away)
{
    free(away->amendment);
    rl_spool_pop(&hook->spool);
}

static unsigned hook_step(struct rl_core *core, struct rl_hook *hook, uint64_t *deadline)
{
    struct rl_away *away = rl_spool_at(&hook->spool, hook->spool.tail);
    unsigned handled = 0;

    for (; away && handled < RL_BURST && due(hook, away) <= core->now; handled++) {
        const enum rl_fate fallback = hook->spool.tail < hook->abandoned ? RL_FATE_ABSENT : RL_FATE_LATE;

        carry_out(core, away, away->decided ? away->fate : fallback);
        forget_oldest(hook, away);
        away = rl_spool_at(&hook->spool, hook->spool.tail);
    }
    *deadline = RTE_MIN(*deadline, due(hook, away));
    return handled;
}

unsigned rl_hooks_step(struct rl_core *core)
{
    struct rl_hooks *hooks = &core->plane->hooks;
    uint64_t deadline = RL_NEVER;
    unsigned handled = 0;

    for (unsigned number = 0, limit = rl_acquire(hooks->limit); number < limit; number++) {
        struct rl_hook *hook = rl_acquire(hooks->all[number]);

        if (hook) {
            pthread_mutex_lock(&hook->lock);
            handled += hook_step(core, hook, &deadline);
            pthread_mutex_unlock(&hook->lock);
        }
    }
    rl_publish(hooks->deadline, deadline);
    return handled;
}

void rl_hooks_release(struct rl_hooks *hooks)
{
    for (unsigned number = 0; number < hooks->limit; number++) {
        struct rl_hook *hook = hooks->all[number];

        if (!hook)
            continue;
        for (struct rl_away *away; (away = rl_spool_at(&hook->spool, hook->spool.tail));)
            forget_oldest(hook, away);
        rl_spool_release(&hook->spool);
        pthread_mutex_destroy(&hook->lock);
        free(hook);
    }
}

/* A packet's way to a hook and back. */
#include "features/hook/hook.h"

#include "pipeline/divert.h"
#include "pipeline/forward.h"
#include "pipeline/output.h"
#include "pipeline/validate.h"

#include <stdlib.h>

_Static_assert(sizeof(struct rl_bookmark) <= RTE_SIZEOF_FIELD(struct rl_notes, scratch),
               "a bookmark fits the notes");

static const enum rl_drop drops[RL_FATES] = {
    [RL_FATE_DROPPED] = RL_DROP_HOOK_VERDICT, [RL_FATE_UNDECIDED] = RL_DROP_HOOK_UNDECIDED,
    [RL_FATE_ABSENT] = RL_DROP_HOOK_ABSENT,   [RL_FATE_FULL] = RL_DROP_HOOK_FULL,
    [RL_FATE_LATE] = RL_DROP_HOOK_LATE,
};

static struct rl_hook *attached_hook(const struct rl_core *core, unsigned number)
{
    struct rl_hook *hook = rl_acquire(rl_hooks_of(core->plane)->all[number]);

    return hook && rl_acquire(hook->attached) ? hook : NULL;
}

static void count_fate(const struct rl_core *core, unsigned number, enum rl_fate fate)
{
    rl_hooks_of(core->plane)->fates[core->index][number][fate]++;
}

static size_t metadata_size(const struct rte_mbuf *packet)
{
    return packet->ol_flags & RL_HAS_METADATA ? RL_PACKET_METADATA : 0;
}

static size_t record_size(const struct rte_mbuf *packet)
{
    return offsetof(struct rl_away, frame) + packet->data_len + metadata_size(packet);
}

static bool claim(struct rl_core *core, const struct rl_rule *rule, struct rte_mbuf *packet,
                  const struct rl_origin *origin)
{
    const struct rl_hook *hook = attached_hook(core, rule->queue);
    const bool falls_to_drop = rule->action == RL_ACTION_OFFER_OR_DROP;

    if (!falls_to_drop && !core->trace &&
        !(hook && rl_record_queue_has_room(&hook->queue, record_size(packet)))) {
        count_fate(core, rule->queue, hook ? RL_FATE_FULL : RL_FATE_ABSENT);
        return false;
    }
    const struct rl_bookmark bookmark = {rule->priority,       rule->counter, origin->mark, origin->iif,
                                         (uint8_t)rule->queue, falls_to_drop, false};

    memcpy(rl_packet_notes(packet)->scratch, &bookmark, sizeof(bookmark));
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

        if (rule->action >= RL_ACTION_OFFER_OR_RESUME && rule->queue == bookmark->hook &&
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

    /* The packet has passed the local table, but the client may have readdressed it to the router. */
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

static void resume(struct rl_core *core, struct rte_mbuf *packet, const struct rl_interface *interface,
                   const struct rl_bookmark *bookmark)
{
    const struct rl_addr dst = rl_ip_destination(rl_packet_ip(packet));
    uint8_t *ip = rl_packet_ip(packet);
    struct rl_origin origin = interface->origin;
    struct rl_vector vector;

    origin.mark = bookmark->mark;
    vector.count = 0;
    rl_vector_add(&vector, dst.family, packet, ip, &origin);
    vector.leaves[0] = route_from(core, &vector, &dst, bookmark);
    rl_forward_routed(core, &vector, dst.family, bookmark->new_source);
}

static void enqueue(struct rl_core *core, struct rte_mbuf *packet, bool new_source)
{
    struct rl_bookmark bookmark;

    memcpy(&bookmark, rl_packet_notes(packet)->scratch, sizeof(bookmark));
    bookmark.new_source = new_source;

    struct rl_hook *hook = attached_hook(core, bookmark.hook);
    uint64_t position;

    if (core->trace) {
        rte_pktmbuf_free(packet);
        return;
    }
    struct rl_away *away = hook ? rl_record_queue_claim(&hook->queue, record_size(packet), &position) : NULL;

    if (away) {
        away->length = packet->data_len;
        away->deadline = core->now + hook->patience;
        away->bookmark = bookmark;
        memcpy(away->frame, rl_packet_data(packet), packet->data_len);
        away->has_metadata = metadata_size(packet) != 0;
        memcpy(away->frame + away->length, rl_packet_metadata(packet), metadata_size(packet));
        /* The service thread must learn of the first deadline. */
        core->punted |= rl_record_queue_commit(&hook->queue, position, record_size(packet));
        rte_pktmbuf_free(packet);
        return;
    }
    const enum rl_fate fate = hook ? RL_FATE_FULL : RL_FATE_ABSENT;
    const struct rl_interface *interface = rl_core_interface(core, bookmark.iif);

    count_fate(core, bookmark.hook, fate);
    if (bookmark.drops || !interface)
        rl_drop(core, packet, drops[fate]);
    else
        resume(core, packet, interface, &bookmark); /* the room has gone since the walk saw it */
}

static void take_claimed(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    rl_packet_set taken = 0;

    for (unsigned i = 0; i < vector->count; i++) {
        if (vector->leaves[i] == RL_GROUP_CLAIMED) {
            enqueue(core, vector->packets[i], vector->vouched);
            taken |= (rl_packet_set)1 << i;
        }
    }
    rl_vector_remove(vector, family, taken);
}

/* The next hop on `oif` of the route that the packet's own table has, or NULL. */
static struct rl_adjacency *routed_through(const struct rl_plane *plane, const struct rl_table *table,
                                           const struct rl_addr *dst, uint16_t oif)
{
    void *target =
        rl_group_target(&plane->state.nexthops, rl_table_lookup(&plane->state.nexthops, table, dst));

    for (unsigned m = 0; m < rl_target_count(target); m++)
        if (rl_target_member(target, m)->interface == oif)
            return rl_target_member(target, m);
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
    const struct rl_addr dst = rl_ip_destination(rl_packet_ip(packet));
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
        rl_output_one(core, packet, origin, RL_GROUP_MISS, adjacency ? adjacency : &unknown);
}

/* A reply is the router's own packet, and no hook takes those. */
static void send_reply(struct rl_core *core, struct rte_mbuf *packet, const struct rl_origin *origin)
{
    uint8_t *ip = rl_packet_ip(packet);
    const uint32_t leaf = rl_route_one(core, ip, origin, false);

    rl_output_own(core, packet, origin, rl_choose_adjacency(core->plane, leaf, ip, rl_ip_family(ip)));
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
    } else if (packet && away->has_metadata) {
        packet->ol_flags |= RL_HAS_METADATA;
        memcpy(rl_packet_metadata(packet), away->frame + away->length, RL_PACKET_METADATA);
    }
    if (packet)
        rl_packet_stamp(packet, away->bookmark.iif);
    return packet;
}

static bool changes_source(const struct rl_away *away, const struct rl_amendment *amendment)
{
    const struct rl_addr old = rl_ip_source(away->frame + RL_ETHER_SIZE);
    const struct rl_addr new = amendment->length ? rl_ip_source(amendment->packet) : old;

    return !rl_addr_equal(&old, &new);
}

static void carry_out(struct rl_core *core, const struct rl_away *away, enum rl_fate fate)
{
    struct rl_bookmark bookmark = away->bookmark;
    const struct rl_interface *interface = rl_core_interface(core, bookmark.iif);
    const struct rl_amendment none = {.mark = bookmark.mark};
    const struct rl_amendment *amendment = away->amendment ? away->amendment : &none;
    struct rte_mbuf *packet = restore(away, amendment);

    count_fate(core, bookmark.hook, fate);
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

    if (amendment->length && !rl_validate_one(core, packet, rl_ip_family(amendment->packet), origin))
        return;
    bookmark.mark = amendment->mark;
    bookmark.new_source |= changes_source(away, amendment);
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
    return away->decided || hook->queue.tail < hook->abandoned ? 0 : away->deadline;
}

static void forget_oldest(struct rl_hook *hook, struct rl_away *away)
{
    free(away->amendment);
    rl_record_queue_pop(&hook->queue);
}

static unsigned hook_step(struct rl_core *core, struct rl_hook *hook, uint64_t *deadline)
{
    struct rl_away *away = rl_record_queue_at(&hook->queue, hook->queue.tail);
    unsigned handled = 0;

    for (; away && handled < RL_BURST && due(hook, away) <= core->now; handled++) {
        const enum rl_fate fallback = hook->queue.tail < hook->abandoned ? RL_FATE_ABSENT : RL_FATE_LATE;

        carry_out(core, away, away->decided ? away->fate : fallback);
        forget_oldest(hook, away);
        away = rl_record_queue_at(&hook->queue, hook->queue.tail);
    }
    *deadline = RTE_MIN(*deadline, due(hook, away));
    return handled;
}

static unsigned carry_out_due(struct rl_core *core, uint64_t *deadline)
{
    const struct rl_hooks *hooks = rl_hooks_of(core->plane);
    unsigned handled = 0;

    if (core != core->plane->service_core)
        return 0;
    for (unsigned number = 0, limit = rl_acquire(hooks->limit); number < limit; number++) {
        struct rl_hook *hook = rl_acquire(hooks->all[number]);

        if (hook) {
            pthread_mutex_lock(&hook->lock);
            handled += hook_step(core, hook, deadline);
            pthread_mutex_unlock(&hook->lock);
        }
    }
    return handled;
}

static void attach_for_rules(struct rl_plane *plane)
{
    const struct rl_state *state = &plane->state;
    bool offers = false;

    RL_FOREACH_FAMILY(family)
        offers |= (state->policies[family] && state->policies[family]->offers) ||
                  (state->staged.policies[family] && state->staged.policies[family]->offers);
    rl_feature_attach(&plane->features, &rl_hook_feature, RL_POINT_FORWARD, offers);
}

static int prepare(struct rl_plane *plane)
{
    attach_for_rules(plane);
    return 0;
}

static void release(struct rl_plane *plane)
{
    const struct rl_hooks *hooks = rl_hooks_of(plane);

    for (unsigned number = 0; number < hooks->limit; number++) {
        struct rl_hook *hook = hooks->all[number];

        if (!hook)
            continue;
        for (struct rl_away *away; (away = rl_record_queue_at(&hook->queue, hook->queue.tail));)
            forget_oldest(hook, away);
        rl_record_queue_release(&hook->queue);
        pthread_mutex_destroy(&hook->lock);
        free(hook);
    }
}

const struct rl_feature rl_hook_feature = {
    .at[RL_POINT_FORWARD].packets = take_claimed,
    .at[RL_POINT_TIMER].timer = carry_out_due,
    .state_size = sizeof(struct rl_hooks),
    .claim = claim,
    .prepare = prepare,
    .finish = attach_for_rules,
    .release = release,
};

#include "features/firewall/hooks.h"

#include "features/firewall/chain.h"
#include "features/firewall/explain.h"
#include "features/firewall/fragments.h"
#include "features/firewall/kernel_flows.h"
#include "features/firewall/rewrite.h"
#include "features/firewall/track.h"
#include "pipeline/dhcp.h"
#include "pipeline/divert.h"
#include "pipeline/reject.h"
#include "pipeline/route.h"

#define BIT(i) ((rl_packet_set)1 << (i))

/* A batch's packets, by what sets them apart from the ordinary. */
struct kinds {
    rl_packet_set unconfirmed;
    rl_packet_set fragments; /* that are yet to be held */
    rl_packet_set pieces;    /* the heads and tails of whole datagrams */
    rl_packet_set heads, deferred;
};

static struct rl_batch batch_of(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    struct rl_firewall *firewall = rl_firewall_of(core->plane);
    struct rl_ruleset *ruleset = firewall->now.ruleset;

    return (struct rl_batch){core, firewall, ruleset, &ruleset->programs[family], vector, family};
}

static rl_packet_set unconfirmed_among(const struct rl_batch *batch, rl_packet_set packets)
{
    rl_packet_set found = 0;

    while (packets) {
        const unsigned i = rl_packet_set_pop(&packets);

        found |= (rl_packet_set)rl_is_unconfirmed(rl_passage_at(batch, i)) << i;
    }
    return found;
}

/* NAT chains see only a connection's first packet, and only until one of them has decided. */
static rl_packet_set unbound_among(const struct rl_batch *batch, rl_packet_set packets)
{
    for (rl_packet_set rest = packets; rest;) {
        const unsigned i = rl_packet_set_pop(&rest);

        if (rl_passage_at(batch, i)->flags & RL_BOUND << rl_batch_side(batch))
            packets ^= BIT(i);
    }
    return packets;
}

/* Once its connection is forgotten, the next packet is translated afresh. */
static void forget_moved(struct rl_batch *batch, unsigned i)
{
    struct rl_connection *connection = rl_batch_connection(batch, i);

    if (connection) {
        connection->expires = 0;
        rl_connection_unlock(connection);
    }
    rl_batch_drop(batch, i, RL_DROP_MASQUERADE_MOVED);
}

static void translate(struct rl_batch *batch)
{
    const enum rl_side side = rl_batch_side(batch);

    for (rl_packet_set moved = rl_translate_all(batch); unlikely(moved);)
        forget_moved(batch, rl_packet_set_pop(&moved));
    if (unlikely(batch->core->trace) && batch->live && rl_passage_at(batch, 0)->flags & RL_TRANSLATED << side)
        rl_trace_translation(batch, rl_passage_at(batch, 0), side);
}

/* Heads and deferred packets have been here before, and join in at the stage after which they left. */
static void run_stages(struct rl_batch *batch, enum rl_chain_hook hook, rl_packet_set packets,
                       struct kinds *kinds)
{
    batch->hook = hook;
    batch->live = packets & ~batch->taken & ~kinds->heads & ~kinds->deferred;
    for (unsigned s = 0; s < batch->program->stage_counts[hook]; s++) {
        const struct rl_stage *stage = &batch->program->stages[hook][s];

        if (batch->again && stage->kind != RL_STAGE_CHAIN)
            continue;
        switch (stage->kind) {
        case RL_STAGE_CHAIN:
            rl_chain_run(batch, stage, batch->live);
            break;
        case RL_STAGE_NAT_CHAIN:
            rl_chain_run(batch, stage, unbound_among(batch, batch->live & kinds->unconfirmed));
            break;
        case RL_STAGE_REASSEMBLE:
            rl_fragments_hold(batch, batch->live & kinds->fragments);
            batch->live |= kinds->heads;
            break;
        case RL_STAGE_RECOGNISE:
            rl_track(batch, batch->live, true);
            break;
        case RL_STAGE_TRACK:
            batch->live |= kinds->deferred;
            kinds->unconfirmed |= rl_track(batch, batch->live, false);
            break;
        case RL_STAGE_TRANSLATE:
            translate(batch);
            break;
        }
    }
    kinds->heads = kinds->deferred = 0;
}

/* RFC 7112: rules could not tell what such a packet carries. */
RL_INLINE bool hides_protocol(struct rl_transport transport)
{
    return transport.fragment && !transport.later_fragment &&
           (transport.protocol == IPPROTO_HOPOPTS || transport.protocol == IPPROTO_ROUTING ||
            transport.protocol == IPPROTO_DSTOPTS || transport.protocol == IPPROTO_FRAGMENT);
}

/* Returns whether it is to meet the chains. */
static bool resume_passage(struct rl_batch *batch, unsigned i, struct kinds *kinds)
{
    struct rl_passage *passage = rl_passage_at(batch, i);

    /* It has been counted as received twice. */
    rl_tally_add(&batch->core->interfaces[batch->vector->origins[i]->iif].rx, -1,
                 -(uint64_t)batch->vector->packets[i]->data_len);
    passage->flags &= ~RL_REENTERING;
    kinds->pieces |= passage->flags & (RL_HEAD | RL_TAIL) ? BIT(i) : 0;
    kinds->heads |= passage->flags & RL_HEAD ? BIT(i) : 0;
    kinds->deferred |= passage->flags & RL_DEFERRED ? BIT(i) : 0;
    return !(passage->flags & RL_TAIL);
}

/* Returns the packets that are to meet the chains. */
RL_INLINE rl_packet_set begin_passages(struct rl_batch *batch, enum rl_family family, struct kinds *kinds)
{
    const struct rl_vector *vector = batch->vector;
    const bool dhcp = family == RL_IP4 && batch->core->now < rl_acquire(batch->core->plane->dhcp_until);
    rl_packet_set packets = rl_packet_set_of(vector->count);

    for (unsigned i = 0; i < vector->count; i++) {
        const struct rl_origin *origin = vector->origins[i];

        if (unlikely(vector->packets[i]->ol_flags & RL_HAS_METADATA) &&
            rl_passage_at(batch, i)->flags & RL_REENTERING) {
            packets ^= resume_passage(batch, i, kinds) ? 0 : BIT(i);
            continue;
        }
        struct rl_passage *passage =
            rl_passage_begin(vector->packets[i], vector->headers[i], family, origin->mark);

        if (unlikely((origin->vrf && rl_core_interface(batch->core, origin->iif)->twin.apart) ||
                     (dhcp && rl_is_dhcp_answer(batch->core, vector->headers[i], origin->iif)))) {
            passage->flags |= RL_EXEMPT;
            packets ^= BIT(i);
        } else if (family == RL_IP6 && unlikely(hides_protocol(passage->transport))) {
            rl_batch_drop(batch, i, RL_DROP_BAD_FRAGMENT);
        } else if (unlikely(passage->transport.fragment)) {
            kinds->fragments |= BIT(i);
        }
    }
    return packets;
}

/* Lets `ip rule` see a mark that a chain has set. Returns whether there is one. */
RL_INLINE bool pass_mark_on(struct rl_batch *batch, unsigned i)
{
    struct rl_passage *passage = rl_passage_at(batch, i);
    const struct rl_origin *origin = batch->vector->origins[i];

    if (likely(passage->mark == origin->mark))
        return false;
    passage->origin = *origin;
    passage->origin.kernel_knows_mark = !origin->mark;
    passage->origin.mark = passage->mark;
    batch->vector->origins[i] = &passage->origin;
    return true;
}

static void preroute(struct rl_batch *batch, struct kinds *kinds)
{
    const struct rl_vector *vector = batch->vector;
    const rl_packet_set packets =
        batch->family == RL_IP4 ? begin_passages(batch, RL_IP4, kinds) : begin_passages(batch, RL_IP6, kinds);
    rl_packet_set in_vrfs = 0;

    run_stages(batch, RL_PREROUTING, packets, kinds);
    for (rl_packet_set rest = !vector->one_table || vector->origins[0]->vrf ? batch->live : 0; rest;) {
        const unsigned i = rl_packet_set_pop(&rest);

        in_vrfs |= vector->origins[i]->vrf ? BIT(i) : 0;
    }
    if (in_vrfs) {
        batch->again = true;
        run_stages(batch, RL_PREROUTING, in_vrfs, kinds);
        batch->again = false;
    }
    if (kinds->pieces)
        rl_fragments_share_fate(batch, kinds->pieces);
    for (rl_packet_set rest = batch->program->marks ? rl_packet_set_of(vector->count) & ~batch->taken : 0;
         rest;)
        pass_mark_on(batch, rl_packet_set_pop(&rest));
}

void rl_firewall_prerouting(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    struct rl_batch batch = batch_of(core, vector, family);

    if (!core->depth && !core->trace)
        rl_journal_commit(&rl_own_part(&batch)->journal, rl_tallies_of(batch.ruleset, core->index));
    preroute(&batch, &(struct kinds){0});
    rl_vector_remove(vector, family, batch.taken);
}

void rl_firewall_routed(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    struct rl_batch batch = batch_of(core, vector, family);

    for (unsigned i = 0; i < vector->count; i++) {
        const struct rl_passage *passage = rl_passage_at(&batch, i);

        if (!(vector->packets[i]->ol_flags & RL_HAS_METADATA) ||
            likely(!(passage->flags & (RL_FOR_KERNEL | RL_STRAY)) && !rl_is_unconfirmed(passage)))
            continue;

        const struct rl_adjacency *way = rl_vector_onward(core, vector, i);

        if (passage->flags & RL_FOR_KERNEL) {
            if (way->kind != RL_ADJACENCY_LOCAL && way->reason != RL_DROP_MANAGEMENT)
                rl_divert(core, rl_batch_take(&batch, i), vector->origins[i], vector->leaves[i]);
        } else if (passage->flags & RL_STRAY) {
            if (way->kind == RL_ADJACENCY_LOCAL || way->kind == RL_ADJACENCY_KERNEL)
                rl_batch_drop(&batch, i, RL_DROP_CONNECTION_INVALID);
        } else if (way->kind == RL_ADJACENCY_KERNEL && !core->trace) {
            rl_cede_to_kernel(&batch, i);
        }
    }
    rl_vector_remove(vector, family, batch.taken);
}

/* The router's own packet may have been given another mark or destination by the output hook. */
static void route_again(struct rl_batch *batch, unsigned i)
{
    struct rl_vector *vector = batch->vector;

    if (!pass_mark_on(batch, i) && !(rl_passage_at(batch, i)->flags & RL_TRANSLATED << RL_DESTINATION))
        return;

    struct rl_origin origin = *vector->origins[i];

    origin.table = origin.table ? origin.table : rl_core_interface(batch->core, RL_LOOPBACK)->origin.table;
    vector->leaves[i] = rl_route_one(batch->core, vector->headers[i], &origin, true);
    vector->adjacencies[i] =
        rl_choose_adjacency(batch->core->plane, vector->leaves[i], vector->headers[i], batch->family);
    if (vector->adjacencies[i]->kind > RL_ADJACENCY_CONNECTED) {
        const enum rl_drop reason = vector->adjacencies[i]->reason;

        rl_reject(batch->core, rl_batch_take(batch, i), RL_LOOPBACK, reason ? reason : RL_DROP_UNSUPPORTED,
                  0);
    }
}

/* Which chains a packet that is leaving must meet. */
enum course {
    FORWARDED, /* forward and postrouting */
    OWN,       /* output and postrouting */
    REWRITTEN, /* as FORWARDED, but it is tracked first, since a hook's client has written it anew */
    NO_CHAINS,
};

/* For the router's own packet. An error or a reset comes with the passage of the packet that drew it. */
static void begin_own(struct rl_batch *batch, unsigned i)
{
    struct rte_mbuf *packet = batch->vector->packets[i];
    const bool related = packet->ol_flags & RL_HAS_METADATA && rl_has_flow(rl_passage_of(packet));
    struct rl_passage *passage = rl_passage_begin(packet, batch->vector->headers[i], batch->family, 0);

    if (related) {
        passage->state = RL_CT_RELATED;
        passage->direction = !passage->direction;
        passage->flags = RL_ANSWER;
    }
}

/* For a packet that is not plain transit. It may drop it. */
static enum course choose_course(struct rl_batch *batch, unsigned i, struct kinds *kinds)
{
    struct rte_mbuf *packet = batch->vector->packets[i];
    const struct rl_interface *oif = rl_core_interface(batch->core, batch->vector->adjacencies[i]->interface);
    const bool fresh = !(packet->ol_flags & RL_HAS_METADATA);
    const struct rl_passage *passage = rl_passage_of(packet);

    if (batch->vector->origins[i]->iif == RL_LOOPBACK) {
        begin_own(batch, i);
        return oif && oif->twin.apart ? NO_CHAINS : OWN;
    }
    if (fresh)
        rl_passage_begin(packet, batch->vector->headers[i], batch->family, 0);
    if (passage->flags & RL_FOR_KERNEL || (passage->flags & RL_EXEMPT && !(oif && oif->twin.apart))) {
        rl_batch_drop(batch, i, RL_DROP_NOT_IN_KERNEL);
        return NO_CHAINS;
    }
    kinds->pieces |= passage->flags & (RL_HEAD | RL_TAIL) ? BIT(i) : 0;
    if (passage->flags & (RL_TAIL | RL_EXEMPT))
        return NO_CHAINS;
    return fresh ? REWRITTEN : FORWARDED;
}

void rl_firewall_leaving(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    struct rl_batch batch = batch_of(core, vector, family);
    rl_packet_set courses[NO_CHAINS + 1] = {0};
    rl_packet_set established = 0;
    struct kinds kinds = {0};

    for (unsigned i = 0; i < vector->count; i++) {
        struct rl_passage *passage = rl_passage_of(vector->packets[i]);
        const bool plain = vector->origins[i]->iif != RL_LOOPBACK &&
                           vector->packets[i]->ol_flags & RL_HAS_METADATA &&
                           !(passage->flags & (RL_FOR_KERNEL | RL_HEAD | RL_TAIL | RL_EXEMPT));

        if (likely(plain && passage->state == RL_CT_ESTABLISHED)) {
            established |= BIT(i);
            passage->mark = vector->origins[i]->mark;
            continue;
        }
        if (plain)
            courses[FORWARDED] |= BIT(i);
        else
            courses[choose_course(&batch, i, &kinds)] |= BIT(i);
        if (!(batch.taken & BIT(i))) {
            passage->mark = vector->origins[i]->mark;
            kinds.unconfirmed |= (rl_packet_set)rl_is_unconfirmed(passage) << i;
        }
    }
    courses[FORWARDED] |= batch.established = established;
    if (unlikely(courses[OWN])) {
        run_stages(&batch, RL_OUTPUT, courses[OWN], &kinds);
        for (rl_packet_set rest = batch.live; rest;)
            route_again(&batch, rl_packet_set_pop(&rest));
    }
    if (unlikely(courses[REWRITTEN]) && batch.program->tracks) {
        batch.hook = RL_FORWARD;
        kinds.unconfirmed |= rl_track(&batch, courses[REWRITTEN], false);
    }
    run_stages(&batch, RL_FORWARD, courses[FORWARDED] | courses[REWRITTEN], &kinds);
    run_stages(&batch, RL_POSTROUTING, rl_packet_set_of(vector->count) & ~courses[NO_CHAINS], &kinds);
    if (batch.live & kinds.unconfirmed && batch.program->tracks)
        rl_confirm(&batch, batch.live & kinds.unconfirmed);
    if (kinds.pieces)
        rl_fragments_share_fate(&batch, kinds.pieces);
    rl_vector_remove(vector, family, batch.taken);
}

unsigned rl_firewall_input(struct rl_core *core, uint16_t iif, struct rte_mbuf **frames,
                           unsigned count __rte_unused)
{
    const struct rl_interface *interface = rl_core_interface(core, iif);
    struct rte_mbuf *packet = frames[0];
    uint8_t *ip = rl_packet_ip(packet);
    struct rl_vector vector;
    struct rl_batch batch = batch_of(core, &vector, rl_ip_family(ip));
    struct kinds kinds = {0};

    if (iif == RL_LOOPBACK || !interface || interface->twin.apart || !rl_packet_holds_ip(packet))
        return 1;
    vector.count = 0;
    vector.one_table = false;
    rl_vector_add(&vector, batch.family, packet, ip, &interface->origin);

    /* What is for the link alone is taken in before prerouting. Fragments are never taken in. */
    if (!(packet->ol_flags & RL_HAS_METADATA) && !rl_ip_transport(ip, batch.family).fragment)
        preroute(&batch, &kinds);
    if (batch.taken || rl_ip_transport(ip, batch.family).fragment)
        return !batch.taken;
    kinds.unconfirmed = unconfirmed_among(&batch, 1);
    run_stages(&batch, RL_INPUT, 1, &kinds);
    if (batch.live & kinds.unconfirmed && batch.program->tracks)
        rl_confirm(&batch, 1);
    return !batch.taken;
}

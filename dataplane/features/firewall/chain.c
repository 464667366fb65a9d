/*
 * A packet runs by itself until it comes to a long run of rules. There it waits for the others that do, they
 * are classified together, and each then tries only the rules that may match it.
 */
#include "features/firewall/chain.h"

#include "features/firewall/explain.h"
#include "features/firewall/nat.h"
#include "features/firewall/operand.h"
#include "features/firewall/reject.h"
#include "features/firewall/rewrite.h"

#define NO_INDEX UINT32_MAX

struct walk {
    uint32_t next; /* operation */
    uint32_t depth;
    uint32_t returns[RL_MOST_JUMPS];
};

/* What an index has said of some packets. */
struct classified {
    uint32_t index;
    unsigned place; /* of the running packet, in `rows` */
    struct rl_classifier_rows rows;
};

enum step {
    GO_ON,
    NO_MATCH,
    DECIDED
};

void rl_journal_commit(struct rl_journal *journal, struct rl_tally *tallies)
{
    for (unsigned i = 0; i < journal->count; i++)
        if (journal->entries[i].packet)
            rl_tally_add(&tallies[journal->entries[i].slot], 1, journal->entries[i].bytes);
    journal->count = 0;
}

static void count(const struct rl_batch *batch, unsigned i, uint32_t slot)
{
    struct rl_journal *journal = &rl_own_part(batch)->journal;
    const uint32_t bytes = rl_seen_length(rl_passage_at(batch, i), batch->family);

    if (unlikely(batch->core->trace))
        return;
    if (batch->hook == RL_PREROUTING && batch->ruleset->shared && journal->count < RL_JOURNAL_SIZE)
        journal->entries[journal->count++] =
            (__typeof__(*journal->entries)){batch->vector->packets[i], slot, bytes};
    else
        rl_tally_add(&rl_tallies_of(batch->ruleset, batch->core->index)[slot], 1, bytes);
}

static bool is_within_limit(const struct rl_batch *batch, unsigned i, const struct rl_op *op,
                            uint64_t *bucket)
{
    const uint64_t cost =
        op->low * (op->size ? rl_seen_length(rl_passage_at(batch, i), batch->family) : 1) >> 32;
    uint64_t copy = rl_acquire(*bucket); /* for a trace to spend */

    /* As in Linux, the bucket must have room for the whole cost. */
    return (cost <= op->high && rl_bucket_pay(batch->core->trace ? &copy : bucket, cost, op->high - cost + 1,
                                              batch->core->now)) != op->invert;
}

static bool is_within_quota(const struct rl_batch *batch, unsigned i, const struct rl_op *op)
{
    const uint64_t bytes = rl_seen_length(rl_passage_at(batch, i), batch->family);
    uint64_t *used = &batch->ruleset->words[op->object];

    return (__atomic_fetch_add(used, batch->core->trace ? 0 : bytes, __ATOMIC_RELAXED) + bytes <= op->high) !=
           op->invert;
}

static bool change_set(const struct rl_batch *batch, unsigned i, const struct rl_op *op, const rl_value *key)
{
    struct rl_set *set = batch->ruleset->sets[op->object];
    const uint64_t now = batch->core->now;
    uint64_t spare;

    if (op->code == RL_OP_DELETE) {
        if (!batch->core->trace)
            rl_set_delete(set, key);
        return true;
    }
    uint64_t *bucket = batch->core->trace ? rl_set_would_add(set, key, now, &spare)
                                          : rl_set_add(set, key, now, op->mask ? now + op->mask : RL_NEVER,
                                                       op->code == RL_OP_UPDATE && op->mask);

    return bucket && (!op->low || is_within_limit(batch, i, op, bucket));
}

static void set_ct_mark(const struct rl_batch *batch, unsigned i, uint32_t mark)
{
    struct rl_passage *passage = rl_passage_at(batch, i);

    if (!rl_has_flow(passage) || passage->flow.mark == mark)
        return;
    passage->flow.mark = mark;

    struct rl_connection *connection = rl_batch_connection(batch, i);

    if (connection) {
        connection->flow.mark = mark;
        rl_connection_unlock(connection);
    }
}

static enum step matching(bool matches)
{
    return matches ? GO_ON : NO_MATCH;
}

/* Any operation but those that steer the walk. */
RL_INLINE enum step perform(struct rl_batch *batch, unsigned i, const struct rl_op *op, rl_value operand,
                            rl_value *registers)
{
    struct rl_passage *passage = rl_passage_at(batch, i);
    rl_value *reg = &registers[op->reg];

    switch (op->code) {
    case RL_OP_LOAD:
        *reg = operand * op->high;
        break;
    case RL_OP_AND:
        *reg &= operand;
        break;
    case RL_OP_OR:
        *reg |= operand;
        break;
    case RL_OP_XOR:
        *reg ^= operand;
        break;
    case RL_OP_PLUS:
        *reg += operand;
        break;
    case RL_OP_SET_MARK:
        passage->mark = operand;
        break;
    case RL_OP_SET_CT_MARK:
        set_ct_mark(batch, i, operand);
        break;
    case RL_OP_SET_ZONE:
        passage->zone = operand;
        break;
    case RL_OP_SET_DSCP:
        rl_set_dscp(batch->vector->headers[i], passage, operand);
        break;
    case RL_OP_CLAMP_MSS:
        rl_clamp_mss(batch->vector->headers[i], passage, operand);
        break;
    case RL_OP_LOOKUP:
        return matching(rl_set_lookup(batch->ruleset->sets[op->object], reg, batch->core->now,
                                      &registers[op->offset]) != op->invert);
    case RL_OP_ADD:
    case RL_OP_UPDATE:
    case RL_OP_DELETE:
        return matching(change_set(batch, i, op, reg));
    case RL_OP_COUNT:
        count(batch, i, op->object);
        break;
    case RL_OP_LIMIT:
        return matching(is_within_limit(batch, i, op, &batch->ruleset->words[op->object]));
    case RL_OP_QUOTA:
        return matching(is_within_quota(batch, i, op));
    case RL_OP_LOG:
        rl_log_packet(batch, i, batch->ruleset->texts + op->object);
        break;
    case RL_OP_NOTRACK:
        if (passage->state == RL_CT_INVALID)
            passage->state = RL_CT_UNTRACKED;
        break;
    case RL_OP_REJECT:
        rl_firewall_reject(batch, i, op->size, op->offset);
        return DECIDED;
    case RL_OP_NAT:
        rl_nat_bind(batch, i, op->object, reg);
        return DECIDED;
    default:
        rl_batch_drop(batch, i, RL_DROP_FIREWALL_UNSUPPORTED);
        return DECIDED;
    }
    return GO_ON;
}

/* Returns whether that decides the packet. */
RL_INLINE bool obey(struct rl_batch *batch, unsigned i, const struct rl_stage *stage, struct walk *walk,
                    uint32_t verdict, uint32_t next_rule)
{
    switch (verdict & UINT8_MAX) {
    case RL_VERDICT_CONTINUE:
        walk->next = next_rule;
        return false;
    case RL_VERDICT_ACCEPT:
        return true;
    case RL_VERDICT_JUMP:
        if (walk->depth == RL_MOST_JUMPS)
            break;
        walk->returns[walk->depth++] = next_rule;
        /* fall through */
    case RL_VERDICT_GOTO:
        walk->next = batch->program->chains[verdict >> 8];
        return false;
    case RL_VERDICT_RETURN:
        if (walk->depth) {
            walk->next = walk->returns[--walk->depth];
            return false;
        }
        if (unlikely(batch->core->trace))
            rl_trace_policy(batch, stage);
        if (!stage->drops)
            return true;
        break;
    default:
        break;
    }
    rl_batch_drop(batch, i, RL_DROP_FIREWALL_DROP);
    return true;
}

/* Returns the index that the packet has come to and must wait for, or NO_INDEX if it has been decided. */
static uint32_t run(struct rl_batch *batch, unsigned i, const struct rl_stage *stage, struct walk *walk,
                    const struct classified *classified)
{
    const struct rl_op *ops = batch->program->ops;
    const bool tracing = batch->core->trace;
    rl_value registers[RL_REGISTERS];

    for (const struct rl_op *op = &ops[walk->next];;) {
        rl_value operand = 0;
        enum step step = GO_ON;

        if (op->code <= RL_OP_VERDICT && !rl_fetch(batch, i, op, registers, &operand)) {
            op = &ops[op->next];
            continue;
        }
        operand = (unlikely(op->shift) ? operand >> op->shift : operand) & op->mask;
        if (op->code == RL_OP_TEST) {
            step = matching((operand - op->low <= op->high) != op->invert);
        } else if (op->code == RL_OP_INDEXED) {
            const struct rl_index *index = &batch->program->indexes[op->object];

            if (!classified || classified->index != op->object) {
                walk->next = op - ops;
                return op->object;
            }
            op = &ops[index->starts[rl_classifier_next(&index->classifier, &classified->rows,
                                                       classified->place, op->offset)]];
            continue;
        } else if (op->code != RL_OP_VERDICT) {
            step = perform(batch, i, op, operand ^ op->low, registers);
        }
        if (unlikely(tracing) && op->last && step != NO_MATCH)
            rl_trace_rule(batch, op - ops);
        if (step == DECIDED)
            return NO_INDEX;
        if (op->code != RL_OP_VERDICT)
            op = step == GO_ON ? op + 1 : &ops[op->next];
        else if (obey(batch, i, stage, walk, operand ^ op->low, op->next))
            return NO_INDEX;
        else
            op = &ops[walk->next];
    }
}

RL_INLINE void classify(const struct rl_batch *batch, enum rl_family family, rl_packet_set packets,
                        struct classified *classified)
{
    const struct rl_classifier *classifier = &batch->program->indexes[classified->index].classifier;
    const struct rl_names *names = batch->firewall->now.names;
    const bool member = rl_batch_sees_member(batch);
    struct rl_classifier_input input;
    union rl_keys destinations;
    unsigned count = 0;

    for (; packets; count++) {
        const unsigned i = rl_packet_set_pop(&packets);
        const uint8_t *ip = batch->vector->headers[i];
        const struct rl_transport transport = rl_passage_at(batch, i)->transport;
        const struct rl_names *iif = &names[batch->vector->origins[i]->iif];
        const uint32_t ports =
            transport.offset + 4U <= rl_ip_length(ip, family) ? rl_load_be32(ip + transport.offset) : 0;

        rl_keys_set(&input.src, family, count, rl_ip_src(ip, family));
        rl_keys_set(&destinations, family, count, rl_ip_dst(ip, family));
        input.fields[RL_FIELD_IIF][count] = member ? iif->key : iif->master_key;
        input.fields[RL_FIELD_OIF][count] = names[rl_batch_oif(batch, i)].key;
        input.fields[RL_FIELD_PROTOCOL][count] = transport.protocol;
        input.fields[RL_FIELD_SPORT][count] = ports >> 16;
        input.fields[RL_FIELD_DPORT][count] = ports & UINT16_MAX;
    }
    input.dst = &destinations;
    rl_classifier_classify(classifier, family, &input, &classified->rows, count);
}

/* Whether the chain begins as most do, by accepting established connections. */
static bool accepts_established(const struct rl_batch *batch, const struct rl_stage *stage)
{
    const struct rl_op *test = &batch->program->ops[batch->program->chains[stage->chain]];

    return test->code == RL_OP_TEST && test->source == RL_FROM_CT_STATE && !test->shift &&
           ((RL_CT_ESTABLISHED & test->mask) - test->low <= test->high) != test->invert &&
           test[1].code == RL_OP_VERDICT && test[1].source == RL_FROM_ZERO &&
           test[1].low == RL_VERDICT_ACCEPT;
}

void rl_chain_run(struct rl_batch *batch, const struct rl_stage *stage, rl_packet_set packets)
{
    struct walk walks[RL_BURST];
    uint32_t awaited[RL_BURST];
    struct classified classified;
    rl_packet_set waiting = 0;

    if (packets & batch->established && !batch->core->trace && accepts_established(batch, stage))
        packets &= ~batch->established;
    while (packets) {
        const unsigned i = rl_packet_set_pop(&packets);

        walks[i].next = batch->program->chains[stage->chain];
        walks[i].depth = 0;
        awaited[i] = run(batch, i, stage, &walks[i], NULL);
        waiting |= (rl_packet_set)(awaited[i] != NO_INDEX) << i;
    }
    while (waiting) {
        classified.index = awaited[__builtin_ctzll(waiting)];
        for (rl_packet_set rest = waiting; rest;) {
            const unsigned i = rl_packet_set_pop(&rest);

            packets |= (rl_packet_set)(awaited[i] == classified.index) << i;
        }
        if (batch->family == RL_IP4)
            classify(batch, RL_IP4, packets, &classified);
        else
            classify(batch, RL_IP6, packets, &classified);
        for (classified.place = 0; packets; classified.place++) {
            const unsigned i = rl_packet_set_pop(&packets);

            awaited[i] = run(batch, i, stage, &walks[i], &classified);
            waiting ^= (rl_packet_set)(awaited[i] == NO_INDEX) << i;
        }
    }
}

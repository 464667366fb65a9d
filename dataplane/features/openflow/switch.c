/*
 * Takes frames through the flow tables, a burst at a time, and runs their flows' programs.
 *
 * An output or a group gets a copy of the frame, unless nothing follows it. A frame of which nothing has
 * left is dropped for the last reason that it met.
 */
#include "features/openflow/switch.h"

#include "features/openflow/rewrite.h"

#define MOST_NESTED_GROUPS 8
#define MOST_WORK 4096 /* copies made and groups looked at, for one frame */
#define NO_TABLE 0xff

/* What all the copies of a frame share. */
struct fate {
    uint16_t work;
    uint8_t reason;
    bool accounted; /* a copy has left, or has been counted as a drop */
    bool routed;    /* one has gone to the router */
};

struct frame {
    union rl_flow_key key;
    struct rl_layout layout;
    struct rte_mbuf *packet;    /* NULL once it has gone */
    const struct rl_flow *flow; /* whose actions are being applied, if any */
    uint64_t written;           /* a bit for each type of action in its action set */
    const struct rl_flow_op **action_set;
    struct fate fate;
    uint16_t arrived_length;
    uint8_t table, next_table;
    uint8_t depth; /* in groups */
} __rte_cache_aligned;

/* One burst's way through the switch. */
struct pass {
    struct rl_core *core;
    struct rl_switch *self;
    unsigned view;
    void *const *objects;
    const struct rl_switch_settings *settings;
    struct rl_flow_counter *counters; /* NULL in a trace */
    uint32_t in_port;
    const struct rl_switch_port *ingress; /* NULL if the frames are the controller's own */
    struct rte_mbuf **routed;
    unsigned routed_count;
};

// NOLINTBEGIN(misc-no-recursion): groups nest to MOST_NESTED_GROUPS, and only a packet-out outputs to TABLE
static void run_program(struct pass *pass, struct frame *frame, const struct rl_flow_op *op);
static void run_tables(struct pass *pass, struct frame *frames, unsigned count);

RL_INLINE void tally(const struct pass *pass, uint32_t counter, const struct frame *frame)
{
    if (unlikely(!pass->counters))
        return;
    pass->counters[counter].packets++;
    pass->counters[counter].bytes += frame->packet->data_len;
    pass->counters[counter].used = pass->core->now;
}

RL_INLINE void explain(const struct pass *pass, enum rl_outcome outcome, uint32_t number, uint32_t place)
{
    const struct rl_trace *trace = pass->core->trace;

    if (unlikely(trace))
        trace->on_step(trace->context, &(struct rl_trace_step){number, outcome, place});
}

/* Counts a copy that was due and is lost, whatever becomes of the others. */
static void lose(const struct pass *pass, struct frame *frame, enum rl_drop reason)
{
    rl_count_drops(pass->core, &frame->packet, 1, reason);
    frame->fate.accounted = true;
}

static void discard(const struct pass *pass, struct frame *frame)
{
    if (!frame->fate.accounted)
        lose(pass, frame, frame->fate.reason);
    rte_pktmbuf_free(frame->packet);
    frame->packet = NULL;
}

static void drop(const struct pass *pass, struct frame *frame, enum rl_drop reason)
{
    lose(pass, frame, reason);
    discard(pass, frame);
}

static bool may_work(const struct pass *pass, struct frame *frame)
{
    if (frame->fate.work == MOST_WORK)
        lose(pass, frame, RL_DROP_FLOW_LIMIT);
    frame->fate.work += frame->fate.work <= MOST_WORK;
    return frame->fate.work <= MOST_WORK;
}

static struct rte_mbuf *copy(const struct pass *pass, struct frame *frame)
{
    if (!may_work(pass, frame))
        return NULL;

    struct rte_mbuf *packet = rl_packet_copy(rl_packet_data(frame->packet), frame->packet->data_len);

    if (packet)
        rl_packet_stamp(packet, rl_stamp_of(frame->packet));
    else
        lose(pass, frame, RL_DROP_NO_BUFFER);
    return packet;
}

/* The frame's own packet if this is its `last` use, or else a copy, which may be NULL. */
RL_INLINE struct rte_mbuf *take(const struct pass *pass, struct frame *frame, bool last)
{
    struct rte_mbuf *packet = frame->packet;

    if (!last)
        return copy(pass, frame);
    frame->packet = NULL;
    return packet;
}

RL_INLINE const struct rl_switch_port *port_numbered(const struct rl_switch_settings *settings,
                                                     uint32_t number)
{
    const struct rl_switch_port *port =
        &settings->ports[number < settings->number_limit ? settings->by_number[number] : 0];

    return port->number == number ? port : NULL;
}

static bool is_live(const struct pass *pass, const struct rl_switch_port *port)
{
    return port && !(port->config & RL_OFPPC_PORT_DOWN) &&
           rl_interface_is_running(&pass->core->plane->state.interfaces, port->interface);
}

RL_INLINE void send_on(const struct pass *pass, struct frame *frame, const struct rl_switch_port *port,
                       bool last)
{
    const struct rl_interface *interface = port ? rl_core_interface(pass->core, port->interface) : NULL;

    if (unlikely(!interface || !interface->up || port->config & (RL_OFPPC_PORT_DOWN | RL_OFPPC_NO_FWD))) {
        frame->fate.reason = RL_DROP_FLOW_PORT;
        return;
    }
    /* A port has room for two tags beside its MTU, and a frame may have any number. */
    const unsigned header = RTE_MIN(frame->layout.network_at, RL_ETHER_SIZE + RL_MOST_TAGS * RL_VLAN_SIZE);

    if (unlikely(frame->packet->data_len - header > interface->mtu)) {
        lose(pass, frame, RL_DROP_TOO_BIG);
        return;
    }
    struct rte_mbuf *packet = take(pass, frame, last);

    if (unlikely(!packet))
        return;
    explain(pass, RL_OUTCOME_OUTPUT, port->number, 0);
    frame->fate.accounted = true;
    pass->core->counters.forwarded++;
    rl_tally_add(&pass->core->interfaces[port->interface].tx, 1, packet->data_len);
    rl_transmit(pass->core, packet, interface->port);
}

static void flood(const struct pass *pass, struct frame *frame)
{
    frame->fate.reason = RL_DROP_FLOW_PORT;
    for (unsigned place = 0; place < pass->settings->port_limit; place++) {
        const struct rl_switch_port *port = &pass->settings->ports[place];

        if (port->number && port != pass->ingress && is_live(pass, port))
            send_on(pass, frame, port, false);
    }
}

static void send_to_router(struct pass *pass, struct frame *frame, bool last)
{
    struct rte_mbuf *packet;

    if (!pass->ingress || frame->fate.routed) {
        lose(pass, frame, pass->ingress ? RL_DROP_FLOW_LIMIT : RL_DROP_FLOW_PORT);
    } else if ((packet = take(pass, frame, last))) {
        explain(pass, RL_OUTCOME_OUTPUT, RL_OFPP_NORMAL, 0);
        frame->fate.accounted = frame->fate.routed = true;
        pass->routed[pass->routed_count++] = packet;
    }
}

static bool queue_packet_in(const struct pass *pass, const struct frame *frame,
                            enum rl_packet_in_reason reason)
{
    const struct rl_sender sender = {
        .hash = rl_hash_word(pass->core->plane->seed, rl_load_mac(frame->key.macs + RL_ETHER_SOURCE)),
        .interface = rl_stamp_of(frame->packet),
    };
    const size_t size = sizeof(struct rl_packet_in) + frame->packet->data_len;
    const struct rl_flow_op *end = frame->flow ? rl_flow_program(frame->flow) : NULL;
    struct rl_packet_in *record = NULL;
    uint64_t position;

    if (rl_police(&pass->self->policer, &sender, pass->core->now) != RL_RANK_REFUSED)
        record = rl_record_queue_claim(&pass->self->packet_ins, size, &position);
    if (!record)
        return false;
    while (end && end->type != RL_FLOW_OP_END)
        end += end->length;
    record->reason = reason == RL_PACKET_IN_ACTION && end && end->argument ? RL_PACKET_IN_NO_MATCH : reason;
    record->cookie = end ? rl_load64(end + 1) : UINT64_MAX;
    record->table = frame->table;
    record->in_port = pass->in_port;
    record->metadata = rte_be_to_cpu_64(frame->key.metadata);
    record->tunnel_id = rte_be_to_cpu_64(frame->key.tunnel_id);
    record->length = frame->packet->data_len;
    memcpy(record + 1, rl_packet_data(frame->packet), record->length);
    rl_record_queue_commit(&pass->self->packet_ins, position, size);
    return true;
}

static void send_to_controller(const struct pass *pass, struct frame *frame, enum rl_packet_in_reason reason)
{
    if (!pass->settings->packet_ins || (pass->ingress && pass->ingress->config & RL_OFPPC_NO_PACKET_IN)) {
        frame->fate.reason = RL_DROP_NO_CONTROLLER;
    } else if (pass->core->trace || queue_packet_in(pass, frame, reason)) {
        explain(pass, RL_OUTCOME_OUTPUT, RL_OFPP_CONTROLLER, 0);
        pass->core->counters.delivered++;
        frame->fate.accounted = true;
    } else {
        lose(pass, frame, RL_DROP_POLICED_CONTROLLER);
    }
}

/* Runs a bucket's program, or with none the tables, on a frame that the original outlives unchanged. */
static void run_branch(struct pass *pass, struct frame *frame, const struct rl_flow_op *program, bool last)
{
    struct rte_mbuf *packet = take(pass, frame, last);
    struct frame branch = *frame;

    if (!packet)
        return;
    branch.packet = packet;
    branch.flow = NULL;
    branch.written = 0;
    branch.depth += program != NULL;
    if (program)
        run_program(pass, &branch, program);
    else
        run_tables(pass, &branch, 1);
    frame->fate = branch.fate;
    if (last)
        frame->packet = branch.packet;
    else
        rte_pktmbuf_free(branch.packet);
}

static __rte_noinline void output_reserved(struct pass *pass, struct frame *frame, uint32_t number, bool last)
{
    switch (number) {
    case RL_OFPP_TABLE:
        run_branch(pass, frame, NULL, last);
        break;
    case RL_OFPP_NORMAL:
    case RL_OFPP_LOCAL:
        send_to_router(pass, frame, last);
        break;
    case RL_OFPP_CONTROLLER:
        send_to_controller(pass, frame, RL_PACKET_IN_ACTION);
        break;
    default:
        flood(pass, frame);
    }
}

/* Only IN_PORT sends a frame back the way that it came. */
RL_INLINE void output(struct pass *pass, struct frame *frame, uint32_t number, bool last)
{
    const struct rl_switch_port *port =
        number == pass->in_port ? NULL : port_numbered(pass->settings, number);

    if (unlikely(number > RL_OFPP_IN_PORT))
        output_reserved(pass, frame, number, last);
    else
        send_on(pass, frame, number == RL_OFPP_IN_PORT ? pass->ingress : port, last);
}

/* A bucket that watches both a port and a group is live if either is. */
static bool bucket_is_live(const struct pass *pass, struct frame *frame,
                           const struct rl_action_bucket *bucket, unsigned depth)
{
    if (bucket->watch_port == RL_OFPP_ANY ? !bucket->watch_group
                                          : is_live(pass, port_numbered(pass->settings, bucket->watch_port)))
        return true;
    if (!bucket->watch_group || depth == MOST_NESTED_GROUPS || !may_work(pass, frame))
        return false;

    const struct rl_flow_group *watched = pass->objects[bucket->watch_group];

    for (unsigned place = 0; place < watched->bucket_count; place++)
        if (bucket_is_live(pass, frame, &watched->buckets[place], depth + 1))
            return true;
    return false;
}

/* Of its addresses, Ethernet's included, its protocol and its ports. */
static uint64_t hash_conversation(const struct frame *frame, uint64_t seed)
{
    const union rl_flow_key *key = &frame->key;
    uint64_t hash = rl_hash_word(rl_hash_word(seed, key->words[0]), key->words[1]);

    hash = rl_hash_word(hash, (uint64_t)key->ip_proto << 32 | key->ports);
    if (frame->layout.network == RL_HEADER_IP6)
        return rl_hash_addr(rl_hash_addr(hash, RL_IP6, key->ip6_addresses), RL_IP6, key->ip6_addresses + 16);
    return rl_hash_word(hash, rl_load64(key->ip4_addresses));
}

/*
 * By a hash of the conversation, in proportion to the weights. If that bucket is dead it draws again among
 * the live ones, so only a dead bucket's conversations move. Returns `bucket_count` if there is none.
 */
static unsigned select_bucket(const struct pass *pass, struct frame *frame, const struct rl_flow_group *group)
{
    const uint64_t hash = hash_conversation(frame, pass->core->plane->seed + group->counter);
    unsigned chosen = group->bucket_count;
    uint64_t total = 0;

    for (unsigned place = 0; place < group->bucket_count; place++)
        total += group->buckets[place].weight;
    for (unsigned place = 0, lot = (hash >> 32) * total >> 32; total; lot -= group->buckets[place++].weight) {
        if (lot < group->buckets[place].weight) {
            if (bucket_is_live(pass, frame, &group->buckets[place], 0))
                return place;
            break;
        }
    }
    total = 0;
    for (unsigned place = 0; place < group->bucket_count; place++) {
        const struct rl_action_bucket *bucket = &group->buckets[place];

        if (bucket->weight && bucket_is_live(pass, frame, bucket, 0)) {
            total += bucket->weight;
            if ((rl_hash_word(hash, place) >> 32) * total >> 32 < bucket->weight)
                chosen = place;
        }
    }
    return chosen;
}

static __rte_noinline void run_group(struct pass *pass, struct frame *frame,
                                     const struct rl_flow_group *group, bool last)
{
    unsigned place = 0;

    frame->fate.reason = RL_DROP_FLOW_GROUP;
    if (frame->depth == MOST_NESTED_GROUPS)
        lose(pass, frame, RL_DROP_FLOW_LIMIT);
    /* A packet-out may have waited in its queue while its group was deleted. */
    if (!group || frame->depth == MOST_NESTED_GROUPS || !may_work(pass, frame))
        return;
    tally(pass, group->counter, frame);
    if (group->type == RL_FLOW_GROUP_SELECT)
        place = select_bucket(pass, frame, group);
    while (group->type == RL_FLOW_GROUP_FAILOVER && place < group->bucket_count &&
           !bucket_is_live(pass, frame, &group->buckets[place], 0))
        place++;

    const unsigned end = group->type == RL_FLOW_GROUP_ALL ? group->bucket_count : place + 1;

    for (; place < end && place < group->bucket_count; place++) {
        const struct rl_action_bucket *bucket = &group->buckets[place];

        explain(pass, RL_OUTCOME_BUCKET, group->counter, place);
        tally(pass, bucket->counter, frame);
        frame->fate.reason = RL_DROP_FLOW_DROP;
        run_branch(pass, frame, RTE_PTR_ADD(group, bucket->program), last && place + 1 == end);
    }
}

/* Of the bands whose rates the frame exceeds, the fastest applies. A trace is within every rate. */
static __rte_noinline void run_meter(const struct pass *pass, struct frame *frame, struct rl_meter *meter)
{
    const uint64_t units = meter->counts_bytes ? frame->packet->data_len : 1;
    const struct rl_meter_band *exceeded = NULL;

    tally(pass, meter->counter, frame);
    for (unsigned place = 0; place < meter->band_count && !pass->core->trace; place++) {
        struct rl_meter_band *band = &meter->bands[place];

        if (!rl_bucket_pay(&band->paid_until, units * band->price >> RL_METER_PRICE_SHIFT, band->depth,
                           pass->core->now * RL_METER_TICKS))
            exceeded = band;
    }
    if (!exceeded)
        return;
    tally(pass, exceeded->counter, frame);
    if (exceeded->drops)
        drop(pass, frame, RL_DROP_FLOW_METER);
    else
        rl_raise_precedence(exceeded->precedence, frame->packet, &frame->key, &frame->layout);
}

static void run_action(struct pass *pass, struct frame *frame, const struct rl_flow_op *op, bool last)
{
    enum rl_drop failure;

    if (op->type == RL_FLOW_OP_OUTPUT) {
        output(pass, frame, op->argument, last);
    } else if (op->type == RL_FLOW_OP_GROUP) {
        run_group(pass, frame, pass->objects[op->argument], last);
    } else if ((failure = rl_rewrite_frame(op, frame->packet, &frame->key, &frame->layout))) {
        if (failure == RL_DROP_TTL_EXPIRED && pass->settings->invalid_ttl)
            send_to_controller(pass, frame, RL_PACKET_IN_INVALID_TTL);
        drop(pass, frame, failure);
    }
}

static void write_actions(struct frame *frame, const struct rl_flow_op *write)
{
    for (const struct rl_flow_op *op = write + 1; op < write + write->length; op += op->length) {
        frame->action_set[op->type] = op;
        frame->written |= UINT64_C(1) << op->type;
    }
}

/* A group in the set takes the place of its output. */
static void run_action_set(struct pass *pass, struct frame *frame)
{
    frame->flow = NULL;
    while (frame->written && frame->packet) {
        const unsigned type = rl_packet_set_pop(&frame->written);

        run_action(pass, frame, frame->action_set[type], type >= RL_FLOW_OP_GROUP);
        if (type == RL_FLOW_OP_GROUP)
            break;
    }
}

static void run_program(struct pass *pass, struct frame *frame, const struct rl_flow_op *op)
{
    for (; frame->packet; op += op->length) {
        switch (op->type) {
        case RL_FLOW_OP_END:
            if (frame->written)
                run_action_set(pass, frame);
            return;
        case RL_FLOW_OP_GOTO:
            frame->next_table = op->argument;
            return;
        case RL_FLOW_OP_METER:
            run_meter(pass, frame, pass->objects[op->argument]);
            break;
        case RL_FLOW_OP_CLEAR:
            frame->written = 0;
            break;
        case RL_FLOW_OP_WRITE:
            write_actions(frame, op);
            break;
        case RL_FLOW_OP_METADATA:
            frame->key.metadata = (frame->key.metadata & ~rl_load64(op + 2)) | rl_load64(op + 1);
            break;
        default:
            run_action(pass, frame, op, op[op->length].type == RL_FLOW_OP_END && !frame->written);
        }
    }
}

/* Returns whether the frame is to go on to its `next_table`. */
RL_INLINE bool run_flow(struct pass *pass, struct frame *frame, unsigned table, const struct rl_flow *flow)
{
    frame->table = table;
    frame->next_table = NO_TABLE;
    frame->flow = flow;
    explain(pass, RL_OUTCOME_FLOW, flow ? flow->counter : 0, table);
    if (likely(flow)) {
        const struct rl_flow_op *op = rl_flow_program(flow);

        tally(pass, flow->counter, frame);
        if (op[0].type == RL_FLOW_OP_OUTPUT && op[1].type == RL_FLOW_OP_END && !frame->written)
            output(pass, frame, op->argument, true);
        else
            run_program(pass, frame, op);
    } else if (!table && pass->settings->standalone) {
        send_to_router(pass, frame, true);
    } else {
        frame->fate.reason = RL_DROP_FLOW_MISS;
    }
    if (frame->packet && frame->next_table == NO_TABLE)
        discard(pass, frame);
    return frame->packet != NULL;
}

/* A goto leads only to a later table, so each table is searched once, for all the frames that come to it. */
static void run_tables(struct pass *pass, struct frame *frames, unsigned count)
{
    const struct rl_flow_op *action_sets[RL_BURST][RL_FLOW_OP_ACTIONS];
    const union rl_flow_key *keys[RL_BURST];
    const struct rl_flow *flows[RL_BURST];
    unsigned size = count;

    for (unsigned i = 0; i < count; i++) {
        frames[i].action_set = action_sets[i];
        keys[i] = &frames[i].key;
    }
    for (unsigned table = 0, waiting = count; waiting;) {
        unsigned matches = 0;

        rl_flow_table_lookup(&pass->self->tables[table], pass->view, keys, flows, size);
        for (unsigned n = 0; n < size && pass->counters; n++)
            if (flows[n] && ++matches)
                rte_prefetch0(&pass->counters[flows[n]->counter]);
        if (pass->counters) {
            pass->self->lookups[pass->core->index][table].lookups += size;
            pass->self->lookups[pass->core->index][table].matches += matches;
        }
        for (unsigned n = 0; n < size; n++)
            waiting -= !run_flow(pass, (struct frame *)keys[n], table, flows[n]);
        table = NO_TABLE;
        for (unsigned i = 0; waiting && i < count; i++) {
            if (!frames[i].packet || frames[i].next_table > table)
                continue;
            size = frames[i].next_table < table ? 0 : size;
            table = frames[i].next_table;
            keys[size++] = &frames[i].key;
        }
    }
}
// NOLINTEND(misc-no-recursion)

static struct pass begin_pass(struct rl_core *core, struct rte_mbuf **routed)
{
    struct rl_switch *self = rl_switch_of(core->plane);
    const unsigned view = rl_acquire(self->view);

    return (struct pass){
        .core = core,
        .self = self,
        .view = view,
        .objects = self->objects[view],
        .settings = self->objects[view][0],
        .counters = core->trace ? NULL : self->counters + (size_t)core->index * RL_MAX_FLOW_COUNTERS,
        .routed = routed,
    };
}

RL_INLINE void begin_frame(struct frame *frame, struct rte_mbuf *packet, uint32_t in_port)
{
    frame->key.in_port = frame->key.in_phy_port = rte_cpu_to_be_32(in_port);
    frame->key.metadata = frame->key.tunnel_id = 0;
    frame->packet = packet;
    frame->written = 0;
    frame->fate = (struct fate){.reason = RL_DROP_FLOW_DROP};
    frame->arrived_length = packet->data_len;
    frame->depth = 0;
    rl_parse_frame(packet, &frame->key, &frame->layout);
}

unsigned rl_switch_frames(struct rl_core *core, uint16_t port, struct rte_mbuf **packets, unsigned count)
{
    struct pass pass = begin_pass(core, packets);
    struct frame frames[RL_BURST];
    unsigned size = 0;
    uint64_t bytes = 0;

    if (!pass.settings || !pass.settings->ports[port].number)
        return count;
    pass.ingress = &pass.settings->ports[port];
    pass.in_port = pass.ingress->number;

    const uint16_t iif = pass.ingress->interface;

    if (!rl_core_interface(core, iif)->up)
        return count; /* for the first stage to drop */
    if (pass.ingress->config & (RL_OFPPC_PORT_DOWN | RL_OFPPC_NO_RECV)) {
        core->counters.processed += count;
        rl_drop_at_port(core, port, packets, count, RL_DROP_FLOW_PORT);
        return 0;
    }
    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *packet = packets[i];

        rl_packet_stamp(packet, iif);
        bytes += packet->data_len;
        if (unlikely(packet->data_len < RL_ETHER_SIZE)) {
            rl_drop(core, packet, RL_DROP_TRUNCATED);
            continue;
        }
        begin_frame(&frames[size], packet, pass.in_port);
        if (unlikely(frames[size].layout.fragment) && pass.settings->drop_fragments)
            rl_drop(core, packet, RL_DROP_FLOW_FRAGMENT);
        else
            size++;
    }
    run_tables(&pass, frames, size);

    /* The stages count what they are given. */
    for (unsigned i = 0; pass.routed_count && i < size; i++)
        bytes -= frames[i].fate.routed ? frames[i].arrived_length : 0;
    core->counters.processed += count - pass.routed_count;
    rl_tally_add(&core->interfaces[iif].rx, count - pass.routed_count, bytes);
    return pass.routed_count;
}

static void send_packet_out(struct rl_core *core, const struct rl_packet_out *out)
{
    struct rte_mbuf *packet = rl_packet_copy(RTE_PTR_ADD(out + 1, out->program_size), out->length);
    struct pass pass = begin_pass(core, &packet);
    struct frame frame = {.table = NO_TABLE};

    if (!packet) {
        core->counters.drops[RL_DROP_NO_BUFFER]++;
        return;
    }
    pass.in_port = out->in_port;
    pass.ingress = port_numbered(pass.settings, out->in_port);
    core->counters.processed++;
    begin_frame(&frame, packet, out->in_port);
    run_program(&pass, &frame, (const struct rl_flow_op *)(out + 1));
    if (frame.packet)
        discard(&pass, &frame);
    if (pass.routed_count)
        core->plane->stages(core, core->bursts, pass.ingress - pass.settings->ports, &packet, 1);
}

unsigned rl_switch_packet_outs(struct rl_core *core, uint64_t *deadline __rte_unused)
{
    struct rl_record_queue *queue = &rl_switch_of(core->plane)->packet_outs;
    const struct rl_packet_out *out;
    unsigned count = 0;

    for (; !core->index && count < RL_BURST && (out = rl_record_queue_at(queue, queue->tail)); count++) {
        send_packet_out(core, out);
        rl_record_queue_pop(queue);
    }
    return count;
}

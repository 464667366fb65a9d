/*
 * Takes frames through the flow tables, a burst at a time, and runs their flows' programs.
 *
 * An output or a group gets a copy of the frame, unless nothing follows it. A frame of which nothing has
 * left is dropped for the last reason that it met.
 */
#include "features/openflow/pass.h"
#include "features/openflow/rewrite.h"

#define NO_TABLE 0xff

// NOLINTBEGIN(misc-no-recursion): groups nest to RL_MOST_NESTED_GROUPS, and only a packet-out outputs to
// TABLE
static void run_program(struct rl_pass *pass, struct rl_frame_state *frame, const struct rl_flow_op *op);
static void run_tables(struct rl_pass *pass, struct rl_frame_state *frames, unsigned count);

RL_INLINE void tally(const struct rl_pass *pass, uint32_t counter, const struct rl_frame_state *frame)
{
    if (unlikely(!pass->counters))
        return;
    pass->counters[counter].packets++;
    pass->counters[counter].bytes += frame->packet->data_len;
    pass->counters[counter].used = pass->core->now;
}

RL_INLINE void explain(const struct rl_pass *pass, enum rl_outcome outcome, uint32_t number, uint32_t place)
{
    const struct rl_trace *trace = pass->core->trace;

    if (unlikely(trace))
        trace->on_step(trace->context, &(struct rl_trace_step){number, outcome, place});
}

static void discard(const struct rl_pass *pass, struct rl_frame_state *frame)
{
    if (!frame->fate.accounted)
        rl_lose_copy(pass, frame, frame->fate.reason);
    rte_pktmbuf_free(frame->packet);
    frame->packet = NULL;
}

static void drop(const struct rl_pass *pass, struct rl_frame_state *frame, enum rl_drop reason)
{
    rl_lose_copy(pass, frame, reason);
    discard(pass, frame);
}

static struct rte_mbuf *copy(const struct rl_pass *pass, struct rl_frame_state *frame)
{
    if (!rl_may_work(pass, frame))
        return NULL;

    struct rte_mbuf *packet = rl_packet_copy(rl_packet_data(frame->packet), frame->packet->data_len);

    if (packet)
        rl_packet_stamp(packet, rl_stamp_of(frame->packet));
    else
        rl_lose_copy(pass, frame, RL_DROP_NO_BUFFER);
    return packet;
}

/* The frame's own packet if this is its `last` use, or else a copy, which may be NULL. */
RL_INLINE struct rte_mbuf *take(const struct rl_pass *pass, struct rl_frame_state *frame, bool last)
{
    struct rte_mbuf *packet = frame->packet;

    if (!last)
        return copy(pass, frame);
    frame->packet = NULL;
    return packet;
}

RL_INLINE void send_on(const struct rl_pass *pass, struct rl_frame_state *frame,
                       const struct rl_switch_port *port, bool last)
{
    const struct rl_interface *interface = port ? rl_core_interface(pass->core, port->interface) : NULL;

    if (unlikely(!interface || !interface->up || port->config & (RL_OFPPC_PORT_DOWN | RL_OFPPC_NO_FWD))) {
        frame->fate.reason = RL_DROP_FLOW_PORT;
        return;
    }
    /* A port has room for two tags beside its MTU, and a frame may have any number. */
    const unsigned header = RTE_MIN(frame->layout.network_at, RL_ETHER_SIZE + RL_MOST_TAGS * RL_VLAN_SIZE);

    if (unlikely(frame->packet->data_len - header > interface->mtu)) {
        rl_lose_copy(pass, frame, RL_DROP_TOO_BIG);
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

static void flood(const struct rl_pass *pass, struct rl_frame_state *frame)
{
    frame->fate.reason = RL_DROP_FLOW_PORT;
    for (unsigned place = 0; place < pass->settings->port_limit; place++) {
        const struct rl_switch_port *port = &pass->settings->ports[place];

        if (port->number && port != pass->ingress && rl_port_is_live(pass, port))
            send_on(pass, frame, port, false);
    }
}

static void send_to_router(struct rl_pass *pass, struct rl_frame_state *frame, bool last)
{
    struct rte_mbuf *packet;

    if (!pass->ingress || frame->fate.routed) {
        rl_lose_copy(pass, frame, pass->ingress ? RL_DROP_FLOW_LIMIT : RL_DROP_FLOW_PORT);
    } else if ((packet = take(pass, frame, last))) {
        explain(pass, RL_OUTCOME_OUTPUT, RL_OFPP_NORMAL, 0);
        frame->fate.accounted = frame->fate.routed = true;
        pass->routed[pass->routed_count++] = packet;
    }
}

static void send_to_controller(const struct rl_pass *pass, struct rl_frame_state *frame,
                               enum rl_packet_in_reason reason)
{
    if (!pass->settings->packet_ins || (pass->ingress && pass->ingress->config & RL_OFPPC_NO_PACKET_IN)) {
        frame->fate.reason = RL_DROP_NO_CONTROLLER;
    } else if (pass->core->trace || rl_queue_packet_in(pass, frame, reason)) {
        explain(pass, RL_OUTCOME_OUTPUT, RL_OFPP_CONTROLLER, 0);
        pass->core->counters.delivered++;
        frame->fate.accounted = true;
    } else {
        rl_lose_copy(pass, frame, RL_DROP_POLICED_CONTROLLER);
    }
}

/* Runs a bucket's program, or with none the tables, on a frame that the original outlives unchanged. */
static void run_branch(struct rl_pass *pass, struct rl_frame_state *frame, const struct rl_flow_op *program,
                       bool last)
{
    struct rte_mbuf *packet = take(pass, frame, last);
    struct rl_frame_state branch = *frame;
    const struct rl_flow_op *action_set[RL_FLOW_OP_ACTIONS];

    if (!packet)
        return;
    branch.packet = packet;
    branch.flow = NULL;
    branch.written = 0;
    branch.action_set = action_set;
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

static __rte_noinline void output_reserved(struct rl_pass *pass, struct rl_frame_state *frame,
                                           uint32_t number, bool last)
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
RL_INLINE void output(struct rl_pass *pass, struct rl_frame_state *frame, uint32_t number, bool last)
{
    const struct rl_switch_port *port =
        number == pass->in_port ? NULL : rl_port_numbered(pass->settings, number);

    if (unlikely(number > RL_OFPP_IN_PORT))
        output_reserved(pass, frame, number, last);
    else
        send_on(pass, frame, number == RL_OFPP_IN_PORT ? pass->ingress : port, last);
}

static __rte_noinline void run_group(struct rl_pass *pass, struct rl_frame_state *frame,
                                     const struct rl_flow_group *group, bool last)
{
    frame->fate.reason = RL_DROP_FLOW_GROUP;
    if (frame->depth == RL_MOST_NESTED_GROUPS)
        rl_lose_copy(pass, frame, RL_DROP_FLOW_LIMIT);
    /* A packet-out may have waited in its queue while its group was deleted. */
    if (!group || frame->depth == RL_MOST_NESTED_GROUPS || !rl_may_work(pass, frame))
        return;
    tally(pass, group->counter, frame);

    unsigned place = rl_first_bucket(pass, frame, group);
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
static __rte_noinline void run_meter(const struct rl_pass *pass, struct rl_frame_state *frame,
                                     struct rl_meter *meter)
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

static void run_action(struct rl_pass *pass, struct rl_frame_state *frame, const struct rl_flow_op *op,
                       bool last)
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

static void write_actions(struct rl_frame_state *frame, const struct rl_flow_op *write)
{
    for (const struct rl_flow_op *op = write + 1; op < write + write->length; op += op->length) {
        frame->action_set[op->type] = op;
        frame->written |= UINT64_C(1) << op->type;
    }
}

/* A group in the set takes the place of its output. */
static void run_action_set(struct rl_pass *pass, struct rl_frame_state *frame)
{
    frame->flow = NULL;
    while (frame->written && frame->packet) {
        const unsigned type = rl_packet_set_pop(&frame->written);

        run_action(pass, frame, frame->action_set[type], type >= RL_FLOW_OP_GROUP);
        if (type == RL_FLOW_OP_GROUP)
            break;
    }
}

static void run_program(struct rl_pass *pass, struct rl_frame_state *frame, const struct rl_flow_op *op)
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
RL_INLINE bool run_flow(struct rl_pass *pass, struct rl_frame_state *frame, unsigned table,
                        const struct rl_flow *flow)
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
static void run_tables(struct rl_pass *pass, struct rl_frame_state *frames, unsigned count)
{
    const union rl_flow_key *keys[RL_BURST];
    const struct rl_flow *flows[RL_BURST];
    unsigned size = count;

    for (unsigned i = 0; i < count; i++)
        keys[i] = &frames[i].key;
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
            waiting -= !run_flow(pass, (struct rl_frame_state *)keys[n], table, flows[n]);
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

static struct rl_pass begin_pass(struct rl_core *core, struct rte_mbuf **routed)
{
    struct rl_switch *self = rl_switch_of(core->plane);
    const unsigned view = rl_acquire(self->view);

    return (struct rl_pass){
        .core = core,
        .self = self,
        .view = view,
        .objects = self->objects[view],
        .settings = self->objects[view][0],
        .counters = core->trace ? NULL : self->counters + (size_t)core->index * RL_MAX_FLOW_COUNTERS,
        .routed = routed,
    };
}

RL_INLINE void begin_frame(struct rl_frame_state *frame, struct rte_mbuf *packet, uint32_t in_port)
{
    frame->key.in_port = frame->key.in_phy_port = rte_cpu_to_be_32(in_port);
    frame->key.metadata = frame->key.tunnel_id = 0;
    frame->packet = packet;
    frame->written = 0;
    frame->fate = (struct rl_frame_fate){.reason = RL_DROP_FLOW_DROP};
    frame->arrived_length = packet->data_len;
    frame->depth = 0;
    rl_parse_frame(packet, &frame->key, &frame->layout);
}

unsigned rl_switch_frames(struct rl_core *core, uint16_t port, struct rte_mbuf **packets, unsigned count)
{
    struct rl_pass pass = begin_pass(core, packets);
    struct rl_frame_state frames[RL_BURST];
    const struct rl_flow_op *action_sets[RL_BURST][RL_FLOW_OP_ACTIONS];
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
        frames[size].action_set = action_sets[size];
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
    struct rl_pass pass = begin_pass(core, &packet);
    struct rl_frame_state frame = {.table = NO_TABLE};

    if (!packet) {
        core->counters.drops[RL_DROP_NO_BUFFER]++;
        return;
    }
    pass.in_port = out->in_port;
    pass.ingress = rl_port_numbered(pass.settings, out->in_port);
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

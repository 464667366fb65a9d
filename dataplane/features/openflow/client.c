/* The feature, and the writer's side of the switch. */
#include "features/openflow/client.h"

#include "base/error.h"
#include "base/memory.h"
#include "features/openflow/switch.h"
#include "runtime/internal.h"

#include <errno.h>
#include <stdlib.h>

#define QUEUE_SIZE (4 << 20)
#define LONGEST_PACKET_OUT 16384 /* with its program; a record_queue takes no more */
#define BOTH_VIEWS 3

static size_t counters_size(const struct rl_plane *plane)
{
    return sizeof(struct rl_flow_counter) * RL_MAX_FLOW_COUNTERS * plane->worker_count;
}

/* Before each change. A router that never has one spends nothing on the switch. */
static struct rl_switch *begin_change(struct rl_plane *plane)
{
    struct rl_switch *self = rl_switch_of(plane);

    if (!self->counters && !(self->counters = rl_map(counters_size(plane), 0, "flows")))
        return NULL;
    self->deferred.rcu = plane->state.rcu;
    self->draft = !self->view;
    self->changed = true;
    return self;
}

/* Makes room for one flow's going and another's coming. */
static int reserve_journal(struct rl_switch *self)
{
    const size_t capacity = 2 * self->journal_capacity + 64;

    if (self->journal_count + 2 <= self->journal_capacity)
        return 0;

    void *grown = reallocarray(self->journal, capacity, sizeof(*self->journal));

    if (!grown)
        return rl_fail_memory("a flow");
    self->journal = grown;
    self->journal_capacity = capacity;
    return 0;
}

int rl_router_put_flow(struct rl_router *router, uint8_t table, uint16_t priority,
                       const uint8_t value[RL_MATCH_SIZE], const uint8_t mask[RL_MATCH_SIZE],
                       uint32_t counter, const void *program, size_t size)
{
    const union rl_flow_key key = rl_flow_key_of(value);
    const union rl_flow_key key_mask = rl_flow_key_of(mask);
    struct rl_switch *self = begin_change(&router->plane);
    struct rl_subtable *subtable =
        self ? rl_subtable_get(&self->tables[table], &key_mask, router->plane.seed) : NULL;

    if (!subtable || reserve_journal(self))
        return -rl_error_code();

    struct rl_flow *old = rl_subtable_find(subtable, &key, priority, self->draft);

    if (size) {
        struct rl_flow *flow = rl_flow_create(subtable, &key, priority, program, size);

        if (!flow || rl_subtable_link(subtable, flow, &self->deferred)) {
            free(flow);
            return -ENOMEM;
        }
        flow->counter = counter;
        rl_publish(flow->views, 1U << self->draft);
        self->journal[self->journal_count++] = (struct rl_changed_flow){subtable, flow};
    }
    if (old && old->views == BOTH_VIEWS)
        self->journal[self->journal_count++] = (struct rl_changed_flow){subtable, old};
    if (old)
        rl_publish(old->views, old->views & ~(1U << self->draft));
    return 0;
}

int rl_router_put_switch_object(struct rl_router *router, uint32_t place, const void *object, size_t size)
{
    struct rl_switch *self = begin_change(&router->plane);
    void *copy = self && size ? rl_allocate_aligned(size, "the switch") : NULL;

    if (!self || (size && !copy))
        return -ENOMEM;
    if (self->objects[self->draft][place] != self->objects[self->view][place])
        free(self->objects[self->draft][place]);
    self->objects[self->draft][place] = copy ? memcpy(copy, object, size) : NULL;
    self->object_limit = RTE_MAX(self->object_limit, place + 1);
    return 0;
}

static int order_tables(struct rl_switch *self)
{
    for (unsigned table = 0; table < RL_FLOW_TABLES; table++)
        if (rl_flow_table_order(&self->tables[table], &self->deferred))
            return -ENOMEM;
    return 0;
}

/* The workers pause only for a transaction that changes the router too. */
static int prepare(struct rl_plane *plane)
{
    struct rl_switch *self = rl_switch_of(plane);
    const struct rl_state *state = &plane->state;

    if (!self->changed)
        return 0;
    if (order_tables(self))
        return -ENOMEM;
    return state->interfaces.staged_count || state->routes.journal_count || state->staged.policies[RL_IP4] ||
           state->staged.neighbour_count;
}

static void publish(struct rl_plane *plane)
{
    struct rl_switch *self = rl_switch_of(plane);

    if (!self->changed)
        return;

    const struct rl_switch_settings *settings = self->objects[self->draft][0];

    rl_publish(self->view, self->draft);
    rl_feature_attach(&plane->features, &rl_openflow_feature, RL_POINT_PORT_IN,
                      settings && settings->port_limit);
}

/* Makes the other view the same as the one in force. No worker may be reading it. */
static void settle(struct rl_switch *self)
{
    void **kept = self->objects[self->view];
    void **other = self->objects[!self->view];
    size_t gone = 0;

    for (unsigned place = 0; place < self->object_limit; place++) {
        if (other[place] != kept[place]) {
            free(other[place]);
            other[place] = kept[place];
        }
    }
    for (size_t i = 0; i < self->journal_count; i++) {
        const struct rl_changed_flow changed = self->journal[i];

        if (changed.flow->views >> self->view & 1) {
            rl_publish(changed.flow->views, BOTH_VIEWS);
        } else {
            rl_subtable_unlink(changed.subtable, changed.flow);
            self->journal[gone++] = changed;
        }
    }
    order_tables(self);
    if (gone || self->deferred.first)
        rl_rcu_wait(self->deferred.rcu);
    while (gone)
        free(self->journal[--gone].flow);
    rl_defer_queue_reclaim(&self->deferred);
    self->journal_count = 0;
    self->changed = false;
}

int rl_router_commit_switch(struct rl_router *router)
{
    struct rl_switch *self = rl_switch_of(&router->plane);

    if (!self->changed)
        return 0;
    if (order_tables(self))
        return -ENOMEM;
    publish(&router->plane);
    rl_rcu_wait(self->deferred.rcu);
    settle(self);
    return 0;
}

void rl_router_roll_back_switch(struct rl_router *router)
{
    if (rl_switch_of(&router->plane)->changed)
        settle(rl_switch_of(&router->plane));
}

struct rl_flow_counter rl_router_flow_counter(struct rl_router *router, uint32_t counter)
{
    const struct rl_flow_counter *counters = rl_switch_of(&router->plane)->counters;
    struct rl_flow_counter sum = {0};

    for (size_t worker = 0; counters && worker < router->plane.worker_count; worker++) {
        const struct rl_flow_counter *own = &counters[worker * RL_MAX_FLOW_COUNTERS + counter];
        const uint64_t used = rl_acquire(own->used);

        sum.packets += rl_acquire(own->packets);
        sum.bytes += rl_acquire(own->bytes);
        sum.used = RTE_MAX(sum.used, used);
    }
    return sum;
}

void rl_router_clear_flow_counter(struct rl_router *router, uint32_t counter)
{
    struct rl_flow_counter *counters = rl_switch_of(&router->plane)->counters;

    for (size_t worker = 0; counters && worker < router->plane.worker_count; worker++)
        counters[worker * RL_MAX_FLOW_COUNTERS + counter] = (struct rl_flow_counter){0};
}

struct rl_table_counter rl_router_table_counter(struct rl_router *router, uint8_t table)
{
    const struct rl_switch *self = rl_switch_of(&router->plane);
    struct rl_table_counter sum = {0};

    for (size_t worker = 0; worker < router->plane.worker_count; worker++) {
        sum.matches += rl_acquire(self->lookups[worker][table].matches);
        sum.lookups += rl_acquire(self->lookups[worker][table].lookups);
    }
    return sum;
}

int rl_router_packet_out(struct rl_router *router, uint32_t in_port, const void *program, size_t size,
                         const void *frame, size_t length)
{
    struct rl_record_queue *queue = &rl_switch_of(&router->plane)->packet_outs;
    const size_t whole = sizeof(struct rl_packet_out) + size + length;
    uint64_t position;

    if (length < RL_ETHER_SIZE || length > RL_MAX_FRAME)
        return rl_fail(EINVAL, "a frame has %d to %d bytes, not %zu", RL_ETHER_SIZE, RL_MAX_FRAME, length);
    if (whole > LONGEST_PACKET_OUT)
        return rl_fail(EINVAL, "a frame of %zu bytes cannot have so many actions", length);
    if ((!queue->bytes && rl_record_queue_init(queue, QUEUE_SIZE)) || !rl_pool_provide(length))
        return -rl_error_code();

    struct rl_packet_out *out = rl_record_queue_claim(queue, whole, &position);

    if (!out)
        return rl_fail(ENOSPC, "too many packet-outs are waiting");
    out->in_port = in_port;
    out->program_size = size;
    out->length = length;
    memcpy(mempcpy(out + 1, program, size), frame, length);
    rl_record_queue_commit(queue, position, whole);
    rl_feature_attach(&router->plane.features, &rl_openflow_feature, RL_POINT_TIMER, true);
    rl_core_wake(router->plane.workers[0]);
    return 0;
}

static void release(struct rl_plane *plane)
{
    struct rl_switch *self = rl_switch_of(plane);

    for (unsigned table = 0; self->counters && table < RL_FLOW_TABLES; table++)
        rl_flow_table_release(&self->tables[table]);
    for (unsigned place = 0; place < self->object_limit; place++)
        free(self->objects[0][place]);
    free(self->journal);
    rl_unmap(self->counters, counters_size(plane));
    rl_record_queue_release(&self->packet_ins);
    rl_record_queue_release(&self->packet_outs);
}

const struct rl_feature rl_openflow_feature = {
    .at[RL_POINT_PORT_IN].frames = rl_switch_frames,
    .at[RL_POINT_TIMER].timer = rl_switch_packet_outs,
    .state_size = sizeof(struct rl_switch),
    .switches = true,
    .prepare = prepare,
    .publish = publish,
    .release = release,
};

#include "state/nexthop.h"

#include "base/error.h"
#include "base/memory.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#define POINTERS_SIZE (RL_MAX_GROUPS * sizeof(void *))
#define REJECT(why)                                          \
    {                                                        \
        .kind = RL_ADJACENCY_REJECT, .reason = RL_DROP_##why \
    }

/* Never written, so all routers share them. */
static struct rl_adjacency fixed_targets[RL_FIXED_GROUPS] = {
    [RL_GROUP_MISS] = REJECT(NO_ROUTE),
    [RL_GROUP_THROW] = REJECT(NO_ROUTE),
    [RL_GROUP_BLACKHOLE_RULE] = REJECT(BLACKHOLE_RULE),
    [RL_GROUP_UNREACHABLE_RULE] = REJECT(UNREACHABLE_RULE),
    [RL_GROUP_PROHIBIT_RULE] = REJECT(PROHIBIT_RULE),
    [RL_GROUP_CLAIMED] = {.kind = RL_ADJACENCY_CLAIMED, .reason = RL_DROP_NO_ROUTE},
};

static struct rl_adjacency targets_by_type[] = {
    [RL_ROUTE_UNICAST] = REJECT(NEXTHOP_DOWN),
    [RL_ROUTE_LOCAL] = {.kind = RL_ADJACENCY_LOCAL},
    [RL_ROUTE_BROADCAST] = {.kind = RL_ADJACENCY_LOCAL, .reason = RL_DROP_MULTICAST},
    [RL_ROUTE_BLACKHOLE] = REJECT(BLACKHOLE_ROUTE),
    [RL_ROUTE_UNREACHABLE] = REJECT(UNREACHABLE_ROUTE),
    [RL_ROUTE_PROHIBIT] = REJECT(PROHIBIT_ROUTE),
    [RL_ROUTE_THROW] = REJECT(NO_ROUTE),
    [RL_ROUTE_UNRESOLVED] = {.kind = RL_ADJACENCY_KERNEL},
    [RL_ROUTE_KERNEL] = {.kind = RL_ADJACENCY_KERNEL},
    [RL_ROUTE_MANAGEMENT] = REJECT(MANAGEMENT),
    [RL_ROUTE_VRF] = {.kind = RL_ADJACENCY_VRF, .reason = RL_DROP_NO_ROUTE},
};

int rl_nexthops_init(struct rl_nexthops *nexthops, const struct rl_interfaces *interfaces,
                     struct rte_rcu_qsbr *rcu, uint64_t seed)
{
    pthread_mutex_init(&nexthops->lock, NULL);
    nexthops->interfaces = interfaces;
    nexthops->deferred.rcu = rcu;
    nexthops->adjacencies.seed = seed;
    nexthops->adjacencies.deadline = RL_NEVER;
    nexthops->targets = rl_map(POINTERS_SIZE, POINTERS_SIZE, "next hops");
    nexthops->groups = rl_map(POINTERS_SIZE, POINTERS_SIZE, "next hops");
    if (!nexthops->targets || !nexthops->groups || rl_ids_init(&nexthops->ids, RL_MAX_GROUPS))
        return -ENOMEM;
    nexthops->ids.fresh = RL_BYTE_VALUES;
    for (uint32_t id = RL_BYTE_VALUES - 1; id >= RL_FIXED_GROUPS; id--)
        nexthops->small_ids[nexthops->small_id_count++] = id;
    for (uint32_t id = 0; id < RL_FIXED_GROUPS; id++)
        nexthops->targets[id] = &fixed_targets[id];

    /* Throw routes all name this one, so that the rule walk knows them by their leaves. */
    struct rl_group *throw = rl_allocate(sizeof(*throw), "next hops");

    if (!throw)
        return -ENOMEM;
    *throw = (struct rl_group){.type = RL_ROUTE_THROW, .alive = true, .routable = true, .routes = 1};
    nexthops->groups[RL_GROUP_THROW] = throw;
    return 0;
}

static void set_target(struct rl_nexthops *nexthops, uint32_t id, void *target)
{
    struct rl_ecmp *old = (struct rl_ecmp *)rl_target_ecmp(nexthops->targets[id]);

    rl_publish(nexthops->targets[id], target);
    if (old) {
        rl_defer_queue_add(&nexthops->deferred, &old->retired, old);
        rl_defer_queue_reclaim(&nexthops->deferred);
    }
}

/*
 * Weighted rendezvous hashing: each bucket goes to the member that draws the best score for it. A score
 * depends on nothing but the member and the bucket, so when a member leaves only its own buckets move,
 * even if the routing daemon expresses that as a new group.
 */
static void deal_buckets(struct rl_ecmp *ecmp, const uint32_t *weights, uint64_t seed)
{
    float best[RL_ECMP_BUCKETS];

    for (unsigned m = 0; m < ecmp->count; m++) {
        const struct rl_adjacency *member = ecmp->members[m];
        const uint64_t identity =
            rl_hash_word(rl_hash_addr(seed, member->addr.family, member->addr.bytes), member->interface);

        for (unsigned bucket = 0; bucket < RL_ECMP_BUCKETS; bucket++) {
            const uint64_t draw = rl_hash_word(rl_hash_word(identity, bucket), identity) >> 40;
            const float score = logf((float)(draw + 1) * 0x1p-24F) / (float)weights[m];

            if (m == 0 || score > best[bucket]) {
                best[bucket] = score;
                ecmp->buckets[bucket] = (uint8_t)m;
            }
        }
    }
}

static void *target_for(const struct rl_nexthops *nexthops, const struct rl_group *group)
{
    struct rl_adjacency *live[RL_MAX_MEMBERS];
    uint32_t weights[RL_MAX_MEMBERS];
    unsigned count = 0;

    for (unsigned m = 0; m < group->member_count; m++) {
        if (group->members[m].alive) {
            live[count] = group->members[m].adjacency;
            weights[count++] = group->members[m].weight;
        }
    }
    if (!count)
        return &targets_by_type[group->type];

    /* Without memory for the buckets, one member is better than none. */
    struct rl_ecmp *ecmp = count > 1 ? malloc(sizeof(*ecmp) + count * sizeof(void *)) : NULL;

    if (!ecmp)
        return live[0];
    ecmp->count = count;
    memcpy(ecmp->members, live, count * sizeof(void *));
    deal_buckets(ecmp, weights, nexthops->adjacencies.seed);
    return (char *)ecmp + RL_TARGET_ECMP;
}

static void group_refresh(struct rl_nexthops *nexthops, uint32_t id, bool changed)
{
    struct rl_group *group = nexthops->groups[id];
    bool alive = group->type != RL_ROUTE_UNICAST;

    for (unsigned m = 0; m < group->member_count; m++) {
        struct rl_member *member = &group->members[m];
        const bool running = rl_interface_is_running(nexthops->interfaces, member->adjacency->interface);

        changed |= running != member->alive;
        member->alive = running;
        alive |= running;
    }
    if (changed)
        set_target(nexthops, id, target_for(nexthops, group));
    if (alive != group->alive) {
        rl_publish(nexthops->lagging, true);
        rl_publish(group->alive, alive);
        rl_publish(nexthops->flapped, true);
    }
}

void rl_nexthops_refresh(struct rl_nexthops *nexthops)
{
    /* Groups first, so that flows have moved off a member before it stops accepting them. */
    for (uint32_t id = RL_FIXED_GROUPS; id < nexthops->ids.fresh; id++)
        if (nexthops->groups[id])
            group_refresh(nexthops, id, false);
    RL_FOREACH_NEIGHBOUR(adjacency, &nexthops->adjacencies)
        rl_adjacency_refresh(adjacency, nexthops->interfaces);
    rl_publish(nexthops->adjacencies.deadline, 0);
}

static void release_members(struct rl_nexthops *nexthops, struct rl_member *members, unsigned count)
{
    for (unsigned m = 0; m < count; m++)
        if (--members[m].adjacency->references == 0)
            rl_publish(nexthops->adjacencies.deadline, 0);
    free(members);
}

/* Keeps the counts by which workers skip what no group needs. `step` is 1 or -1. */
static void count_group(struct rl_nexthops *nexthops, const struct rl_group *group, int step)
{
    rl_publish(nexthops->refined, nexthops->refined + step * (group->onward || group->mtu));
    rl_publish(nexthops->lacking, nexthops->lacking + step * group->kernel_lacks);
}

static int group_define(struct rl_nexthops *nexthops, uint32_t id, const struct rl_group_spec *spec,
                        const struct rl_table *onward)
{
    struct rl_group *group = nexthops->groups[id];
    const struct rl_group old = *group;
    const unsigned count = spec->type == RL_ROUTE_UNICAST ? spec->member_count : 0;
    struct rl_member *members = rl_allocate(count * sizeof(*members), "next hops");

    if (!members)
        return -ENOMEM;
    for (unsigned m = 0; m < count; m++) {
        struct rl_adjacency *adjacency =
            rl_adjacency_get(&nexthops->adjacencies, nexthops->interfaces, spec->members[m].interface,
                             &spec->members[m].gateway);

        if (!adjacency) {
            release_members(nexthops, members, m);
            return -ENOMEM;
        }
        if (adjacency->references++ == 0) {
            adjacency->wanted = true;
            rl_publish(nexthops->adjacencies.deadline, 0);
        }
        members[m] = (struct rl_member){.adjacency = adjacency, .weight = spec->members[m].weight};
    }
    group->type = spec->type;
    group->source = spec->source;
    group->members = members;
    group->member_count = count;
    rl_publish(group->onward, onward);
    rl_publish(group->mtu, spec->mtu);
    rl_publish(group->kernel_lacks, spec->kernel_lacks);
    count_group(nexthops, group, 1);
    count_group(nexthops, &old, -1);
    group_refresh(nexthops, id, true);
    release_members(nexthops, old.members, old.member_count);
    return 0;
}

static void suspect(struct rl_nexthops *nexthops, uint32_t id)
{
    struct rl_group *group = nexthops->groups[id];

    if (!group->suspect) {
        group->suspect = true;
        group->next_suspect = nexthops->suspects;
        nexthops->suspects = id;
    }
}

/* Whether it leads to a gateway, into a tunnel or to a blackhole, as most of a large table does. */
static bool is_for_many(const struct rl_nexthops *nexthops, const struct rl_group_spec *spec)
{
    if (!spec->member_count)
        return spec->type == RL_ROUTE_BLACKHOLE;

    const struct rl_interface *interface = rl_interface_get(nexthops->interfaces, spec->members->interface);

    return !rl_addr_is_unspecified(&spec->members->gateway) || (interface && interface->type->output);
}

/* Ids that fit a byte root are kept for such groups. Returns 0 for none. */
static uint32_t take_id(struct rl_nexthops *nexthops, const struct rl_group_spec *spec)
{
    const bool small = nexthops->small_id_count && is_for_many(nexthops, spec);
    const uint32_t id = small ? 0 : rl_ids_take(&nexthops->ids);

    return id || !nexthops->small_id_count ? id : nexthops->small_ids[--nexthops->small_id_count];
}

static void free_id(struct rl_nexthops *nexthops, uint32_t id)
{
    if (id < RL_BYTE_VALUES) {
        nexthops->small_ids[nexthops->small_id_count++] = id;
    } else {
        rl_ids_retire(&nexthops->ids, id);
        rl_ids_recycle(&nexthops->ids);
    }
}

int64_t rl_group_create(struct rl_nexthops *nexthops, const struct rl_group_spec *spec,
                        const struct rl_table *onward)
{
    if (spec->type == RL_ROUTE_THROW)
        return RL_GROUP_THROW;

    struct rl_group *group = rl_allocate(sizeof(*group), "next hops");

    if (!group)
        return -ENOMEM;
    group->alive = true; /* as most are, and only a change wakes the tables */

    pthread_mutex_lock(&nexthops->lock);
    const uint32_t id = take_id(nexthops, spec);
    int result;

    if (id) {
        nexthops->groups[id] = group;
        suspect(nexthops, id);
        result = group_define(nexthops, id, spec, onward);
    } else {
        free(group);
        result = rl_fail(ENOSPC, "a router has at most %u distinct sets of next hops", RL_MAX_GROUPS);
    }
    pthread_mutex_unlock(&nexthops->lock);
    return result ? result : (int64_t)id;
}

int rl_group_redefine(struct rl_nexthops *nexthops, uint32_t id, const struct rl_group_spec *spec,
                      const struct rl_table *onward)
{
    pthread_mutex_lock(&nexthops->lock);
    const int result = group_define(nexthops, id, spec, onward);

    pthread_mutex_unlock(&nexthops->lock);
    return result;
}

void rl_group_hold(struct rl_nexthops *nexthops, uint32_t id)
{
    nexthops->groups[id]->routes++;
}

void rl_group_drop(struct rl_nexthops *nexthops, uint32_t id)
{
    if (--nexthops->groups[id]->routes == 0)
        suspect(nexthops, id);
}

bool rl_group_is_alive(const struct rl_group *group, const bool *running)
{
    if (!running || group->type != RL_ROUTE_UNICAST)
        return rl_acquire(group->alive);
    for (unsigned m = 0; m < group->member_count; m++)
        if (running[group->members[m].adjacency->interface])
            return true;
    return false;
}

void rl_groups_admit(struct rl_nexthops *nexthops, const bool *running)
{
    for (uint32_t id = nexthops->suspects; id; id = nexthops->groups[id]->next_suspect) {
        struct rl_group *group = nexthops->groups[id];

        if (!group->admitted)
            group->routable = rl_group_is_alive(group, running);
        group->admitted = true;
    }
}

static void group_destroy(struct rl_nexthops *nexthops, uint32_t id)
{
    struct rl_group *group = nexthops->groups[id];

    set_target(nexthops, id, NULL);
    count_group(nexthops, group, -1);
    release_members(nexthops, group->members, group->member_count);
    nexthops->groups[id] = NULL;
    free(group);
}

uint32_t rl_group_collect(struct rl_nexthops *nexthops)
{
    while (nexthops->suspects) {
        const uint32_t id = nexthops->suspects;
        struct rl_group *group = nexthops->groups[id];

        nexthops->suspects = group->next_suspect;
        group->suspect = false;
        if (!group->routes) {
            pthread_mutex_lock(&nexthops->lock);
            group_destroy(nexthops, id);
            free_id(nexthops, id);
            pthread_mutex_unlock(&nexthops->lock);
            return id;
        }
    }
    return 0;
}

void rl_nexthops_release(struct rl_nexthops *nexthops)
{
    for (uint32_t id = 0; id < nexthops->ids.fresh; id++)
        if (nexthops->groups[id])
            group_destroy(nexthops, id);
    RL_FOREACH_NEIGHBOUR(adjacency, &nexthops->adjacencies)
        rl_adjacency_remove(&nexthops->adjacencies, adjacency, &nexthops->deferred);
    rl_defer_queue_reclaim(&nexthops->deferred);
    rl_ids_release(&nexthops->ids);
    rl_unmap(nexthops->groups, POINTERS_SIZE);
    rl_unmap(nexthops->targets, POINTERS_SIZE);
    pthread_mutex_destroy(&nexthops->lock);
}

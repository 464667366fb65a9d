#include "pipeline/forward.h"

#include "pipeline/dhcp.h"
#include "pipeline/divert.h"
#include "pipeline/ether.h"
#include "pipeline/output.h"
#include "pipeline/route.h"
#include "pipeline/source.h"
#include "pipeline/validate.h"

#define AVX2 "avx2,bmi,bmi2,movbe"
#ifdef __clang__ /* it would ignore the whole attribute for this */
#define WIDEST ""
#else
#define WIDEST ",prefer-vector-width=512"
#endif
#define AVX512 AVX2 ",avx512f,avx512vl,avx512bw,avx512dq" WIDEST

/* Half of the stages, for a burst's two vectors. */
typedef void half(struct rl_core *core, struct rl_vector vectors[RL_FAMILIES]);

/* Whether it is worth beginning the lookup now, and doing other work while memory answers. */
RL_INLINE bool awaits_routes(const struct rl_core *core, const struct rl_vector *vector,
                             enum rl_family family)
{
    return vector->count && !core->steered[family] && (family == RL_IP6 || !vector->prefetched);
}

RL_INLINE void begin_family(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    rl_route_look_nowhere(vector);
    if (!vector->count)
        return;
    rl_validate_stage(core, vector, family);
    if (unlikely(rl_attached(&core->plane->features, RL_POINT_PREROUTING))) {
        rl_packet_point(core, RL_POINT_PREROUTING, vector, family);
        vector->prefetched = false; /* they may be going elsewhere now */
    }
    vector->ahead_policy = core->steered[family] ? NULL : rl_acquire(core->plane->state.policies[family]);
    if (awaits_routes(core, vector, family))
        rl_route_look_ahead(vector, family, vector->ahead_policy);
}

RL_INLINE void after_routing(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    if (family == RL_IP4 && unlikely(vector->suspects))
        rl_source_stage(core, vector);
    if (unlikely(rl_attached(&core->plane->features, RL_POINT_FORWARD)))
        rl_packet_point(core, RL_POINT_FORWARD, vector, family);
    if (unlikely(rl_acquire(core->plane->state.diversions[family])))
        rl_divert_stage(core, vector, family);
    rl_output_stage(core, vector, family);
}

RL_INLINE void finish_family(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    if (!vector->count)
        return;
    core->steered[family] = rl_route_stage(core, vector, family, false);
    if (family == RL_IP4 && unlikely(core->now < rl_acquire(core->plane->dhcp_until)))
        rl_take_dhcp_answers(core, vector);
    vector->vouched = false;
    after_routing(core, vector, family);
}

RL_INLINE void forward(struct rl_core *core, struct rl_bursts *bursts, uint16_t port,
                       struct rte_mbuf **packets, unsigned count, half *begin, half *finish)
{
    const struct rl_features *features = &core->plane->features;
    struct rl_vector *fresh = bursts->vectors[bursts->turn];
    struct rl_vector *waiting = bursts->vectors[!bursts->turn];

    if (bursts->waiting)
        rl_route_look_further(&waiting[RL_IP6]);
    rl_ether_stage(core, port, packets, count, fresh);
    begin(core, fresh);
    if (bursts->waiting)
        finish(core, waiting);
    bursts->waiting =
        count >= RL_BUSY_BURST &&
        (awaits_routes(core, &fresh[RL_IP4], RL_IP4) || awaits_routes(core, &fresh[RL_IP6], RL_IP6)) &&
        !(rl_attached(features, RL_POINT_PREROUTING) & features->rewriting);
    if (bursts->waiting) {
        rl_route_look_further(&fresh[RL_IP6]);
        bursts->turn = !bursts->turn;
    } else {
        finish(core, fresh);
    }
}

#define DEFINE_HALF(name, features, stages)                                                             \
    static __attribute__((noinline, target(features))) void name(struct rl_core *core,                  \
                                                                 struct rl_vector vectors[RL_FAMILIES]) \
    {                                                                                                   \
        stages(core, &vectors[RL_IP4], RL_IP4);                                                         \
        stages(core, &vectors[RL_IP6], RL_IP6);                                                         \
    }

#define DEFINE_FORWARD(set, features)                                                                      \
    DEFINE_HALF(begin_##set, features, begin_family)                                                       \
    DEFINE_HALF(finish_##set, features, finish_family)                                                     \
    static __attribute__((target(features))) void forward_##set(struct rl_core *core,                      \
                                                                struct rl_bursts *bursts, uint16_t port,   \
                                                                struct rte_mbuf **packets, unsigned count) \
    {                                                                                                      \
        forward(core, bursts, port, packets, count, begin_##set, finish_##set);                            \
    }

DEFINE_FORWARD(sse4, "sse4.2")
DEFINE_FORWARD(avx2, AVX2)
DEFINE_FORWARD(avx512, AVX512)

rl_forward *rl_forward_for(enum rl_simd simd)
{
    rl_forward *const builds[] = {
        [RL_SIMD_SSE4] = forward_sse4, [RL_SIMD_AVX2] = forward_avx2, [RL_SIMD_AVX512] = forward_avx512};

    return builds[simd];
}

/* Each pair of features implies the rest. The CPUs that have AVX-512 without VBMI2 slow down to run it. */
enum rl_simd rl_cpu_simd(void)
{
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2"))
        return RL_SIMD_SSE4;
    return __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vbmi2") ? RL_SIMD_AVX512
                                                                                       : RL_SIMD_AVX2;
}

void rl_forward_routed(struct rl_core *core, struct rl_vector *vector, enum rl_family family, bool vouched)
{
    vector->suspects = true;
    vector->vouched = vouched;
    after_routing(core, vector, family);
}

static void route_own(struct rl_core *core, struct rl_vector vectors[RL_FAMILIES])
{
    RL_FOREACH_FAMILY(family) {
        if (vectors[family].count) {
            rl_route(core, &vectors[family], family, false);
            rl_output_own_many(core, &vectors[family], family);
        }
    }
}

static bool all_lead_to_links(const struct rl_nexthops *nexthops, const struct rl_vector *vector)
{
    void *const *targets = nexthops->targets;

    RL_UNROLL
    for (size_t i = 0, count = vector->count; i < count; i++)
        if (rl_target_kind(rl_acquire(targets[rl_leaf_value(vector->leaves[i])])) > RL_ADJACENCY_CONNECTED)
            return false;
    return true;
}

static void output_own(struct rl_core *core, struct rl_vector vectors[RL_FAMILIES])
{
    RL_FOREACH_FAMILY(family) {
        const struct rl_rule *rule = rl_acquire(core->plane->state.policies[family])->shortcuts[false];
        struct rl_vector *vector = &vectors[family];

        if (!vector->count)
            continue;
        if (rule && all_lead_to_links(&core->plane->state.nexthops, vector))
            rl_vector_tally(vector, rl_packet_set_of(vector->count), &core->rules[rule->counter]);
        else
            rl_route(core, vector, family, false);
        rl_output_own_many(core, vector, family);
    }
}

static void route_received(struct rl_core *core, struct rl_vector vectors[RL_FAMILIES])
{
    static half *const halves[][2] = {[RL_SIMD_SSE4] = {begin_sse4, finish_sse4},
                                      [RL_SIMD_AVX2] = {begin_avx2, finish_avx2},
                                      [RL_SIMD_AVX512] = {begin_avx512, finish_avx512}};

    vectors[RL_IP4].prefetched = false;
    halves[core->plane->simd][0](core, vectors);
    halves[core->plane->simd][1](core, vectors);
}

static void run_reentries(struct rl_core *core);

/* Runs the stages one level deeper, and then takes on any packets that those bring back. */
static void descend(struct rl_core *core, struct rl_vector vectors[RL_FAMILIES],
                    half *stages) // NOLINT(misc-no-recursion): RL_MAX_DEPTH bounds it
{
    if (!vectors[RL_IP4].count && !vectors[RL_IP6].count)
        return;
    if (core->depth == RL_MAX_DEPTH) {
        RL_FOREACH_FAMILY(family)
            rl_drop_many(core, vectors[family].packets, vectors[family].count, RL_DROP_TOO_DEEP);
        return;
    }
    core->depth++;
    stages(core, vectors);
    if (core->depth < RL_MAX_DEPTH && core->reentries[core->depth].count)
        run_reentries(core);
    core->depth--;
}

void rl_forward_own(struct rl_core *core, struct rl_vector vectors[RL_FAMILIES])
{
    descend(core, vectors, route_own);
}

void rl_forward_own_routed(struct rl_core *core, struct rl_vector vectors[RL_FAMILIES])
{
    descend(core, vectors, output_own);
}

void rl_forward_received(struct rl_core *core, struct rl_vector vectors[RL_FAMILIES])
{
    descend(core, vectors, route_received);
}

/* Takes on the packets that wait at the core's depth. */
static void run_reentries(struct rl_core *core) // NOLINT(misc-no-recursion)
{
    struct rl_reentries *waiting = &core->reentries[core->depth];
    struct rl_vector received[RL_FAMILIES];
    struct rl_vector own[RL_FAMILIES];

    RL_FOREACH_FAMILY(family)
        received[family].count = own[family].count = 0;
    for (unsigned i = 0; i < waiting->count; i++) {
        struct rte_mbuf *packet = waiting->packets[i];
        struct rl_origin *origin = &waiting->origins[i];
        uint8_t *ip = rl_packet_ip(packet);
        const enum rl_family family = rl_type_precedes(ip, RTE_ETHER_TYPE_IPV4) ? RL_IP4 : RL_IP6;

        if (origin->iif == RL_LOOPBACK) {
            origin->flow = rl_ip_flow_hash(ip, family, core->plane->seed);
            rl_vector_add(&own[family], family, packet, ip, origin);
        } else {
            rl_vector_receive(&received[family], family, received[family].count++, packet, ip, origin);
        }
    }
    descend(core, received, route_received);
    descend(core, own, route_own);
    waiting->count = 0;
}

void rl_reenter(struct rl_core *core, struct rte_mbuf *packet, const struct rl_origin *origin)
{
    if (core->depth == RL_MAX_DEPTH) {
        rl_drop(core, packet, RL_DROP_TOO_DEEP);
        return;
    }
    struct rl_reentries *waiting = &core->reentries[core->depth];

    if (waiting->count == RL_BURST)
        run_reentries(core);
    waiting->packets[waiting->count] = packet;
    waiting->origins[waiting->count++] = *origin;
}

void rl_forward_flush(struct rl_core *core)
{
    if (unlikely(core->reentries[0].count))
        run_reentries(core);
    rl_core_flush(core);
}

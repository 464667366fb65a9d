#include "pipeline/forward.h"

#include "pipeline/ether.h"
#include "pipeline/output.h"
#include "pipeline/route.h"
#include "pipeline/source.h"
#include "pipeline/validate.h"

#define AVX2 __attribute__((target("avx2,bmi,bmi2,movbe")))

/* Half of the stages, for a burst's two vectors. */
typedef void half(struct rl_core *core, struct rl_vector vectors[RL_FAMILIES]);

RL_INLINE void begin_family(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    vector->ahead.fib = NULL;
    if (!vector->count)
        return;
    rl_validate_stage(core, vector, family);
    rl_route_look_ahead(vector, family, rl_acquire(core->plane->state.policies[family]));
}

RL_INLINE void finish_family(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    if (!vector->count)
        return;
    rl_route_stage(core, vector, family, false);
    if (unlikely(vector->suspects))
        rl_source_stage(core, vector, family);
    rl_output_stage(core, vector, family);
}

#define DEFINE_HALF(name, attributes, stages)                                                        \
    static __rte_noinline attributes void name(struct rl_core *core, struct rl_vector vectors[RL_FAMILIES]) \
    {                                                                                                \
        stages(core, &vectors[RL_IP4], RL_IP4);                                                      \
        stages(core, &vectors[RL_IP6], RL_IP6);                                                      \
    }

DEFINE_HALF(begin_sse4, , begin_family)
DEFINE_HALF(begin_avx2, AVX2, begin_family)
DEFINE_HALF(finish_sse4, , finish_family)
DEFINE_HALF(finish_avx2, AVX2, finish_family)

RL_INLINE void forward(struct rl_core *core, struct rl_bursts *bursts, uint16_t port, struct rte_mbuf **packets,
                       unsigned count, half *begin, half *finish)
{
    struct rl_vector *fresh = bursts->vectors[bursts->turn];
    struct rl_vector *waiting = bursts->vectors[!bursts->turn];

    if (bursts->waiting)
        rl_lookahead_advance(&waiting[RL_IP6].ahead, RL_IP6);
    rl_ether_stage(core, port, packets, count, fresh);
    begin(core, fresh);
    if (bursts->waiting)
        finish(core, waiting);
    bursts->waiting = count == RL_BURST;
    if (bursts->waiting) {
        rl_lookahead_advance(&fresh[RL_IP6].ahead, RL_IP6);
        bursts->turn = !bursts->turn;
    } else {
        finish(core, fresh);
    }
}

void rl_forward_sse4(struct rl_core *core, struct rl_bursts *bursts, uint16_t port, struct rte_mbuf **packets,
                     unsigned count)
{
    forward(core, bursts, port, packets, count, begin_sse4, finish_sse4);
}

AVX2 void rl_forward_avx2(struct rl_core *core, struct rl_bursts *bursts, uint16_t port, struct rte_mbuf **packets,
                          unsigned count)
{
    forward(core, bursts, port, packets, count, begin_avx2, finish_avx2);
}

/* Every CPU that has these two has the other two. */
bool rl_cpu_has_avx2(void)
{
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
}

void rl_forward_one(struct rl_core *core, struct rte_mbuf *packet, enum rl_family family,
                    const struct rl_origin *origin)
{
    struct rl_vector vectors[RL_FAMILIES];

    RL_FOREACH_FAMILY(each)
        vectors[each].count = each == family;
    rl_vector_receive(&vectors[family], family, 0, packet, rl_packet_ip(packet), origin);
    begin_sse4(core, vectors);
    finish_sse4(core, vectors);
}

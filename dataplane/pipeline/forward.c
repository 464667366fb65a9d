#include "pipeline/forward.h"

#include "pipeline/ether.h"
#include "pipeline/output.h"
#include "pipeline/route.h"
#include "pipeline/source.h"
#include "pipeline/validate.h"

RL_INLINE void forward_family(struct rl_core *core, struct rl_vector *vector, enum rl_family family)
{
    if (!vector->count)
        return;
    rl_validate_stage(core, vector, family);
    rl_route_stage(core, vector, family, false);
    if (unlikely(vector->suspects))
        rl_source_stage(core, vector, family);
    rl_output_stage(core, vector, family);
}

RL_INLINE void forward(struct rl_core *core, struct rl_vector vectors[RL_FAMILIES])
{
    forward_family(core, &vectors[RL_IP4], RL_IP4);
    forward_family(core, &vectors[RL_IP6], RL_IP6);
}

static __rte_noinline void forward_sse4(struct rl_core *core, struct rl_vector vectors[RL_FAMILIES])
{
    forward(core, vectors);
}

void rl_forward_sse4(struct rl_core *core, uint16_t port, struct rte_mbuf **packets, unsigned count)
{
    struct rl_vector vectors[RL_FAMILIES];

    rl_ether_stage(core, port, packets, count, vectors);
    forward_sse4(core, vectors);
}

__attribute__((target("avx2,bmi,bmi2,movbe"))) void rl_forward_avx2(struct rl_core *core, uint16_t port,
                                                                    struct rte_mbuf **packets, unsigned count)
{
    struct rl_vector vectors[RL_FAMILIES];

    rl_ether_stage(core, port, packets, count, vectors);
    forward(core, vectors);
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
    forward_sse4(core, vectors);
}

#include "pipeline/vector.h"

/* The arrays hold copies from the headers, and the output stage writes the TTL's word back. */
RL_INLINE void reload(struct rl_vector *vector, enum rl_family family)
{
    for (size_t i = 0, count = vector->count; i < count; i++) {
        uint8_t *ip = vector->headers[i];
        const bool exception = vector->lengths[i] & RL_LENGTH_EXCEPTION || rl_ip_ttl(ip, family) <= 1;

        rl_keys_set(&vector->destinations, family, i, rl_ip_dst(ip, family));
        vector->lengths[i] = rl_ip_length(ip, family) | (exception ? RL_LENGTH_EXCEPTION : 0);
        vector->ttl_words[i] = rl_ttl_word_decrement(rl_load32(rl_ip_ttl_word(ip, family)), family);
    }
}

void rl_packet_point(struct rl_core *core, enum rl_point point, struct rl_vector *vector,
                     enum rl_family family)
{
    for (uint32_t rest = rl_attached(&core->plane->features, point); rest && vector->count;) {
        const bool rewrites = rest & -rest & core->plane->features.rewriting;

        rl_next_handler(&rest, point).packets(core, vector, family);
        if (rewrites && family == RL_IP4)
            reload(vector, RL_IP4);
        else if (rewrites)
            reload(vector, RL_IP6);
    }
}

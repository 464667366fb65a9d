/* What rules can ask about a packet. The common questions are answered here, and the rest in operand.c. */
#pragma once

#include "features/firewall/batch.h"

bool rl_fetch_other(const struct rl_batch *batch, unsigned i, const struct rl_op *op,
                    const rl_value *registers, rl_value *value);

RL_INLINE rl_value rl_iif_name(const struct rl_batch *batch, unsigned i)
{
    const uint16_t iif = batch->vector->origins[i]->iif;
    const struct rl_names *names = &batch->firewall->now.names[iif];

    return rl_batch_sees_member(batch) ? names->name : names->master;
}

/* Returns false if the packet has no such thing. */
RL_INLINE bool rl_fetch(const struct rl_batch *batch, unsigned i, const struct rl_op *op,
                        const rl_value *registers, rl_value *value)
{
    const struct rl_passage *passage = rl_passage_at(batch, i);
    const uint8_t *ip = batch->vector->headers[i];
    unsigned at = op->offset;

    switch (op->source) {
    case RL_FROM_ZERO:
        *value = 0;
        return true;
    case RL_FROM_REGISTER:
        *value = registers[op->offset];
        return true;
    case RL_FROM_TRANSPORT:
        if (passage->transport.later_fragment)
            return false;
        at += passage->transport.offset;
        /* fall through */
    case RL_FROM_NETWORK:
        if (at + op->size > rl_ip_length(ip, batch->family))
            return false;
        *value = rl_load_value(ip + at, op->size);
        return true;
    case RL_FROM_PROTOCOL:
        *value = passage->transport.protocol;
        return true;
    case RL_FROM_CT_STATE:
        *value = passage->state;
        return true;
    case RL_FROM_IIF:
        *value = rl_iif_name(batch, i);
        return true;
    case RL_FROM_OIF:
        *value = batch->firewall->now.names[rl_batch_oif(batch, i)].name;
        return true;
    default:
        return rl_fetch_other(batch, i, op, registers, value);
    }
}

/* The TTL as Linux would have it here: it falls before the forward hook. */
static inline uint8_t rl_seen_ttl(const struct rl_batch *batch, unsigned i)
{
    const bool forwarded = batch->hook >= RL_FORWARD && batch->vector->origins[i]->iif != RL_LOOPBACK;

    return rl_ip_ttl(batch->vector->headers[i], batch->family) - forwarded;
}

#include "features/firewall/explain.h"

#include "features/firewall/operand.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <unistd.h>

#define LOG_LINES 200 /* a second, so that a flood leaves the control plane its time */

struct text {
    char bytes[64];
};

static struct text address_text(enum rl_family family, const uint8_t *addr)
{
    struct text text;

    inet_ntop(family == RL_IP4 ? AF_INET : AF_INET6, addr, text.bytes, sizeof(text.bytes));
    return text;
}

static struct text end_text(const union rl_tuple *tuple, enum rl_side side)
{
    struct text text = address_text(tuple->family, tuple->addrs[side]);
    const size_t length = strlen(text.bytes);

    if (rl_tuple_has_port(tuple, side))
        (void)snprintf(text.bytes + length, sizeof(text.bytes) - length, " %s %u",
                       rl_tuple_is_icmp(tuple) ? "id" : "port", tuple->ports[side]);
    return text;
}

static struct text name_text(rl_value name)
{
    struct text text = {{0}};

    rl_store_value((uint8_t *)text.bytes, sizeof(name), name);
    return text;
}

static void tell(const struct rl_batch *batch, const struct rl_trace_step *step)
{
    if (batch->core->trace)
        batch->core->trace->on_step(batch->core->trace->context, step);
}

void rl_trace_rule(const struct rl_batch *batch, uint32_t op)
{
    tell(batch, &(struct rl_trace_step){op, RL_OUTCOME_CHAIN, batch->family});
}

void rl_trace_policy(const struct rl_batch *batch, const struct rl_stage *stage)
{
    tell(batch, &(struct rl_trace_step){stage->chain, RL_OUTCOME_POLICY, batch->family});
}

void rl_trace_state(const struct rl_batch *batch, const struct rl_passage *passage)
{
    static const char *const states[] = {[RL_CT_INVALID] = "invalid",
                                         [RL_CT_ESTABLISHED] = "established",
                                         [RL_CT_RELATED] = "related",
                                         [RL_CT_NEW] = "new",
                                         [RL_CT_UNTRACKED] = "untracked"};
    struct rl_trace_step step = {.outcome = RL_OUTCOME_TRACK};

    (void)snprintf(step.detail, sizeof(step.detail), "%s%s",
                   passage->flags & RL_FOR_KERNEL ? "the kernel's" : states[passage->state],
                   rl_has_flow(passage) && passage->direction == RL_REPLY ? ", reply" : "");
    tell(batch, &step);
}

void rl_trace_translation(const struct rl_batch *batch, const struct rl_passage *passage, enum rl_side side)
{
    struct rl_trace_step step = {.outcome = RL_OUTCOME_TRANSLATE};

    (void)snprintf(step.detail, sizeof(step.detail), "%s %.56s to %.56s", side == RL_SOURCE ? "src" : "dst",
                   end_text(&passage->flow.tuples[passage->direction], side).bytes,
                   end_text(&passage->flow.tuples[!passage->direction], !side).bytes);
    tell(batch, &step);
}

/* The fields are the kernel's, for programs that read its lines. */
static struct text transport_text(const uint8_t *ip, struct rl_transport transport)
{
    const enum rl_family family = rl_ip_family(ip);
    const uint8_t *header = ip + transport.offset;
    const bool whole = !transport.later_fragment && transport.offset + 4U <= rl_ip_length(ip, family);
    struct text text;

    if (whole && (transport.protocol == IPPROTO_TCP || transport.protocol == IPPROTO_UDP))
        (void)snprintf(text.bytes, sizeof(text.bytes), "%s SPT=%u DPT=%u",
                       transport.protocol == IPPROTO_TCP ? "TCP" : "UDP", rl_load_be16(header),
                       rl_load_be16(header + 2));
    else if (whole && transport.protocol == rl_icmp_protocol(family))
        (void)snprintf(text.bytes, sizeof(text.bytes), "%s TYPE=%u CODE=%u",
                       family == RL_IP4 ? "ICMP" : "ICMPv6", header[0], header[1]);
    else
        (void)snprintf(text.bytes, sizeof(text.bytes), "%u", transport.protocol);
    return text;
}

void rl_log_packet(const struct rl_batch *batch, unsigned i, const char *prefix)
{
    struct rl_firewall *firewall = batch->firewall;
    const struct rl_passage *passage = rl_passage_at(batch, i);
    const uint8_t *ip = batch->vector->headers[i];
    char line[512];

    if (batch->core->trace)
        return;
    if (rl_bucket_pay(&firewall->log_allowance, RL_SECOND / LOG_LINES, RL_SECOND, batch->core->now)) {
        const int length =
            snprintf(line, sizeof(line), "%.127sIN=%s OUT=%s SRC=%s DST=%s LEN=%u TTL=%u PROTO=%s\n", prefix,
                     name_text(rl_iif_name(batch, i)).bytes,
                     name_text(firewall->now.names[rl_batch_oif(batch, i)].name).bytes,
                     address_text(batch->family, rl_ip_src(ip, batch->family)).bytes,
                     address_text(batch->family, rl_ip_dst(ip, batch->family)).bytes,
                     rl_seen_length(passage, batch->family), rl_seen_ttl(batch, i),
                     transport_text(ip, passage->transport).bytes);

        if (firewall->log && write(firewall->log, line, length) == length)
            return;
    }
    __atomic_fetch_add(&firewall->unlogged, 1, __ATOMIC_RELAXED);
}

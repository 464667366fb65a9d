/* Tells the control plane when a state is missing or growing old. */
#include "features/esp/esp.h"

#define ACQUIRE_INTERVAL RL_SECOND

/* Returns whether it will be heard. */
static bool tell(struct rl_core *core, struct rl_xfrm_notice notice, const uint8_t *ip)
{
    struct rl_esp *esp = rl_esp_of(core->plane);
    uint64_t position;
    struct rl_notice_record *record = rl_acquire(esp->listening) && !core->trace
                                          ? rl_record_queue_claim(&esp->notices, sizeof(*record), &position)
                                          : NULL;

    if (!record)
        return false;
    notice.generation = esp->index->generation;
    notice.src = rl_ip_source(ip);
    notice.dst = rl_ip_destination(ip);
    record->notice = notice;
    rl_record_queue_commit(&esp->notices, position, sizeof(*record));
    return true;
}

void rl_esp_acquire(struct rl_core *core, const struct rl_xfrm_policy_spec *policy, const uint8_t *ip)
{
    const struct rl_xfrm_index *index = rl_esp_of(core->plane)->index;
    const uint32_t place = policy - index->policies;

    if (core->now < rl_acquire(index->quiet_until[place]))
        return;

    const struct rl_transport transport = rl_ip_transport(ip, rl_ip_family(ip));
    const struct rl_xfrm_notice notice = {RL_XFRM_ACQUIRE, .number = place, .protocol = transport.protocol,
                                          .ports = rl_selector_ports(ip, transport)};

    if (tell(core, notice, ip))
        rl_publish(index->quiet_until[place], core->now + ACQUIRE_INTERVAL);
}

static bool has_reached(const struct rl_progress *progress, const struct rl_lifetime *limit, uint64_t now)
{
    return progress->bytes >= limit->bytes || progress->packets >= limit->packets || now >= limit->time;
}

/* RFC 4303 3.3.3: a sequence number must not wrap. */
enum rl_xfrm_event rl_state_expiry(const struct rl_xfrm_state *state, uint64_t now)
{
    const struct rl_progress *progress = &state->sa->progress;
    const uint64_t left = (state->sa->cipher.esn ? UINT64_MAX : UINT32_MAX) - progress->sent;

    if (!left || has_reached(progress, &state->spec.hard, now))
        return RL_XFRM_HARD_EXPIRE;
    if (left <= UINT32_MAX - RL_REKEY_SEQUENCE || has_reached(progress, &state->spec.soft, now))
        return RL_XFRM_SOFT_EXPIRE;
    return 0;
}

bool rl_state_check_expiry(struct rl_core *core, const struct rl_xfrm_state *state)
{
    const enum rl_xfrm_event expiry = rl_state_expiry(state, core->now);

    if (expiry > state->sa->told &&
        tell(core, (struct rl_xfrm_notice){expiry, .number = state->spec.spi}, state->spec.header))
        state->sa->told = expiry;
    return expiry == RL_XFRM_HARD_EXPIRE;
}

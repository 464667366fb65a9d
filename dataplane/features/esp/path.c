/* The ways to the peers, which with the ciphers give an xfrm interface its MTU. */
#include "features/esp/esp.h"
#include "pipeline/paths.h"
#include "pipeline/route.h"

/* The narrowest next hop towards the state's destination. Sets `local` and `loops`. */
static unsigned outer_mtu(struct rl_core *core, struct rl_xfrm_state *state)
{
    const struct rl_state *shared = &core->plane->state;
    struct rl_xfrm_state_spec probe = state->spec;
    struct rl_origin origin;
    bool loops = false;

    rl_set_outer_origin(&origin, core, probe.dev);
    origin.mark = probe.mark;

    const uint32_t leaf = rl_route_one(core, probe.header, &origin, true);
    void *target = rl_group_target(&shared->nexthops, leaf);
    unsigned mtu = rl_route_mtu(&shared->nexthops, leaf);

    for (unsigned m = 0; m < rl_target_count(target); m++) {
        const struct rl_adjacency *way = rl_target_member(target, m);
        const struct rl_interface *link =
            way->kind <= RL_ADJACENCY_CONNECTED ? rl_core_interface(core, way->interface) : NULL;

        if (link && way->interface == probe.interface)
            loops = true;
        else if (link)
            mtu = RTE_MIN(mtu, rl_interface_mtu(&shared->interfaces, link, rl_ip_family(probe.header)));
    }
    rl_publish(state->local, rl_target_kind(target) == RL_ADJACENCY_LOCAL);
    rl_publish(state->loops, loops);
    return mtu;
}

static unsigned inner_mtu(struct rl_core *core, struct rl_esp *esp, struct rl_xfrm_state *state)
{
    const struct rl_cipher *cipher = &state->sa->cipher;
    const uint64_t learned_until = rl_acquire(state->sa->learned_until);
    int mtu = outer_mtu(core, state);

    if (learned_until > core->now) {
        uint64_t review_at = rl_acquire(esp->review_at);

        mtu = RTE_MIN(mtu, rl_acquire(state->sa->learned_mtu));
        if (learned_until < review_at) /* if this fails, an error has just asked for another review */
            __atomic_compare_exchange_n(&esp->review_at, &review_at, learned_until, false, __ATOMIC_ACQ_REL,
                                        __ATOMIC_ACQUIRE);
    }
    mtu -= state->spec.header_size + RL_ESP_SIZE + cipher->iv_size + cipher->icv_size;
    return RTE_MAX(mtu / cipher->block_size * cipher->block_size - RL_ESP_TRAILER, RL_LEAST_MTU);
}

/* It never loses its carrier, since a wider route would then take its packets in clear. */
unsigned rl_esp_path_mtu(struct rl_core *core, const struct rl_interface *interface)
{
    struct rl_esp *esp = rl_esp_of(core->plane);
    const struct rl_range states = esp->index->links[interface->origin.iif].states;
    unsigned least = RL_MAX_MTU;

    for (uint32_t place = states.first; place < states.first + states.count; place++) {
        const unsigned mtu = inner_mtu(core, esp, &esp->index->states[place]);

        least = esp->index->states[place].local ? least : RTE_MIN(least, mtu);
    }
    return least;
}

/* RFC 4301 8.2.1: it is the sender's next long packet that draws an error from us. */
void rl_esp_hear(struct rl_core *core, struct rl_esp *esp, const uint8_t *ip, uint16_t vrf)
{
    const enum rl_family family = rl_ip_family(ip);
    const struct rl_too_big error = rl_read_too_big(ip);

    if (!error.quote || core->trace)
        return;

    const struct rl_transport transport = rl_quoted_transport(error.quote, error.length);
    const struct rl_xfrm_state *state =
        rl_state_for(core, esp->index, error.quote, family, transport, error.length, vrf);

    if (!state ||
        (rl_acquire(state->sa->learned_until) > core->now && rl_acquire(state->sa->learned_mtu) <= error.mtu))
        return;
    rl_publish(state->sa->learned_mtu, error.mtu);
    rl_publish(state->sa->learned_until, core->now + RL_LEARNED_MTU_TIME);
    rl_publish(esp->review_at, 0); /* the error itself goes on to wake the service thread */
}

void rl_esp_review_paths(struct rl_core *core, struct rl_esp *esp, uint64_t *deadline)
{
    if (core->now >= rl_acquire(esp->review_at)) {
        __atomic_store_n(&esp->review_at, RL_NEVER, __ATOMIC_SEQ_CST);
        rl_follow_paths(core);
    }
    *deadline = RTE_MIN(*deadline, rl_acquire(esp->review_at));
}

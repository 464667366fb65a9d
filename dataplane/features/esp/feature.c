/* The feature, and its part in a transaction. */
#include "features/esp/esp.h"

static const struct rl_interface_type xfrm = {"xfrm", .encrypts = true, .output = rl_esp_output,
                                              .path_mtu = rl_esp_path_mtu};

static bool is_xfrm(const struct rl_interface *interface)
{
    return interface && interface->type == &xfrm;
}

static unsigned end_step(struct rl_core *core, uint64_t *deadline)
{
    struct rl_esp *esp = rl_esp_of(core->plane);

    if (!esp->index)
        return 0;
    rl_esp_fragments_expire(core, &esp->fragments, deadline);
    if (core == core->plane->service_core)
        rl_esp_review_paths(core, esp, deadline);
    return core->index ? 0 : rl_esp_retry_held(core, esp, deadline) + rl_esp_send_own(core, esp);
}

static void empty(struct rte_ring *ring)
{
    for (struct rte_mbuf *packet; ring && rl_ring_take(ring, &packet, 1);)
        rte_pktmbuf_free(packet);
}

static void free_waiting_packets(struct rl_esp *esp)
{
    empty(esp->own);
    empty(esp->unknown);
    rte_pktmbuf_free_bulk(esp->held.packets, esp->held.count);
    esp->held.count = 0;
    rl_esp_fragments_clear(&esp->fragments);
}

static int prepare(struct rl_plane *plane)
{
    return rl_esp_of(plane)->staged != NULL;
}

static void publish(struct rl_plane *plane)
{
    struct rl_esp *esp = rl_esp_of(plane);
    struct rl_xfrm_index *index = esp->staged;

    if (!index)
        return;
    esp->staged = esp->index;
    esp->index = index;
    for (unsigned place = 0; place < index->state_count; place++) {
        const struct rl_xfrm_state *state = &index->states[place];

        rl_sa_advance(state->sa, &state->spec.least);
        if (state->sa->told) /* its limits may have been raised */
            state->sa->told = RTE_MIN(state->sa->told, rl_state_expiry(state, plane->service_core->now));
    }
    if (!index->interface_limit) /* so the timer is about to be detached */
        free_waiting_packets(esp);
}

static void finish(struct rl_plane *plane)
{
    struct rl_esp *esp = rl_esp_of(plane);

    if (!esp->staged)
        return;
    rl_xfrm_index_destroy(esp->staged);
    esp->staged = NULL;
    rl_core_wake(plane->workers[0]); /* to try the packets that it holds */
}

static void release(struct rl_plane *plane)
{
    struct rl_esp *esp = rl_esp_of(plane);

    free_waiting_packets(esp);
    rl_ring_destroy(esp->own);
    rl_ring_destroy(esp->unknown);
    rl_xfrm_index_destroy(esp->index);
    rl_xfrm_index_destroy(esp->staged);
    rl_record_queue_release(&esp->notices);
    for (size_t core = 0; core < RTE_DIM(esp->managers) && esp->managers[core]; core++)
        free_mb_mgr(esp->managers[core]);
}

const struct rl_feature rl_esp_feature = {
    .at[RL_POINT_PREROUTING].packets = rl_esp_claim_early,
    .at[RL_POINT_FORWARD].packets = rl_esp_claim,
    .at[RL_POINT_TIMER].timer = end_step,
    .state_size = sizeof(struct rl_esp),
    .types = (const struct rl_interface_type *const[]){&xfrm, NULL},
    .wanted_by = is_xfrm,
    .prepare = prepare,
    .publish = publish,
    .finish = finish,
    .release = release,
};

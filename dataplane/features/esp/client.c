#include "features/esp/client.h"

#include "base/error.h"
#include "features/esp/esp.h"
#include "runtime/internal.h"
#include "runtime/router.h"

#include <errno.h>

#define OWN_FRAMES 1024
#define NOTICE_BYTES (1 << 18)

struct rl_sa *rl_xfrm_create_sa(struct rl_router *router, const struct rl_cipher_spec *spec)
{
    IMB_MGR **managers = rl_esp_of(&router->plane)->managers;

    for (unsigned core = 0; core <= router->tracer->index; core++)
        if (!managers[core] && !(managers[core] = rl_cipher_manager_create()))
            return NULL;
    return rl_sa_create(spec, managers[router->tracer->index]);
}

void rl_xfrm_release_sa(struct rl_sa *sa)
{
    rl_sa_release(sa);
}

int rl_xfrm_stage(struct rl_router *router, const struct rl_xfrm_spec *spec)
{
    struct rl_esp *esp = rl_esp_of(&router->plane);

    if ((!esp->own && !(esp->own = rl_ring_create(OWN_FRAMES))) ||
        (!esp->unknown && !(esp->unknown = rl_ring_create(2 * RL_MAX_UNKNOWN))))
        return -ENOMEM;
    rl_xfrm_index_destroy(esp->staged);
    esp->staged = rl_xfrm_index_create(spec, router->plane.seed);
    return esp->staged ? 0 : -ENOMEM;
}

void rl_xfrm_list_usage(struct rl_router *router,
                        void (*visit)(void *context, const struct rl_xfrm_usage *usage), void *context)
{
    const struct rl_xfrm_index *index = rl_esp_of(&router->plane)->index;
    const uint64_t now = rl_router_now(router);

    /* It takes no lock, since a worker would have to wait whenever this thread lost its CPU. */
    for (unsigned place = 0; index && place < index->state_count; place++) {
        const struct rl_xfrm_state *state = &index->states[place];
        const struct rl_sa *sa = state->sa;

        visit(context, &(struct rl_xfrm_usage){sa->progress, sa->replayed, sa->failed, sa->used,
                                               rl_state_expiry(state, now) == RL_XFRM_HARD_EXPIRE});
    }
}

int rl_xfrm_listen(struct rl_router *router)
{
    struct rl_esp *esp = rl_esp_of(&router->plane);

    if (!esp->listening && rl_record_queue_init(&esp->notices, NOTICE_BYTES))
        return -rl_error_code();
    rl_publish(esp->listening, true);
    return esp->notices.bell;
}

void rl_xfrm_read_notices(struct rl_router *router,
                          void (*visit)(void *context, const struct rl_xfrm_notice *notice), void *context)
{
    struct rl_esp *esp = rl_esp_of(&router->plane);
    const struct rl_notice_record *record;

    if (!esp->listening)
        return;
    rl_record_queue_silence(&esp->notices);
    for (; (record = rl_record_queue_at(&esp->notices, esp->notices.tail));
         rl_record_queue_pop(&esp->notices))
        visit(context, &record->notice);
}

void rl_xfrm_stop(struct rl_router *router)
{
    rl_publish(rl_esp_of(&router->plane)->stopped, true);
    rl_router_synchronise(router);
}

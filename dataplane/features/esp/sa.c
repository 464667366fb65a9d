#include "features/esp/sa.h"

#include "base/memory.h"

#include <stdlib.h>

struct rl_sa *rl_sa_create(const struct rl_cipher_spec *spec, IMB_MGR *manager)
{
    struct rl_sa *sa = rl_allocate_aligned(sizeof(*sa), "an IPsec state");

    if (!sa)
        return NULL;
    sa->references = 1;
    sa->used = RL_NEVER;
    sa->window[0] = 1; /* no packet has the number 0 */
    if (rl_cipher_init(&sa->cipher, spec, manager) == 0)
        return sa;
    rl_sa_release(sa);
    return NULL;
}

struct rl_sa *rl_sa_share(struct rl_sa *sa)
{
    __atomic_add_fetch(&sa->references, 1, __ATOMIC_RELAXED);
    return sa;
}

void rl_sa_release(struct rl_sa *sa)
{
    if (__atomic_sub_fetch(&sa->references, 1, __ATOMIC_ACQ_REL))
        return;
    explicit_bzero(sa, sizeof(*sa));
    free(sa);
}

void rl_sa_advance(struct rl_sa *sa, const struct rl_progress *least)
{
    struct rl_progress *progress = &sa->progress;

    progress->packets = RTE_MAX(progress->packets, least->packets);
    progress->bytes = RTE_MAX(progress->bytes, least->bytes);
    progress->sent = RTE_MAX(progress->sent, least->sent);
    if (least->received > progress->received) {
        progress->received = least->received;
        memset(sa->window, 0xff, sizeof(sa->window));
        sa->window[least->received / 64 % RL_WINDOW_WORDS] >>= 63 - least->received % 64;
    }
}

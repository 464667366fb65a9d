#include "features/esp/sa.h"

#include "base/memory.h"

#include <pthread.h>

/*
 * They are cut from huge pages, or each packet of a thousand tunnels would miss the TLB. The pages last as
 * long as the process, since the control plane may hold a state for longer than its router.
 */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static union place {
    struct rl_sa sa;
    union place *next;
} * vacant; /* all zero but for `next` */

static struct rl_sa *allocate(void)
{
    pthread_mutex_lock(&lock);
    if (!vacant && (vacant = rl_map(RL_HUGE_PAGE, 0, "an IPsec state")))
        for (size_t i = 1; i < RL_HUGE_PAGE / sizeof(*vacant); i++)
            vacant[i - 1].next = &vacant[i];

    union place *taken = vacant;

    if (taken) {
        vacant = taken->next;
        taken->next = NULL;
    }
    pthread_mutex_unlock(&lock);
    return (struct rl_sa *)taken;
}

struct rl_sa *rl_sa_create(const struct rl_cipher_spec *spec, IMB_MGR *manager)
{
    struct rl_sa *sa = allocate();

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
    pthread_mutex_lock(&lock);
    ((union place *)sa)->next = vacant;
    vacant = (union place *)sa;
    pthread_mutex_unlock(&lock);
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

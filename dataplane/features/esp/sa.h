/*
 * A security association: a state's keys, and all that changes as it is used. It outlasts the indexes that
 * name it, so a transaction disturbs no sequence number.
 */
#pragma once

#include "features/esp/cipher.h"

#include <rte_branch_prediction.h>
#include <rte_common.h>
#include <rte_pause.h>

/* RFC 6479's ring of bits. It is far wider than peers ask for, since workers can overtake each other. */
#define RL_WINDOW_WORDS 64
#define RL_WINDOW ((RL_WINDOW_WORDS - 1) * 64)

struct rl_sa {
    /* Only workers change these, and the window. If there are several, they take the lock. */
    bool locked;
    enum rl_xfrm_event told; /* the latest expiry that the control plane has heard of, or 0 */
    struct rl_progress progress;
    uint64_t used, replayed, failed;

    struct rl_cipher cipher;
    uint64_t window[RL_WINDOW_WORDS];

    /* Any core may write these. */
    uint64_t moved_until; /* the kernel has lately been shown a packet from another address or port */
    uint64_t learned_until;
    uint16_t learned_mtu; /* for outer packets */
    unsigned references;
};

struct rl_sa *rl_sa_create(const struct rl_cipher_spec *spec, IMB_MGR *manager);
struct rl_sa *rl_sa_share(struct rl_sa *sa);
void rl_sa_release(struct rl_sa *sa);

/* Raises its progress to at least this. All numbers up to a raised `received` count as seen. */
void rl_sa_advance(struct rl_sa *sa, const struct rl_progress *least);

/*
 * Moves the lock that the caller has to `sa`, so a run of packets takes it once. Either may be NULL. DPDK's
 * own lock takes a second atomic operation to release.
 */
RL_INLINE void rl_sa_hold(struct rl_sa **held, struct rl_sa *sa)
{
    if (*held == sa)
        return;
    if (*held)
        rl_publish((*held)->locked, false);
    while (sa && unlikely(__atomic_exchange_n(&sa->locked, true, __ATOMIC_ACQUIRE)))
        while (rl_acquire(sa->locked))
            rte_pause();
    *held = sa;
}

/* RFC 4303 appendix A: the first number from the window's start that has this low half. It needs no lock. */
RL_INLINE uint64_t rl_sa_extend(const struct rl_sa *sa, uint32_t low)
{
    if (!sa->cipher.esn)
        return low;

    const uint64_t top = rl_acquire(sa->progress.received);
    const uint64_t start = top - RTE_MIN(top, RL_WINDOW - UINT64_C(1));

    return start + (uint32_t)(low - start);
}

RL_INLINE bool rl_sa_has_seen(const struct rl_sa *sa, uint64_t sequence)
{
    const uint64_t top = sa->progress.received;

    return sequence <= top &&
           (top - sequence >= RL_WINDOW || sa->window[sequence / 64 % RL_WINDOW_WORDS] >> sequence % 64 & 1);
}

/* Only for a packet that is authentic. */
RL_INLINE void rl_sa_see(struct rl_sa *sa, uint64_t sequence)
{
    const uint64_t top = sa->progress.received;

    if (likely(sequence > top)) {
        for (uint64_t word = sequence / 64; word > top / 64 && sequence / 64 - word < RL_WINDOW_WORDS; word--)
            sa->window[word % RL_WINDOW_WORDS] = 0;
        rl_publish(sa->progress.received, sequence);
    }
    sa->window[sequence / 64 % RL_WINDOW_WORDS] |= UINT64_C(1) << sequence % 64;
}

RL_INLINE void rl_sa_count(struct rl_sa *sa, unsigned bytes, uint64_t now)
{
    sa->progress.packets++;
    sa->progress.bytes += bytes;
    sa->used = now;
}

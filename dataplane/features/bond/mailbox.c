#include "features/bond/mailbox.h"

void rl_mailbox_post(struct rl_mailbox *mailbox, const uint8_t head[RL_LACPDU_HEAD])
{
    uint64_t version = rl_acquire(mailbox->version) & ~UINT64_C(1);

    /* If another worker is writing, its LACPDU is as new as this one. */
    if (!__atomic_compare_exchange_n(&mailbox->version, &version, version + 1, false, __ATOMIC_ACQ_REL,
                                     __ATOMIC_RELAXED))
        return;
    for (size_t i = 0; i < RTE_DIM(mailbox->head); i++)
        rl_publish(mailbox->head[i], rl_load64(head + i * sizeof(uint64_t)));
    rl_publish(mailbox->version, version + 2);
}

uint64_t rl_mailbox_read(const struct rl_mailbox *mailbox, uint8_t head[RL_LACPDU_HEAD])
{
    const uint64_t version = rl_acquire(mailbox->version);

    for (size_t i = 0; i < RTE_DIM(mailbox->head); i++)
        rl_store64(head + i * sizeof(uint64_t), rl_acquire(mailbox->head[i]));
    return version % 2 == 0 && rl_acquire(mailbox->version) == version ? version : 0;
}

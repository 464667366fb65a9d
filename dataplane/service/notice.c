#include "service/notice.h"

#include <unistd.h>

static void post(struct rl_notices *notices, const struct rl_notice *notice)
{
    if (rl_acquire(notices->kinds) >> notice->kind & 1 && write(notices->pipe, notice, sizeof(*notice)) < 0)
        __atomic_fetch_add(&notices->lost[notice->kind], 1, __ATOMIC_RELAXED);
}

void rl_notice_carrier(struct rl_notices *notices, uint64_t now, uint16_t port, bool carrier)
{
    post(notices,
         &(struct rl_notice){.time = now, .kind = RL_NOTICE_CARRIER, .place = port, .state = carrier});
}

void rl_notice_neighbour(struct rl_notices *notices, uint64_t now, struct rl_neighbour neighbour)
{
    struct rl_notice notice = {
        .time = now,
        .kind = RL_NOTICE_NEIGHBOUR,
        .place = neighbour.interface,
        .state = neighbour.state,
        .address_size = rl_addr_size(neighbour.addr.family),
        .mac_size = neighbour.resolved ? sizeof(neighbour.mac) : 0,
    };

    memcpy(notice.address, neighbour.addr.bytes, sizeof(notice.address));
    memcpy(notice.mac, neighbour.mac, sizeof(notice.mac));
    post(notices, &notice);
}

void rl_notice_duplicates(struct rl_notices *notices, uint64_t now)
{
    post(notices, &(struct rl_notice){.time = now, .kind = RL_NOTICE_DUPLICATES});
}

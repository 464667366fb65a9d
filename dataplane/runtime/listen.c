/* How the control plane hears from the service thread: notices, and the outcomes of its pings. */
#include "runtime/internal.h"
#include "runtime/router.h"

#include "base/error.h"

#include <errno.h>
#include <netinet/icmp6.h>

void rl_router_listen(struct rl_router *router, int pipe, unsigned kinds)
{
    struct rl_notices *notices = &router->plane.service->notices;

    if (!notices->kinds)
        notices->pipe = pipe;
    rl_publish(notices->kinds, kinds);
    rl_router_synchronise(router);
}

uint64_t rl_router_take_lost_notices(struct rl_router *router, unsigned kind)
{
    return __atomic_exchange_n(&router->plane.service->notices.lost[kind], 0, __ATOMIC_RELAXED);
}

void rl_router_follow_carriers(struct rl_router *router)
{
    rl_state_reselect(&router->plane.state);
}

int rl_router_start_echo(struct rl_router *router, const struct rl_echo_spec *spec)
{
    struct rl_echoes *echoes = &router->plane.service->echoes;

    if (!rl_pool_provide_for_mtu(RL_IP6_SIZE + sizeof(struct icmp6_hdr) + spec->size))
        return -ENOMEM;
    for (uint64_t place = echoes->filled; place < echoes->filled + RL_MAX_ECHOES; place++) {
        struct rl_echo *echo = &echoes->slots[place % RL_MAX_ECHOES];

        if (rl_acquire(echo->state) != RL_ECHO_FREE)
            continue;
        echo->spec = *spec;
        rl_publish(echo->state, RL_ECHO_WANTED);
        rl_publish(echoes->filled, place + 1);
        rl_core_wake(router->plane.service_core);
        return (int)(echo - echoes->slots);
    }
    return rl_fail(ENOSPC, "at most %u pings can await their replies at once", RL_MAX_ECHOES);
}

void rl_router_forget_echo(struct rl_router *router, unsigned slot)
{
    rl_publish(router->plane.service->echoes.slots[slot].state, RL_ECHO_FREE);
    rl_router_synchronise(router);
}

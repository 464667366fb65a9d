/* The client's side of a hook. */
#include "features/hook/client.h"

#include "base/error.h"
#include "base/memory.h"
#include "features/hook/hook.h"
#include "runtime/internal.h"
#include "runtime/router.h"

#include <errno.h>
#include <stdlib.h>

#define QUEUE_SIZE (4 << 20)

static struct rl_hook *hook_create(void)
{
    struct rl_hook *hook = rl_allocate_aligned(sizeof(*hook), "a hook");

    if (!hook)
        return NULL;
    if (rl_record_queue_init(&hook->queue, QUEUE_SIZE)) {
        free(hook);
        return NULL;
    }
    pthread_mutex_init(&hook->lock, NULL);
    return hook;
}

int rl_router_attach_hook(struct rl_router *router, unsigned number, uint64_t patience)
{
    struct rl_hooks *hooks = rl_hooks_of(&router->plane);
    struct rl_hook *hook = hooks->all[number] ? hooks->all[number] : hook_create();

    if (!hook)
        return -rl_error_code();
    hook->patience = patience;
    rl_publish(hooks->all[number], hook);
    rl_publish(hooks->limit, RTE_MAX(hooks->limit, number + 1));
    rl_feature_attach(&router->plane.features, &rl_hook_feature, RL_POINT_TIMER, true);
    rl_publish(hook->attached, true);
    return hook->queue.bell;
}

static void unlock_and_call_service(struct rl_router *router, struct rl_hook *hook)
{
    pthread_mutex_unlock(&hook->lock);
    rl_publish(router->plane.service_core->deadline, 0);
    rl_core_wake(router->plane.service_core);
}

void rl_router_detach_hook(struct rl_router *router, unsigned number)
{
    struct rl_hook *hook = rl_hooks_of(&router->plane)->all[number];

    rl_publish(hook->attached, false);
    rl_router_synchronise(router);
    pthread_mutex_lock(&hook->lock);
    hook->abandoned = hook->queue.head;
    hook->batch_count = 0;
    rl_publish(hook->queue.unread, hook->abandoned);
    unlock_and_call_service(router, hook);
}

void rl_router_hook_counters(struct rl_router *router, unsigned number, uint64_t fates[RL_FATES])
{
    const struct rl_hooks *hooks = rl_hooks_of(&router->plane);

    for (unsigned fate = 0; fate < RL_FATES; fate++) {
        fates[fate] = 0;
        for (unsigned core = 0; core <= router->plane.worker_count; core++) /* the last is the service's */
            fates[fate] += rl_acquire(hooks->fates[core][number][fate]);
    }
}

/* The size of the transport header that precedes the payload, or 0 if it is cut short. */
static unsigned header_size(const uint8_t *header, unsigned available, uint8_t protocol)
{
    unsigned size = 0;

    if (protocol == IPPROTO_UDP)
        size = RL_UDP_SIZE;
    else if (protocol == IPPROTO_ICMP || protocol == IPPROTO_ICMPV6)
        size = RL_ICMP_CHECKSUM + 2;
    else if (protocol == IPPROTO_TCP && available >= RL_TCP_SIZE)
        size = RTE_MAX(rl_tcp_header_size(header), RL_TCP_SIZE);
    return size <= available ? size : 0;
}

static void append(struct rl_hook_batch *batch, const struct rl_away *away)
{
    const uint8_t *ip = away->frame + RL_ETHER_SIZE;
    const unsigned length = rl_ip_length(ip, rl_ip_family(ip));
    const struct rl_transport transport = rl_ip_transport(ip, rl_ip_family(ip));
    const unsigned available = transport.later_fragment ? 0 : length - transport.offset;
    const uint32_t start = batch->size;

    memcpy(batch->bytes + start, ip, length);
    batch->size += length;
    batch->packets[batch->count++] = (struct rl_hooked){
        .start = start,
        .transport = start + transport.offset,
        .payload =
            start + transport.offset + header_size(ip + transport.offset, available, transport.protocol),
        .end = start + length,
        .protocol = transport.protocol,
        .iif = away->bookmark.iif,
        .mark = away->bookmark.mark,
        .fragment = transport.fragment,
    };
}

void rl_router_read_hook(struct rl_router *router, unsigned number, struct rl_hook_batch *batch)
{
    struct rl_hook *hook = rl_hooks_of(&router->plane)->all[number];
    const struct rl_away *away;

    batch->count = batch->size = 0;
    rl_record_queue_silence(&hook->queue);
    pthread_mutex_lock(&hook->lock);
    while (batch->count < RL_HOOK_BATCH && (away = rl_record_queue_at(&hook->queue, hook->queue.unread)) &&
           batch->size + away->length <= sizeof(batch->bytes)) {
        hook->batch[batch->count] = hook->queue.unread;
        append(batch, away);
        rl_record_queue_skip(&hook->queue);
    }
    hook->batch_count = batch->count;
    pthread_mutex_unlock(&hook->lock);
}

static struct rl_amendment *duplicate(const struct rl_amendment *amendment)
{
    struct rl_amendment *copy = rl_allocate(sizeof(*copy) + amendment->length, "a verdict");

    if (copy) {
        *copy = *amendment;
        copy->packet = memcpy(copy + 1, amendment->packet, amendment->length);
    }
    return copy;
}

/* Fills `copies`, by the packets' places. They are the caller's to free, also after an error. */
static int check(const uint8_t *fates, size_t count, const struct rl_amendment *amendments,
                 size_t amendment_count, struct rl_amendment **copies)
{
    for (const struct rl_amendment *each = amendments; each != amendments + amendment_count; each++) {
        if (each->index >= count || copies[each->index] || each->oif >= RL_MAX_INTERFACES ||
            each->length > RL_MAX_MTU)
            return rl_fail(EINVAL, "a verdict is malformed");
        if (!rl_pool_provide_for_mtu(each->length) || !(copies[each->index] = duplicate(each)))
            return -ENOMEM;
    }
    for (size_t i = 0; i < count; i++)
        if (fates[i] > RL_FATE_REPLIED)
            return rl_fail(EINVAL, "a verdict is malformed");
    return 0;
}

int rl_router_decide_hook(struct rl_router *router, unsigned number, const uint8_t *fates, size_t count,
                          const struct rl_amendment *amendments, size_t amendment_count)
{
    struct rl_hook *hook = rl_hooks_of(&router->plane)->all[number];
    struct rl_amendment *copies[RL_HOOK_BATCH] = {0};

    if (count != hook->batch_count)
        return rl_fail(EINVAL, "%zu verdicts came for a batch of %u packets", count, hook->batch_count);

    const int error = check(fates, count, amendments, amendment_count, copies);

    pthread_mutex_lock(&hook->lock);
    for (size_t i = 0; i < count; i++) {
        if (error || hook->batch[i] < hook->queue.tail) {
            free(copies[i]);
            continue;
        }
        struct rl_away *away = rl_record_queue_at(&hook->queue, hook->batch[i]);

        away->decided = true;
        away->fate = fates[i];
        away->amendment = copies[i];
    }
    if (!error)
        hook->batch_count = 0;
    unlock_and_call_service(router, hook);
    return error;
}

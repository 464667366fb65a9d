/* The client's side of a capture. */
#include "features/capture/client.h"

#include "base/error.h"
#include "base/filter.h"
#include "base/memory.h"
#include "features/capture/capture.h"
#include "runtime/internal.h"
#include "runtime/router.h"

#include <errno.h>
#include <stdlib.h>

#define QUEUE_SIZE (8 << 20)

static int compile(struct rl_capture *capture, const char *filter)
{
    pcap_t *pcap = pcap_open_dead(DLT_EN10MB, RL_MAX_FRAME);

    capture->filter = rl_allocate(sizeof(*capture->filter), "a filter");

    const int error = pcap && capture->filter ? rl_filter_compile(pcap, filter, capture->filter)
                                              : rl_fail_memory("a filter");

    if (pcap)
        pcap_close(pcap);
    return error;
}

struct rl_capture *rl_capture_create(const struct rl_capture_spec *spec)
{
    struct rl_capture *capture = rl_map(sizeof(*capture), sizeof(*capture), "a capture");

    if (!capture)
        return NULL;
    capture->directions = spec->directions;
    capture->sample = spec->sample;
    capture->count = spec->count;
    capture->snaplen = spec->snaplen;
    memset(capture->interfaces, !spec->interface_count, sizeof(capture->interfaces));
    for (size_t i = 0; i < spec->interface_count; i++)
        capture->interfaces[spec->interfaces[i]] = true;
    if (compile(capture, spec->filter) || rl_record_queue_init(&capture->queue, QUEUE_SIZE)) {
        rl_capture_destroy(capture);
        return NULL;
    }
    return capture;
}

void rl_capture_destroy(struct rl_capture *capture)
{
    if (capture->filter)
        pcap_freecode(capture->filter);
    free(capture->filter);
    rl_record_queue_release(&capture->queue);
    rl_unmap(capture, sizeof(*capture));
}

int rl_router_start_capture(struct rl_router *router, struct rl_capture *capture)
{
    struct rl_captures *captures = rl_feature_state(&router->plane.features, &rl_capture_feature);
    unsigned slot = 0;

    while (slot < RL_MAX_CAPTURES && captures->slots[slot])
        slot++;
    if (slot == RL_MAX_CAPTURES)
        return rl_fail(ENOSPC, "a router runs at most %d captures at once", RL_MAX_CAPTURES);
    rl_publish(captures->slots[slot], capture);
    rl_publish(captures->limit, RTE_MAX(captures->limit, slot + 1));
    rl_feature_attach_all(&router->plane.features, &rl_capture_feature, true);
    return capture->queue.bell;
}

void rl_router_stop_capture(struct rl_router *router, const struct rl_capture *capture)
{
    struct rl_captures *captures = rl_feature_state(&router->plane.features, &rl_capture_feature);
    unsigned limit = 0;

    for (unsigned slot = 0; slot < captures->limit; slot++) {
        if (captures->slots[slot] == capture)
            rl_publish(captures->slots[slot], NULL);
        else if (captures->slots[slot])
            limit = slot + 1;
    }
    rl_publish(captures->limit, limit);
    rl_feature_attach_all(&router->plane.features, &rl_capture_feature, limit != 0);
    rl_router_synchronise(router);
}

size_t rl_capture_read(struct rl_capture *capture, uint8_t *buffer, size_t size)
{
    const struct rl_captured *record;
    size_t used = 0;

    rl_record_queue_silence(&capture->queue);
    while ((record = rl_record_queue_at(&capture->queue, capture->queue.tail)) &&
           used + record->size <= size) {
        memcpy(buffer + used, record, record->size);
        used += record->size;
        rl_record_queue_pop(&capture->queue);
    }
    return used;
}

uint64_t rl_capture_lost(const struct rl_capture *capture)
{
    return rl_acquire(capture->lost);
}

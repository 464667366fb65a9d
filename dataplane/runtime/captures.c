/* The client's side of a capture. */
#include "runtime/clients.h"

#include "base/error.h"
#include "base/filter.h"
#include "base/memory.h"
#include "pipeline/capture.h"
#include "runtime/internal.h"

#include <errno.h>
#include <stdlib.h>

#define SPOOL_SIZE (8 << 20)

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
    if (compile(capture, spec->filter) || rl_spool_init(&capture->spool, SPOOL_SIZE)) {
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
    rl_spool_release(&capture->spool);
    rl_unmap(capture, sizeof(*capture));
}

int rl_router_start_capture(struct rl_router *router, struct rl_capture *capture)
{
    struct rl_plane *plane = &router->plane;
    unsigned slot = 0;

    while (slot < RL_MAX_CAPTURES && plane->captures[slot])
        slot++;
    if (slot == RL_MAX_CAPTURES)
        return rl_fail(ENOSPC, "a router runs at most %d captures at once", RL_MAX_CAPTURES);
    rl_publish(plane->captures[slot], capture);
    rl_publish(plane->capture_limit, RTE_MAX(plane->capture_limit, slot + 1));
    return capture->spool.bell;
}

void rl_router_stop_capture(struct rl_router *router, const struct rl_capture *capture)
{
    struct rl_plane *plane = &router->plane;
    unsigned limit = 0;

    for (unsigned slot = 0; slot < plane->capture_limit; slot++) {
        if (plane->captures[slot] == capture)
            rl_publish(plane->captures[slot], NULL);
        else if (plane->captures[slot])
            limit = slot + 1;
    }
    rl_publish(plane->capture_limit, limit);
    rl_router_synchronise(router);
}

size_t rl_capture_read(struct rl_capture *capture, uint8_t *buffer, size_t size)
{
    const struct rl_captured *record;
    size_t used = 0;

    rl_spool_silence(&capture->spool);
    while ((record = rl_spool_at(&capture->spool, capture->spool.tail)) && used + record->size <= size) {
        memcpy(buffer + used, record, record->size);
        used += record->size;
        rl_spool_pop(&capture->spool);
    }
    return used;
}

uint64_t rl_capture_lost(const struct rl_capture *capture)
{
    return rl_acquire(capture->lost);
}

#include "base/record_queue.h"

#include "base/error.h"
#include "base/memory.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* A record that starts near the end runs on into this, and so is never in two pieces. */
#define OVERHANG 16384
#define ALIGNMENT 8

_Static_assert(OVERHANG > RL_MAX_FRAME + 1024, "the longest record fits the overhang");

/* A writer commits and then looks at the cursors, and a reader does the reverse, so one sees the other. */
#define store_ordered(place, value) __atomic_store_n(&(place), (value), __ATOMIC_SEQ_CST)
#define load_ordered(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)

int rl_record_queue_init(struct rl_record_queue *queue, uint64_t capacity)
{
    const int bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    if (bell < 0)
        return rl_fail(ENOSPC, "cannot make a queue of packets: %s", strerror(errno));
    queue->bytes = rl_map(capacity + OVERHANG, capacity + OVERHANG, "a queue of packets");
    if (!queue->bytes) {
        close(bell);
        return -ENOMEM;
    }
    queue->capacity = capacity;
    queue->bell = bell;
    return 0;
}

void rl_record_queue_release(struct rl_record_queue *queue)
{
    if (queue->bytes) {
        close(queue->bell);
        rl_unmap(queue->bytes, queue->capacity + OVERHANG);
    }
}

static struct rl_record *place_of(const struct rl_record_queue *queue, uint64_t position)
{
    return (struct rl_record *)(queue->bytes + (position & (queue->capacity - 1)));
}

static bool fits(const struct rl_record_queue *queue, uint64_t position, size_t size)
{
    return position + RTE_ALIGN_CEIL(size, ALIGNMENT) <= rl_acquire(queue->tail) + queue->capacity;
}

bool rl_record_queue_has_room(const struct rl_record_queue *queue, size_t size)
{
    return fits(queue, rl_acquire(queue->head), size);
}

void *rl_record_queue_claim(struct rl_record_queue *queue, size_t size, uint64_t *position)
{
    *position = rl_acquire(queue->head);
    do {
        if (!fits(queue, *position, size))
            return NULL;
    } while (!__atomic_compare_exchange_n(&queue->head, position, *position + RTE_ALIGN_CEIL(size, ALIGNMENT),
                                          false, __ATOMIC_SEQ_CST, __ATOMIC_ACQUIRE));
    return place_of(queue, *position);
}

__attribute__((target("prfchw"))) void rl_record_queue_prefetch(const struct rl_record_queue *queue,
                                                                size_t size)
{
    const uint8_t *next = (const uint8_t *)place_of(queue, rl_acquire(queue->head));

    for (size_t offset = 0; offset < size + RTE_CACHE_LINE_SIZE; offset += RTE_CACHE_LINE_SIZE)
        __builtin_prefetch(next + offset, 1);
}

bool rl_record_queue_commit(struct rl_record_queue *queue, uint64_t position, size_t size)
{
    store_ordered(place_of(queue, position)->size, (uint32_t)RTE_ALIGN_CEIL(size, ALIGNMENT));
    if (load_ordered(queue->unread) == position)
        eventfd_write(queue->bell, 1);
    return load_ordered(queue->tail) == position;
}

void *rl_record_queue_at(const struct rl_record_queue *queue, uint64_t position)
{
    struct rl_record *record = place_of(queue, position);

    /* In a queue that is just full, the place after the newest record is the oldest's. */
    return position - queue->tail < queue->capacity && load_ordered(record->size) ? record : NULL;
}

void rl_record_queue_skip(struct rl_record_queue *queue)
{
    store_ordered(queue->unread, queue->unread + place_of(queue, queue->unread)->size);
}

void rl_record_queue_pop(struct rl_record_queue *queue)
{
    struct rl_record *record = place_of(queue, queue->tail);
    const uint32_t size = record->size;

    if (queue->unread == queue->tail)
        rl_record_queue_skip(queue);
    memset(record, 0, size); /* since a later record may start anywhere in it */
    store_ordered(queue->tail, queue->tail + size);
}

void rl_record_queue_silence(const struct rl_record_queue *queue)
{
    eventfd_t ignored;

    eventfd_read(queue->bell, &ignored);
}

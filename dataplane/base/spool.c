#include "base/spool.h"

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

int rl_spool_init(struct rl_spool *spool, uint64_t capacity)
{
    const int bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    if (bell < 0)
        return rl_fail(ENOSPC, "cannot make a queue of packets: %s", strerror(errno));
    spool->bytes = rl_map(capacity + OVERHANG, capacity + OVERHANG, "a queue of packets");
    if (!spool->bytes) {
        close(bell);
        return -ENOMEM;
    }
    spool->capacity = capacity;
    spool->bell = bell;
    return 0;
}

void rl_spool_release(struct rl_spool *spool)
{
    if (spool->bytes) {
        close(spool->bell);
        rl_unmap(spool->bytes, spool->capacity + OVERHANG);
    }
}

static struct rl_record *place_of(const struct rl_spool *spool, uint64_t position)
{
    return (struct rl_record *)(spool->bytes + (position & (spool->capacity - 1)));
}

static bool fits(const struct rl_spool *spool, uint64_t position, size_t size)
{
    return position + RTE_ALIGN_CEIL(size, ALIGNMENT) <= rl_acquire(spool->tail) + spool->capacity;
}

bool rl_spool_has_room(const struct rl_spool *spool, size_t size)
{
    return fits(spool, rl_acquire(spool->head), size);
}

void *rl_spool_claim(struct rl_spool *spool, size_t size, uint64_t *position)
{
    *position = rl_acquire(spool->head);
    do {
        if (!fits(spool, *position, size))
            return NULL;
    } while (!__atomic_compare_exchange_n(&spool->head, position, *position + RTE_ALIGN_CEIL(size, ALIGNMENT),
                                          false, __ATOMIC_SEQ_CST, __ATOMIC_ACQUIRE));
    return place_of(spool, *position);
}

bool rl_spool_commit(struct rl_spool *spool, uint64_t position, size_t size)
{
    store_ordered(place_of(spool, position)->size, (uint32_t)RTE_ALIGN_CEIL(size, ALIGNMENT));
    if (load_ordered(spool->unread) == position)
        eventfd_write(spool->bell, 1);
    return load_ordered(spool->tail) == position;
}

void *rl_spool_at(const struct rl_spool *spool, uint64_t position)
{
    struct rl_record *record = place_of(spool, position);

    /* In a spool that is just full, the place after the newest record is the oldest's. */
    return position - spool->tail < spool->capacity && load_ordered(record->size) ? record : NULL;
}

void rl_spool_skip(struct rl_spool *spool)
{
    store_ordered(spool->unread, spool->unread + place_of(spool, spool->unread)->size);
}

void rl_spool_pop(struct rl_spool *spool)
{
    struct rl_record *record = place_of(spool, spool->tail);
    const uint32_t size = record->size;

    if (spool->unread == spool->tail)
        rl_spool_skip(spool);
    memset(record, 0, size); /* since a later record may start anywhere in it */
    store_ordered(spool->tail, spool->tail + size);
}

void rl_spool_silence(const struct rl_spool *spool)
{
    eventfd_t ignored;

    eventfd_read(spool->bell, &ignored);
}

#include "state/rib.h"

#include "base/bytes.h"
#include "base/error.h"
#include "base/memory.h"

#include <rte_common.h>

#include <errno.h>
#include <stdlib.h>

#define MIN_CAPACITY 8

static size_t slot_size(const struct rl_rib *rib)
{
    return sizeof(struct rl_rib_entry) + rl_addr_size(rib->family);
}

static struct rl_rib_entry *slot_at(const struct rl_rib *rib, size_t index)
{
    return (struct rl_rib_entry *)(rib->slots + (index & (rib->capacity - 1)) * slot_size(rib));
}

static size_t index_of(const struct rl_rib *rib, const struct rl_rib_entry *entry)
{
    return (size_t)((const char *)entry - rib->slots) / slot_size(rib);
}

static size_t home_of(const struct rl_rib *rib, const uint8_t *address, unsigned length)
{
    return rl_hash_word(rl_hash_addr(0, rib->family, address), length);
}

static struct rl_rib_entry *first_empty(const struct rl_rib *rib, size_t index)
{
    while (slot_at(rib, index)->route.group)
        index++;
    return slot_at(rib, index);
}

/* Large tables are mapped, for the huge pages and so that their memory really goes back. */
static bool is_large(const struct rl_rib *rib)
{
    return rib->capacity * slot_size(rib) >= RL_HUGE_PAGE;
}

/* Puts other slots in place, and frees the old ones. */
static void swap_slots(struct rl_rib *rib, char *slots, size_t capacity)
{
    const struct rl_rib old = {rib->slots, rib->capacity, .family = rib->family};

    rte_rwlock_write_lock(&rib->lock);
    rib->slots = slots;
    rib->capacity = capacity;
    if (!slots)
        memset(rib->count_by_length, 0, sizeof(rib->count_by_length));
    rte_rwlock_write_unlock(&rib->lock);
    if (is_large(&old))
        rl_unmap(old.slots, old.capacity * slot_size(&old));
    else
        free(old.slots);
}

void rl_rib_clear(struct rl_rib *rib)
{
    swap_slots(rib, NULL, 0);
    free(rib->shares);
    rib->shares = NULL;
    rib->count = rib->share_count = 0;
}

/* The index of the owner's share, or share_count if it has none. */
static unsigned share_of(const struct rl_rib *rib, uint16_t owner)
{
    unsigned index = 0;

    while (index < rib->share_count && rib->shares[index].owner != owner)
        index++;
    return index;
}

static int add_share(struct rl_rib *rib, uint16_t owner)
{
    struct rl_share *grown = reallocarray(rib->shares, rib->share_count + 1, sizeof(*grown));

    if (!grown)
        return rl_fail_memory("routes");
    rib->shares = grown;
    rib->shares[rib->share_count++] = (struct rl_share){.owner = owner};
    return 0;
}

static int resize(struct rl_rib *rib, size_t capacity)
{
    struct rl_rib resized = {.capacity = capacity, .family = rib->family};
    const size_t bytes = capacity * slot_size(rib);

    resized.slots = is_large(&resized) ? rl_map(bytes, 0, "routes") : rl_allocate(bytes, "routes");
    if (!resized.slots)
        return -ENOMEM;
    RL_FOREACH_ROUTE(entry, rib)
        memcpy(first_empty(&resized, home_of(rib, entry->address, entry->route.length)), entry,
               slot_size(rib));
    swap_slots(rib, resized.slots, capacity);
    return 0;
}

int rl_rib_reserve(struct rl_rib *rib, uint16_t owner)
{
    if (share_of(rib, owner) == rib->share_count && add_share(rib, owner))
        return -ENOMEM;
    if (rib->count < rib->capacity / 4 * 3)
        return 0;
    return resize(rib, rib->capacity ? rib->capacity * 2 : MIN_CAPACITY);
}

void rl_rib_shrink(struct rl_rib *rib)
{
    size_t capacity = rib->capacity;

    for (unsigned index = rib->share_count; index--;)
        if (!rib->shares[index].routes)
            rib->shares[index] = rib->shares[--rib->share_count];
    while (capacity > MIN_CAPACITY && rib->count < capacity / 8)
        capacity /= 2;
    if (capacity != rib->capacity)
        resize(rib, capacity);
}

void rl_rib_prefetch(const struct rl_rib *rib, const struct rl_prefix *prefix)
{
    if (!is_large(rib))
        return;

    const char *home = (const char *)slot_at(rib, home_of(rib, prefix->addr.bytes, prefix->length));

    __builtin_prefetch(home);
    __builtin_prefetch(home + RTE_CACHE_LINE_SIZE); /* a run often goes on into the next line */
}

void rl_rib_insert(struct rl_rib *rib, const struct rl_prefix *prefix, struct rl_rib_route route)
{
    struct rl_rib_entry *entry = first_empty(rib, home_of(rib, prefix->addr.bytes, prefix->length));

    rte_rwlock_write_lock(&rib->lock);
    entry->route = route;
    memcpy(entry->address, prefix->addr.bytes, rl_addr_size(rib->family));
    rib->count++;
    rib->count_by_length[prefix->length]++;
    rte_rwlock_write_unlock(&rib->lock);
    rib->shares[share_of(rib, route.owner)].routes++;
}

/* Closes the gap with each later entry of the run that may sit there, so that no tombstone is needed. */
void rl_rib_erase(struct rl_rib *rib, struct rl_rib_entry *entry)
{
    size_t gap = index_of(rib, entry);

    rte_rwlock_write_lock(&rib->lock);
    rib->count--;
    rib->count_by_length[entry->route.length]--;
    rib->shares[share_of(rib, entry->route.owner)].routes--;
    for (size_t index = gap + 1; (entry = slot_at(rib, index))->route.group; index++) {
        const size_t displacement =
            (index - home_of(rib, entry->address, entry->route.length)) & (rib->capacity - 1);

        if (displacement >= index - gap) {
            memcpy(slot_at(rib, gap), entry, slot_size(rib));
            gap = index;
        }
    }
    slot_at(rib, gap)->route.group = 0;
    rte_rwlock_write_unlock(&rib->lock);
}

struct rl_prefix rl_rib_prefix(const struct rl_rib *rib, const struct rl_rib_entry *entry)
{
    return (struct rl_prefix){rl_addr_from(rib->family, entry->address), entry->route.length};
}

struct rl_rib_entry *rl_rib_next(const struct rl_rib *rib, const struct rl_rib_entry *previous)
{
    for (size_t index = previous ? index_of(rib, previous) + 1 : 0; index < rib->capacity; index++)
        if (slot_at(rib, index)->route.group)
            return slot_at(rib, index);
    return NULL;
}

struct rl_rib_entry *rl_rib_next_candidate(const struct rl_rib *rib, const struct rl_prefix *prefix,
                                           const struct rl_rib_entry *previous)
{
    if (!rib->count_by_length[prefix->length])
        return NULL;

    size_t index = previous ? index_of(rib, previous) + 1 : home_of(rib, prefix->addr.bytes, prefix->length);

    for (struct rl_rib_entry *entry; (entry = slot_at(rib, index))->route.group; index++) {
        const struct rl_addr addr = rl_addr_from(rib->family, entry->address);

        if (entry->route.length == prefix->length && rl_addr_equal(&addr, &prefix->addr))
            return entry;
    }
    return NULL;
}

static int by_address(const void *left, const void *right, void *size)
{
    const struct rl_rib_entry *const *a = left;
    const struct rl_rib_entry *const *b = right;

    return memcmp((*a)->address, (*b)->address, *(const size_t *)size);
}

const struct rl_rib_entry **rl_rib_sort(const struct rl_rib *rib)
{
    const struct rl_rib_entry **sorted = rib->count ? calloc(rib->count, sizeof(void *)) : NULL;
    size_t size = rl_addr_size(rib->family);
    size_t count = 0;

    if (!sorted)
        return NULL;
    RL_FOREACH_ROUTE(entry, rib)
        sorted[count++] = entry;
    qsort_r(sorted, count, sizeof(void *), by_address, &size);
    return sorted;
}

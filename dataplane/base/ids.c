#include "base/ids.h"

#include "base/memory.h"

#include <errno.h>

int rl_ids_init(struct rl_ids *ids, uint32_t capacity)
{
    const size_t bytes = capacity * sizeof(*ids->next);

    *ids = (struct rl_ids){.next = rl_map(bytes, bytes, "identifiers"), .capacity = capacity, .fresh = 1};
    return ids->next ? 0 : -ENOMEM;
}

void rl_ids_release(struct rl_ids *ids)
{
    rl_unmap(ids->next, ids->capacity * sizeof(*ids->next));
}

uint32_t rl_ids_take(struct rl_ids *ids)
{
    uint32_t id = ids->free;

    if (id)
        ids->free = ids->next[id];
    else if (ids->fresh < ids->capacity)
        id = ids->fresh++;
    ids->busy += id != 0;
    return id;
}

void rl_ids_retire(struct rl_ids *ids, uint32_t id)
{
    ids->next[id] = ids->retired;
    ids->retired = id;
}

void rl_ids_recycle(struct rl_ids *ids)
{
    while (ids->retired) {
        const uint32_t id = ids->retired;

        ids->retired = ids->next[id];
        ids->next[id] = ids->free;
        ids->free = id;
        ids->busy--;
    }
}

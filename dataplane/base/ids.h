/* Small integers that readers may still hold after the writer gives them up. One writer at a time. */
#pragma once

#include "base/common.h"

struct rl_ids {
    uint32_t *next;    /* chains the free ids, and the retired ones; 0 ends a chain */
    uint32_t capacity; /* ids run from 1 to capacity - 1 */
    uint32_t fresh;    /* the lowest that has never been taken */
    uint32_t free;
    uint32_t retired;
    uint32_t busy; /* how many are taken or retired */
};

int rl_ids_init(struct rl_ids *ids, uint32_t capacity);
void rl_ids_release(struct rl_ids *ids);

/* Returns 0 if none is left. */
uint32_t rl_ids_take(struct rl_ids *ids);
void rl_ids_retire(struct rl_ids *ids, uint32_t id);

/* Frees the retired ids. A grace period must have passed since the last was retired. */
void rl_ids_recycle(struct rl_ids *ids);

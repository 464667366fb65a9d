/*
 * Memory for tables. It is the process's own and not DPDK's: it needs no reserved huge pages, costs
 * nothing until it is touched, and the sanitizers can see the small allocations.
 */
#pragma once

#include "base/common.h"

#define RL_HUGE_PAGE ((size_t)2 << 20)

/* Zeroed memory. On failure these record "out of memory for `what`" and return NULL. */
void *rl_allocate(size_t bytes, const char *what);

/* Asks for transparent huge pages under as much of an allocation as they can cover. */
void rl_advise_huge(void *memory, size_t bytes);

/* Like rl_allocate(), from the start of a cache line, for what is read for each packet. */
void *rl_allocate_aligned(size_t bytes, const char *what);

/* Zeroed pages that are aligned for, and from `small_bytes` on ask for, transparent huge pages. */
void *rl_map(size_t bytes, size_t small_bytes, const char *what);

/* Address space alone, laid out the same. Each part needs rl_map_enable() before its first use. */
void *rl_map_reserve(size_t bytes, size_t small_bytes, const char *what);
int rl_map_enable(void *start, size_t bytes, const char *what);

void rl_unmap(void *start, size_t bytes);

#include "base/memory.h"

#include "base/error.h"

#include <rte_common.h>

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

void *rl_allocate(size_t bytes, const char *what)
{
    void *memory = calloc(1, bytes ? bytes : 1);

    if (!memory)
        rl_fail_memory(what);
    return memory;
}

void *rl_allocate_aligned(size_t bytes, const char *what)
{
    void *memory = aligned_alloc(RTE_CACHE_LINE_SIZE, RTE_CACHE_LINE_ROUNDUP(bytes));

    if (memory)
        return memset(memory, 0, bytes);
    rl_fail_memory(what);
    return NULL;
}

static size_t whole_pages(size_t bytes)
{
    return RTE_ALIGN_CEIL(bytes, RL_HUGE_PAGE);
}

void rl_advise_huge(void *memory, size_t bytes)
{
    char *first = RTE_PTR_ALIGN_CEIL((char *)memory, RL_HUGE_PAGE);
    char *end = RTE_PTR_ALIGN_FLOOR((char *)memory + bytes, RL_HUGE_PAGE);

    if (first < end)
        madvise(first, end - first, MADV_HUGEPAGE);
}

void *rl_map_reserve(size_t bytes, size_t small_bytes, const char *what)
{
    const size_t length = whole_pages(bytes);
    char *mapped = mmap(NULL, length + RL_HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (mapped == MAP_FAILED) {
        rl_fail_memory(what);
        return NULL;
    }
    const size_t slack = whole_pages((uintptr_t)mapped) - (uintptr_t)mapped;
    char *start = mapped + slack;

    if (slack)
        munmap(mapped, slack);
    munmap(start + length, RL_HUGE_PAGE - slack);

    const size_t small = RTE_MIN(whole_pages(small_bytes), length);

    madvise(start, small, MADV_NOHUGEPAGE);
    madvise(start + small, length - small, MADV_HUGEPAGE);
    return start;
}

int rl_map_enable(void *start, size_t bytes, const char *what)
{
    return mprotect(start, whole_pages(bytes), PROT_READ | PROT_WRITE) ? rl_fail_memory(what) : 0;
}

void *rl_map(size_t bytes, size_t small_bytes, const char *what)
{
    void *start = rl_map_reserve(bytes, small_bytes, what);

    if (start && rl_map_enable(start, bytes, what)) {
        rl_unmap(start, bytes);
        return NULL;
    }
    return start;
}

void rl_unmap(void *start, size_t bytes)
{
    if (start)
        munmap(start, whole_pages(bytes));
}

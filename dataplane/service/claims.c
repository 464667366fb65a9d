#include "service/claims.h"

#include <stdlib.h>

int rl_claims_compare(const void *one, const void *other)
{
    const struct rl_addr *a = one;
    const struct rl_addr *b = other;
    const int by_group = memcmp(a->bytes + RL_SOLICITED_PREFIX, b->bytes + RL_SOLICITED_PREFIX,
                                sizeof(a->bytes) - RL_SOLICITED_PREFIX);

    if (a->family != b->family)
        return (int)a->family - (int)b->family;
    return by_group ? by_group : memcmp(a->bytes, b->bytes, RL_SOLICITED_PREFIX);
}

struct rl_claim *rl_claims_find(const struct rl_claims *link, const struct rl_addr *addr)
{
    return link ? bsearch(addr, link->claims, link->count, sizeof(*link->claims), rl_claims_compare) : NULL;
}

void rl_announcer_schedule(struct rl_announcer *announcer, struct rl_claims *link, uint64_t time)
{
    link->due = RTE_MIN(link->due, time);
    announcer->deadline = RTE_MIN(announcer->deadline, time);
}

bool rl_is_duplicate(const struct rl_announcer *announcer, uint16_t interface, const struct rl_addr *addr)
{
    const struct rl_claim *claim =
        announcer->duplicates ? rl_claims_find(announcer->links[interface], addr) : NULL;

    return claim && claim->rival;
}

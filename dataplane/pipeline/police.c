#include "pipeline/police.h"

void rl_policer_init(struct rl_policer *policer, unsigned per_second, unsigned burst)
{
    policer->interval = per_second ? RL_SECOND / per_second : 0;
    policer->depth = burst * policer->interval;
}

/* A flood that is over its rate only reads the word, and so does not pass its cache line between cores. */
bool rl_bucket_pay(uint64_t *paid_until, uint64_t price, uint64_t depth, uint64_t now)
{
    uint64_t paid = __atomic_load_n(paid_until, __ATOMIC_RELAXED);

    do {
        if (paid >= now + depth)
            return false;
    } while (!__atomic_compare_exchange_n(paid_until, &paid, (paid > now ? paid : now) + price, false,
                                          __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    return true;
}

enum rl_rank rl_police(struct rl_policer *policer, const struct rl_sender *sender, uint64_t now)
{
    const uint64_t share = RL_POLICE_SHARES * policer->interval;
    uint64_t *sources = sender->known ? policer->known : policer->sources;
    const bool modest = rl_bucket_pay(&sources[sender->hash % RL_POLICE_BUCKETS], share, policer->depth, now);
    const bool quiet =
        rl_bucket_pay(&policer->links[sender->interface % RL_POLICE_BUCKETS], share, policer->depth, now);
    enum rl_rank rank = modest ? RL_RANK_MODEST_SOURCE : RL_RANK_GREEDY;

    if (modest && sender->known)
        rank = RL_RANK_KNOWN;
    else if (quiet)
        rank = RL_RANK_QUIET_LINK;
    if (!policer->interval ||
        !rl_bucket_pay(&policer->all, policer->interval, rl_rank_part(rank, 2 * policer->depth), now))
        return RL_RANK_REFUSED;
    return rank;
}

/* The way that holds it, or RL_RECENT_WAYS. */
static unsigned find(const struct rl_recent *recent, uint64_t hash)
{
    unsigned way = 0;

    while (way < RL_RECENT_WAYS && rl_acquire(recent->rows[hash % RL_RECENT_ROWS][way]) != hash)
        way++;
    return way;
}

bool rl_recent_has(const struct rl_recent *recent, uint64_t hash)
{
    return find(recent, hash) < RL_RECENT_WAYS;
}

/* A row is kept newest first, so what is in steady use outlives what was seen once. */
void rl_recent_add(struct rl_recent *recent, uint64_t hash)
{
    uint64_t *row = recent->rows[hash % RL_RECENT_ROWS];
    unsigned way = find(recent, hash);

    if (!way)
        return;
    for (way -= way == RL_RECENT_WAYS; way; way--)
        rl_publish(row[way], row[way - 1]);
    rl_publish(row[0], hash);
}

void rl_recent_remove(struct rl_recent *recent, uint64_t hash)
{
    const unsigned way = find(recent, hash);

    if (way < RL_RECENT_WAYS)
        rl_publish(recent->rows[hash % RL_RECENT_ROWS][way], 0);
}

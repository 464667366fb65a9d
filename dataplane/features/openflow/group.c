/* Chooses among a group's buckets. */
#include "features/openflow/pass.h"

/* A bucket that watches both a port and a group is live if either is. */
// NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it
static bool bucket_is_live(const struct rl_pass *pass, struct rl_frame_state *frame,
                           const struct rl_action_bucket *bucket, unsigned depth)
{
    if (bucket->watch_port == RL_OFPP_ANY
            ? !bucket->watch_group
            : rl_port_is_live(pass, rl_port_numbered(pass->settings, bucket->watch_port)))
        return true;
    if (!bucket->watch_group || depth == RL_MOST_NESTED_GROUPS || !rl_may_work(pass, frame))
        return false;

    const struct rl_flow_group *watched = pass->objects[bucket->watch_group];

    for (unsigned place = 0; place < watched->bucket_count; place++)
        if (bucket_is_live(pass, frame, &watched->buckets[place], depth + 1))
            return true;
    return false;
}

/* Of its addresses, Ethernet's included, its protocol and its ports. */
static uint64_t hash_conversation(const struct rl_frame_state *frame, uint64_t seed)
{
    const union rl_flow_key *key = &frame->key;
    uint64_t hash = rl_hash_word(rl_hash_word(seed, key->words[0]), key->words[1]);

    hash = rl_hash_word(hash, (uint64_t)key->ip_proto << 32 | key->ports);
    if (frame->layout.network == RL_HEADER_IP6)
        return rl_hash_addr(rl_hash_addr(hash, RL_IP6, key->ip6_addresses), RL_IP6, key->ip6_addresses + 16);
    return rl_hash_word(hash, rl_load64(key->ip4_addresses));
}

/*
 * By a hash of the conversation, in proportion to the weights. If that bucket is dead it draws again among
 * the live ones, so only a dead bucket's conversations move. Returns `bucket_count` if there is none.
 */
static unsigned select_bucket(const struct rl_pass *pass, struct rl_frame_state *frame,
                              const struct rl_flow_group *group)
{
    const uint64_t hash = hash_conversation(frame, pass->core->plane->seed + group->counter);
    unsigned chosen = group->bucket_count;
    uint64_t total = 0;

    for (unsigned place = 0; place < group->bucket_count; place++)
        total += group->buckets[place].weight;
    for (unsigned place = 0, lot = (hash >> 32) * total >> 32; total; lot -= group->buckets[place++].weight) {
        if (lot < group->buckets[place].weight) {
            if (bucket_is_live(pass, frame, &group->buckets[place], 0))
                return place;
            break;
        }
    }
    total = 0;
    for (unsigned place = 0; place < group->bucket_count; place++) {
        const struct rl_action_bucket *bucket = &group->buckets[place];

        if (bucket->weight && bucket_is_live(pass, frame, bucket, 0)) {
            total += bucket->weight;
            if ((rl_hash_word(hash, place) >> 32) * total >> 32 < bucket->weight)
                chosen = place;
        }
    }
    return chosen;
}

unsigned rl_first_bucket(const struct rl_pass *pass, struct rl_frame_state *frame,
                         const struct rl_flow_group *group)
{
    unsigned place = 0;

    if (group->type == RL_FLOW_GROUP_SELECT)
        return select_bucket(pass, frame, group);
    while (group->type == RL_FLOW_GROUP_FAILOVER && place < group->bucket_count &&
           !bucket_is_live(pass, frame, &group->buckets[place], 0))
        place++;
    return place;
}

/*
 * The IP packets of a capture file, to send again under new Ethernet headers. They bear no signature, so an
 * arrival is known by a hash of the parts that a router leaves alone.
 */
#pragma once

#include "base/addr.h"
#include "testing/traffic/arrivals.h"
#include "testing/traffic/flows.h"

struct rl_replay;

struct rl_replay_contents {
    uint64_t packets[RL_FAMILIES];
    uint64_t skipped; /* frames that are not IP, or are longer than the MTU and not TCP */
};

/* Reads a pcap or pcapng file whole, and cuts TCP to `mtu`. `filter` is tcpdump's, and may be empty. */
struct rl_replay *rl_replay_read(const char *path, const char *filter, unsigned mtu);
void rl_replay_destroy(struct rl_replay *replay);
struct rl_replay_contents rl_replay_contents_of(const struct rl_replay *replay);
uint64_t rl_replay_count(const struct rl_replay *replay);
int rl_replay_set_header(struct rl_replay *replay, enum rl_family family, struct rl_frame header);

/* Sequence numbers go round and round the file. This is how long after the first a packet was captured. */
uint64_t rl_replay_time(const struct rl_replay *replay, uint64_t sequence);
unsigned rl_replay_make(const struct rl_replay *replay, uint64_t sequence, struct rte_mbuf **packets,
                        unsigned count);
void rl_replay_sent(struct rl_replay *replay, uint64_t sequence, unsigned count);

/* The packet's lengths must have been validated. */
enum rl_arrival rl_replay_arrive(struct rl_replay *replay, const uint8_t *ip);

#include "traffic/replay.h"

#include "base/error.h"
#include "base/filter.h"
#include "base/headers.h"
#include "base/memory.h"
#include "traffic/sound.h"

#include <rte_bitops.h>

#include <errno.h>
#include <stdlib.h>

#define LONGEST_HEADER (RL_ETHER_SIZE + RL_VLAN_SIZE)
#define HASHED_BYTES 64 /* of what follows the IP header */
#define NOT_IP (-1)

/* Packets that look alike share one. A hash of 0 marks a free slot. */
struct likeness {
    uint64_t hash, sent, received;
};

struct record {
    uint8_t *ip;
    uint64_t time;
    struct likeness *likeness;
};

struct rl_replay {
    struct rl_replay_contents contents;
    struct record *records;
    size_t count, room;
    struct likeness *likenesses; /* open addressing, never more than half full */
    size_t mask;
    uint8_t headers[RL_FAMILIES][LONGEST_HEADER];
    size_t header_lengths[RL_FAMILIES];
};

static uint64_t hash_of(const uint8_t *ip)
{
    const enum rl_family family = rl_ip_family(ip);
    const unsigned length = rl_ip_length(ip, family);
    const unsigned start = family == RL_IP4 ? rl_ip4_header_size(ip) : RL_IP6_SIZE;
    uint64_t words[HASHED_BYTES / 8] = {0};
    uint64_t hash = rl_hash_word(length, family == RL_IP4 ? rl_load32(ip + RL_IP4(packet_id)) : 0);

    hash = rl_hash_addr(rl_hash_addr(hash, family, rl_ip_src(ip, family)), family, rl_ip_dst(ip, family));
    memcpy(words, ip + start, RTE_MIN((size_t)length - start, sizeof(words)));
    for (unsigned i = 0; i < RTE_DIM(words); i++)
        hash = rl_hash_word(hash, words[i]);
    return hash ? hash : 1;
}

static struct likeness *slot_for(const struct rl_replay *replay, uint64_t hash)
{
    size_t slot = hash & replay->mask;

    while (replay->likenesses[slot].hash && replay->likenesses[slot].hash != hash)
        slot = (slot + 1) & replay->mask;
    return &replay->likenesses[slot];
}

static int after_ether_type(const uint8_t *frame, size_t length, unsigned type_at, unsigned next)
{
    for (; next + RL_VLAN_SIZE <= length; type_at = next + 2, next += RL_VLAN_SIZE) {
        const uint16_t type = rl_load_be16(frame + type_at);

        if (type != RTE_ETHER_TYPE_VLAN && type != RTE_ETHER_TYPE_QINQ)
            return type == RTE_ETHER_TYPE_IPV4 || type == RTE_ETHER_TYPE_IPV6 ? (int)next : NOT_IP;
    }
    return NOT_IP;
}

/* Where the IP header would be. */
static int ip_offset(int link_type, const uint8_t *frame, size_t length)
{
    switch (link_type) {
    case DLT_EN10MB:
        return after_ether_type(frame, length, RL_ETHER_TYPE, RL_ETHER_SIZE);
    case DLT_LINUX_SLL:
        return after_ether_type(frame, length, 14, 16);
    case DLT_LINUX_SLL2:
        return after_ether_type(frame, length, 0, 20);
    case DLT_NULL:
    case DLT_LOOP:
        return 4;
    case DLT_RAW:
    case DLT_IPV4:
    case DLT_IPV6:
        return 0;
    default:
        return NOT_IP;
    }
}

/* A packet that the capture cut short gets zeros for the rest. */
static int add(struct rl_replay *replay, const uint8_t *ip, size_t captured, uint64_t time)
{
    const enum rl_family family = rl_ip_family(ip);
    const size_t length = rl_ip_length(ip, family);

    if (replay->count == replay->room) {
        struct record *records = reallocarray(replay->records, 2 * replay->room + 1, sizeof(*records));

        if (!records)
            return rl_fail_memory("the capture");
        replay->records = records;
        replay->room = 2 * replay->room + 1;
    }
    uint8_t *copy = rl_allocate(length, "the capture");

    if (!copy)
        return -ENOMEM;
    memcpy(copy, ip, RTE_MIN(captured, length));
    /* A capture from several queues or interfaces can step back in time. */
    if (replay->count)
        time = RTE_MAX(time, replay->records[replay->count - 1].time);
    replay->records[replay->count++] = (struct record){copy, time};
    replay->contents.packets[family]++;
    return 0;
}

static int read_packets(struct rl_replay *replay, pcap_t *file, const struct bpf_program *filter,
                        unsigned mtu)
{
    struct pcap_pkthdr *header;
    const uint8_t *frame;
    int status;

    while ((status = pcap_next_ex(file, &header, &frame)) == 1) {
        const int at = ip_offset(pcap_datalink(file), frame, header->caplen);

        if (!pcap_offline_filter(filter, header, frame))
            continue;
        if (at == NOT_IP || (unsigned)at > header->caplen ||
            !rl_ip_is_sound(frame + at, header->caplen - at, mtu))
            replay->contents.skipped++;
        else if (add(replay, frame + at, header->caplen - at,
                     header->ts.tv_sec * RL_SECOND + header->ts.tv_usec))
            return -ENOMEM;
    }
    return status == PCAP_ERROR ? rl_fail(EINVAL, "%s", pcap_geterr(file)) : 0;
}

static int read_file(struct rl_replay *replay, const char *path, const char *expression, unsigned mtu)
{
    char complaint[PCAP_ERRBUF_SIZE];
    FILE *stream = fopen(path, "rbe");
    struct bpf_program filter;
    int result;

    if (!stream)
        return rl_fail(EINVAL, "%s", strerror(errno));

    pcap_t *file = pcap_fopen_offline_with_tstamp_precision(stream, PCAP_TSTAMP_PRECISION_NANO, complaint);

    if (!file) {
        (void)fclose(stream);
        return rl_fail(EINVAL, "not a pcap or pcapng file (%s)", complaint);
    }
    if (rl_filter_compile(file, expression, &filter)) {
        (void)snprintf(complaint, sizeof(complaint), "%s", rl_error_text());
        result = rl_fail(EINVAL, "bad filter: %s", complaint);
    } else {
        result = read_packets(replay, file, &filter, mtu);
        pcap_freecode(&filter);
    }
    if (!result && !replay->count)
        result =
            rl_fail(EINVAL, "no IP packet to send; its link type is %s, and %lu frames were skipped",
                    pcap_datalink_val_to_description_or_dlt(pcap_datalink(file)), replay->contents.skipped);
    pcap_close(file);
    return result;
}

static int index_records(struct rl_replay *replay)
{
    replay->mask = rte_align64pow2(2 * replay->count) - 1;
    replay->likenesses = rl_allocate((replay->mask + 1) * sizeof(struct likeness), "the capture");
    if (!replay->likenesses)
        return -ENOMEM;
    for (size_t i = 0; i < replay->count; i++) {
        const uint64_t hash = hash_of(replay->records[i].ip);

        replay->records[i].likeness = slot_for(replay, hash);
        replay->records[i].likeness->hash = hash;
    }
    return 0;
}

struct rl_replay *rl_replay_read(const char *path, const char *filter, unsigned mtu)
{
    struct rl_replay *replay = rl_allocate(sizeof(*replay), "the capture");

    if (replay && (read_file(replay, path, filter, mtu) || index_records(replay))) {
        rl_replay_destroy(replay);
        return NULL;
    }
    return replay;
}

void rl_replay_destroy(struct rl_replay *replay)
{
    if (!replay)
        return;
    for (size_t i = 0; i < replay->count; i++)
        free(replay->records[i].ip);
    free(replay->records);
    free(replay->likenesses);
    free(replay);
}

struct rl_replay_contents rl_replay_contents_of(const struct rl_replay *replay)
{
    return replay->contents;
}

uint64_t rl_replay_count(const struct rl_replay *replay)
{
    return replay->count;
}

int rl_replay_set_header(struct rl_replay *replay, enum rl_family family, struct rl_frame header)
{
    if (header.length > LONGEST_HEADER)
        return rl_fail(EINVAL, "an Ethernet header may have one VLAN tag");
    memcpy(replay->headers[family], header.bytes, header.length);
    replay->header_lengths[family] = header.length;
    return 0;
}

/* The file's mean gap separates one time round from the next. */
uint64_t rl_replay_time(const struct rl_replay *replay, uint64_t sequence)
{
    const uint64_t first = replay->records[0].time;
    const uint64_t span = replay->records[replay->count - 1].time - first;
    const uint64_t period = span + (replay->count > 1 ? span / (replay->count - 1) : 0);

    return sequence / replay->count * period + replay->records[sequence % replay->count].time - first;
}

unsigned rl_replay_make(const struct rl_replay *replay, uint64_t sequence, struct rte_mbuf **packets,
                        unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        const uint8_t *ip = replay->records[(sequence + i) % replay->count].ip;
        const enum rl_family family = rl_ip_family(ip);
        const size_t header = replay->header_lengths[family];
        const size_t length = rl_ip_length(ip, family);

        packets[i] = rl_packet_create(header + length);
        if (!packets[i])
            return i;
        memcpy(rl_packet_data(packets[i]), replay->headers[family], header);
        memcpy(rl_packet_data(packets[i]) + header, ip, length);
    }
    return count;
}

void rl_replay_sent(struct rl_replay *replay, uint64_t sequence, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        replay->records[(sequence + i) % replay->count].likeness->sent++;
}

enum rl_arrival rl_replay_arrive(struct rl_replay *replay, const uint8_t *ip)
{
    struct likeness *likeness = slot_for(replay, hash_of(ip));

    if (!likeness->sent)
        return RL_ARRIVAL_STRAY;
    if (likeness->received == likeness->sent)
        return RL_ARRIVAL_DUPLICATE;
    likeness->received++;
    return RL_ARRIVAL_NEW;
}

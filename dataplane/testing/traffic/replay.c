#include "testing/traffic/replay.h"

#include "base/error.h"
#include "base/filter.h"
#include "base/headers.h"
#include "base/memory.h"
#include "port/superframe.h"
#include "testing/traffic/sound.h"

#include <rte_bitops.h>

#include <errno.h>
#include <stdlib.h>

#define LONGEST_HEADER (RL_ETHER_SIZE + RL_VLAN_SIZE)
#define HASHED_BYTES 64 /* of what follows the IP header */
#define NOT_IP (-1)
#define LONGEST_OFFLOADED (8 * UINT16_MAX) /* Linux's GSO_MAX_SIZE */
#define JUMBO_HEADER_SIZE 8                /* hop-by-hop, with only the option of RFC 2675 */
#define JUMBO_OPTION 0xc2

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
    /* A sender that leaves the checksum to its NIC is captured without one. */
    if (family == RL_IP4 && !rl_load16(copy + RL_IP4(hdr_checksum)))
        rl_ip4_set_checksum(copy);
    /* A capture from several queues or interfaces can step back in time. */
    if (replay->count)
        time = RTE_MAX(time, replay->records[replay->count - 1].time);
    replay->records[replay->count++] = (struct record){copy, time};
    replay->contents.packets[family]++;
    return 0;
}

static void set_ip_length(uint8_t *ip, size_t length)
{
    if (rl_ip_family(ip) == RL_IP4)
        rl_store_be16(ip + RL_IP4(total_length), length);
    else
        rl_store_be16(ip + RL_IP6(payload_len), length - RL_IP6_SIZE);
}

/* Adds the segments of a frame that is short enough for IP's length field. */
static int add_superframe(struct rl_replay *replay, struct rl_superframe super, uint64_t time)
{
    int result = 0;

    while (super.length && !result) {
        struct rte_mbuf *segment;

        if (rl_superframe_next(&super, &segment) != RL_DROP_NONE)
            return rl_fail_memory("the capture's segments");
        result =
            add(replay, rl_packet_data(segment) + RL_ETHER_SIZE, segment->data_len - RL_ETHER_SIZE, time);
        rte_pktmbuf_free(segment);
    }
    return result;
}

/*
 * Cuts a TCP packet as the NIC would have. It has room for an Ethernet header before it, and is used up: one
 * of over 64 KiB is cut in parts, each with the headers moved up to it.
 */
static int add_segments(struct rl_replay *replay, uint8_t *ip, size_t length, unsigned mtu, uint64_t time)
{
    const enum rl_family family = rl_ip_family(ip);

    set_ip_length(ip, RTE_MIN(length, (size_t)UINT16_MAX));

    const struct rl_transport tcp = rl_ip_transport(ip, family);
    const bool is_tcp = tcp.protocol == IPPROTO_TCP && !tcp.fragment && tcp.offset >= RL_IP4_SIZE &&
                        tcp.offset + RL_TCP_SIZE <= length;
    const size_t headers = is_tcp ? tcp.offset + (ip[tcp.offset + RL_TCP(data_off)] >> 4) * 4U : 0;

    if (headers < tcp.offset + RL_TCP_SIZE || headers > length || headers >= mtu) {
        replay->contents.skipped++;
        return 0;
    }
    const size_t mss = mtu - headers, most = (UINT16_MAX - headers) / mss * mss;
    uint8_t flags = ip[tcp.offset + RL_TCP(tcp_flags)];

    for (size_t left = length - headers;; left -= most) {
        const bool last = left <= most;
        const size_t size = headers + (last ? left : most);
        const struct rl_superframe super = {
            .offloads = {.gso_type = family == RL_IP4 ? VIRTIO_NET_HDR_GSO_TCPV4 : VIRTIO_NET_HDR_GSO_TCPV6,
                         .gso_size = mss},
            .data = ip - RL_ETHER_SIZE,
            .length = RL_ETHER_SIZE + size,
        };
        uint8_t *sequence = ip + tcp.offset + RL_TCP(sent_seq);

        rl_store_be16(ip - RL_ETHER_SIZE + RL_ETHER_TYPE, rl_ether_type_of(family));
        set_ip_length(ip, size);
        ip[tcp.offset + RL_TCP(tcp_flags)] = last ? flags : flags & ~(RTE_TCP_FIN_FLAG | RTE_TCP_PSH_FLAG);

        const int result = add_superframe(replay, super, time);

        if (result || last)
            return result;
        flags &= ~RTE_TCP_CWR_FLAG;
        rl_store_be32(sequence, rl_load_be32(sequence) + most);
        if (family == RL_IP4)
            rl_store_be16(ip + RL_IP4(packet_id), rl_load_be16(ip + RL_IP4(packet_id)) + most / mss);
        ip = memmove(ip + most, ip, headers);
    }
}

/* A packet as its sender handed it to the NIC, or as the receiver's NIC joined it up. */
static int add_offloaded(struct rl_replay *replay, const uint8_t *captured, size_t present, size_t length,
                         unsigned mtu, uint64_t time)
{
    uint8_t *frame = rl_allocate(RL_ETHER_SIZE + length, "the capture");

    if (!frame)
        return -ENOMEM;

    uint8_t *ip = memcpy(frame + RL_ETHER_SIZE, captured, RTE_MIN(present, length));

    /* Linux gives the length of a large IPv6 packet in a header that its segments do not have. */
    if (rl_ip_family(ip) == RL_IP6 && length > UINT16_MAX && ip[RL_IP6(proto)] == IPPROTO_HOPOPTS &&
        ip[RL_IP6_SIZE + 1] == 0 && ip[RL_IP6_SIZE + 2] == JUMBO_OPTION) {
        ip[RL_IP6(proto)] = ip[RL_IP6_SIZE];
        ip = memmove(ip + JUMBO_HEADER_SIZE, ip, RL_IP6_SIZE);
        length -= JUMBO_HEADER_SIZE;
    }
    const int result = add_segments(replay, ip, length, mtu, time);

    free(frame);
    return result;
}

/* The length of a packet that may be offloaded TCP, or 0. `on_wire` stands in for a length field of 0. */
static size_t offloaded_length(const uint8_t *ip, size_t present, size_t on_wire, unsigned mtu)
{
    if (present < RL_IP6_SIZE || (ip[0] >> 4 != 4 && ip[0] >> 4 != 6))
        return 0;

    const enum rl_family family = rl_ip_family(ip);
    const size_t length = rl_ip_length(ip, family);

    if (length == 0 || (family == RL_IP6 && length == RL_IP6_SIZE && ip[RL_IP6(proto)] != IPPROTO_NONE))
        return on_wire > RL_IP6_SIZE && on_wire <= LONGEST_OFFLOADED ? on_wire : 0;
    return length > mtu ? length : 0;
}

static int add_frame(struct rl_replay *replay, int link_type, const struct pcap_pkthdr *header,
                     const uint8_t *frame, unsigned mtu)
{
    const int at = ip_offset(link_type, frame, header->caplen);
    const uint64_t time = header->ts.tv_sec * RL_SECOND + header->ts.tv_usec;

    if (at != NOT_IP && (unsigned)at <= header->caplen) {
        const size_t present = header->caplen - at;
        const size_t length = offloaded_length(frame + at, present, header->len - at, mtu);

        if (length)
            return add_offloaded(replay, frame + at, present, length, mtu, time);
        if (rl_ip_is_sound(frame + at, present, mtu))
            return add(replay, frame + at, present, time);
    }
    replay->contents.skipped++;
    return 0;
}

static int read_packets(struct rl_replay *replay, pcap_t *file, const struct bpf_program *filter,
                        unsigned mtu)
{
    struct pcap_pkthdr *header;
    const uint8_t *frame;
    int status;

    while ((status = pcap_next_ex(file, &header, &frame)) == 1) {
        if (pcap_offline_filter(filter, header, frame) &&
            add_frame(replay, pcap_datalink(file), header, frame, mtu))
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

        packets[i] = rl_pool_provide(header + length) ? rl_packet_create(header + length) : NULL;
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

#include "testing/traffic/load.h"

#include "base/headers.h"

#include <rte_ethdev.h>
#include <rte_malloc.h>

#define RECORD_BYTES_AHEAD 4096 /* the processor prefetches only within a page */

static const uint8_t *ip_of(const uint8_t *frame)
{
    return frame + rl_frame_header_size(frame);
}

/* The packet type is set as a NIC would, for programs that cannot do without. */
static uint32_t type_of(const uint8_t *frame)
{
    return rl_ip_family(ip_of(frame)) == RL_IP4 ? RTE_PTYPE_L3_IPV4 : RTE_PTYPE_L3_IPV6;
}

RL_INLINE void write_frames(const struct rl_load *load, struct rl_load_queue *queue,
                            struct rte_mbuf **packets, unsigned count, unsigned chunks)
{
    const size_t patch_size = chunks * RL_LOAD_CHUNK;
    const size_t record_size = patch_size + sizeof(uint16_t);
    const size_t offset = load->offset;
    const uint32_t type = type_of(load->frame);
    const uint32_t end = load->record_count;
    uint32_t next = queue->next;

    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *packet = packets[i];
        const uint8_t *record = load->records + next * record_size;
        uint8_t *frame = rl_packet_data(packet);

        rte_prefetch1(record + RECORD_BYTES_AHEAD);
        memcpy(frame, load->frame, RL_LOAD_FRAME_SIZE);
        memcpy(frame + offset, record, patch_size);
        rl_packet_set_length(packet, rl_load16(record + patch_size));
        packet->packet_type = type;
        next = next + 1 == end ? 0 : next + 1;
    }
    queue->next = next;
    queue->offered += count;
}

static uint16_t on_receive(uint16_t device __rte_unused, uint16_t queue, struct rte_mbuf **packets,
                           uint16_t count, uint16_t room __rte_unused, void *context)
{
    struct rl_load *load = context;

    /* A constant size spares each frame a call to memcpy(). */
    if (load->chunks == 1)
        write_frames(load, &load->queues[queue], packets, count, 1);
    else if (load->chunks == 2)
        write_frames(load, &load->queues[queue], packets, count, 2);
    else
        write_frames(load, &load->queues[queue], packets, count, 3);
    for (unsigned i = 0; load->offset < RL_ETHER_SIZE && i < count; i++) /* the frames' types differ */
        packets[i]->packet_type = type_of(rl_packet_data(packets[i]));
    return count;
}

static bool is_faulty(const struct rl_load *load, const uint8_t *frame)
{
    const uint8_t *ip = ip_of(frame);
    const enum rl_family family = rl_ip_family(ip);
    const uint8_t host = rl_ip_dst(ip, family)[rl_addr_size(family) - 1];

    if (frame[0] & RTE_ETHER_GROUP_ADDR) /* the router is announcing an address */
        return false;
    return rl_ip_ttl(ip, family) != load->ttls[family] ||
           (frame[RTE_ETHER_ADDR_LEN - 1] ^ host) & load->next_hop_bits ||
           (family == RL_IP4 && rte_raw_cksum(ip, RL_IP4_SIZE) != UINT16_MAX);
}

static uint16_t on_transmit(uint16_t device __rte_unused, uint16_t number, struct rte_mbuf **packets,
                            uint16_t count, void *context)
{
    struct rl_load *load = context;
    struct rl_load_queue *queue = &load->queues[number];

    if (!count)
        return 0;

    const unsigned first = load->thorough ? 0 : (uint32_t)queue->checked % count;
    const unsigned end = load->thorough ? count : first + 1;

    for (unsigned i = first; i < end; i++)
        queue->faulty += is_faulty(load, rl_packet_data(packets[i]));
    queue->checked += end - first;
    queue->transmitted += count;
    return count;
}

bool rl_load_start(struct rl_load *load, uint16_t device)
{
    struct rte_eth_dev_info info;

    if (rte_eth_dev_info_get(device, &info) || info.nb_rx_queues > RL_LOAD_QUEUES)
        return false;
    /* A further queue is for routing packets alone. */
    for (uint16_t queue = 0; queue < info.nb_tx_queues && queue < RL_LOAD_QUEUES; queue++)
        load->queues[queue].tx_callback = rte_eth_add_tx_callback(device, queue, on_transmit, load);
    for (uint16_t queue = 0; queue < info.nb_rx_queues; queue++)
        load->queues[queue].rx_callback = rte_eth_add_rx_callback(device, queue, on_receive, load);
    return true;
}

void rl_load_stop(struct rl_load *load, uint16_t device)
{
    for (uint16_t queue = 0; queue < RL_LOAD_QUEUES; queue++) {
        if (load->queues[queue].rx_callback)
            rte_eth_remove_rx_callback(device, queue, load->queues[queue].rx_callback);
        if (load->queues[queue].tx_callback)
            rte_eth_remove_tx_callback(device, queue, load->queues[queue].tx_callback);
    }
}

void rl_load_release(struct rl_load *load)
{
    for (unsigned queue = 0; queue < RL_LOAD_QUEUES; queue++) {
        rte_free((void *)load->queues[queue].rx_callback);
        rte_free((void *)load->queues[queue].tx_callback);
    }
}

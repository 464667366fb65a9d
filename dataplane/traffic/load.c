#include "traffic/load.h"

#include "base/error.h"
#include "base/headers.h"
#include "base/memory.h"
#include "port/device.h"

#include <rte_ethdev.h>
#include <rte_malloc.h>

#include <errno.h>
#include <stdlib.h>

struct rl_load {
    uint16_t device;
    const struct rte_eth_rxtx_callback *rx_callback, *tx_callback;
    struct rl_load_counts counts;
    uint8_t frame[RL_LOAD_FRAME_SIZE];
    enum rl_family family;
    uint32_t frame_length;
    uint32_t header_sum; /* of an IPv4 header, less its checksum and addresses */
    size_t offset, patch_length, next, end;
    uint8_t patches[];
};

RL_INLINE void write_frames(struct rl_load *load, struct rte_mbuf **packets, unsigned count,
                            size_t patch_length)
{
    const size_t offset = load->offset;
    const size_t end = load->end;
    const uint32_t frame_length = load->frame_length;
    const uint64_t header_sum = load->header_sum;
    const bool ip4 = load->family == RL_IP4;
    size_t next = load->next;

    for (unsigned i = 0; i < count; i++) {
        uint8_t *frame = rl_packet_data(packets[i]);
        uint8_t *ip = frame + RL_ETHER_SIZE;

        memcpy(frame, load->frame, RL_LOAD_FRAME_SIZE);
        memcpy(frame + offset, load->patches + next, patch_length);
        if (ip4) {
            const uint64_t sum =
                header_sum + rl_load32(rl_ip_src(ip, RL_IP4)) + rl_load32(rl_ip_dst(ip, RL_IP4));

            rl_store16(ip + RL_IP4(hdr_checksum), ~(sum % 0xffff));
        }
        rl_packet_set_length(packets[i], frame_length);
        next = next + patch_length == end ? 0 : next + patch_length;
    }
    load->next = next;
}

static uint16_t on_receive(uint16_t device __rte_unused, uint16_t queue __rte_unused,
                           struct rte_mbuf **packets, uint16_t count, uint16_t room __rte_unused,
                           void *context)
{
    struct rl_load *load = context;

    /* A constant length spares the common patches a call to memcpy() for each frame. */
    switch (load->patch_length) {
    case 4:
        write_frames(load, packets, count, 4);
        break;
    case 12:
        write_frames(load, packets, count, 12);
        break;
    case 16:
        write_frames(load, packets, count, 16);
        break;
    case 36:
        write_frames(load, packets, count, 36);
        break;
    default:
        write_frames(load, packets, count, load->patch_length);
    }
    load->counts.offered += count;
    return count;
}

static uint16_t on_transmit(uint16_t device __rte_unused, uint16_t queue __rte_unused,
                            struct rte_mbuf **packets, uint16_t count, void *context)
{
    struct rl_load *load = context;

    if (!count)
        return 0;

    const uint8_t *ip = rl_packet_ip(packets[load->counts.sampled % count]);

    load->counts.transmitted += count;
    load->counts.sampled++;
    load->counts.faulty +=
        rl_ip_ttl(ip, load->family) != rl_ip_ttl(load->frame + RL_ETHER_SIZE, load->family) - 1 ||
        (load->family == RL_IP4 && rl_checksum(ip, RL_IP4_SIZE, 0));
    return count;
}

struct rl_load *rl_load_start(struct rl_port *port, const struct rl_load_spec *spec)
{
    const int device = rl_port_device_id(port);
    const size_t bytes = spec->patch_count * spec->patch_length;

    if (device < 0 || port->rx_queues != 1 || !bytes || spec->frame_length > RL_LOAD_FRAME_SIZE ||
        spec->offset + spec->patch_length > spec->frame_length) {
        rl_fail(EINVAL, "a load needs a one-queue device, and patches that fit a small frame");
        return NULL;
    }
    struct rl_load *load = rl_allocate(sizeof(*load) + bytes, "the load");

    if (!load)
        return NULL;
    *load = (struct rl_load){.device = device,
                             .frame_length = spec->frame_length,
                             .offset = spec->offset,
                             .patch_length = spec->patch_length,
                             .end = bytes};
    memcpy(load->frame, spec->frame, spec->frame_length);
    memcpy(load->patches, spec->patches, bytes);
    load->family = rl_ip_family(load->frame + RL_ETHER_SIZE);
    load->header_sum = rte_raw_cksum(load->frame + RL_ETHER_SIZE, RL_IP4(hdr_checksum));
    load->tx_callback = rte_eth_add_tx_callback(device, 0, on_transmit, load);
    load->rx_callback = rte_eth_add_rx_callback(device, 0, on_receive, load);
    return load;
}

struct rl_load_counts rl_load_read(const struct rl_load *load)
{
    const struct rl_load_counts *counts = &load->counts;

    return (struct rl_load_counts){rl_acquire(counts->offered), rl_acquire(counts->transmitted),
                                   rl_acquire(counts->sampled), rl_acquire(counts->faulty)};
}

void rl_load_stop(struct rl_load *load)
{
    rte_eth_remove_rx_callback(load->device, 0, load->rx_callback);
    rte_eth_remove_tx_callback(load->device, 0, load->tx_callback);
}

void rl_load_free(struct rl_load *load)
{
    rte_free((void *)load->rx_callback);
    rte_free((void *)load->tx_callback);
    free(load);
}

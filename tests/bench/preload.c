/*
 * Preloaded into each contender, so that all get the same load.
 *
 * BENCH_LOAD names the load's block, and BENCH_ONE_QUEUE hides the device's RSS.
 *
 * BENCH_POLLS limits what one poll gives: to a number, or with `mixed` to a random one from 1 to 64.
 *
 * BENCH_FRAMES names a file of whole frames, as long as the load's, to be received in their place.
 *
 * BENCH_OFFLOADS makes the device claim the checksum offloads that ipsec-secgw insists on.
 *
 * With BENCH_LACP each device answers LACP, as a port of one switch.
 *
 * It also stands in for what l3fwd needs from a NIC, and lifts the limit of 65,536 routes in its source.
 */
#include "testing/traffic/load.h"

#include <rte_ethdev.h>
#include <rte_fib.h>
#include <rte_fib6.h>
#include <rte_random.h>

#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define IP4_ROUTES 1200000
#define IP6_ROUTES 400000
#define IP6_NODES (1 << 18)

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

int rte_eth_dev_info_get(uint16_t port_id, struct rte_eth_dev_info *dev_info)
{
    const int result = REAL(rte_eth_dev_info_get)(port_id, dev_info);

    if (getenv("BENCH_ONE_QUEUE"))
        dev_info->flow_type_rss_offloads = 0;
    if (getenv("BENCH_OFFLOADS"))
        dev_info->rx_offload_capa |= RTE_ETH_RX_OFFLOAD_CHECKSUM;
    return result;
}

int rte_eth_dev_configure(uint16_t port_id, uint16_t nb_rx_queue, uint16_t nb_tx_queue,
                          const struct rte_eth_conf *eth_conf)
{
    struct rte_eth_conf plain = *eth_conf;

    plain.rxmode.offloads &= ~RTE_ETH_RX_OFFLOAD_CHECKSUM;
    return REAL(rte_eth_dev_configure)(port_id, nb_rx_queue, nb_tx_queue, &plain);
}

int rte_eth_rx_queue_setup(uint16_t port_id, uint16_t rx_queue_id, uint16_t nb_rx_desc,
                           unsigned int socket_id, const struct rte_eth_rxconf *rx_conf __rte_unused,
                           struct rte_mempool *mb_pool)
{
    return REAL(rte_eth_rx_queue_setup)(port_id, rx_queue_id, nb_rx_desc, socket_id, NULL, mb_pool);
}

int rte_eth_dev_get_supported_ptypes(uint16_t port_id __rte_unused, uint32_t ptype_mask __rte_unused,
                                     uint32_t *ptypes, int num)
{
    const uint32_t types[] = {RTE_PTYPE_L3_IPV4, RTE_PTYPE_L3_IPV6, RTE_PTYPE_L4_UDP, RTE_PTYPE_TUNNEL_ESP};

    if (num >= (int)RTE_DIM(types))
        memcpy(ptypes, types, sizeof(types));
    return RTE_DIM(types);
}

enum {
    LACPDU = 124,
    ACTOR = 18,
    PARTNER = 38,
    END = 15
}; /* sizes and places in the frame */

static uint8_t answers[RTE_MAX_ETHPORTS][LACPDU]; /* each begins with 0 unless it is waiting */

/* An LACPDU goes in a burst of priority frames, and no others are sent once the bond is up. */
static uint16_t hear_lacp(uint16_t device, uint16_t queue __rte_unused, struct rte_mbuf **packets,
                          uint16_t count, void *context __rte_unused)
{
    const struct rte_ether_hdr *frame = count ? rte_pktmbuf_mtod(packets[0], void *) : NULL;
    /* Its system, key and port, and a state that says it is in use. */
    const uint8_t switch_port[END] = {0, 1, 2, 0, 0, 0, 9, 9, 0, 1, 0, 1, 0, device + 1, 0x3d};

    if (frame && frame->ether_type == RTE_BE16(RTE_ETHER_TYPE_SLOW)) {
        memcpy(answers[device], frame, LACPDU);
        memcpy(answers[device] + PARTNER, answers[device] + ACTOR, END);
        memcpy(answers[device] + ACTOR, switch_port, END);
    }
    return count;
}

static uint16_t answer_lacp(uint16_t device, uint16_t queue __rte_unused, struct rte_mbuf **packets,
                            uint16_t count, uint16_t room __rte_unused, void *context __rte_unused)
{
    if (count && answers[device][0]) {
        memcpy(rte_pktmbuf_mtod(packets[0], void *), answers[device], LACPDU);
        packets[0]->pkt_len = packets[0]->data_len = LACPDU;
        answers[device][0] = 0;
    }
    return count;
}

static eth_rx_burst_t receive; /* the null device's */
static uint16_t poll_limits[UINT8_MAX + 1];

static uint16_t receive_fewer(void *queue, struct rte_mbuf **packets, uint16_t count)
{
    static uint8_t turn;
    const uint16_t limit = poll_limits[turn++];

    return receive(queue, packets, RTE_MIN(count, limit));
}

static void limit_polls(uint16_t device, const char *limit)
{
    for (size_t i = 0; i < RTE_DIM(poll_limits); i++)
        poll_limits[i] = strcmp(limit, "mixed") == 0 ? 1 + rte_rand_max(RL_BURST) : strtoul(limit, NULL, 10);
    receive = rte_eth_fp_ops[device].rx_pkt_burst;
    rte_eth_fp_ops[device].rx_pkt_burst = receive_fewer;
}

/* Maps the file that this variable names. */
static void *map_named(const char *variable, size_t *size)
{
    const char *path = getenv(variable);
    const int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;

    *size = lseek(file, 0, SEEK_END);

    void *memory = mmap(NULL, *size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);

    if (memory == MAP_FAILED)
        err(1, "cannot map %s", variable);
    close(file);
    return memory;
}

static size_t frames_size;

/* The load writes only a frame's start, and ESP is authentic only if it is whole. */
static uint16_t write_whole_frames(uint16_t device __rte_unused, uint16_t queue __rte_unused,
                                   struct rte_mbuf **packets, uint16_t count, uint16_t room __rte_unused,
                                   void *frames)
{
    static size_t next;

    for (uint16_t i = 0; i < count; i++) {
        memcpy(rte_pktmbuf_mtod(packets[i], void *), (char *)frames + next, packets[i]->data_len);
        packets[i]->packet_type |= RTE_PTYPE_TUNNEL_ESP;
        next += packets[i]->data_len;
        next = next == frames_size ? 0 : next;
    }
    return count;
}

int rte_eth_dev_start(uint16_t port_id)
{
    size_t size;

    if (!rl_load_start(map_named("BENCH_LOAD", &size), port_id))
        err(1, "cannot start the load");
    if (getenv("BENCH_FRAMES"))
        rte_eth_add_rx_callback(port_id, 0, write_whole_frames, map_named("BENCH_FRAMES", &frames_size));
    for (uint16_t queue = 0; getenv("BENCH_LACP") && queue < RL_LOAD_QUEUES; queue++) {
        rte_eth_add_tx_callback(port_id, queue, hear_lacp, NULL); /* which fails if it has no such queue */
        rte_eth_add_rx_callback(port_id, queue, answer_lacp, NULL);
    }

    const int result = REAL(rte_eth_dev_start)(port_id);
    const char *limit = getenv("BENCH_POLLS");

    if (limit)
        limit_polls(port_id, limit);
    return result;
}

struct rte_fib *rte_fib_create(const char *name, int socket_id, struct rte_fib_conf *conf)
{
    conf->max_routes = IP4_ROUTES;
    return REAL(rte_fib_create)(name, socket_id, conf);
}

struct rte_fib6 *rte_fib6_create(const char *name, int socket_id, struct rte_fib6_conf *conf)
{
    conf->max_routes = IP6_ROUTES;
    conf->trie.num_tbl8 = IP6_NODES;
    return REAL(rte_fib6_create)(name, socket_id, conf);
}

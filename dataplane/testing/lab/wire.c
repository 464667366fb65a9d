/* In-process links. They are not DPDK devices, of which a process may have only 32. */
#include "testing/lab/wire.h"

#include "base/bytes.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/headers.h"
#include "base/memory.h"
#include "base/ring.h"
#include "testing/lab/faults.h"
#include "testing/lab/recorder.h"

#include <rte_arp.h>

#include <errno.h>
#include <netinet/icmp6.h>
#include <pthread.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define MLD2_REPORT 143
#define RING_SIZE 1024
#define AT_ONCE 1 /* a time long past; to a timer, 0 means never */

/* A port, and the frames that are on their way to it. Those in the ring are older than any that is held. */
struct end {
    struct rl_port port; /* its descriptor is a timer */
    struct rl_wire *wire;
    struct end *peer;
    struct rte_ring *incoming;
    bool open;
    uint16_t mtu; /* 0 for no limit */

    pthread_mutex_t lock; /* covers the rest, and putting into the ring */
    uint64_t alarm;       /* when the timer goes off, or went off */
    struct rl_faults faults;
    struct rl_recorder recorder;
};

struct rl_wire {
    struct end ends[2];
    unsigned references;
    bool up, paused, real_time;
    uint64_t now; /* in virtual time */
};

static struct end *end_of(struct rl_port *port)
{
    return container_of(port, struct end, port);
}

static uint64_t time_of(const struct rl_wire *wire)
{
    return wire->real_time ? rl_clock_now() : wire->now;
}

static uint64_t next_arrival(const struct end *end)
{
    return rte_ring_empty(end->incoming) ? rl_faults_due(&end->faults) : AT_ONCE;
}

static void set_alarm(struct end *end, uint64_t time)
{
    const struct itimerspec alarm = {.it_value = rl_timespec(time == RL_NEVER ? 0 : time)};

    if (end->wire->real_time && time != end->alarm)
        timerfd_settime(end->port.descriptor, TFD_TIMER_ABSTIME, &alarm, NULL);
    end->alarm = time;
}

/* Senders only bring the alarm forward, so they make no system call for a receiver that stays awake. */
static void wire_arm(struct rl_port *port)
{
    struct end *end = end_of(port);

    pthread_mutex_lock(&end->lock);
    set_alarm(end, next_arrival(end));
    pthread_mutex_unlock(&end->lock);
}

static bool wire_has_carrier(struct rl_port *port)
{
    const struct end *end = end_of(port);

    return rl_acquire(end->wire->up) && rl_acquire(end->peer->open);
}

static unsigned take(struct end *end, struct rte_mbuf **packets, unsigned count)
{
    if (likely(!rl_acquire(end->faults.count)))
        return rl_ring_take(end->incoming, packets, count);
    pthread_mutex_lock(&end->lock);

    unsigned taken = rl_ring_take(end->incoming, packets, count);

    taken += rl_faults_take(&end->faults, packets + taken, count - taken, time_of(end->wire));
    pthread_mutex_unlock(&end->lock);
    return taken;
}

static unsigned wire_receive(struct rl_port *port, unsigned queue __rte_unused, struct rte_mbuf **packets,
                             unsigned count)
{
    struct end *end = end_of(port);
    unsigned kept = 0;

    if (rl_acquire(end->wire->paused))
        return 0;
    for (unsigned taken; !kept && (taken = take(end, packets, count));) {
        if (!end->mtu)
            return taken;
        for (unsigned i = 0; i < taken; i++) {
            if (likely(packets[i]->data_len <= end->mtu + rl_frame_header_size(rl_packet_data(packets[i])))) {
                packets[kept++] = packets[i];
            } else {
                rl_port_count_drops(port, RL_DROP_RX_OVER_MTU, 1);
                rte_pktmbuf_free(packets[i]);
            }
        }
    }
    return kept;
}

static int wire_set_mtu(struct rl_port *port, uint16_t mtu)
{
    end_of(port)->mtu = mtu;
    return 0;
}

static bool is_announcement(const struct rte_mbuf *packet)
{
    const uint8_t *frame = rl_packet_data(packet);

    if (likely(!(frame[0] & RTE_ETHER_GROUP_ADDR)))
        return false;

    const unsigned header = rl_frame_header_size(frame);
    const uint8_t *body = frame + header;
    const uint16_t type = rl_load_be16(body - sizeof(type));

    if (type == RTE_ETHER_TYPE_ARP && packet->data_len >= header + sizeof(struct rte_arp_hdr))
        return rl_load32(body + offsetof(struct rte_arp_hdr, arp_data.arp_sip)) ==
               rl_load32(body + offsetof(struct rte_arp_hdr, arp_data.arp_tip));
    if (type != RTE_ETHER_TYPE_IPV6 || packet->data_len < header + rl_ip_length(body, RL_IP6))
        return false;

    const struct rl_transport transport = rl_ip_transport(body, RL_IP6);
    const struct rl_addr src = rl_addr_from(RL_IP6, rl_ip_src(body, RL_IP6));

    if (transport.protocol != IPPROTO_ICMPV6 || transport.offset >= rl_ip_length(body, RL_IP6))
        return false;

    const uint8_t message = body[transport.offset];

    return message == ND_NEIGHBOR_ADVERT || message == MLD_LISTENER_REPORT || message == MLD2_REPORT ||
           (message == ND_NEIGHBOR_SOLICIT && rl_addr_is_unspecified(&src));
}

static unsigned carry(struct end *to, bool priority, struct rte_mbuf **packets, unsigned count)
{
    struct rl_faults *faults = &to->faults;
    struct rl_lane *lane = rl_faults_lane(faults, priority);
    const uint64_t now = time_of(to->wire);
    const uint64_t order = rl_recorder_take_places(count);
    unsigned taken = 0;

    if (likely(!rl_faults_apply(faults))) {
        count = RTE_MIN(count, rte_ring_free_count(to->incoming));
        for (; taken < count; taken++) {
            faults->counters.sent += !is_announcement(packets[taken]);
            rl_recorder_add(&to->recorder, packets[taken], now, order + taken, RL_WIRE_CARRIED);
        }
        return rl_ring_put(to->incoming, packets, count);
    }
    for (; taken < count && rl_faults_have_room(faults, lane, now, RING_SIZE); taken++) {
        const struct rte_mbuf *packet = packets[taken];
        const bool counts = !is_announcement(packet);

        faults->counters.sent += counts;
        rl_recorder_add(&to->recorder, packet, now, order + taken,
                        counts ? rl_faults_put(faults, lane, packet, now)
                               : rl_faults_pass(faults, lane, packet, now));
    }
    rte_pktmbuf_free_bulk(packets, taken);
    return taken;
}

static unsigned wire_transmit(struct rl_port *port, unsigned queue, struct rte_mbuf **packets, unsigned count)
{
    struct end *to = end_of(port)->peer;

    pthread_mutex_lock(&to->lock);

    const unsigned taken = wire_has_carrier(port) ? carry(to, queue == port->tx_queues, packets, count) : 0;

    if (to->alarm != AT_ONCE)
        set_alarm(to, RTE_MIN(to->alarm, next_arrival(to)));
    pthread_mutex_unlock(&to->lock);
    return taken;
}

static void wire_close(struct rl_port *port)
{
    struct end *end = end_of(port);

    rl_publish(end->open, false);
    rl_wire_release(end->wire);
}

static const struct rl_port_driver wire_driver = {
    .receive = wire_receive,
    .transmit = wire_transmit,
    .has_carrier = wire_has_carrier,
    .close = wire_close,
    .set_mtu = wire_set_mtu,
    .arm = wire_arm,
};

static bool end_init(struct end *end)
{
    end->port = (struct rl_port){&wire_driver,
                                 .rx_queues = 1,
                                 .tx_queues = 1,
                                 .has_priority_queue = true,
                                 .descriptor = RL_NO_DESCRIPTOR,
                                 .mtu = RTE_ETHER_MTU};
    end->alarm = RL_NEVER;
    pthread_mutex_init(&end->lock, NULL);
    if (end->wire->real_time) {
        end->port.descriptor = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
        if (end->port.descriptor < 0)
            return !rl_fail(ENOSPC, "cannot make a link: %s", strerror(errno));
    }
    end->incoming = rl_ring_create(RING_SIZE);
    return end->incoming != NULL;
}

static void end_release(struct end *end)
{
    rl_ring_destroy(end->incoming);
    rl_faults_empty(&end->faults);
    rl_recorder_take_captured(&end->recorder, NULL, NULL);
    if (end->port.descriptor != RL_NO_DESCRIPTOR)
        close(end->port.descriptor);
    pthread_mutex_destroy(&end->lock);
}

struct rl_wire *rl_wire_create(bool real_time, uint64_t seed)
{
    struct rl_wire *wire = rl_map(sizeof(*wire), sizeof(*wire), "a link");
    bool made = true;

    if (!wire)
        return NULL;
    wire->references = 1;
    wire->up = true;
    wire->real_time = real_time;
    for (unsigned i = 0; i < 2; i++) {
        wire->ends[i].wire = wire;
        wire->ends[i].peer = &wire->ends[!i];
        wire->ends[i].faults.seed = rl_hash_word(seed, i + 1);
        made &= end_init(&wire->ends[i]);
    }
    if (made)
        return wire;
    rl_wire_release(wire);
    return NULL;
}

struct rl_wire *rl_wire_hold(struct rl_wire *wire)
{
    __atomic_fetch_add(&wire->references, 1, __ATOMIC_RELAXED);
    return wire;
}

void rl_wire_release(struct rl_wire *wire)
{
    if (__atomic_sub_fetch(&wire->references, 1, __ATOMIC_ACQ_REL))
        return;
    end_release(&wire->ends[0]);
    end_release(&wire->ends[1]);
    rl_unmap(wire, sizeof(*wire));
}

struct rl_port *rl_wire_open_end(struct rl_wire *wire, unsigned end)
{
    rl_wire_hold(wire);
    rl_publish(wire->ends[end].open, true);
    return &wire->ends[end].port;
}

/* Returns the end that receives what `end` sends. */
static struct end *lock_from(struct rl_wire *wire, unsigned end)
{
    struct end *to = wire->ends[end].peer;

    pthread_mutex_lock(&to->lock);
    return to;
}

void rl_wire_set_up(struct rl_wire *wire, bool up)
{
    rl_publish(wire->up, up);
    for (unsigned end = 0; !up && end < 2; end++) {
        struct end *to = lock_from(wire, end);

        rl_faults_empty(&to->faults);
        pthread_mutex_unlock(&to->lock);
    }
}

void rl_wire_set_paused(struct rl_wire *wire, bool paused)
{
    rl_publish(wire->paused, paused);
}

/* A frame that is due already is its receiver's work, and no reason to stop the clock. */
uint64_t rl_wire_advance(struct rl_wire *wire, uint64_t now)
{
    uint64_t next = RL_NEVER;

    wire->now = now;
    for (unsigned end = 0; end < 2; end++) {
        const uint64_t due = rl_faults_due(&wire->ends[end].faults);

        if (due > now)
            next = RTE_MIN(next, due);
    }
    return next;
}

uint64_t rl_wire_last_due(struct rl_wire *wire)
{
    uint64_t due = 0;

    for (unsigned end = 0; end < 2; end++) {
        struct end *to = lock_from(wire, end);

        due = RTE_MAX(due, rl_faults_last_due(&to->faults));
        pthread_mutex_unlock(&to->lock);
    }
    return due;
}

void rl_wire_set_faults(struct rl_wire *wire, unsigned end, const struct rl_wire_faults *faults)
{
    struct end *to = lock_from(wire, end);

    to->faults.asked = *faults;
    pthread_mutex_unlock(&to->lock);
}

void rl_wire_lose(struct rl_wire *wire, unsigned end, uint64_t after, uint64_t count)
{
    struct end *to = lock_from(wire, end);

    to->faults.spare = after;
    to->faults.lose = count;
    pthread_mutex_unlock(&to->lock);
}

struct rl_wire_counters rl_wire_count(struct rl_wire *wire, unsigned end)
{
    struct end *to = lock_from(wire, end);
    const struct rl_wire_counters counters = rl_faults_count(&to->faults, time_of(wire));

    pthread_mutex_unlock(&to->lock);
    return counters;
}

void rl_wire_list_recent(struct rl_wire *wire, unsigned end, rl_wire_visitor *visitor, void *context)
{
    struct end *to = lock_from(wire, end);

    rl_recorder_list_recent(&to->recorder, visitor, context);
    pthread_mutex_unlock(&to->lock);
}

void rl_wire_set_capturing(struct rl_wire *wire, unsigned end, bool capturing)
{
    struct end *to = lock_from(wire, end);

    to->recorder.capturing = capturing;
    pthread_mutex_unlock(&to->lock);
}

uint64_t rl_wire_take_captured(struct rl_wire *wire, unsigned end, rl_wire_visitor *visitor, void *context)
{
    struct end *to = lock_from(wire, end);
    const uint64_t missed = rl_recorder_take_captured(&to->recorder, visitor, context);

    pthread_mutex_unlock(&to->lock);
    return missed;
}

#include "testing/lab/switch.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/headers.h"
#include "base/memory.h"
#include "base/thread.h"
#include "port/lacp.h"

#include <rte_ether.h>

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define BUCKETS 2048
#define WAYS 4 /* a full bucket forgets its oldest address, whose frames are then flooded */
#define VLAN_SHIFT 48
#define PRIORITY_BITS 0xf000

struct station {
    uint64_t key; /* the VLAN above the MAC address */
    uint64_t expires;
    unsigned port;
};

struct member {
    struct rl_port *port;
    struct rl_switch_vlans vlans;
    bool carrier;
    unsigned bond; /* as in rl_switch_set_port() */
    struct rl_lacp lacp;
    bool in_use; /* of a bond's first port: any of the bond's is */
    unsigned count;
    struct rte_mbuf *outbox[RL_BURST];
};

struct rl_switch {
    pthread_mutex_t lock; /* covers everything */
    struct rl_thread thread;
    int alarm; /* an eventfd, if there is a thread */
    bool stopping;
    uint64_t ageing, now;
    uint64_t mac, deadline; /* for LACP */
    struct rl_switch_drops drops;
    unsigned limit;
    struct member members[RL_MAX_PORTS];
    struct station stations[BUCKETS * WAYS];
};

static bool carries(const struct member *member, uint16_t vlan)
{
    return vlan == member->vlans.untagged || member->vlans.tagged[vlan / 8] >> vlan % 8 & 1;
}

/* The key's entry or, failing that, the one that it would replace. */
static struct station *station_for(struct rl_switch *self, uint64_t key)
{
    struct station *bucket = &self->stations[rl_hash_word(0, key) % BUCKETS * WAYS];
    struct station *oldest = bucket;

    for (struct station *station = bucket; station < bucket + WAYS; station++) {
        if (station->key == key)
            return station;
        if (station->expires < oldest->expires)
            oldest = station;
    }
    return oldest;
}

static void forget_port(struct rl_switch *self, unsigned number)
{
    for (unsigned i = 0; i < RTE_DIM(self->stations); i++)
        if (self->stations[i].expires && self->stations[i].port == number)
            self->stations[i].expires = 0;
}

/* The port that stands for this one among the stations: the first of its bond, or itself. */
static unsigned logical_port(const struct rl_switch *self, const struct member *member)
{
    return member->bond ? member->bond - 1 : (unsigned)(member - self->members);
}

/* The port by which an untagged frame leaves a logical port, or NULL. A bond spreads flows. */
static struct member *way_out(struct rl_switch *self, unsigned number, const struct rte_mbuf *packet)
{
    struct member *first = &self->members[number];
    struct member *way = NULL;
    uint64_t best = 0;

    if (!first->bond)
        return first->carrier ? first : NULL;

    const uint8_t *ip = rl_packet_ip(packet);
    const uint64_t flow = rl_packet_holds_ip(packet) ? rl_ip_flow_hash(ip, rl_ip_family(ip), self->mac) : 0;

    for (struct member *each = first; each < self->members + self->limit; each++) {
        const uint64_t score = rl_hash_word(rl_hash_word(flow, each - first), flow);

        if (each->bond == number + 1 && each->lacp.actor.state & RL_LACP_DISTRIBUTING && score >= best) {
            way = each;
            best = score;
        }
    }
    return way;
}

/* A burst in is never more than a burst out of one port, so the outbox has room. */
static void queue(struct member *to, struct rte_mbuf *packet, uint16_t tag)
{
    if ((tag & RL_VLAN_ID_BITS) != to->vlans.untagged)
        rl_packet_push_vlan(packet, RTE_ETHER_TYPE_VLAN, tag);
    to->outbox[to->count++] = packet;
}

static void flood(struct rl_switch *self, unsigned from, struct rte_mbuf *packet, uint16_t tag)
{
    for (unsigned number = 0; number < self->limit; number++) {
        struct member *to = number == from ? NULL : way_out(self, number, packet);

        if (!to || !carries(to, tag & RL_VLAN_ID_BITS))
            continue;

        struct rte_mbuf *copy = rl_packet_copy(rl_packet_data(packet), packet->data_len);

        if (copy)
            queue(to, copy, tag);
        else
            self->drops.full++;
    }
    rte_pktmbuf_free(packet);
}

/* Takes any tag off, and returns the frame's priority and VLAN, or 0 if the port does not admit it. */
static uint16_t classify(const struct member *from, struct rte_mbuf *packet)
{
    const uint8_t *frame = rl_packet_data(packet);
    uint16_t tag = 0;

    if (packet->data_len < RL_ETHER_SIZE + RL_VLAN_SIZE)
        return 0;
    if (rl_load_be16(frame + RL_ETHER_TYPE) == RTE_ETHER_TYPE_VLAN) {
        tag = rl_load_be16(frame + RL_ETHER_SIZE);
        rl_packet_pop_vlan(packet);
    }
    const uint16_t vlan = tag & RL_VLAN_ID_BITS ? tag & RL_VLAN_ID_BITS : from->vlans.untagged;

    return vlan && carries(from, vlan) ? (tag & PRIORITY_BITS) | vlan : 0;
}

static void forward(struct rl_switch *self, struct member *from, struct rte_mbuf *packet)
{
    const bool slow = rl_frame_is_slow(rl_packet_data(packet));

    if (slow && from->bond && from->carrier && rl_is_lacpdu(packet))
        rl_lacp_hear(&from->lacp, rl_packet_data(packet), self->now);
    if (slow || (from->bond && !(from->lacp.actor.state & RL_LACP_IN_SYNC))) {
        rte_pktmbuf_free(packet);
        return;
    }
    const unsigned number = logical_port(self, from);
    const uint16_t tag = classify(from, packet);

    if (!tag) {
        self->drops.vlan++;
        rte_pktmbuf_free(packet);
        return;
    }
    const uint8_t *frame = rl_packet_data(packet);
    const uint64_t vlan = (uint64_t)(tag & RL_VLAN_ID_BITS) << VLAN_SHIFT;
    const uint64_t source = vlan | rl_load_mac(frame + RL_ETHER_SOURCE);
    const uint64_t destination = vlan | rl_load_mac(frame);

    if (!(source & RTE_ETHER_GROUP_ADDR))
        *station_for(self, source) = (struct station){source, self->now + self->ageing, number};

    const struct station *known = station_for(self, destination);
    const bool is_known = known->key == destination && known->expires > self->now;
    struct member *to = is_known && known->port != number ? way_out(self, known->port, packet) : NULL;

    if (!is_known)
        flood(self, number, packet, tag);
    else if (to)
        queue(to, packet, tag);
    else
        rte_pktmbuf_free(packet);
}

static void flush(struct rl_switch *self)
{
    for (struct member *to = self->members; to < self->members + self->limit; to++) {
        if (!to->count)
            continue;

        const unsigned sent = to->port->driver->transmit(to->port, 0, to->outbox, to->count);

        self->drops.full += to->count - sent;
        rte_pktmbuf_free_bulk(to->outbox + sent, to->count - sent);
        to->count = 0;
    }
}

static void follow_carriers(struct rl_switch *self)
{
    for (unsigned number = 0; number < self->limit; number++) {
        struct member *member = &self->members[number];
        const bool carrier = member->port && member->port->driver->has_carrier(member->port);

        if (member->carrier && !carrier && !member->bond)
            forget_port(self, number);
        member->carrier = carrier;
        if (carrier && member->bond)
            rl_lacp_configure(&member->lacp, self->mac, member->bond, number + 1, true, self->now);
        else
            member->lacp = (struct rl_lacp){0};
    }
}

/* Runs LACP on the bond whose first port this is. Returns whether it sent anything. */
static bool negotiate(struct rl_switch *self, unsigned first)
{
    struct rl_lacp *links[RL_MAX_PORTS];
    unsigned count = 0;
    bool sent = false;
    bool in_use = false;

    for (unsigned number = first; number < self->limit; number++)
        if (self->members[number].bond == first + 1 && self->members[number].carrier)
            links[count++] = &self->members[number].lacp;
    rl_lacp_aggregate(links, count, 1, self->now);
    for (unsigned i = 0; i < count; i++) {
        struct member *member = container_of(links[i], struct member, lacp);

        member->outbox[0] = rl_lacp_tell(links[i], self->mac, self->now, &self->deadline);
        member->count = member->outbox[0] != NULL;
        sent |= member->count;
        in_use |= (links[i]->actor.state & RL_LACP_IN_SYNC) != 0;
    }
    if (self->members[first].in_use && !in_use)
        forget_port(self, first);
    self->members[first].in_use = in_use;
    flush(self);
    return sent;
}

bool rl_switch_step(struct rl_switch *self, uint64_t now)
{
    bool worked = false;

    pthread_mutex_lock(&self->lock);
    self->now = now;
    follow_carriers(self);
    for (unsigned number = 0; number < self->limit; number++) {
        struct rl_port *port = self->members[number].port;
        struct rte_mbuf *packets[RL_BURST];
        const unsigned count = port ? port->driver->receive(port, 0, packets, RL_BURST) : 0;

        for (unsigned i = 0; i < count; i++)
            forward(self, &self->members[number], packets[i]);
        if (count)
            flush(self);
        worked |= count != 0;
    }
    self->deadline = RL_NEVER;
    for (unsigned number = 0; number < self->limit; number++)
        if (self->members[number].bond == number + 1)
            worked |= negotiate(self, number);
    pthread_mutex_unlock(&self->lock);
    return worked;
}

uint64_t rl_switch_deadline(struct rl_switch *self)
{
    pthread_mutex_lock(&self->lock);

    const uint64_t deadline = self->deadline;

    pthread_mutex_unlock(&self->lock);
    return deadline;
}

static void sleep_until_frames(struct rl_switch *self)
{
    struct pollfd waits[1 + RL_MAX_PORTS] = {{.fd = self->alarm, .events = POLLIN}};
    const uint64_t deadline = rl_switch_deadline(self);
    const uint64_t now = rl_clock_now();
    const struct timespec timeout = rl_timespec(deadline - RTE_MIN(deadline, now));
    unsigned count = 1;
    eventfd_t ignored;

    pthread_mutex_lock(&self->lock);
    for (unsigned number = 0; number < self->limit; number++)
        if (self->members[number].port)
            waits[count++] = (struct pollfd){.fd = rl_port_arm(self->members[number].port), .events = POLLIN};
    pthread_mutex_unlock(&self->lock);
    ppoll(waits, count, deadline == RL_NEVER ? NULL : &timeout, NULL);
    if (waits[0].revents)
        eventfd_read(self->alarm, &ignored);
}

static void *switch_main(void *argument)
{
    struct rl_switch *self = argument;

    while (!rl_acquire(self->stopping))
        if (!rl_switch_step(self, rl_clock_now()))
            sleep_until_frames(self);
    return NULL;
}

static int start_thread(struct rl_switch *self)
{
    self->alarm = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (self->alarm < 0)
        return rl_fail(ENOSPC, "cannot make a switch: %s", strerror(errno));
    return rl_thread_start(&self->thread, "rl-switch", NULL, switch_main, self);
}

struct rl_switch *rl_switch_create(bool real_time, uint64_t ageing, uint64_t mac)
{
    struct rl_switch *self = rl_map(sizeof(*self), sizeof(*self), "a switch");

    if (!self)
        return NULL;
    pthread_mutex_init(&self->lock, NULL);
    self->ageing = ageing;
    self->mac = mac;
    self->alarm = RL_NO_DESCRIPTOR;
    if (real_time && start_thread(self)) {
        rl_switch_destroy(self);
        return NULL;
    }
    return self;
}

void rl_switch_destroy(struct rl_switch *self)
{
    rl_publish(self->stopping, true);
    rl_thread_join(&self->thread, self->alarm);
    if (self->alarm != RL_NO_DESCRIPTOR)
        close(self->alarm);
    for (unsigned number = 0; number < self->limit; number++)
        rl_port_close(self->members[number].port);
    pthread_mutex_destroy(&self->lock);
    rl_unmap(self, sizeof(*self));
}

void rl_switch_set_port(struct rl_switch *self, uint8_t number, struct rl_port *port,
                        const struct rl_switch_vlans *vlans, unsigned bond)
{
    struct member *member = &self->members[number];

    pthread_mutex_lock(&self->lock);
    if (member->port)
        forget_port(self, number);
    rl_port_close(member->port);
    *member = (struct member){.port = port, .vlans = *vlans, .bond = bond};
    self->limit = RTE_MAX(self->limit, number + 1U);
    pthread_mutex_unlock(&self->lock);
    if (self->alarm != RL_NO_DESCRIPTOR)
        eventfd_write(self->alarm, 1);
}

void rl_switch_list_stations(struct rl_switch *self, uint64_t now,
                             void (*visitor)(void *context, const struct rl_station *station), void *context)
{
    pthread_mutex_lock(&self->lock);
    for (const struct station *each = self->stations; each < self->stations + RTE_DIM(self->stations);
         each++) {
        struct rl_station station = {.vlan = (uint16_t)(each->key >> VLAN_SHIFT),
                                     .port = (uint16_t)each->port};

        rl_store_mac(station.mac, each->key);
        if (each->expires > now)
            visitor(context, &station);
    }
    pthread_mutex_unlock(&self->lock);
}

struct rl_switch_drops rl_switch_count_drops(struct rl_switch *self)
{
    pthread_mutex_lock(&self->lock);

    const struct rl_switch_drops drops = self->drops;

    pthread_mutex_unlock(&self->lock);
    return drops;
}

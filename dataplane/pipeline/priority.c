#include "pipeline/priority.h"

#include <errno.h>

#define MOST_FRAMES 1024                /* in the ring, and again in the backlogs */
#define PATIENCE (250 * RL_MILLISECOND) /* for a port that takes nothing: a long frame at 64 kbit/s */

int rl_priority_init(struct rl_priority *priority)
{
    priority->ring = rl_ring_create(MOST_FRAMES);
    return priority->ring ? 0 : -ENOMEM;
}

static struct rte_mbuf *pop(struct rl_backlog *backlog)
{
    struct rte_mbuf *frame = backlog->first;

    backlog->first = rl_packet_notes(frame)->next_held;
    return frame;
}

void rl_priority_release(struct rl_priority *priority)
{
    rl_ring_destroy(priority->ring);
    for (unsigned port = 0; port < RL_MAX_PORTS; port++)
        while (priority->backlogs[port].first)
            rte_pktmbuf_free(pop(&priority->backlogs[port]));
}

static void append(struct rl_core *core, struct rte_mbuf *frame)
{
    struct rl_priority *priority = &core->plane->priority;
    struct rl_backlog *backlog = &priority->backlogs[frame->port];

    /* One stuck port must not use up the others' room. */
    if (priority->waiting >= MOST_FRAMES && priority->reserved[frame->port]) {
        rl_drop_at_port(core, frame->port, &frame, 1, RL_DROP_TX_FULL);
        return;
    }
    rl_packet_notes(frame)->next_held = NULL;
    if (backlog->first)
        rl_packet_notes(backlog->last)->next_held = frame;
    else
        *backlog = (struct rl_backlog){.first = frame, .since = core->now};
    backlog->last = frame;
    priority->waiting++;
}

/* Offers the port one burst from its backlog. Returns how many frames have left that. */
static unsigned offer(struct rl_core *core, uint16_t number, struct rl_backlog *backlog)
{
    struct rl_port *port = rl_acquire(core->plane->ports[number]);
    struct rte_mbuf *frames[RL_BURST];
    unsigned count = 0;

    while (count < RL_BURST && backlog->first)
        frames[count++] = pop(backlog);

    const unsigned sent = port ? rl_send(core, number, port, rl_port_priority_queue(port), frames, count) : 0;

    if (sent)
        backlog->since = core->now;
    if (!port || !rl_acquire(core->plane->state.interfaces.carriers[number]) ||
        core->now - backlog->since >= PATIENCE) {
        rl_drop_at_port(core, number, frames + sent, count - sent, RL_DROP_TX_FULL);
        return count;
    }
    for (unsigned i = count; i-- > sent;) { /* the port may have put copies in their places */
        rl_packet_notes(frames[i])->next_held = backlog->first;
        if (!backlog->first)
            backlog->last = frames[i];
        backlog->first = frames[i];
    }
    return sent;
}

unsigned rl_priority_transmit(struct rl_core *core)
{
    struct rl_priority *priority = &core->plane->priority;
    struct rte_mbuf *frames[RL_BURST];
    unsigned done = 0;

    for (unsigned count; (count = rl_ring_take(priority->ring, frames, RL_BURST));)
        for (unsigned i = 0; i < count; i++)
            if (rl_frame_point(core, RL_POINT_PORT_OUT, frames[i]->port, &frames[i], 1))
                append(core, frames[i]);
    for (unsigned port = 0, limit = rl_acquire(core->plane->port_limit); port < limit; port++) {
        struct rl_backlog *backlog = &priority->backlogs[port];

        if (!backlog->first)
            continue;
        for (unsigned gone = RL_BURST; gone == RL_BURST && backlog->first; done += gone)
            gone = offer(core, port, backlog);
        rl_publish(priority->reserved[port], backlog->first != NULL);
    }
    priority->waiting -= done;
    return done;
}

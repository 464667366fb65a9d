/* The windows are bounded as in Guido van Rooij, "Real Stateful TCP Packet Filtering in IP Filter" (2001). */
#include "features/firewall/tcp.h"

#include <netinet/tcp.h>

#define LONGEST_ACK_LAG 66000
#define GREATEST_SCALE 14   /* RFC 7323 section 2.3 */
#define STALLED_SECONDS 300 /* while data is unacknowledged, or the window is shut */

enum kind {
    SYN,
    SYN_ACK,
    FIN,
    ACK,
    RST,
    KINDS
};

struct segment {
    const uint8_t *header;
    enum kind kind;
    bool acknowledges;
    uint32_t seq, end, ack, window;
};

static const unsigned lifetimes[RL_TCP_STATE_COUNT] = {
    [RL_TCP_SYN_SENT] = 120,
    [RL_TCP_SYN_RECV] = 60,
    [RL_TCP_ESTABLISHED] = RL_TCP_ESTABLISHED_SECONDS,
    [RL_TCP_FIN_WAIT] = 120,
    [RL_TCP_CLOSE_WAIT] = 60,
    [RL_TCP_LAST_ACK] = 30,
    [RL_TCP_TIME_WAIT] = 120,
    [RL_TCP_CLOSE] = RL_TCP_CLOSE_SECONDS,
    [RL_TCP_SYN_SENT2] = 120,
};

/* The state that each kind of segment leads to, in each direction. Where there is none, it is invalid. */
#define PASS RL_TCP_STATE_COUNT /* the ends may be in step when we are not, so it is let through */
#define EITHER(state)                  \
    {                                  \
        RL_TCP_##state, RL_TCP_##state \
    }

static const uint8_t transitions[RL_TCP_STATE_COUNT][KINDS][2] = {
    [RL_TCP_NONE] = {[SYN] = {RL_TCP_SYN_SENT}, [ACK] = {RL_TCP_ESTABLISHED}},
    [RL_TCP_SYN_SENT] = {[SYN] = {RL_TCP_SYN_SENT, RL_TCP_SYN_SENT2},
                         [SYN_ACK] = {0, RL_TCP_SYN_RECV},
                         [ACK] = {0, PASS},
                         EITHER(CLOSE)},
    [RL_TCP_SYN_SENT2] = {EITHER(SYN_SENT2), EITHER(SYN_RECV), [ACK] = {0, PASS}, EITHER(CLOSE)},
    [RL_TCP_SYN_RECV] = {{PASS},
                         {RL_TCP_SYN_RECV, PASS},
                         EITHER(FIN_WAIT),
                         {RL_TCP_ESTABLISHED, RL_TCP_SYN_RECV},
                         EITHER(CLOSE)},
    [RL_TCP_ESTABLISHED] = {{PASS}, {0, PASS}, EITHER(FIN_WAIT), EITHER(ESTABLISHED), EITHER(CLOSE)},
    [RL_TCP_FIN_WAIT] = {{PASS}, {0, PASS}, EITHER(LAST_ACK), EITHER(CLOSE_WAIT), EITHER(CLOSE)},
    [RL_TCP_CLOSE_WAIT] = {{PASS}, {0, PASS}, EITHER(LAST_ACK), EITHER(CLOSE_WAIT), EITHER(CLOSE)},
    [RL_TCP_LAST_ACK] = {{PASS}, {0, PASS}, EITHER(LAST_ACK), EITHER(TIME_WAIT), EITHER(CLOSE)},
    [RL_TCP_TIME_WAIT] = {EITHER(SYN_SENT), {0, PASS}, EITHER(TIME_WAIT), EITHER(TIME_WAIT), EITHER(CLOSE)},
    [RL_TCP_CLOSE] = {{RL_TCP_SYN_SENT}, {0, PASS}, EITHER(CLOSE), EITHER(CLOSE), EITHER(CLOSE)},
};

static bool after(uint32_t a, uint32_t b)
{
    return (int32_t)(b - a) < 0;
}

static enum kind kind_of(uint8_t flags)
{
    if (flags & TH_RST)
        return RST;
    if (flags & TH_SYN)
        return flags & TH_ACK ? SYN_ACK : SYN;
    return flags & TH_FIN ? FIN : ACK;
}

bool rl_tcp_is_sound(const uint8_t *tcp, unsigned length)
{
    if (length < RL_TCP_SIZE || rl_tcp_header_size(tcp) < RL_TCP_SIZE || rl_tcp_header_size(tcp) > length)
        return false;
    switch (tcp[RL_TCP(tcp_flags)] & (TH_FIN | TH_SYN | TH_RST | TH_ACK | TH_URG)) {
    case TH_ACK:
    case TH_ACK | TH_URG:
    case TH_SYN:
    case TH_SYN | TH_URG:
    case TH_SYN | TH_ACK:
    case TH_FIN | TH_ACK:
    case TH_FIN | TH_ACK | TH_URG:
    case TH_RST:
    case TH_RST | TH_ACK:
        return true;
    default:
        return false;
    }
}

bool rl_tcp_may_begin(const uint8_t *tcp)
{
    return transitions[RL_TCP_NONE][kind_of(tcp[RL_TCP(tcp_flags)])][RL_ORIGINAL];
}

static const uint8_t *find_option(const uint8_t *tcp, uint8_t kind)
{
    const unsigned size = rl_tcp_header_size(tcp);

    for (unsigned at = RL_TCP_SIZE; at + 1 < size && tcp[at] != TCPOPT_EOL;) {
        const unsigned length = tcp[at] == TCPOPT_NOP ? 1 : tcp[at + 1];

        if ((tcp[at] != TCPOPT_NOP && length < 2) || at + length > size)
            break;
        if (tcp[at] == kind)
            return tcp + at;
        at += length;
    }
    return NULL;
}

const uint8_t *rl_tcp_option(const uint8_t *ip, struct rl_transport transport, uint8_t kind)
{
    const unsigned length = rl_ip_length(ip, rl_ip_family(ip)) - transport.offset;
    const uint8_t *tcp = ip + transport.offset;

    if (transport.protocol != IPPROTO_TCP || transport.later_fragment || length < RL_TCP_SIZE)
        return NULL;
    return rl_tcp_header_size(tcp) <= length ? find_option(tcp, kind) : NULL;
}

/* An end as its SYN describes it. */
static struct rl_tcp_end opened_by(const struct segment *syn)
{
    const uint8_t *scale = find_option(syn->header, TCPOPT_WINDOW);
    const uint8_t *sack = find_option(syn->header, TCPOPT_SACK_PERMITTED);
    const bool scales = scale && scale[1] == TCPOLEN_WINDOW;

    return (struct rl_tcp_end){.sent = syn->end,
                               .edge = syn->end,
                               .window = syn->window ? syn->window : 1,
                               .scale = scales ? RTE_MIN(scale[2], GREATEST_SCALE) : 0,
                               .scales = scales,
                               .sacks = sack && sack[1] == TCPOLEN_SACK_PERMITTED};
}

/* The greatest sequence number that the segment acknowledges, selectively or not (RFC 2018). */
static uint32_t greatest_acknowledged(const struct segment *segment)
{
    const uint8_t *blocks = find_option(segment->header, TCPOPT_SACK);
    uint32_t greatest = segment->ack;

    for (unsigned edge = 6; blocks && blocks[1] % 8 == 2 && edge < blocks[1]; edge += 8)
        if (after(rl_load_be32(blocks + edge), greatest))
            greatest = rl_load_be32(blocks + edge);
    return greatest;
}

static void open_end(struct rl_tcp_end *sender, struct rl_tcp_end *receiver, const struct segment *syn,
                     enum rl_ct_direction direction)
{
    const struct rl_tcp_end old = *sender;

    *sender = opened_by(syn);
    sender->liberal = old.liberal;
    sender->acked = old.acked;
    if (direction == RL_REPLY && !(sender->scales && receiver->scales)) /* RFC 7323 section 2.2 */
        sender->scale = receiver->scale = 0;
}

static void join_midstream(struct rl_tcp_end *sender, struct rl_tcp_end *receiver,
                           const struct segment *segment, uint32_t sack)
{
    sender->sent = segment->end;
    sender->window = segment->window ? segment->window << sender->scale : 1;
    sender->edge = segment->end + sender->window;
    if (!receiver->window)
        receiver->sent = receiver->edge = sack;
    else if (sack == receiver->sent + 1) /* it answers a keep-alive, which is one below the window */
        receiver->sent++;
}

static void advance(struct rl_tcp_end *sender, struct rl_tcp_end *receiver, const struct segment *segment,
                    uint32_t sack)
{
    const uint32_t window = segment->window << (segment->kind <= SYN_ACK ? 0 : sender->scale);

    sender->window = RTE_MAX(sender->window, window + (sack - segment->ack));
    if (after(segment->end, sender->sent)) {
        sender->sent = segment->end;
        sender->unacknowledged = true;
    }
    if (segment->acknowledges && (!sender->has_acked || after(segment->ack, sender->acked))) {
        sender->acked = segment->ack;
        sender->has_acked = true;
    }
    if (receiver->window && after(segment->end, sender->edge))
        receiver->window += segment->end - sender->edge;
    if (!after(receiver->edge, sack + window))
        receiver->edge = sack + window + !window;
    if (segment->ack == receiver->sent)
        receiver->unacknowledged = false;
}

/* What is beyond a window is invalid. What is far below one may be a late copy, and is ignored. */
static enum rl_tcp_verdict judge_window(struct rl_tcp_end *sender, const struct rl_tcp_end *receiver,
                                        const struct segment *segment, uint32_t sack)
{
    const bool stale = receiver->window && after(sender->sent - receiver->window, segment->end);

    if (after(segment->seq, sender->edge)) {
        /* Some senders run a little ahead of the window. The answer must not then seem to be for unseen data.
         */
        if (!receiver->window || stale || segment->end - sender->edge + 1 > receiver->window ||
            after(sack, receiver->sent) ||
            after(receiver->sent - RTE_MAX(sender->window, (uint32_t)LONGEST_ACK_LAG), sack))
            return RL_TCP_INVALID;
        sender->sent = segment->end;
        sender->unacknowledged = true;
        return RL_TCP_IGNORED;
    }
    if (after(sack, receiver->sent))
        return RL_TCP_INVALID;
    if (stale || after(receiver->sent - RTE_MAX(sender->window, (uint32_t)LONGEST_ACK_LAG), sack))
        return RL_TCP_IGNORED;
    return RL_TCP_BELIEVED;
}

static enum rl_tcp_verdict follow_windows(struct rl_tcp *connection, struct segment segment,
                                          enum rl_ct_direction direction)
{
    struct rl_tcp_end *sender = &connection->ends[direction];
    struct rl_tcp_end *receiver = &connection->ends[!direction];
    const bool syn = segment.kind <= SYN_ACK;
    const bool opening = connection->state == RL_TCP_SYN_SENT || connection->state == RL_TCP_SYN_RECV;
    uint32_t sack = receiver->sacks ? greatest_acknowledged(&segment) : segment.ack;

    if (syn && (!sender->window || (opening && after(segment.end, sender->sent)))) {
        const bool simultaneous = !sender->window && !segment.acknowledges;

        open_end(sender, receiver, &segment, direction);
        if (simultaneous || (direction == RL_REPLY && !segment.acknowledges))
            return RL_TCP_BELIEVED;
    } else if (!sender->window) {
        join_midstream(sender, receiver, &segment, sack);
    }
    if (!segment.acknowledges || (segment.kind == RST && !segment.ack))
        segment.ack = sack = receiver->sent;
    if (segment.kind == RST && !segment.seq && connection->state == RL_TCP_SYN_SENT)
        segment.seq = segment.end = sender->sent;

    const enum rl_tcp_verdict verdict = judge_window(sender, receiver, &segment, sack);

    if (verdict != RL_TCP_BELIEVED)
        return sender->liberal ? RL_TCP_BELIEVED : verdict;
    advance(sender, receiver, &segment, sack);
    if (segment.kind == ACK) {
        connection->last_end = segment.end;
        connection->zero_window = !segment.window;
    }
    return verdict;
}

/* Whether it is a SYN-ACK for a SYN that was let through. If so, the connection starts again from that. */
static bool catch_up(struct rl_tcp *connection, const struct segment *segment, enum rl_ct_direction direction)
{
    if (segment->kind == SYN_ACK && connection->last_kind == SYN && connection->last_direction != direction &&
        segment->ack == connection->last_end) {
        connection->ends[!direction] = connection->stranger;
        connection->ends[direction] = (struct rl_tcp_end){.liberal = connection->ends[direction].liberal};
        connection->expects_challenge = false;
        return true;
    }
    connection->last_kind = segment->kind;
    connection->last_direction = direction;
    connection->last_end = segment->end;
    connection->last_ack = segment->ack;
    connection->zero_window = !segment->window;
    if (segment->kind == SYN) {
        connection->stranger = opened_by(segment);
        connection->simultaneous = false;
        connection->expects_challenge = connection->state == RL_TCP_LAST_ACK;
    }
    return false;
}

enum reset {
    FORGED,
    DOUBTFUL,
    PLAUSIBLE,
    EXPECTED
};

/* RFC 5961 section 3: only the very next sequence number is sure to end a connection. */
static enum reset judge_reset(const struct rl_tcp *connection, const struct segment *reset,
                              enum rl_ct_direction direction, uint16_t status)
{
    const struct rl_tcp_end *receiver = &connection->ends[!direction];
    const bool established = connection->state == RL_TCP_ESTABLISHED && status & RL_ASSURED;
    enum reset verdict = PLAUSIBLE;

    if (connection->state >= RL_TCP_FIN_WAIT && connection->state <= RL_TCP_CLOSE)
        return EXPECTED; /* the tuple may be in use again */
    if (receiver->has_acked && connection->last_kind != SYN) {
        if (!reset->seq && !established)
            return PLAUSIBLE;
        if (after(receiver->acked, reset->seq))
            return FORGED;
        if (!established || reset->seq == receiver->acked ||
            (connection->last_kind == ACK && connection->last_direction == direction &&
             reset->seq == connection->last_end))
            return PLAUSIBLE;
        verdict = DOUBTFUL;
    }
    /* RFC 9293 section 3.5.1: the SYN drew an ACK from an old connection, which this is to end. */
    if (connection->state == RL_TCP_SYN_SENT && connection->last_kind == ACK &&
        connection->last_direction == RL_REPLY && reset->seq == connection->last_ack)
        return EXPECTED;

    const bool answers_ignored = (connection->last_kind == SYN && status & RL_SEEN_REPLY) ||
                                 (connection->last_kind == ACK && !(status & RL_ASSURED));

    return verdict == PLAUSIBLE && answers_ignored && connection->last_direction != direction &&
                   reset->ack == connection->last_end
               ? EXPECTED
               : verdict;
}

/* Moves to the state that a believed segment leads to. Returns how long the connection may then idle. */
static unsigned enter(struct rl_tcp *connection, enum rl_tcp_state next, const struct segment *segment,
                      enum rl_ct_direction direction, uint16_t *status)
{
    const enum rl_tcp_state old = connection->state;
    const bool answered = *status & RL_SEEN_REPLY;

    connection->last_kind = segment->kind;
    connection->last_direction = direction;
    connection->state = next;
    connection->ends[direction].closed_first |= next == RL_TCP_FIN_WAIT && old != next;
    if (answered && next == RL_TCP_ESTABLISHED && (old == RL_TCP_SYN_RECV || old == next))
        *status |= RL_ASSURED;
    if (segment->kind == RST)
        return answered ? lifetimes[RL_TCP_CLOSE] : 0;
    if (!answered || connection->zero_window || connection->ends[0].unacknowledged ||
        connection->ends[1].unacknowledged)
        return RTE_MIN(lifetimes[next], (unsigned)STALLED_SECONDS);
    return lifetimes[next];
}

void rl_tcp_pick_up(struct rl_tcp *connection, enum rl_tcp_state state)
{
    const struct rl_tcp_end unknown = {.sacks = true, .liberal = true};

    *connection = (struct rl_tcp){.state = state, .last_kind = KINDS, .ends = {unknown, unknown}};
}

void rl_tcp_abort(struct rl_tcp *connection)
{
    connection->state = RL_TCP_CLOSE;
}

static void begin(struct rl_tcp *connection, const struct segment *segment)
{
    rl_tcp_pick_up(connection, RL_TCP_NONE);
    if (segment->kind == SYN) {
        connection->ends[RL_ORIGINAL] = opened_by(segment);
        connection->ends[RL_REPLY] = (struct rl_tcp_end){0};
    } else {
        struct rl_tcp_end *sender = &connection->ends[RL_ORIGINAL];

        sender->sent = segment->end;
        sender->window = segment->window ? segment->window : 1;
        sender->edge = segment->end + sender->window;
    }
}

enum rl_tcp_verdict rl_tcp_follow(struct rl_tcp *connection, const uint8_t *tcp, unsigned length,
                                  enum rl_ct_direction direction, uint16_t *status, unsigned *seconds)
{
    const uint8_t flags = tcp[RL_TCP(tcp_flags)];
    const uint32_t seq = rl_load_be32(tcp + RL_TCP(sent_seq));
    const struct segment segment = {
        .header = tcp,
        .kind = kind_of(flags),
        .acknowledges = flags & TH_ACK,
        .seq = seq,
        .end = seq + length - rl_tcp_header_size(tcp) + !!(flags & (TH_SYN | TH_FIN)),
        .ack = rl_load_be32(tcp + RL_TCP(recv_ack)),
        .window = rl_load_be16(tcp + RL_TCP(rx_win)),
    };
    const enum rl_tcp_state old = connection->state;
    unsigned next = transitions[old][segment.kind][direction];
    enum reset reset = PLAUSIBLE;

    if (old == RL_TCP_NONE)
        begin(connection, &segment);
    if (next == RL_TCP_SYN_SENT && old >= RL_TCP_TIME_WAIT) { /* RFC 1122 section 4.2.2.13 */
        if (connection->ends[0].closed_first || connection->ends[1].closed_first ||
            (connection->last_kind == RST && connection->last_direction == direction))
            return RL_TCP_REOPENS;
        next = PASS;
    }
    if (next == PASS) {
        if (!catch_up(connection, &segment, direction))
            return RL_TCP_IGNORED;
        next = RL_TCP_SYN_RECV;
    } else if (old == RL_TCP_LAST_ACK && next == RL_TCP_TIME_WAIT && connection->expects_challenge &&
               connection->last_kind == SYN && connection->last_direction != direction) {
        connection->expects_challenge = false; /* RFC 5961 section 4: it answers that SYN, and not the FIN */
        return RL_TCP_IGNORED;
    } else if (next == RL_TCP_SYN_RECV && segment.kind == ACK && connection->simultaneous) {
        next = RL_TCP_ESTABLISHED;
    } else if (segment.kind == RST) {
        reset = judge_reset(connection, &segment, direction, *status);
        next = reset == DOUBTFUL ? old : next;
    }
    if (!next || reset == FORGED)
        return RL_TCP_INVALID;
    connection->simultaneous |= next == RL_TCP_SYN_SENT2;

    const enum rl_tcp_verdict verdict =
        reset == EXPECTED ? RL_TCP_BELIEVED : follow_windows(connection, segment, direction);

    if (verdict != RL_TCP_BELIEVED)
        return verdict;
    *seconds = enter(connection, next, &segment, direction, status);

    /* A repeated SYN does not prolong the connection, which could hold its port for ever. */
    return segment.kind == SYN && old == RL_TCP_SYN_SENT && !(*status & RL_SEEN_REPLY) ? RL_TCP_IGNORED
                                                                                       : verdict;
}

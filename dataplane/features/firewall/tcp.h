/* Follows a TCP connection's state and windows from the middle, with Linux's verdicts and timeouts. */
#pragma once

#include "features/firewall/tuple.h"

/* Linux's defaults, for how long an idle connection lasts. */
#define RL_TCP_ESTABLISHED_SECONDS 432000
#define RL_TCP_CLOSE_SECONDS 10

/* One end, as its segments and its peer's have shown it. */
struct rl_tcp_end {
    uint32_t sent;   /* the sequence number after all that it has sent */
    uint32_t edge;   /* the greatest that its peer's window lets it send */
    uint32_t window; /* the largest that it has offered; 0 if it has not been heard */
    uint32_t acked;  /* the greatest that it has acknowledged */
    uint8_t scale;
    bool scales : 1, sacks : 1, has_acked : 1, unacknowledged : 1, closed_first : 1;
    bool liberal : 1; /* its handshake was missed, so its windows are unknown */
};

struct rl_tcp {
    uint8_t state;
    bool simultaneous, expects_challenge;

    /* The latest segment, which may have been let through without being believed. */
    uint8_t last_kind, last_direction;
    bool zero_window;
    uint32_t last_end;

    struct rl_tcp_end ends[2];
    struct rl_tcp_end stranger; /* the sender of a SYN that did not fit the state */
    uint32_t last_ack;          /* of the latest segment that did not fit it */
};

enum rl_tcp_verdict {
    RL_TCP_INVALID,
    RL_TCP_BELIEVED, /* which sets `seconds`, to 0 if the connection is over */
    RL_TCP_IGNORED,  /* it passes, and changes nothing */
    RL_TCP_REOPENS,  /* it begins another connection with the same tuple */
};

/* Whether the header is whole, and its flags are a combination that TCP has. */
bool rl_tcp_is_sound(const uint8_t *tcp, unsigned length);

/* Whether it may be the first that is seen of a connection: a SYN, or a plain ACK in mid-stream. */
bool rl_tcp_may_begin(const uint8_t *tcp);

/* For a connection whose windows have been lost. */
void rl_tcp_pick_up(struct rl_tcp *connection, enum rl_tcp_state state);

/* For a connection that the router has reset. */
void rl_tcp_abort(struct rl_tcp *connection);

/* Takes a sound segment of `length` bytes. A new connection is all zeros. It may add to `status`. */
enum rl_tcp_verdict rl_tcp_follow(struct rl_tcp *connection, const uint8_t *tcp, unsigned length,
                                  enum rl_ct_direction direction, uint16_t *status, unsigned *seconds);

/* The first option of this kind that is whole, in a packet that need not be TCP; or NULL. */
const uint8_t *rl_tcp_option(const uint8_t *ip, struct rl_transport transport, uint8_t kind);

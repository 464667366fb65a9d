/* The slots by which the writer gives the service thread the router's own echo requests. */
#pragma once

#include "base/addr.h"
#include "base/drop.h"

#define RL_MAX_ECHOES 1024

struct rl_echo_spec {
    struct rl_addr dst;
    struct rl_addr src;     /* another is chosen unless this is one of the router's addresses */
    struct rl_addr gateway; /* may be unspecified */
    uint16_t interface;
    uint16_t id, sequence;
    uint16_t size; /* of the payload */
    int pipe;      /* non-blocking, and open until the echo is forgotten */
};

/* OUTCOME in routelet/_engine/ping.py. With no `sender_size` it never left, and `drop` may say why. */
struct rl_echo_outcome {
    uint64_t elapsed;
    uint8_t sender[16];
    uint16_t sequence;
    uint8_t sender_size, ttl, type, code, drop, padding;
};

/* The writer owns a free slot and makes any slot free; the service thread makes the other moves. */
enum rl_echo_state {
    RL_ECHO_FREE,
    RL_ECHO_WANTED,
    RL_ECHO_SENT,
    RL_ECHO_OVER,
};

struct rl_echo {
    enum rl_echo_state state;
    uint64_t sent;
    struct rl_echo_spec spec;
};

/* Both threads go round the slots, the writer ahead, so requests leave in the order in which they came. */
struct rl_echoes {
    uint64_t filled; /* how far the writer has gone */
    uint64_t sent;   /* and the service thread */
    struct rl_echo slots[RL_MAX_ECHOES];
};

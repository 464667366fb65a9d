/*
 * What the service thread tells a listening control plane: changes of carrier, neighbours and duplicates.
 *
 * Each notice is one write to a non-blocking pipe, which is the bounded queue and the wake-up in one.
 * A notice that does not fit is counted.
 */
#pragma once

#include "state/spec.h"

enum rl_notice_kind {
    RL_NOTICE_CARRIER,
    RL_NOTICE_NEIGHBOUR,
    RL_NOTICE_DUPLICATES, /* which says only that they have changed */
    RL_NOTICE_KINDS,
};

/* NOTICE in routelet/_engine/event_source.py. */
struct rl_notice {
    uint64_t time;
    uint8_t address[16];
    uint16_t place; /* a neighbour's interface; a carrier's port, or RL_MAX_PORTS plus its tunnel */
    uint8_t kind;
    uint8_t state; /* whether there is carrier, or an rl_neighbour_state */
    uint8_t mac[6];
    uint8_t address_size, mac_size;
    uint32_t padding;
};

struct rl_notices {
    unsigned kinds;                 /* a bit for each that is wanted; published by the writer */
    int pipe;                       /* changes only while `kinds` is 0 */
    uint64_t lost[RL_NOTICE_KINDS]; /* the service thread adds, and the writer takes */
};

/* For the service thread. A carrier's notice comes after the groups have followed it. */
void rl_notice_carrier(struct rl_notices *notices, uint64_t now, uint16_t port, bool carrier);
void rl_notice_neighbour(struct rl_notices *notices, uint64_t now, struct rl_neighbour neighbour);
void rl_notice_duplicates(struct rl_notices *notices, uint64_t now);

/*
 * In-process links: two ports, and between them whatever faults a test asks for.
 *
 * Any thread may transmit on an end, and one at a time may receive. Each function that takes an `end`
 * concerns the frames that this end sends. An end that has been given an MTU drops longer frames, as a NIC
 * does.
 *
 * Announcements (gratuitous ARP, duplicate address detection, MLD reports) come when no test expects them. So
 * they are not counted, and meet no fault but the delay and total loss.
 */
#pragma once

#include "testing/lab/spec.h"

/* In real time a wire reads CLOCK_MONOTONIC and its ends have descriptors. Otherwise it is told the time. */
struct rl_wire *rl_wire_create(bool real_time, uint64_t seed);
struct rl_wire *rl_wire_hold(struct rl_wire *wire);
void rl_wire_release(struct rl_wire *wire);

/* Both ends have carrier while the wire is up and neither is closed. Going down loses delayed frames. */
struct rl_port *rl_wire_open_end(struct rl_wire *wire, unsigned end);
void rl_wire_set_up(struct rl_wire *wire, bool up);

/* While it is paused, frames wait and nothing arrives. */
void rl_wire_set_paused(struct rl_wire *wire, bool paused);

/* In virtual time: sets the time, and returns the next moment at which a frame arrives. */
uint64_t rl_wire_advance(struct rl_wire *wire, uint64_t now);

/* When the last of the frames that it is delaying arrives, or 0 if it has none. */
uint64_t rl_wire_last_due(struct rl_wire *wire);

void rl_wire_set_faults(struct rl_wire *wire, unsigned end, const struct rl_wire_faults *faults);
/* Lets `after` frames by, and then loses `count`. */
void rl_wire_lose(struct rl_wire *wire, unsigned end, uint64_t after, uint64_t count);
struct rl_wire_counters rl_wire_count(struct rl_wire *wire, unsigned end);

/* The start of each of the last few hundred frames, which a wire always keeps. */
void rl_wire_list_recent(struct rl_wire *wire, unsigned end, rl_wire_visitor *visitor, void *context);

/* While capturing, whole frames pile up until they are taken. Taking returns how many found no room. */
void rl_wire_set_capturing(struct rl_wire *wire, unsigned end, bool capturing);
uint64_t rl_wire_take_captured(struct rl_wire *wire, unsigned end, rl_wire_visitor *visitor, void *context);

/* What a client asks of a capture, and what it gets. */
#pragma once

#include "base/addr.h"

#define RL_MAX_CAPTURES 16

struct rl_capture;
struct rl_router;

enum rl_direction {
    RL_DIRECTION_IN = 1,
    RL_DIRECTION_OUT = 2,
    RL_DIRECTION_DROP = 4,
};

struct rl_capture_spec {
    const char *filter;
    const uint16_t *interfaces; /* none for all */
    size_t interface_count;
    unsigned directions;
    uint32_t sample; /* one in so many of the frames that match */
    uint32_t count;  /* 0 for no limit */
    uint16_t snaplen;
};

/* Followed by the frame's first `length` bytes, and padding up to `size`. */
struct rl_captured {
    uint32_t size;
    uint16_t length, whole_length;
    uint64_t time;
    uint16_t interface;
    uint8_t direction, reason;
};

/* What the service thread keeps, besides its core. */
#pragma once

#include "pipeline/core.h"
#include "service/claims.h"
#include "service/echo.h"
#include "service/notice.h"

struct rl_service {
    unsigned held; /* the weight of the packets that wait for neighbours */
    struct rl_doubts doubts[RL_DOUBTS];
    uint16_t next_ip_id;
    struct rl_announcer announcer;

    /* It shares these with the writer. */
    struct rl_notices notices;
    struct rl_echoes echoes;
};

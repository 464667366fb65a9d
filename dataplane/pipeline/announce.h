/* What the router tells a link about its own addresses. All of it is the service thread's. */
#pragma once

struct rl_announcer {
    void *links;
};

void rl_announcer_release(struct rl_announcer *announcer);

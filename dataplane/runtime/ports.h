/* A router's ports and twins, as the control plane sees them. Every call needs the writer's lock. */
#pragma once

#include "port/device.h"
#include "runtime/router.h"

/* These take effect at once. The router takes a port over, and closes it when it is removed. */
void rl_router_add_port(struct rl_router *router, uint16_t number, struct rl_port *port);
void rl_router_replace_port(struct rl_router *router, uint16_t number, struct rl_port *port);
void rl_router_remove_port(struct rl_router *router, uint16_t number);
int rl_router_configure_port(struct rl_router *router, uint16_t number, uint16_t mtu,
                             const struct rl_link_settings *link);
int rl_router_set_twin(struct rl_router *router, uint16_t interface, int descriptor); /* -1 for none */

/* Why the port will never carry frames again, or NULL. */
const char *rl_router_port_failure(struct rl_router *router, uint16_t number);

/* An interface's address that the node at `rival` on its link has too. */
struct rl_duplicate {
    uint16_t interface;
    struct rl_addr addr;
    uint8_t rival[6];
};

void rl_router_list_duplicates(struct rl_router *router,
                               void (*visitor)(void *context, const struct rl_duplicate *duplicate),
                               void *context);

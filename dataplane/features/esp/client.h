/* The control plane's side of IPsec. It holds the writer's lock for all but rl_xfrm_release_sa(). */
#pragma once

#include "features/esp/spec.h"

struct rl_router;

struct rl_sa *rl_xfrm_create_sa(struct rl_router *router, const struct rl_cipher_spec *spec);
void rl_xfrm_release_sa(struct rl_sa *sa);

/* Every transaction that adds or removes an xfrm interface must do this too. */
int rl_xfrm_stage(struct rl_router *router, const struct rl_xfrm_spec *spec);

/* The states in force, in their order. */
void rl_xfrm_list_usage(struct rl_router *router,
                        void (*visit)(void *context, const struct rl_xfrm_usage *usage), void *context);

/* Starts the notices. Returns an eventfd, which stays the router's, that rings when there are some. */
int rl_xfrm_listen(struct rl_router *router);
void rl_xfrm_read_notices(struct rl_router *router,
                          void (*visit)(void *context, const struct rl_xfrm_notice *notice), void *context);

/* Once this returns, no state will be used again. */
void rl_xfrm_stop(struct rl_router *router);

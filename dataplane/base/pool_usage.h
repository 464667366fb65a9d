/* How full the pools of packet buffers are. It is apart from pool.h so that its users need none of DPDK. */
#pragma once

/* `owner` is "shared", "jumbo" or "devices0" and so on. `in_use` is exact only while no packet moves. */
typedef void rl_pool_visitor(void *context, const char *owner, unsigned size, unsigned in_use);
void rl_pools_list(rl_pool_visitor *visitor, void *context);

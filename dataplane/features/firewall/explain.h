/* What the firewall tells people: a trace's steps, and the lines of `log` statements. */
#pragma once

#include "features/firewall/batch.h"

/* A step of the first two has the family in its `table`. A rule goes by its last operation. */
void rl_trace_rule(const struct rl_batch *batch, uint32_t op);
void rl_trace_policy(const struct rl_batch *batch, const struct rl_stage *stage);
void rl_trace_state(const struct rl_batch *batch, const struct rl_passage *passage);
void rl_trace_translation(const struct rl_batch *batch, const struct rl_passage *passage, enum rl_side side);

void rl_log_packet(const struct rl_batch *batch, unsigned i, const char *prefix);

/* Runs packets through a base chain, and the chains that it jumps to. */
#pragma once

#include "features/firewall/batch.h"

void rl_chain_run(struct rl_batch *batch, const struct rl_stage *stage, rl_packet_set packets);

/* Counts what the journal holds. */
void rl_journal_commit(struct rl_journal *journal, struct rl_tally *tallies);

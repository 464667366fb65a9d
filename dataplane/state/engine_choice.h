/* Which engine a table is to have, by what was asked for and what it holds. */
#pragma once

#include "state/table.h"

/* For the table as the open transaction leaves it. */
const struct rl_engine *rl_engine_due(const struct rl_tables *tables, struct rl_table *table,
                                      enum rl_family family);

/*
 * The writer for DIR-24-8 and the 256-way trie, which differ only in the width of their root.
 *
 * Prefixes are expanded: every entry holds the leaf of the longest prefix that covers it. Since a leaf
 * records that length, an update needs no other knowledge of the table. It overwrites, within its
 * range, the entries whose prefixes are no longer than its own.
 */
#pragma once

#include "lookup/fib.h"

size_t rl_stride_bytes_needed(const struct rl_fib *fib, unsigned length);
void rl_stride_insert(struct rl_fib *fib, const struct rl_prefix *prefix, uint32_t leaf);
void rl_stride_remove(struct rl_fib *fib, const struct rl_prefix *prefix, uint32_t cover);
void rl_stride_measure(const struct rl_fib *fib, const uint32_t *count_by_length, struct rl_fib_stats *stats);

/* Retires every node under the root. */
void rl_stride_release(struct rl_fib *fib);

/*
 * DIR-24-8: rte_lpm's table and its inline bulk lookup, filled by our own writer.
 *
 * rte_lpm_add() searches a flat list of rules, which makes loading a table quadratic. So the table is
 * never given to the library: it has no rule list, and its second level is the router's node pool.
 */
#include "base/memory.h"
#include "lookup/byte_root.h"
#include "lookup/stride.h"

#include <rte_lpm.h>

#include <errno.h>

#define ROOT_ENTRIES (1U << RL_DIR24_BITS)

_Static_assert(sizeof(struct rte_lpm_tbl_entry) == sizeof(uint32_t), "an entry is a leaf");
_Static_assert(RTE_LPM_LOOKUP_SUCCESS == RL_LEAF_VALID, "the valid bits agree");
_Static_assert(RTE_LPM_VALID_EXT_ENTRY_BITMASK == (RL_LEAF_VALID | RL_LEAF_CHILD), "the child bits agree");
_Static_assert(RTE_LPM_TBL8_GROUP_NUM_ENTRIES == RL_NODE_ENTRIES, "a tbl8 group is a node");
_Static_assert(RTE_LPM_MAX_TBL8_NUM_GROUPS == RL_MAX_NODES, "node numbers fit an entry");
_Static_assert(offsetof(struct rte_lpm, tbl24) == 0, "the root is the table");

static int dir24_8_init(struct rl_fib *fib)
{
    struct rte_lpm *lpm = rl_map(sizeof(*lpm), 0, "a DIR-24-8 table");

    fib->byte_root = lpm ? rl_map(ROOT_ENTRIES, 0, "a DIR-24-8 table") : NULL;
    if (!fib->byte_root) {
        rl_unmap(lpm, sizeof(*lpm));
        return -ENOMEM;
    }
    lpm->tbl8 = (struct rte_lpm_tbl_entry *)fib->nodes->entries;
    fib->root = (uint32_t *)lpm;
    return 0;
}

static void dir24_8_release(struct rl_fib *fib)
{
    rl_stride_release(fib);
    rl_unmap(fib->root, sizeof(struct rte_lpm));
    rl_unmap(fib->byte_root, ROOT_ENTRIES);
}

static int weight_of(uint8_t entry)
{
    return entry == RL_BYTE_VALUES ? -7 : entry != 0;
}

static void update_byte_root(struct rl_fib *fib, const struct rl_prefix *prefix)
{
    const uint32_t first = rl_load_be32(prefix->addr.bytes) >> (32 - RL_DIR24_BITS);
    const uint32_t end = first + (ROOT_ENTRIES >> RTE_MIN(prefix->length, RL_DIR24_BITS));
    const uint32_t *root = fib->root;
    uint8_t *byte_root = fib->byte_root;
    int64_t balance = fib->byte_balance;

    for (uint32_t i = first; i < end; i++) {
        const uint8_t entry = rl_byte_root_entry(root[i]);

        balance += weight_of(entry) - weight_of(byte_root[i]);
        rl_publish(byte_root[i], entry);
    }
    fib->byte_balance = balance;
    if (fib->reads_bytes != (balance > 0))
        rl_publish(fib->reads_bytes, balance > 0);
}

static void dir24_8_insert(struct rl_fib *fib, const struct rl_prefix *prefix, uint32_t leaf)
{
    rl_stride_insert(fib, prefix, leaf);
    update_byte_root(fib, prefix);
}

static void dir24_8_remove(struct rl_fib *fib, const struct rl_prefix *prefix, uint32_t cover)
{
    rl_stride_remove(fib, prefix, cover);
    update_byte_root(fib, prefix);
}

static void dir24_8_measure(const struct rl_fib *fib, const uint32_t *count_by_length,
                            struct rl_fib_stats *stats)
{
    rl_stride_measure(fib, count_by_length, stats);
    stats->bytes += ROOT_ENTRIES;
}

void rl_byte_root_look_further(const struct rl_fib *fib, const union rl_keys *keys, uint32_t *leaves,
                               unsigned count)
{
    unsigned places[RL_BURST];
    unsigned left = 0;

    for (unsigned i = 0; i < count; i++) {
        places[left] = i;
        left += rl_leaf_value(leaves[i]) == RL_BYTE_VALUES;
    }
    for (unsigned k = 0; k < left; k++)
        rte_lpm_lookup_bulk((const struct rte_lpm *)fib->root, &keys->ip4[places[k]], &leaves[places[k]], 1);
}

static void dir24_8_lookup(const struct rl_fib *fib, const union rl_keys *keys, uint32_t *leaves,
                           unsigned count)
{
    if (count)
        rte_lpm_lookup_bulk((const struct rte_lpm *)fib->root, keys->ip4, leaves, count);
}

const struct rl_engine rl_dir24_8 = {
    .name = "dir24_8",
    .root_bits = 24,
    .init = dir24_8_init,
    .release = dir24_8_release,
    .bytes_needed = rl_stride_bytes_needed,
    .insert = dir24_8_insert,
    .remove = dir24_8_remove,
    .lookup = {[RL_IP4] = dir24_8_lookup},
    .measure = dir24_8_measure,
};

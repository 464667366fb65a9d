/* What a rule asks of a packet. */
#pragma once

#include "base/addr.h"

/*
 * The fields besides the addresses: a name, a width in bits, and whether rules give a range of values
 * or a value and a mask. The classifier and the bindings are derived from this list.
 */
#define RL_FIELDS(X)                     \
    X(IIF, "iif", 14, true)              \
    X(OIF, "oif", 14, true)              \
    X(VRF, "vrf", 14, true)              \
    X(MARK, "mark", 32, false)           \
    X(DSFIELD, "dsfield", 8, false)      \
    X(FLOWLABEL, "flowlabel", 20, false) \
    X(PROTOCOL, "protocol", 8, true)     \
    X(SPORT, "sport", 16, true)          \
    X(DPORT, "dport", 16, true)

#define RL_FIELD_ENUMERATOR(id, name, bits, ranged) RL_FIELD_##id,

enum rl_field {
    RL_FIELDS(RL_FIELD_ENUMERATOR) RL_FIELD_COUNT,
};

struct rl_selector {
    uint32_t value;
    union {
        uint32_t last; /* of the range that starts at `value` */
        uint32_t mask;
    };
};

struct rl_match {
    struct rl_prefix src, dst; /* of length 0 to match all */
    uint32_t fields;           /* a bit for each of `selectors` that is in use */
    struct rl_selector selectors[RL_FIELD_COUNT];
    bool invert;
};

static inline bool rl_match_is_unconditional(const struct rl_match *match)
{
    return !match->src.length && !match->dst.length && !match->fields && !match->invert;
}

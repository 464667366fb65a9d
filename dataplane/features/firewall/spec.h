/* A compiled ruleset, and a connection, as the control plane and the data plane pass them to each other. */
#pragma once

#include "lookup/match.h"

#define RL_REGISTERS 32
#define RL_MOST_JUMPS 16
#define RL_MOST_CONNECTIONS 16000000

/* Any field of a packet, up to an IPv6 address or an interface's name, as a big-endian number. */
typedef unsigned __int128 rl_value;

/* _features/firewall/program.py has these enumerations too. */

/* Where an operation gets its operand. If the packet has no such thing, the rule does not match. */
enum rl_source {
    RL_FROM_ZERO,
    RL_FROM_ABSENT,
    RL_FROM_REGISTER, /* number `offset` */
    RL_FROM_LINK,     /* `size` bytes at `offset` in this header, as for the next two */
    RL_FROM_NETWORK,
    RL_FROM_TRANSPORT,
    RL_FROM_TCP_OPTION, /* the same in the option of kind `object`; with no `size`, whether there is one */
    RL_FROM_EXTENSION,  /* likewise in an IPv6 extension header */
    RL_FROM_PROTOCOL,
    RL_FROM_NEXT_HEADER,
    RL_FROM_LENGTH, /* of the datagram, less `offset` */
    RL_FROM_TTL,
    RL_FROM_FRAGMENT, /* IPv4's flags and offset */
    RL_FROM_MARK,
    RL_FROM_IIF,
    RL_FROM_OIF,
    RL_FROM_SDIF,
    RL_FROM_PACKET_TYPE,
    RL_FROM_DECRYPTED,
    RL_FROM_CT_STATE,
    RL_FROM_XT_STATE, /* the same, and above it the status's two bits for NAT */
    RL_FROM_CT_STATUS,
    RL_FROM_CT_DIRECTION,
    RL_FROM_CT_MARK,
    RL_FROM_CT_ZONE,
    RL_FROM_CT_PROTOCOL,
    RL_FROM_CT_ADDRESS, /* in the direction `object`, on the side `offset`, as for the next */
    RL_FROM_CT_PORT,
    RL_FROM_FIB_OIF, /* `object` has rl_fib_flags, as for the next */
    RL_FROM_FIB_TYPE,
    RL_FROM_PATH_MSS,
    RL_FROM_RANDOM,   /* below `object` */
    RL_FROM_SEQUENCE, /* the same in turn, counted in the slot `offset` */
    RL_FROM_HASH,     /* the same from `size` registers, starting at `offset` */
};

/* Up to VERDICT they have an operand, which is shifted, masked, and except in TEST xored with `low`. */
enum rl_code {
    RL_OP_TEST, /* that it is from `low` to `low` + `high` */
    RL_OP_LOAD, /* it, times `high`, into `reg` */
    RL_OP_AND,  /* it into `reg`, as for the next three */
    RL_OP_OR,
    RL_OP_XOR,
    RL_OP_PLUS,
    RL_OP_SET_MARK,
    RL_OP_SET_CT_MARK,
    RL_OP_SET_ZONE,
    RL_OP_SET_DSCP,
    RL_OP_CLAMP_MSS,
    RL_OP_VERDICT, /* an rl_verdict, with a chain's number above its low byte */
    RL_OP_LOOKUP,  /* the key at `reg` in the set `object`; a map's data goes to register `offset` */
    RL_OP_ADD,     /* that element, for `mask` nanoseconds; it may have a limit of its own */
    RL_OP_UPDATE,  /* the same, and renews its time */
    RL_OP_DELETE,
    RL_OP_COUNT, /* in the slot `object`, as for the next two */
    RL_OP_LIMIT, /* a packet, or with a `size` a byte, costs `low` >> 32 of `high` nanoseconds */
    RL_OP_QUOTA, /* of `high` bytes */
    RL_OP_LOG,   /* with the prefix at `object` in the texts */
    RL_OP_NOTRACK,
    RL_OP_REJECT, /* with ICMP type `size` and code `offset`; type 0 stands for a TCP reset */
    RL_OP_NAT,    /* `object` has rl_nat_flags; from `reg` on are the least and greatest address, then port */
    RL_OP_UNSUPPORTED,
    RL_OP_INDEXED, /* begins rule `offset` of the index `object`, which knows the next that may match */
};

enum rl_verdict {
    RL_VERDICT_CONTINUE,
    RL_VERDICT_ACCEPT,
    RL_VERDICT_DROP,
    RL_VERDICT_JUMP,
    RL_VERDICT_GOTO,
    RL_VERDICT_RETURN,
};

enum rl_chain_hook {
    RL_PREROUTING,
    RL_INPUT,
    RL_FORWARD,
    RL_OUTPUT,
    RL_POSTROUTING,
    RL_CHAIN_HOOKS,
};

/* What a hook does, in the order of their priorities. */
enum rl_stage_kind {
    RL_STAGE_CHAIN,
    RL_STAGE_NAT_CHAIN,
    RL_STAGE_REASSEMBLE,
    RL_STAGE_RECOGNISE, /* sets the kernel's flows aside, as TRACK does too */
    RL_STAGE_TRACK,
    RL_STAGE_TRANSLATE,
};

enum rl_fib_flags {
    RL_FIB_SADDR = 0x1,
    RL_FIB_DADDR = 0x2,
    RL_FIB_MARK = 0x4,
    RL_FIB_IIF = 0x8,
    RL_FIB_OIF = 0x10,
};

enum rl_nat_flags {
    RL_NAT_ADDRESSES = 0x1,
    RL_NAT_PORTS = 0x2,
    RL_NAT_INTERFACE = 0x4, /* masquerade, or redirect */
    RL_NAT_RANDOM = 0x8,
    RL_NAT_PERSISTENT = 0x10,
    RL_NAT_NETMAP = 0x20,
};

/* With Linux's numbers. */
enum rl_tcp_state {
    RL_TCP_NONE,
    RL_TCP_SYN_SENT,
    RL_TCP_SYN_RECV,
    RL_TCP_ESTABLISHED,
    RL_TCP_FIN_WAIT,
    RL_TCP_CLOSE_WAIT,
    RL_TCP_LAST_ACK,
    RL_TCP_TIME_WAIT,
    RL_TCP_CLOSE,
    RL_TCP_SYN_SENT2,
    RL_TCP_STATE_COUNT,
};

/* One step of a rule. OPERATION in _features/firewall/program.py. */
struct rl_op {
    uint8_t code, source, reg, size, shift;
    bool invert : 1; /* a test, a lookup, a limit or a quota */
    bool last : 1;   /* of its rule */
    uint16_t offset;
    uint32_t object;
    uint32_t next; /* where the next rule starts */
    rl_value mask, low, high;
};

struct rl_stage {
    enum rl_stage_kind kind;
    uint32_t chain;
    bool drops; /* its policy */
};

/* A run of one chain's rules. A rule cannot match a packet unless its `matches` entry does. */
struct rl_index_spec {
    const struct rl_match *matches;
    const uint32_t *starts; /* of each rule's operations, after its INDEXED; then where the run ends */
    unsigned count;
};

/* A ruleset as it bears on one family. */
struct rl_program_spec {
    const void *ops;
    size_t op_count;
    const uint32_t *chains; /* where each starts */
    size_t chain_count;
    const struct rl_stage *stages[RL_CHAIN_HOOKS];
    unsigned stage_counts[RL_CHAIN_HOOKS];
    const struct rl_index_spec *indexes;
    unsigned index_count;
};

#define RL_FRESH UINT32_MAX /* in place of the number that it had in the ruleset before */

/*
 * An element is a row of values: its key's fields, then if the set is `ranged` their upper bounds, then a
 * map's data, and last the time at which it expires.
 */
struct rl_set_spec {
    unsigned fields, data;
    bool ranged;
    uint32_t capacity; /* 0 unless rules change it */
    const void *elements;
    size_t size; /* in bytes */
    uint32_t former;
};

struct rl_ruleset_spec {
    struct rl_program_spec programs[RL_FAMILIES];
    const struct rl_set_spec *sets;
    unsigned set_count;
    const uint32_t *slots; /* for counters, limits and the like: the former number of each */
    unsigned slot_count;
    const char *texts;
    size_t text_size;
    bool transit;    /* or else it has a say only over the data plane's own packets */
    bool translates; /* it has NAT */
    bool shared;     /* the kernel has it too, for the packets that go to a twin */
};

/* What an interface is to rules. The keys stand for the two names in an index. */
struct rl_names {
    rl_value name, master; /* its VRF's name, or its own */
    uint16_t key, master_key;
};

enum rl_side {
    RL_SOURCE,
    RL_DESTINATION,
};

enum rl_ct_direction {
    RL_ORIGINAL,
    RL_REPLY,
};

/* An ICMP query has its id as the asker's port, and its type and code as the other. */
union rl_tuple {
    struct {
        uint8_t addrs[2][16];
        uint16_t ports[2];
        uint16_t zone;
        uint8_t protocol;
        uint8_t family : 1;
        uint8_t answers : 7; /* 1 in the direction of an ICMP query's answers */
    };
    uint64_t words[5];
};

/* Linux's bits, as `ct status` has them, and three of ours. */
enum rl_status {
    RL_SEEN_REPLY = 0x2,
    RL_ASSURED = 0x4,
    RL_CONFIRMED = 0x8,
    RL_SOURCE_NAT = 0x10,
    RL_DESTINATION_NAT = 0x20,
    RL_CEDED = 0x2000, /* it began with a packet to the slow path, so its replies are what the kernel sends */
    RL_OURS = 0x4000,  /* the data plane began it */
    RL_KERNELS = 0x8000, /* the kernel tracks it, and gets the packets of its original tuple */
};

struct rl_flow {
    union rl_tuple tuples[2]; /* as packets arrive in each direction */
    uint32_t mark;
    uint16_t status;
    uint16_t masquerade; /* the interface whose address it has taken, or 0 */
};

/* RECORD in _protocol/connections.py. */
struct rl_connection_record {
    struct rl_flow flow;
    uint64_t expires;
    uint64_t state;
};

/* Selects the connections whose records have `value` in the bits of `mask`. */
struct rl_connection_filter {
    struct rl_connection_record mask, value;
};

struct rl_firewall_counters {
    uint64_t created, evicted, unlogged;
};

/* The forms in which the control plane describes the switch. _features/openflow/program.py packs them. */
#pragma once

#include "base/common.h"

#define RL_FLOW_TABLES 254
#define RL_MAX_FLOW_MASKS 1024 /* in one table; each may cost a frame a lookup */
#define RL_MAX_FLOW_COUNTERS (1U << 20)
#define RL_MAX_METERS 4096
#define RL_MAX_FLOW_GROUPS 16384

/* All but the flows is an array of objects: the settings, then the meters, then the groups. */
#define RL_SWITCH_OBJECTS (1 + RL_MAX_METERS + RL_MAX_FLOW_GROUPS)

/* OpenFlow's reserved ports. */
#define RL_OFPP_IN_PORT 0xfffffff8
#define RL_OFPP_TABLE 0xfffffff9
#define RL_OFPP_NORMAL 0xfffffffa
#define RL_OFPP_FLOOD 0xfffffffb
#define RL_OFPP_ALL 0xfffffffc
#define RL_OFPP_CONTROLLER 0xfffffffd
#define RL_OFPP_LOCAL 0xfffffffe
#define RL_OFPP_ANY 0xffffffff

/* The OXM fields that the code names. features/openflow/key.c lists them all. */
enum rl_oxm {
    RL_OXM_ETH_TYPE = 5,
    RL_OXM_VLAN_VID,
    RL_OXM_VLAN_PCP,
    RL_OXM_IP_DSCP,
    RL_OXM_IP_ECN,
    RL_OXM_IP_PROTO,
    RL_OXM_IPV6_DST = 27,
    RL_OXM_IPV6_FLABEL,
    RL_OXM_ND_SLL = 32,
    RL_OXM_ND_TLL,
    RL_OXM_TUNNEL_ID = 38,
    RL_OXM_FIELDS = 40,
};

/* A match's value or mask has every field at OXM's size, big-endian, from the last field to the first. */
#define RL_MATCH_SIZE 156

/* The actions come first, in the order in which an action set runs them. */
enum rl_flow_op_type {
    RL_FLOW_OP_POP_VLAN,
    RL_FLOW_OP_PUSH_VLAN,
    RL_FLOW_OP_DEC_TTL,
    RL_FLOW_OP_SET_TTL,
    RL_FLOW_OP_SET_FIELD, /* plus the field's number; the value follows */
    RL_FLOW_OP_GROUP = RL_FLOW_OP_SET_FIELD + RL_OXM_FIELDS,
    RL_FLOW_OP_OUTPUT,
    RL_FLOW_OP_ACTIONS,
    RL_FLOW_OP_METER = RL_FLOW_OP_ACTIONS,
    RL_FLOW_OP_CLEAR,
    RL_FLOW_OP_WRITE,    /* the actions follow */
    RL_FLOW_OP_METADATA, /* the value and the mask follow */
    RL_FLOW_OP_GOTO,
    RL_FLOW_OP_END, /* in a flow, the argument is 1 for a table-miss flow, and the cookie follows */
};

/* One step of a program. A group or a meter is named by its place among the objects. */
struct rl_flow_op {
    uint16_t type;
    uint16_t length; /* with what follows, in units of this structure */
    uint32_t argument;
};

enum rl_flow_group_type {
    RL_FLOW_GROUP_ALL,
    RL_FLOW_GROUP_SELECT,
    RL_FLOW_GROUP_INDIRECT,
    RL_FLOW_GROUP_FAILOVER,
};

struct rl_action_bucket {
    uint32_t counter;
    uint32_t weight;
    uint32_t watch_port;
    uint32_t watch_group; /* 0 for none */
    uint64_t program;     /* its offset from the group */
};

struct rl_flow_group {
    uint32_t counter;
    uint16_t type;
    uint16_t bucket_count;
    struct rl_action_bucket buckets[];
};

/* A meter's clock counts sixteenths of a nanosecond, or fast rates would be rounded by several per cent. */
#define RL_METER_TICKS 16
#define RL_METER_PRICE_SHIFT 16

struct rl_meter_band {
    uint32_t counter;
    uint16_t drops;
    uint16_t precedence; /* by which it raises the drop precedence, unless it drops */
    uint64_t price;      /* of a byte or a packet, in ticks, shifted left */
    uint64_t depth;
    uint64_t paid_until; /* any worker changes it, atomically */
};

struct rl_meter {
    uint32_t counter;
    uint16_t counts_bytes;
    uint16_t band_count;
    struct rl_meter_band bands[]; /* by rising rate */
};

/* OpenFlow's bits of a port's configuration. */
#define RL_OFPPC_PORT_DOWN 0x01
#define RL_OFPPC_NO_RECV 0x04
#define RL_OFPPC_NO_FWD 0x20
#define RL_OFPPC_NO_PACKET_IN 0x40

struct rl_switch_port {
    uint32_t number; /* OpenFlow's, or 0 if the port is not the switch's */
    uint16_t interface;
    uint16_t config;
};

struct rl_switch_settings {
    bool standalone; /* a miss in table 0 goes to the router */
    bool drop_fragments;
    bool packet_ins;
    bool invalid_ttl; /* a packet whose TTL runs out goes to the controller */
    uint16_t port_limit;
    uint16_t number_limit;
    struct rl_switch_port ports[RL_MAX_PORTS]; /* by the router's number for the port */
    uint8_t by_number[];                       /* places in `ports` */
};

/* OpenFlow's reasons for a packet-in. */
enum rl_packet_in_reason {
    RL_PACKET_IN_NO_MATCH,
    RL_PACKET_IN_ACTION,
    RL_PACKET_IN_INVALID_TTL,
};

/* Followed by the frame. */
struct rl_packet_in {
    uint32_t size;
    uint32_t in_port;
    uint64_t cookie, metadata, tunnel_id;
    uint16_t length;
    uint8_t reason, table;
};

struct rl_flow_counter {
    uint64_t packets, bytes;
    uint64_t used; /* when it last counted */
};

struct rl_table_counter {
    uint64_t lookups, matches;
};

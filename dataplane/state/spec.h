/* The plain values in which the control plane describes a router's state, and reads it back. */
#pragma once

#include "lookup/match.h"

#define RL_TABLE_MAIN 254
#define RL_TABLE_LOCAL 255

#define RL_LOOPBACK 0 /* the interface that the router's own packets come from */
#define RL_NO_PORT UINT16_MAX
#define RL_MAX_SETTINGS 64 /* bytes, for an interface's type */

enum rl_urpf {
    RL_URPF_OFF,
    RL_URPF_STRICT,
    RL_URPF_LOOSE,
};

/* What the data plane takes from an interface's twin. All zero is Linux's default. */
struct rl_twin_settings {
    enum rl_urpf rp_filter; /* for IPv4 transit, which a default route passes */
    uint16_t mtu6;          /* 0 unless IPv6 has a smaller MTU than the interface */
    bool answers_arp;       /* the kernel answers requests for the router's addresses, and we do not */
    bool skips_dad;         /* no address is given up as a duplicate */
    bool lacks_ip6;         /* a macvlan takes no IPv6 */
    bool apart;             /* it is in its VRF's own namespace */
};

struct rl_interface_spec {
    uint16_t id;
    uint16_t port;
    uint16_t parent;     /* RL_LOOPBACK for none */
    uint16_t vlan;       /* 0 for the port's untagged frames; see RL_VLAN_8021AD */
    uint16_t outer_vlan; /* 0 unless that is a VLAN on a VLAN */
    uint16_t mtu;
    uint16_t vrf; /* 0 outside any */
    uint32_t table;
    uint32_t mark;
    uint8_t mac[6];
    bool up;
    bool urpf_allow_default;
    enum rl_urpf urpf;
    const struct rl_prefix *addresses;
    unsigned address_count;
    struct rl_twin_settings twin;
    const char *type;
    uint8_t settings[RL_MAX_SETTINGS]; /* which only its type understands */
    uint16_t master;
};

enum rl_route_type {
    RL_ROUTE_UNICAST,
    RL_ROUTE_LOCAL,
    RL_ROUTE_BROADCAST,
    RL_ROUTE_BLACKHOLE,
    RL_ROUTE_UNREACHABLE,
    RL_ROUTE_PROHIBIT,
    RL_ROUTE_THROW,
    RL_ROUTE_UNRESOLVED, /* its next hop is unknown to us, though the kernel may have it */
    RL_ROUTE_KERNEL,
    RL_ROUTE_MANAGEMENT,
    RL_ROUTE_VRF, /* the lookup goes on in another table */
};

struct rl_member_spec {
    uint16_t interface;
    struct rl_addr gateway; /* unspecified if the destination is on the link */
    uint32_t weight;
};

/* What routes do with a packet. A unicast group with no members is dead. */
struct rl_group_spec {
    enum rl_route_type type;
    struct rl_addr source; /* for the router's own packets; may be unspecified */
    const struct rl_member_spec *members;
    unsigned member_count;
    uint32_t table;    /* for RL_ROUTE_VRF */
    uint16_t mtu;      /* 0 for the interface's */
    bool kernel_lacks; /* its routes are not in the kernel's tables */
};

/* Of two routes with equal metrics, the lower owner wins. The router's own may differ by group alone. */
#define RL_OWNER_SYSTEM 0

struct rl_route {
    struct rl_prefix prefix;
    uint32_t table;
    uint32_t metric;
    uint32_t group;
    uint16_t owner;
    uint8_t protocol;
    bool exported;
};

struct rl_route_step {
    struct rl_route route;
    bool inserted; /* or else erased */
};

enum rl_route_verb {
    RL_ROUTE_ADD,
    RL_ROUTE_REPLACE,
    RL_ROUTE_DELETE, /* which is no error if there is no such route */
    RL_ROUTE_KEEP,   /* if there is such a route, it is no longer stale */
};

enum rl_relation {
    RL_PREFIX_ANY,
    RL_PREFIX_EQUAL,
    RL_PREFIX_WITHIN,
    RL_PREFIX_COVERING,
};

#define RL_ANY (-1)

struct rl_route_filter {
    int64_t table, family, metric, protocol; /* each may be RL_ANY */
    enum rl_relation relation;               /* of the route's prefix to this one */
    struct rl_prefix prefix;
    uint16_t first_owner, last_owner;
    bool only_stale, only_exported;
    const uint32_t *groups; /* ascending; NULL for any */
    size_t group_count;
};

enum rl_action {
    RL_ACTION_LOOKUP,
    RL_ACTION_LOOKUP_VRF,
    RL_ACTION_GOTO,
    RL_ACTION_NOP,
    RL_ACTION_BLACKHOLE,
    RL_ACTION_UNREACHABLE,
    RL_ACTION_PROHIBIT,
    RL_ACTION_OFFER_OR_RESUME,
    RL_ACTION_OFFER_OR_DROP,
};

/* A rule that is replaced needs a second counter while the old list is still in use. */
#define RL_MAX_RULE_COUNTERS (2 * RL_MAX_RULES)

struct rl_rule_spec {
    struct rl_match match;
    uint32_t priority;
    bool families[RL_FAMILIES];
    enum rl_action action;
    uint32_t argument; /* the table, the queue to offer the packet to, or the priority to go to */
    int suppress;      /* a result no longer than this is discarded; -1 for none */
    uint32_t counter;
};

/* RFC 4861 section 7.3.2, for ARP as well. */
enum rl_neighbour_state {
    RL_NEIGHBOUR_NONE,
    RL_NEIGHBOUR_INCOMPLETE,
    RL_NEIGHBOUR_REACHABLE,
    RL_NEIGHBOUR_STALE,
    RL_NEIGHBOUR_DELAY,
    RL_NEIGHBOUR_PROBE,
    RL_NEIGHBOUR_FAILED,
    RL_NEIGHBOUR_PERMANENT,
};

struct rl_neighbour {
    uint16_t interface;
    struct rl_addr addr;
    enum rl_neighbour_state state;
    bool resolved;
    uint8_t mac[6];
};

/* How many routes one owner has in one family of a table. */
struct rl_share {
    uint32_t routes;
    uint16_t owner;
};

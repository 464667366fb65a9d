/* Addresses and prefixes of both families. */
#pragma once

#include "base/common.h"

#include <string.h>

enum rl_family {
    RL_IP4,
    RL_IP6,
    RL_FAMILIES,
};

#define RL_FOREACH_FAMILY(family) for (enum rl_family family = RL_IP4; (family) < RL_FAMILIES; (family)++)

/* In network order. An IPv4 address fills the first four bytes, and the rest are zero. */
struct rl_addr {
    uint8_t bytes[16];
    enum rl_family family;
};

struct rl_prefix {
    struct rl_addr addr;
    uint8_t length;
};

RL_INLINE unsigned rl_addr_size(enum rl_family family)
{
    return family == RL_IP4 ? 4 : 16;
}

RL_INLINE struct rl_addr rl_addr_from(enum rl_family family, const void *bytes)
{
    struct rl_addr addr = {{0}, family};

    if (family == RL_IP4)
        memcpy(addr.bytes, bytes, 4);
    else
        memcpy(addr.bytes, bytes, 16);
    return addr;
}

static inline bool rl_addr_equal(const struct rl_addr *a, const struct rl_addr *b)
{
    return a->family == b->family && memcmp(a->bytes, b->bytes, sizeof(a->bytes)) == 0;
}

static inline bool rl_addr_is_unspecified(const struct rl_addr *addr)
{
    const struct rl_addr zero = {{0}, addr->family};

    return rl_addr_equal(addr, &zero);
}

static inline bool rl_addr_is_multicast(const struct rl_addr *addr)
{
    return addr->family == RL_IP4 ? (addr->bytes[0] & 0xf0) == 0xe0 : addr->bytes[0] == 0xff;
}

static inline bool rl_addr_is_broadcast(const struct rl_addr *addr)
{
    return addr->family == RL_IP4 && memcmp(addr->bytes, "\xff\xff\xff\xff", 4) == 0;
}

static inline bool rl_addr_is_loopback(const struct rl_addr *addr)
{
    const struct rl_addr one = {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}, RL_IP6};

    return addr->family == RL_IP4 ? addr->bytes[0] == 127 : rl_addr_equal(addr, &one);
}

/* fe80::/10. Like Linux, we route IPv4's 169.254/16 as any other network. */
static inline bool rl_addr_is_link_local(const struct rl_addr *addr)
{
    return addr->family == RL_IP6 && addr->bytes[0] == 0xfe && (addr->bytes[1] & 0xc0) == 0x80;
}

/* The prefix of this length that contains `addr`. */
static inline struct rl_prefix rl_prefix_of(const struct rl_addr *addr, unsigned length)
{
    struct rl_prefix prefix = {{{0}, addr->family}, (uint8_t)length};

    memcpy(prefix.addr.bytes, addr->bytes, length / 8);
    if (length % 8)
        prefix.addr.bytes[length / 8] = addr->bytes[length / 8] & (0xff00 >> length % 8);
    return prefix;
}

/* `prefix` may have host bits set, as an interface's address does. */
static inline bool rl_prefix_contains(const struct rl_prefix *prefix, const struct rl_addr *addr)
{
    const struct rl_prefix a = rl_prefix_of(&prefix->addr, prefix->length);
    const struct rl_prefix b = rl_prefix_of(addr, prefix->length);

    return rl_addr_equal(&a.addr, &b.addr);
}

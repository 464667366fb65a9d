/* The plain values in which the control plane describes IPsec. _features/esp/native.py packs them. */
#pragma once

#include "base/addr.h"

enum rl_encryption {
    RL_AES_GCM,
    RL_CHACHA20_POLY1305,
    RL_AES_CBC,
    RL_AES_CTR,
};

enum rl_hmac {
    RL_HMAC_SHA1,
    RL_HMAC_SHA256,
    RL_HMAC_SHA384,
    RL_HMAC_SHA512,
};

struct rl_cipher_spec {
    uint8_t key[32], salt[4];
    uint8_t auth_key[64]; /* padded with zeros */
    uint8_t encryption, hmac;
    uint8_t key_size, icv_size;
    bool esn;
};

struct rl_lifetime {
    uint64_t bytes, packets, time; /* each is UINT64_MAX for no limit */
};

/* How far a state has got. */
struct rl_progress {
    uint64_t packets, bytes;
    uint64_t sent, received; /* the highest sequence numbers */
};

struct rl_xfrm_state_spec {
    uint32_t spi, reqid, mark;
    uint32_t ends;      /* a number for its pair of addresses */
    uint16_t interface; /* RL_LOOPBACK if none has its if_id */
    uint16_t dev;       /* that interface's, or RL_LOOPBACK */
    uint8_t header_size;
    bool checks_replay, has_limits;
    bool in_kernel;     /* which has the state too */
    uint8_t header[48]; /* IP and any UDP, as a whole packet */
    struct rl_lifetime soft, hard;
    struct rl_progress least;
};

enum rl_xfrm_direction {
    RL_XFRM_IN,
    RL_XFRM_OUT,
    RL_XFRM_FORWARD,
    RL_XFRM_DIRECTIONS,
};

enum rl_xfrm_action {
    RL_XFRM_ALLOW,
    RL_XFRM_BLOCK,
    RL_XFRM_UNSUPPORTED,
};

#define RL_NO_STATE UINT32_MAX

struct rl_xfrm_policy_spec {
    /* Each half of the source, then of the destination, shifted right to lose the bits past its length. */
    uint64_t prefixes[4];
    uint32_t ends, reqid, spi; /* what an inbound state must have; 0 for any reqid or SPI */
    uint32_t state;            /* the place of the outbound one */
    uint16_t sports[2], dports[2];
    uint16_t interface;
    struct rl_shape {
        uint8_t family, src_length, dst_length;
    } shape;
    uint8_t protocol; /* 0 for any */
    uint8_t direction, action;
};

struct rl_sa;

struct rl_xfrm_spec {
    const struct rl_xfrm_state_spec *states;    /* by interface */
    struct rl_sa *const *sas;                   /* each one's */
    const struct rl_xfrm_policy_spec *policies; /* by interface, direction and priority */
    const uint32_t *kernel_spis;                /* ascending; the kernel decrypts these itself */
    unsigned state_count, policy_count, kernel_spi_count;
    unsigned interface_limit; /* 0 if there is no xfrm interface */
    uint32_t generation;
    bool holds_unknown;
};

struct rl_xfrm_usage {
    struct rl_progress progress;
    uint64_t replayed, failed;
    uint64_t used; /* when; RL_NEVER if it has not been */
    bool expired;
};

enum rl_xfrm_event {
    RL_XFRM_ACQUIRE,
    RL_XFRM_SOFT_EXPIRE,
    RL_XFRM_HARD_EXPIRE,
};

struct rl_xfrm_notice {
    enum rl_xfrm_event event;
    uint32_t generation, number; /* a policy's place in that generation, or a state's SPI */
    struct rl_addr src, dst;     /* the packet's, or the state's */
    uint32_t ports;
    uint8_t protocol;
};

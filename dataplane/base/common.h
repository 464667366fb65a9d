/* Limits, time, and the memory orderings that the whole data plane uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RL_BURST 64
#define RL_BUSY_BURST 16 /* after so many frames at once, more are likely to be waiting */
#define RL_VLAN_IDS 4096
#define RL_VLAN_8021AD RL_VLAN_IDS /* added to an interface's VLAN id, if its tag is 802.1ad's */
#define RL_MAX_WORKERS 64
#define RL_MAX_PORTS 256
#define RL_MAX_INTERFACES 8192
#define RL_MAX_VRFS 4096
#define RL_MAX_TABLES 8192
#define RL_MAX_RULES 16384
#define RL_MAX_GROUPS (1U << 20)
#define RL_MAX_MEMBERS 256
#define RL_MAX_NEIGHBOURS 65536
#define RL_MAX_GUESSES 4096
#define RL_MAX_HEARSAY 16384
#define RL_MAX_HELD 2048
#define RL_MAX_HELD_EACH 128
#define RL_MAX_MTU 9500

/* Time is in nanoseconds, from any origin. */
#define RL_MICROSECOND UINT64_C(1000)
#define RL_MILLISECOND (1000 * RL_MICROSECOND)
#define RL_SECOND (1000 * RL_MILLISECOND)
#define RL_NEVER UINT64_MAX

/* The instruction sets that the stages are built for, each a superset of the one before. */
enum rl_simd {
    RL_SIMD_SSE4,
    RL_SIMD_AVX2,
    RL_SIMD_AVX512,
};

enum rl_simd rl_cpu_simd(void); /* the widest that this CPU runs well */

/* For stages that take the family as a constant, so that each family gets code of its own. */
#ifdef __SANITIZE_ADDRESS__
#define RL_INLINE static inline /* every copy would be instrumented, which is slow to compile */
#else
#define RL_INLINE static inline __attribute__((always_inline))
#endif

/* For a loop whose body is hardly longer than its own counting. */
#define RL_UNROLL _Pragma("GCC unroll 4")

/* What was written before a publish is seen by whoever acquires the published value. */
#define rl_publish(place, value) __atomic_store_n(&(place), (value), __ATOMIC_RELEASE)
#define rl_acquire(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)

/* Some of a burst's packets: a bit for each, by its place. */
typedef uint64_t rl_packet_set;

/* The first `count`. */
RL_INLINE rl_packet_set rl_packet_set_of(unsigned count)
{
    return count ? UINT64_MAX >> (64 - count) : 0;
}

RL_INLINE unsigned rl_packet_set_pop(rl_packet_set *set)
{
    const unsigned first = __builtin_ctzll(*set);

    *set &= *set - 1;
    return first;
}

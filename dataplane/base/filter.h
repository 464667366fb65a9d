/* Filters in tcpdump's syntax. */
#pragma once

#include <pcap/pcap.h>

#define RL_MAX_FILTER 4096 /* characters; libpcap recurses for each term */

/* The program ends on any frame. On success it is the caller's, for pcap_freecode(). */
int rl_filter_compile(pcap_t *pcap, const char *expression, struct bpf_program *program);

#include "base/filter.h"

#include "base/error.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>

/* Instructions. The optimiser's time grows with their cube, to seconds for a list of a few hundred hosts. */
#define MOST_OPTIMISED 2048

/* Only `protochain` makes a loop, and an authentication header of the right length keeps that one going. */
static bool jumps_back(const struct bpf_program *program)
{
    for (unsigned i = 0; i < program->bf_len; i++)
        if (program->bf_insns[i].code == (BPF_JMP | BPF_JA) && (int)program->bf_insns[i].k < 0)
            return true;
    return false;
}

static int compile(pcap_t *pcap, const char *expression, struct bpf_program *program, bool optimise)
{
    if (pcap_compile(pcap, program, expression, optimise, PCAP_NETMASK_UNKNOWN))
        return rl_fail(EINVAL, "%s", pcap_geterr(pcap));
    return 0;
}

int rl_filter_compile(pcap_t *pcap, const char *expression, struct bpf_program *program)
{
    if (strlen(expression) > RL_MAX_FILTER)
        return rl_fail(ENOSPC, "a filter has at most %d characters", RL_MAX_FILTER);
    if (compile(pcap, expression, program, false))
        return -EINVAL;

    const bool loops = jumps_back(program);

    if (!loops && program->bf_len > MOST_OPTIMISED)
        return 0;
    pcap_freecode(program);
    if (loops)
        return rl_fail(EINVAL, "protochain is not supported, since a packet can make it loop; use proto");
    return compile(pcap, expression, program, true);
}

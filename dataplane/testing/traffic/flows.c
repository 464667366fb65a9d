#include "testing/traffic/flows.h"

#include "base/error.h"
#include "base/headers.h"
#include "base/memory.h"
#include "testing/traffic/signature.h"

#include <errno.h>
#include <stdlib.h>

#define SMALL_FRAME 64
#define PORTS_SIZE 4

/* What a checksum covers, summed but not complemented (RFC 1071). */
struct sums {
    uint16_t ip, transport;
};

struct template
{
    uint8_t *frame; /* with room for at least a small frame */
    uint32_t length;
    struct sums sums;
};

struct rl_flows {
    struct rte_mempool *pool;
    enum rl_family family;
    uint8_t protocol;
    uint32_t ip_at, patch_at, checksum_at; /* the last is 0 for a protocol whose checksum we do not know */
    uint32_t count, patch_length;
    uint8_t *patches;
    struct sums *patch_sums;
    uint32_t template_count;
    struct template templates[];
};

RL_INLINE uint16_t fold(uint64_t sum)
{
    const uint32_t half = (sum + (sum << 32 | sum >> 32)) >> 32;

    return (half + (half << 16 | half >> 16)) >> 16;
}

RL_INLINE uint64_t sum_word(uint64_t word)
{
    return (word & UINT32_MAX) + (word >> 32);
}

RL_INLINE void write_frames(const struct rl_flows *self, uint64_t sequence, uint64_t second,
                            struct rte_mbuf **packets, unsigned count, size_t patch_length)
{
    const struct rl_flows flows = *self; /* or each store to a frame would reload its fields */
    uint32_t flow = sequence % flows.count;
    uint32_t turn = sequence % flows.template_count;

    for (unsigned i = 0; i < count; i++) {
        const struct template template = self->templates[turn];
        const struct sums patch = flows.patch_sums[flow];
        const uint64_t first = rl_signature_first(sequence + i);
        uint8_t *frame = rl_packet_data(packets[i]);
        uint8_t *signature = frame + template.length - RL_SIGNATURE_SIZE;

        if (template.length <= SMALL_FRAME)
            memcpy(frame, template.frame, SMALL_FRAME);
        else
            memcpy(frame, template.frame, template.length);
        memcpy(frame + flows.patch_at, flows.patches + flow * patch_length, patch_length);
        rl_store64(signature, first);
        rl_store64(signature + 8, second);
        if (flows.family == RL_IP4)
            rl_store16(frame + flows.ip_at + RL_IP4(hdr_checksum), ~fold(template.sums.ip + patch.ip));
        if (flows.checksum_at) {
            /* At an odd offset, each byte of the signature lies in the other half of its word. */
            const uint64_t stamp = (sum_word(first) + sum_word(second)) << (template.length % 2 * 8);
            const uint16_t checksum = ~fold(stamp + template.sums.transport + patch.transport);

            /* RFC 768: in UDP, zero would mean that there is none. */
            rl_store16(frame + flows.checksum_at,
                       checksum || flows.protocol != IPPROTO_UDP ? checksum : UINT16_MAX);
        }
        rl_packet_set_length(packets[i], template.length);
        flow = flow + 1 == flows.count ? 0 : flow + 1;
        turn = turn + 1 == flows.template_count ? 0 : turn + 1;
    }
}

unsigned rl_flows_make(const struct rl_flows *flows, uint16_t run, uint64_t sequence, uint64_t now,
                       struct rte_mbuf **packets, unsigned count)
{
    const uint64_t second = rl_signature_second(run, now);

    if (rte_pktmbuf_alloc_bulk(flows->pool, packets, count))
        return 0;
    /* A constant length spares the common patches a call to memcpy() for each frame. */
    if (flows->patch_length == 2 * 4 + PORTS_SIZE)
        write_frames(flows, sequence, second, packets, count, 2 * 4 + PORTS_SIZE);
    else if (flows->patch_length == 2 * 16 + PORTS_SIZE)
        write_frames(flows, sequence, second, packets, count, 2 * 16 + PORTS_SIZE);
    else
        write_frames(flows, sequence, second, packets, count, flows->patch_length);
    return count;
}

static void find_fields(struct rl_flows *flows, const uint8_t *frame)
{
    const uint8_t *ip = frame + flows->ip_at;
    const enum rl_family family = rl_ip_family(ip);
    const uint32_t transport = flows->ip_at + rl_ip_base_size(family);

    flows->family = family;
    flows->protocol = ip[family == RL_IP4 ? RL_IP4(next_proto_id) : RL_IP6(proto)];
    flows->patch_at = rl_ip_src(ip, family) - frame;
    if (flows->protocol == IPPROTO_UDP)
        flows->checksum_at = transport + 6;
    else if (flows->protocol == IPPROTO_TCP)
        flows->checksum_at = transport + 16;
    else if (flows->protocol == IPPROTO_ICMP || flows->protocol == IPPROTO_ICMPV6)
        flows->checksum_at = transport + 2;
}

static bool copy_templates(struct rl_flows *flows, const struct rl_frame *templates)
{
    const size_t headers = RTE_MAX(flows->patch_at + flows->patch_length, flows->checksum_at + 2);
    size_t longest = 0;

    for (uint32_t i = 0; i < flows->template_count; i++) {
        const struct rl_frame *from = &templates[i];
        struct template *template = &flows->templates[i];

        if (from->length < headers + RL_SIGNATURE_SIZE || from->length > RL_MAX_FRAME)
            return !rl_fail(EINVAL, "a frame of %zu bytes cannot be generated", from->length);
        template->frame = rl_allocate(from->length + SMALL_FRAME, "a frame");
        if (!template->frame)
            return false;
        memcpy(template->frame, from->bytes, from->length);
        template->length = from->length;
        template->sums.ip = ~rl_load16(from->bytes + flows->ip_at + RL_IP4(hdr_checksum));
        template->sums.transport = ~rl_load16(from->bytes + flows->checksum_at);
        longest = RTE_MAX(longest, from->length);
    }
    flows->pool = rl_pool_provide(longest);
    return flows->pool != NULL;
}

static bool copy_patches(struct rl_flows *flows, const uint8_t *patches)
{
    const size_t length = flows->patch_length;

    flows->patches = rl_allocate(flows->count * length, "the flows");
    flows->patch_sums = rl_allocate(flows->count * sizeof(struct sums), "the flows");
    if (!flows->patches || !flows->patch_sums)
        return false;
    memcpy(flows->patches, patches, flows->count * length);
    for (uint32_t i = 0; i < flows->count; i++) {
        const uint8_t *patch = flows->patches + i * length;

        /* ICMP for IPv4 alone has no pseudo-header. */
        flows->patch_sums[i] = (struct sums){
            rte_raw_cksum(patch, 2 * 4), flows->protocol == IPPROTO_ICMP ? 0 : rte_raw_cksum(patch, length)};
    }
    return true;
}

struct rl_flows *rl_flows_create(const struct rl_flows_spec *spec)
{
    if (!spec->template_count || !spec->patch_count || spec->patch_length < 2 * 4 ||
        spec->templates[0].length < spec->ip_offset + RL_IP4_SIZE) {
        rl_fail(EINVAL, "a run needs an IP packet and a flow");
        return NULL;
    }
    struct rl_flows *flows =
        rl_allocate(sizeof(*flows) + spec->template_count * sizeof(struct template), "the flows");

    if (!flows)
        return NULL;
    flows->ip_at = spec->ip_offset;
    flows->count = spec->patch_count;
    flows->patch_length = spec->patch_length;
    flows->template_count = spec->template_count;
    find_fields(flows, spec->templates[0].bytes);
    if (copy_templates(flows, spec->templates) && copy_patches(flows, spec->patches))
        return flows;
    rl_flows_destroy(flows);
    return NULL;
}

uint32_t rl_flows_count(const struct rl_flows *flows)
{
    return flows->count;
}

void rl_flows_destroy(struct rl_flows *flows)
{
    if (!flows)
        return;
    for (uint32_t i = 0; i < flows->template_count; i++)
        free(flows->templates[i].frame);
    free(flows->patches);
    free(flows->patch_sums);
    free(flows);
}

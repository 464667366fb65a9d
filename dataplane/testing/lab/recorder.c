#include "testing/lab/recorder.h"

#include "base/pool.h"

#include <stdlib.h>

#define FIRST_ROOM ((size_t)16 << 10) /* more than the longest frame */
#define MOST_ROOM ((size_t)64 << 20)

static uint64_t next_place;

uint64_t rl_recorder_take_places(unsigned count)
{
    return __atomic_fetch_add(&next_place, count, __ATOMIC_RELAXED);
}

static size_t size_of(const struct rl_wire_record *record)
{
    return RTE_ALIGN_CEIL(sizeof(*record) + record->kept, _Alignof(struct rl_wire_record));
}

static bool grow(struct rl_recorder *recorder)
{
    const size_t room = recorder->room ? 2 * recorder->room : FIRST_ROOM;
    uint8_t *grown = room <= MOST_ROOM ? realloc(recorder->captured, room) : NULL;

    if (!grown)
        return false;
    recorder->captured = grown;
    recorder->room = room;
    return true;
}

static void capture(struct rl_recorder *recorder, struct rl_wire_record record, const uint8_t *frame)
{
    record.kept = record.length;
    if (recorder->used + size_of(&record) > recorder->room && !grow(recorder)) {
        recorder->missed++;
        return;
    }
    memcpy(recorder->captured + recorder->used, &record, sizeof(record));
    memcpy(recorder->captured + recorder->used + sizeof(record), frame, record.kept);
    recorder->used += size_of(&record);
}

void rl_recorder_add(struct rl_recorder *recorder, const struct rte_mbuf *packet, uint64_t time,
                     uint64_t order, enum rl_wire_fate fate)
{
    struct rl_recent_frame *recent = &recorder->recent[recorder->count++ % RL_RECENT_FRAMES];
    const uint16_t kept = RTE_MIN(packet->data_len, RL_RECENT_BYTES);

    recent->record = (struct rl_wire_record){time, order, packet->data_len, kept, fate};
    rte_memcpy(recent->frame, rl_packet_data(packet), kept);
    if (unlikely(recorder->capturing))
        capture(recorder, recent->record, rl_packet_data(packet));
}

void rl_recorder_list_recent(const struct rl_recorder *recorder, rl_wire_visitor *visitor, void *context)
{
    const uint64_t count = recorder->count;

    for (uint64_t i = count > RL_RECENT_FRAMES ? count - RL_RECENT_FRAMES : 0; i < count; i++)
        visitor(context, &recorder->recent[i % RL_RECENT_FRAMES].record);
}

uint64_t rl_recorder_take_captured(struct rl_recorder *recorder, rl_wire_visitor *visitor, void *context)
{
    const uint64_t missed = recorder->missed;

    for (size_t at = 0; visitor && at < recorder->used;) {
        const struct rl_wire_record *record = (const void *)(recorder->captured + at);

        visitor(context, record);
        at += size_of(record);
    }
    free(recorder->captured);
    recorder->captured = NULL;
    recorder->used = recorder->room = recorder->missed = 0;
    return missed;
}

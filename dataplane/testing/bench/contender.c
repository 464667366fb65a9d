#include "testing/bench/contender.h"

#include "base/bytes.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/memory.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <time.h>

int64_t rl_thread_time(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * (int64_t)RL_SECOND + now.tv_nsec;
}

static int64_t time_of(const struct rl_contender *contender)
{
    return contender->waits ? (int64_t)rl_clock_now() : rl_thread_time();
}

void rl_contender_destroy(struct rl_contender *contender)
{
    contender->kind->destroy(contender);
}

int rl_contender_select(struct rl_contender *contender, unsigned variant)
{
    return contender->kind->select ? contender->kind->select(contender, variant) : 0;
}

int64_t rl_contender_insert(struct rl_contender *contender, const struct rl_workload *some)
{
    const int64_t start = rl_thread_time() - contender->owed;

    contender->owed = 0;
    for (size_t i = 0; i < some->count; i++) {
        const int error = contender->kind->insert(contender, &some->routes[i]);

        if (error)
            return error;
    }
    if (contender->kind->commit)
        contender->kind->commit(contender);
    return rl_thread_time() - start;
}

static rl_result *results_for(struct rl_key_list keys, size_t batch)
{
    if (!batch || !keys.count || keys.count % batch) {
        rl_fail(EINVAL, "%zu keys do not make batches of %zu", keys.count, batch);
        return NULL;
    }
    return rl_allocate(batch * sizeof(rl_result), "results");
}

int64_t rl_contender_time(struct rl_contender *contender, struct rl_key_list keys, size_t first, size_t count,
                          size_t batch)
{
    const size_t size = rl_addr_size(contender->family);
    rl_result *results = results_for(keys, batch);
    uint32_t nothing = 0;

    if (!results)
        return -rl_error_code();
    memset(results, 1, batch * sizeof(*results)); /* so that no page fault is timed */
    __asm__("" : "+r"(nothing));                  /* so that the compiler keeps the dependency */

    size_t next = first % keys.count / batch * batch;
    const int64_t start = time_of(contender);

    for (size_t done = 0; done < count; done += batch) {
        contender->kind->lookup(contender, keys.bytes + next * size, results, batch);
        next = next + batch == keys.count ? 0 : next + batch;
        if (batch == 1)
            next += rl_load32(results) & nothing;
    }
    const int64_t time = time_of(contender) - start;

    free(results);
    return time;
}

int rl_contender_answer(struct rl_contender *contender, struct rl_key_list keys, size_t batch,
                        uint8_t *answers)
{
    rl_result *results = results_for(keys, batch);

    if (!results)
        return -rl_error_code();
    for (size_t next = 0; next < keys.count; next += batch) {
        contender->kind->lookup(contender, keys.bytes + next * rl_addr_size(contender->family), results,
                                batch);
        for (size_t i = 0; i < batch; i++)
            answers[next + i] = contender->kind->answer(results, i);
    }
    free(results);
    return 0;
}

static uint64_t draw_word(uint64_t *state)
{
    return rl_hash_word(rl_hash_word(0, ++*state), 0);
}

void rl_keys_draw(const struct rl_workload *workload, bool zipf, uint64_t seed, uint8_t *keys, size_t count)
{
    const double ranks = (double)workload->count;
    uint64_t state = seed << 32;

    for (size_t i = 0; i < count; i++) {
        /* (n + 1) to the power of a uniform share has a density of 1 / x. */
        const double share = ldexp((double)(draw_word(&state) >> 11), -53);
        const size_t rank = (size_t)(zipf ? pow(ranks + 1, share) - 1 : share * ranks);
        const struct rl_prefix *prefix = &workload->routes[rank % workload->count].prefix;
        uint64_t words[2];

        for (int w = 0; w < 2; w++) {
            const int fixed = prefix->length - 64 * w;
            const uint64_t spare = fixed >= 64 ? 0 : UINT64_MAX >> (fixed > 0 ? fixed : 0);

            rl_store_be64(&words[w], rl_load_be64(prefix->addr.bytes + 8 * w) | (draw_word(&state) & spare));
        }
        if (workload->family == RL_IP4)
            rl_store32(keys + 4 * i, rl_load_be32(words));
        else
            memcpy(keys + sizeof(words) * i, words, sizeof(words));
    }
}

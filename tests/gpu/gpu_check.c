/*
 * Changes a table while batches are on the device, which lookup/engine_check cannot arrange. It prints how
 * many of the device's answers it compared with the trie's, or exits with 1 at the first fault.
 */
#include "device_test.h"

#define ROUNDS 60
#define CHANGES 40 /* in each, which is enough to outgrow the device's memory many times */
#define KEYS (ROUNDS * CHANGES)

static struct rl_addr addrs[KEYS];
static uint32_t keys[KEYS][4], leaves[KEYS];

static void send_all(struct rl_gpu_batch *batch, const struct rl_fib *fib, size_t count)
{
    rl_gpu_batch_begin(batch, fib->family, rl_gpu_stamp(fib));
    rl_gpu_batch_add(batch, keys, count);
    rl_gpu_batch_send(batch, fib);
    require(batch->stamp && batch->sent, "a settled table took no batch");
}

static void check(struct rl_gpu_batch *batch, enum rl_family family)
{
    const struct rl_prefix everything = {.addr.family = family};
    struct rl_fib *fib = create_fib(&rl_gpu_engine, family);
    struct rl_fib *other = create_fib(&rl_gpu_engine, family);

    rl_fib_commit(fib, false);
    rl_fib_commit(other, false);
    for (size_t i = 0; i < KEYS; i++) {
        addrs[i] = draw_inside(&everything);
        set_key(keys, i, &addrs[i]);
    }
    for (size_t count = CHANGES; count <= KEYS; count += CHANGES) {
        send_all(batch, fib, count);
        for (size_t i = count - CHANGES; i < count; i++) {
            const struct rl_prefix prefix =
                rl_prefix_of(&addrs[i], 8 + draw() % (8 * rl_addr_size(family) - 7));

            insert(i % 4 ? fib : other, &prefix, 1 + i);
        }
        require(!rl_gpu_stamp(fib), "a table that is changing has a stamp");
        rl_fib_commit(fib, false);
        rl_fib_commit(other, false);
        rl_gpu_batch_wait(batch);
        require(!rl_gpu_batch_read(batch, fib, 0, leaves, count), "answers outlived a change");

        send_all(batch, fib, count);
        insert(fib, &everything, count); /* the device knows nothing of the default route */
        rl_gpu_batch_wait(batch);
        require(!rl_gpu_batch_read(batch, other, 0, leaves, count), "answers served another table");
        require(rl_gpu_batch_read(batch, fib, 0, leaves, count), "good answers were refused");
        for (size_t i = 0; i < count; i++)
            require(leaves[i] == rl_fib_lookup_one(fib, &addrs[i]), "a wrong leaf");
    }
    rl_fib_destroy(fib);
    rl_fib_destroy(other);
    rl_ids_recycle(&nodes.ids);
}

int main(void)
{
    static struct rl_gpu_batch batch;

    open_device();
    rl_gpu_batch_init(&batch, nodes.gpu, KEYS);
    RL_FOREACH_FAMILY(family)
        check(&batch, family);
    rl_gpu_batch_release(&batch);
    printf("%lu\n", rl_gpu_describe(nodes.gpu).counters.lookups);
    rl_gpu_close(nodes.gpu);
    return 0;
}

#include "features/esp/cipher.h"

#include "base/error.h"

#include <rte_branch_prediction.h>
#include <rte_prefetch.h>

#include <errno.h>
#include <sys/random.h>

#define HMAC_INNER_PAD 0x36 /* RFC 2104 */
#define HMAC_OUTER_PAD 0x5c
#define AEAD_TAG_SIZE 16
#define JOBS_AHEAD 2

IMB_MGR *rl_cipher_manager_create(void)
{
    IMB_MGR *manager = alloc_mb_mgr(0);
    IMB_ARCH architecture = IMB_ARCH_NONE;

    if (!manager) {
        rl_fail_memory("IPsec");
        return NULL;
    }
    init_mb_mgr_auto(manager, &architecture);
    if (architecture != IMB_ARCH_NONE && !manager->imb_errno)
        return manager;
    free_mb_mgr(manager);
    rl_fail(ENODEV, "IPsec needs a CPU with AES-NI; give a virtual machine its host's type of CPU");
    return NULL;
}

static void hash_padded_key(hash_one_block_t hash, const struct rl_cipher_spec *spec, uint8_t pad,
                            void *state)
{
    uint8_t block[IMB_SHA_512_BLOCK_SIZE];

    for (size_t i = 0; i < sizeof(block); i++)
        block[i] = pad ^ (i < sizeof(spec->auth_key) ? spec->auth_key[i] : 0);
    hash(block, state);
    explicit_bzero(block, sizeof(block));
}

static void init_hmac(struct rl_cipher *cipher, const struct rl_cipher_spec *spec, const IMB_MGR *manager)
{
    const struct {
        IMB_HASH_ALG hash;
        hash_one_block_t one_block;
        uint8_t tag_size;
    } hmacs[] = {
        [RL_HMAC_SHA1] = {IMB_AUTH_HMAC_SHA_1, manager->sha1_one_block, 12},
        [RL_HMAC_SHA256] = {IMB_AUTH_HMAC_SHA_256, manager->sha256_one_block, 16},
        [RL_HMAC_SHA384] = {IMB_AUTH_HMAC_SHA_384, manager->sha384_one_block, 24},
        [RL_HMAC_SHA512] = {IMB_AUTH_HMAC_SHA_512, manager->sha512_one_block, 32},
    };

    cipher->hash = hmacs[spec->hmac].hash;
    cipher->tag_size = hmacs[spec->hmac].tag_size;
    hash_padded_key(hmacs[spec->hmac].one_block, spec, HMAC_INNER_PAD, cipher->keys.inner);
    hash_padded_key(hmacs[spec->hmac].one_block, spec, HMAC_OUTER_PAD, cipher->keys.outer);
}

int rl_cipher_init(struct rl_cipher *cipher, const struct rl_cipher_spec *spec, IMB_MGR *manager)
{
    const struct {
        keyexp_t expand;
        aes_gcm_pre_t expand_for_gcm;
        aes_gcm_enc_dec_t gcm[2];
    } sizes[] =
        {
            {manager->keyexp_128, manager->gcm128_pre, {manager->gcm128_dec, manager->gcm128_enc}},
            {manager->keyexp_192, manager->gcm192_pre, {manager->gcm192_dec, manager->gcm192_enc}},
            {manager->keyexp_256, manager->gcm256_pre, {manager->gcm256_dec, manager->gcm256_enc}},
        },
      *aes = &sizes[(spec->key_size - 16) / 8];
    const bool chained = spec->encryption == RL_AES_CBC;

    *cipher = (struct rl_cipher){
        .salt = rl_load32(spec->salt),
        .iv_size = chained ? IMB_AES_BLOCK_SIZE : sizeof(cipher->iv_base),
        .icv_size = spec->icv_size,
        .block_size = chained ? IMB_AES_BLOCK_SIZE : 4, /* RFC 4303 2.4 */
        .key_size = spec->key_size,
        .tag_size = AEAD_TAG_SIZE,
        .esn = spec->esn,
    };
    if (getrandom(&cipher->iv_base, sizeof(cipher->iv_base), 0) != sizeof(cipher->iv_base))
        return rl_fail(ENODEV, "the kernel gives no random numbers: %s", strerror(errno));
    if (spec->encryption == RL_AES_GCM) {
        memcpy(cipher->gcm, aes->gcm, sizeof(cipher->gcm));
        aes->expand_for_gcm(spec->key, &cipher->keys.gcm);
    } else if (spec->encryption == RL_CHACHA20_POLY1305) {
        cipher->mode = IMB_CIPHER_CHACHA20_POLY1305;
        cipher->hash = IMB_AUTH_CHACHA20_POLY1305;
        memcpy(cipher->keys.encrypt, spec->key, sizeof(spec->key));
    } else {
        cipher->mode = chained ? IMB_CIPHER_CBC : IMB_CIPHER_CNTR;
        aes->expand(spec->key, cipher->keys.encrypt, cipher->keys.decrypt);
        init_hmac(cipher, spec, manager);
    }
    return 0;
}

RL_INLINE uint8_t *icv_of(const struct rl_cipher_job *job)
{
    return rl_job_payload(job) + job->length;
}

RL_INLINE unsigned aad_size(const struct rl_cipher *cipher)
{
    return RL_ESP_SIZE + 4 * cipher->esn;
}

/*
 * RFC 4303 2.2.1: an HMAC covers the high half of an extended sequence number as if it followed the trailer.
 * This puts it there, over the ICV, and a second call puts the ICV back.
 */
static void swap_high_half(struct rl_cipher_job *job)
{
    const uint32_t word = rl_load32(icv_of(job));

    rl_store32(icv_of(job), rl_load32(job->aad + 4));
    rl_store32(job->aad + 4, word);
}

static void describe(IMB_JOB *to, struct rl_cipher_job *job, bool encrypt)
{
    static const uint8_t zeros[IMB_AES_BLOCK_SIZE];
    const struct rl_cipher *cipher = job->cipher;
    const bool chained = cipher->mode == IMB_CIPHER_CBC;
    /* CBC needs an IV that nobody can predict, so its counter is encrypted too: NIST SP 800-38A, C. */
    const unsigned start = RL_ESP_SIZE + (chained && encrypt ? 0 : cipher->iv_size);
    const unsigned end = icv_of(job) - job->esp;

    to->cipher_mode = cipher->mode;
    to->hash_alg = cipher->hash;
    to->cipher_direction = encrypt ? IMB_DIR_ENCRYPT : IMB_DIR_DECRYPT;
    to->chain_order = encrypt ? IMB_ORDER_CIPHER_HASH : IMB_ORDER_HASH_CIPHER;
    to->enc_keys = cipher->keys.encrypt;
    to->dec_keys = chained ? cipher->keys.decrypt : cipher->keys.encrypt;
    to->key_len_in_bytes = cipher->key_size;
    to->src = job->esp;
    to->dst = job->esp + start;
    to->cipher_start_src_offset_in_bytes = start;
    to->msg_len_to_cipher_in_bytes = end - start;
    to->iv = !chained ? job->nonce : encrypt ? zeros : job->esp + RL_ESP_SIZE;
    to->iv_len_in_bytes = chained ? IMB_AES_BLOCK_SIZE : sizeof(job->nonce);
    to->auth_tag_output = job->tag;
    to->auth_tag_output_len_in_bytes = cipher->tag_size;
    to->user_data = job;
    if (cipher->mode == IMB_CIPHER_CHACHA20_POLY1305) {
        to->hash_start_src_offset_in_bytes = start;
        to->msg_len_to_hash_in_bytes = end - start;
        to->u.CHACHA20_POLY1305.aad = job->aad;
        to->u.CHACHA20_POLY1305.aad_len_in_bytes = aad_size(cipher);
    } else {
        swap_high_half(job);
        to->hash_start_src_offset_in_bytes = 0;
        to->msg_len_to_hash_in_bytes = end + 4 * cipher->esn;
        to->u.HMAC._hashed_auth_key_xor_ipad = cipher->keys.inner;
        to->u.HMAC._hashed_auth_key_xor_opad = cipher->keys.outer;
    }
}

/* Returns the job as a set, if it has succeeded. */
static rl_packet_set conclude(const IMB_JOB *done, const struct rl_cipher_job *jobs, bool encrypt)
{
    struct rl_cipher_job *job = done->user_data;

    if (encrypt)
        memcpy(icv_of(job), job->tag, job->cipher->icv_size);
    else if (job->cipher->mode != IMB_CIPHER_CHACHA20_POLY1305)
        swap_high_half(job);
    return (rl_packet_set)(done->status == IMB_STATUS_COMPLETED) << (job - jobs);
}

/* The manager works on several packets side by side. Returns those that it has finished. */
static rl_packet_set run_managed(IMB_MGR *manager, struct rl_cipher_job *jobs, rl_packet_set which,
                                 bool encrypt)
{
    rl_packet_set finished = 0;
    const IMB_JOB *done;

    while (which) {
        describe(IMB_GET_NEXT_JOB(manager), &jobs[rl_packet_set_pop(&which)], encrypt);
        for (done = IMB_SUBMIT_JOB(manager); done; done = IMB_GET_COMPLETED_JOB(manager))
            finished |= conclude(done, jobs, encrypt);
    }
    while ((done = IMB_FLUSH_JOB(manager)))
        finished |= conclude(done, jobs, encrypt);
    return finished;
}

/* The round keys, and the powers of GCM's hash key that a short packet needs. VAES has those last. */
RL_INLINE void prefetch_keys(const struct rl_cipher *cipher)
{
    const char *keys = (const char *)&cipher->keys;

    for (size_t line = 0; line < 6; line++)
        rte_prefetch0(keys + line * RTE_CACHE_LINE_SIZE);
    for (size_t line = 1; line <= 2; line++)
        rte_prefetch0(keys + sizeof(cipher->keys) - line * RTE_CACHE_LINE_SIZE);
}

/* GCM gains nothing from the manager, and is a third faster on short packets when it is called directly. */
RL_INLINE rl_packet_set run(IMB_MGR *manager, struct rl_cipher_job *jobs, unsigned count, bool encrypt)
{
    rl_packet_set others = 0;
    struct gcm_context_data context;

    for (unsigned i = 0; i < count; i++) {
        struct rl_cipher_job *job = &jobs[i];
        const struct rl_cipher *cipher = job->cipher;
        uint8_t *payload = rl_job_payload(job);

        if (i + JOBS_AHEAD < count && job[JOBS_AHEAD].cipher != cipher)
            prefetch_keys(job[JOBS_AHEAD].cipher);
        if (likely(cipher->gcm[encrypt]))
            cipher->gcm[encrypt](&cipher->keys.gcm, &context, payload, payload, job->length, job->nonce,
                                 job->aad, aad_size(cipher), encrypt ? icv_of(job) : job->tag,
                                 cipher->icv_size);
        else
            others |= (rl_packet_set)1 << i;
    }
    return (rl_packet_set_of(count) ^ others) | (others ? run_managed(manager, jobs, others, encrypt) : 0);
}

rl_packet_set rl_encrypt(IMB_MGR *manager, struct rl_cipher_job *jobs, unsigned count)
{
    return run(manager, jobs, count, true);
}

/* It takes the same time wherever the ICV is wrong. */
RL_INLINE bool icv_holds(const struct rl_cipher_job *job)
{
    const uint8_t *icv = icv_of(job);
    const unsigned last = job->cipher->icv_size - sizeof(uint64_t);
    uint64_t difference = rl_load64(icv + last) ^ rl_load64(job->tag + last);

    for (unsigned at = 0; at < last; at += sizeof(uint64_t))
        difference |= rl_load64(icv + at) ^ rl_load64(job->tag + at);
    return !difference;
}

rl_packet_set rl_decrypt(IMB_MGR *manager, struct rl_cipher_job *jobs, unsigned count)
{
    const rl_packet_set finished = run(manager, jobs, count, false);
    rl_packet_set authentic = 0;

    for (unsigned i = 0; i < count; i++)
        authentic |= (rl_packet_set)icv_holds(&jobs[i]) << i;
    return finished & authentic;
}

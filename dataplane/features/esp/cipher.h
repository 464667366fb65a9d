/* ESP's ciphers, a burst at a time. intel-ipsec-mb does all the cryptography. */
#pragma once

#include "base/bytes.h"
#include "features/esp/spec.h"

#define LINUX /* without which its header leaves out the alignments */
#define NO_COMPAT_IMB_API_053
#include <intel-ipsec-mb.h>

#define RL_ESP_SIZE 8 /* the SPI and the sequence number */
#define RL_ESP_SEQUENCE 4
#define RL_ESP_TRAILER 2 /* the padding's length and the next header */
#define RL_MAX_ICV 32

/* A state's keys, expanded. It never changes. */
struct rl_cipher {
    aes_gcm_enc_dec_t gcm[2]; /* to decrypt and to encrypt; NULL for the other ciphers */
    uint64_t iv_base;         /* random, so that a key that is installed again repeats no IV */
    uint32_t salt;
    uint8_t iv_size, icv_size, block_size, key_size, tag_size;
    bool esn;
    IMB_CIPHER_MODE mode;
    IMB_HASH_ALG hash;
    union {
        struct gcm_key_data gcm;
        struct {
            uint8_t encrypt[256], decrypt[256], inner[64], outer[64];
        };
    } keys;
};

/* One packet, to be encrypted or decrypted in place. */
struct rl_cipher_job {
    const struct rl_cipher *cipher;
    uint8_t *esp;
    uint32_t length; /* of what is between the IV and the ICV */
    uint8_t nonce[12], aad[12];
    uint8_t tag[RL_MAX_ICV];
};

/* A core's own. It records an error if it returns NULL. */
IMB_MGR *rl_cipher_manager_create(void);

int rl_cipher_init(struct rl_cipher *cipher, const struct rl_cipher_spec *spec, IMB_MGR *manager);

RL_INLINE uint8_t *rl_job_payload(const struct rl_cipher_job *job)
{
    return job->esp + RL_ESP_SIZE + job->cipher->iv_size;
}

/* RFC 4106 sections 4 and 5, which RFC 7634 and, for the nonce, RFC 3686 share. `iv` is its first 64 bits. */
RL_INLINE void rl_job_init(struct rl_cipher_job *job, const struct rl_cipher *cipher, uint8_t *esp,
                           unsigned length, uint32_t spi, uint64_t sequence, uint64_t iv)
{
    const uint32_t salt = cipher->salt;
    const uint64_t covered = cipher->esn ? sequence : sequence << 32;

    job->cipher = cipher;
    job->esp = esp;
    job->length = length;
    rl_store32(job->nonce, salt);
    rl_store_be64(job->nonce + 4, iv);
    rl_store_be32(job->aad, spi);
    rl_store_be64(job->aad + 4, covered);
}

/* The first returns the packets that are now protected, and the second those that are authentic. */
rl_packet_set rl_encrypt(IMB_MGR *manager, struct rl_cipher_job *jobs, unsigned count);
rl_packet_set rl_decrypt(IMB_MGR *manager, struct rl_cipher_job *jobs, unsigned count);

/* The two hashes by which Hugging Face names a file's contents, and proofs of a secret. */
#ifndef TRIGA_BASE_DIGEST_H
#define TRIGA_BASE_DIGEST_H

#include "base/text.h"

/* Each is the number of its hexadecimal digits. */
typedef enum digest_kind {
    DIGEST_GIT_BLOB = 40, /* SHA-1 of "blob SIZE", a NUL and the contents */
    DIGEST_SHA256 = 64
} digest_kind;

/* In lower case. */
trga_status digest_file(short_text *digits, digest_kind kind, const char *path);

/* HMAC with SHA-256, likewise. */
short_text digest_keyed(const char *key, const void *data, size_t size);

#endif

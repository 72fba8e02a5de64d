/* The two hashes by which Hugging Face names a file's contents. */
#ifndef TRIGA_FORMATS_DIGEST_H
#define TRIGA_FORMATS_DIGEST_H

#include "base/text.h"

/* Each is the number of its hexadecimal digits. */
typedef enum digest_kind {
    DIGEST_GIT_BLOB = 40, /* SHA-1 of "blob SIZE", a NUL and the contents */
    DIGEST_SHA256 = 64
} digest_kind;

/* In lower case. */
trga_status digest_file(short_text *digits, digest_kind kind, const char *path);

#endif

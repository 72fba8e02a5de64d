/* SHA-1 and SHA-256, as FIPS 180-4 defines them. They share their blocks and their padding. */
#include "base/digest.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/file.h"
#include "base/numbers.h"

enum { BLOCK = 64 };

typedef struct hasher {
    digest_kind kind;
    uint32_t state[8];
    uint32_t constants[64]; /* of SHA-256's rounds */
    uint8_t block[BLOCK];
    uint64_t length;
} hasher;

static uint32_t rotate_right(uint32_t x, int bits) {
    return x >> bits | x << (32 - bits);
}

static uint32_t fraction_bits(double x) {
    return (uint32_t)ldexp(x - floor(x), 32);
}

/* SHA-256's numbers are the fractions of the square and cube roots of the first primes. */
static hasher start(digest_kind kind) {
    hasher h = {kind, .state = {0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476, 0xC3D2E1F0}};
    for (int n = 2, found = 0; kind == DIGEST_SHA256 && found < COUNT_OF(h.constants); n++) {
        int divisor = 2;
        while (n % divisor != 0) {
            divisor++;
        }
        if (divisor == n && found < COUNT_OF(h.state)) {
            h.state[found] = fraction_bits(sqrt(n));
        }
        if (divisor == n) {
            h.constants[found++] = fraction_bits(cbrt(n));
        }
    }
    return h;
}

static void mix_sha1(uint32_t *v, uint32_t *w) {
    static const uint32_t constants[] = {0x5A827999, 0x6ED9EBA1, 0x8F1BBCDC, 0xCA62C1D6};
    for (int t = 0; t < 80; t++) {
        if (t >= 16) {
            w[t] = rotate_right(w[t - 3] ^ w[t - 8] ^ w[t - 14] ^ w[t - 16], 31);
        }
        uint32_t choice = (v[1] & v[2]) ^ (~v[1] & v[3]);
        uint32_t majority = (v[1] & v[2]) ^ (v[1] & v[3]) ^ (v[2] & v[3]);
        uint32_t f = t < 20 ? choice : t / 20 == 2 ? majority : v[1] ^ v[2] ^ v[3];
        uint32_t next = rotate_right(v[0], 27) + f + v[4] + constants[t / 20] + w[t];
        memcpy(v, (uint32_t[]){next, v[0], rotate_right(v[1], 2), v[2], v[3]}, 5 * sizeof *v);
    }
}

static void mix_sha256(uint32_t *v, uint32_t *w, const uint32_t *constants) {
    for (int t = 16; t < 64; t++) {
        uint32_t early = w[t - 15];
        uint32_t late = w[t - 2];
        w[t] = w[t - 16] + (rotate_right(early, 7) ^ rotate_right(early, 18) ^ early >> 3) +
               w[t - 7] + (rotate_right(late, 17) ^ rotate_right(late, 19) ^ late >> 10);
    }
    uint32_t a = v[0], b = v[1], c = v[2], d = v[3], e = v[4], f = v[5], g = v[6], h = v[7];
    for (int t = 0; t < 64; t++) {
        uint32_t first = h + (rotate_right(e, 6) ^ rotate_right(e, 11) ^ rotate_right(e, 25)) +
                         ((e & f) ^ (~e & g)) + constants[t] + w[t];
        uint32_t second = (rotate_right(a, 2) ^ rotate_right(a, 13) ^ rotate_right(a, 22)) +
                          ((a & b) ^ (a & c) ^ (b & c));
        h = g, g = f, f = e, e = d + first;
        d = c, c = b, b = a, a = first + second;
    }
    memcpy(v, (uint32_t[]){a, b, c, d, e, f, g, h}, 8 * sizeof *v);
}

static void compress(hasher *h) {
    uint32_t words[80];
    uint32_t mixed[8];
    memcpy(words, h->block, BLOCK);
    memcpy(mixed, h->state, sizeof mixed);
    for (int i = 0; i < 16; i++) {
        words[i] = __builtin_bswap32(words[i]);
    }
    if (h->kind == DIGEST_SHA256) {
        mix_sha256(mixed, words, h->constants);
    } else {
        mix_sha1(mixed, words);
    }
    for (int i = 0; i < COUNT_OF(mixed); i++) {
        h->state[i] += mixed[i];
    }
}

static void absorb(hasher *h, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        size_t used = h->length % BLOCK;
        size_t count = size - done < BLOCK - used ? size - done : BLOCK - used;
        memcpy(h->block + used, (const char *)data + done, count);
        done += count;
        h->length += count;
        if (h->length % BLOCK == 0) {
            compress(h);
        }
    }
}

static void pad(hasher *h) {
    uint64_t bits = __builtin_bswap64(8 * h->length);
    absorb(h, "\x80", 1);
    while (h->length % BLOCK != BLOCK - sizeof bits) {
        absorb(h, "", 1);
    }
    absorb(h, &bits, sizeof bits);
}

static short_text finish(hasher *h) {
    pad(h);
    short_text digits = {""};
    for (int i = 0; i < (int)h->kind / 8; i++) {
        text_append(digits.chars, sizeof digits.chars, "%08" PRIx32, h->state[i]);
    }
    return digits;
}

trga_status digest_file(short_text *digits, digest_kind kind, const char *path) {
    int descriptor = -1;
    uint64_t size = 0;
    char run[32 * 1024] = "";
    hasher h = start(kind);
    TRY(file_open(&descriptor, &size, path));
    if (kind == DIGEST_GIT_BLOB) {
        text_append(run, sizeof run, "blob %" PRIu64, size);
        absorb(&h, run, strlen(run) + 1);
    }
    trga_status status = TRGA_OK;
    for (uint64_t done = 0; done < size && status == TRGA_OK; done += sizeof run) {
        size_t count = (size_t)min_i64(sizeof run, (int64_t)(size - done));
        status = file_read_at(descriptor, path, run, count, done);
        absorb(&h, run, count);
    }
    file_close(descriptor);
    *digits = finish(&h);
    return status;
}

static void finish_as_bytes(uint8_t *bytes, hasher *h) {
    pad(h);
    for (int i = 0; i < COUNT_OF(h->state); i++) {
        memcpy(bytes + sizeof(uint32_t) * (size_t)i, &(uint32_t){__builtin_bswap32(h->state[i])},
               sizeof(uint32_t));
    }
}

static hasher start_keyed(hasher fresh, const uint8_t *key, uint8_t mask) {
    for (int i = 0; i < BLOCK; i++) {
        absorb(&fresh, &(uint8_t){key[i] ^ mask}, 1);
    }
    return fresh;
}

short_text digest_keyed(const char *key, const void *data, size_t size) {
    const hasher fresh = start(DIGEST_SHA256);
    hasher h = fresh;
    uint8_t block[BLOCK] = {0};
    uint8_t inner[sizeof h.state];
    absorb(&h, key, strlen(key));
    if (h.length > BLOCK) {
        finish_as_bytes(block, &h);
    } else {
        memcpy(block, key, (size_t)h.length);
    }
    h = start_keyed(fresh, block, 0x36);
    absorb(&h, data, size);
    finish_as_bytes(inner, &h);
    h = start_keyed(fresh, block, 0x5C);
    absorb(&h, inner, sizeof inner);
    return finish(&h);
}

/* A quick hash that shows accidental differences. Checkpoints store its values. */
#ifndef TRIGA_BASE_HASH_H
#define TRIGA_BASE_HASH_H

#include <stdint.h>
#include <string.h>

/* For either argument fixed it is a permutation of the other, so one changed word always shows. */
static inline uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
    return hash ^ hash >> 29;
}

static inline uint64_t mix_bytes(uint64_t hash, const void *data, size_t size) {
    const char *bytes = data;
    uint64_t word = 0;
    size_t at = 0;
    for (; size - at >= sizeof word; at += sizeof word) {
        memcpy(&word, bytes + at, sizeof word);
        hash = mix(hash, word);
    }
    word = 0;
    memcpy(&word, bytes + at, size - at);
    return mix(mix(hash, word), size);
}

static inline uint64_t mix_text(uint64_t hash, const char *text) {
    return text != NULL ? mix_bytes(hash, text, strlen(text)) : hash;
}

#endif

/* UTF-8, a character at a time. */
#ifndef TRIGA_BASE_UTF8_H
#define TRIGA_BASE_UTF8_H

#include <stdbool.h>
#include <stdint.h>

typedef struct byte_cursor {
    const uint8_t *at, *end;
} byte_cursor;

#define NO_CHARACTER UINT32_MAX

static inline bool is_surrogate(uint32_t c) {
    return c >= 0xD800 && c <= 0xDFFF;
}

/* Takes one character from bytes that are not at their end, or returns NO_CHARACTER. */
uint32_t utf8_next(byte_cursor *in);

/* Writes at most 4 bytes, and returns their end. */
char *utf8_put(char *out, uint32_t c);

bool utf8_is_valid(const char *text);

#endif

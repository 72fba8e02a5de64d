/* Spans of text, and arrays that grow. */
#ifndef TRIGA_DATA_TOKENIZERS_BUFFERS_H
#define TRIGA_DATA_TOKENIZERS_BUFFERS_H

#include "base/memory.h"
#include "base/utf8.h"

typedef struct span {
    const char *chars;
    size_t length;
} span;

static inline span span_part(span whole, size_t from, size_t to) {
    return (span){whole.chars + from, to - from};
}

static inline bool continues_character(char byte) {
    return ((uint8_t)byte & 0xC0) == 0x80;
}

/* Takes the character at an offset before the end, or returns NO_CHARACTER. */
static inline uint32_t span_next(span text, size_t *at) {
    const uint8_t *bytes = (const uint8_t *)text.chars;
    if (bytes[*at] < 0x80) {
        return bytes[(*at)++];
    }
    byte_cursor in = {bytes + *at, bytes + text.length};
    uint32_t c = utf8_next(&in);
    *at = (size_t)(in.at - bytes);
    return c;
}

/* Where the character that ends at a positive offset starts. */
static inline size_t span_back(span text, size_t at) {
    size_t start = at - 1;
    while (start > 0 && at - start < 4 && continues_character(text.chars[start])) {
        start--;
    }
    return start;
}

/* Unicode's White_Space. */
static inline bool is_white_space(uint32_t c) {
    if (c < 0x80) {
        return c == ' ' || (c >= '\t' && c <= '\r');
    }
    return c == 0x85 || c == 0xA0 || c == 0x1680 || (c >= 0x2000 && c <= 0x200A) || c == 0x2028 ||
           c == 0x2029 || c == 0x202F || c == 0x205F || c == 0x3000;
}

/* Makes room for `more` elements in a member of a struct that has a `count` and a `capacity`. */
#define RESERVE(list, member, more)                                                                \
    ((list)->capacity - (list)->count > (more)                                                     \
         ? TRGA_OK                                                                                 \
         : array_grow((void *)&(list)->member, &(list)->capacity, (list)->count, more,             \
                      sizeof *(list)->member))
trga_status array_grow(void *array_address, size_t *capacity, size_t count, size_t more,
                       size_t size);

typedef struct text_buffer {
    char *chars;
    size_t count, capacity;
} text_buffer;

trga_status buffer_append(text_buffer *buffer, span text);

static inline span buffer_span(const text_buffer *buffer) {
    return (span){buffer->chars, buffer->count};
}

#endif

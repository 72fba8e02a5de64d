/* Writes safetensors files by hand, valid or not. */
#ifndef TRIGA_TESTS_SAFETENSORS_FILES_H
#define TRIGA_TESTS_SAFETENSORS_FILES_H

#include <string.h>

#include "base/memory.h"
#include "support/scratch.h"

/* In `header`, ' stands for " and ` for \". With NULL for `data`, its bytes are zeros. */
static inline void write_safetensors(const char *path, const char *header, const void *data,
                                     size_t size) {
    char *bytes = memory_allocate(8 + 2 * strlen(header) + size, 1);
    char *end = bytes + 8;
    for (; *header != '\0'; header++) {
        if (*header == '`') {
            *end++ = '\\';
        }
        *end++ = (char)(*header == '`' || *header == '\'' ? '"' : *header);
    }
    uint64_t length = (uint64_t)(end - bytes - 8);
    memcpy(bytes, &length, sizeof length);
    if (data != NULL) {
        memcpy(end, data, size);
    }
    scratch_write(path, bytes, 8 + length + size);
    memory_free(bytes);
}

#endif

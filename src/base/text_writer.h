/* Text that grows. Nothing here returns a status: a writer that runs out of memory remembers it,
 * and takes no more. */
#ifndef TRIGA_BASE_TEXT_WRITER_H
#define TRIGA_BASE_TEXT_WRITER_H

#include <stdarg.h>

#include "base/error.h"

/* A zeroed one is empty. `chars` is for memory_free, and ends in a NUL unless it is NULL. */
typedef struct text_writer {
    char *chars;
    size_t length, capacity;
    trga_status status;
} text_writer;

void text_writer_append(text_writer *writer, const char *chars, size_t length);
void text_writer_print(text_writer *writer, const char *format, ...) PRINTF_LIKE(2);
void text_writer_print_list(text_writer *writer, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

#endif
